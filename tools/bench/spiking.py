"""One run of the spiking network against Brian2's compiled mode, and the `spiking` commands."""

from __future__ import annotations

import tempfile
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from axtwin.spiking_network.network import NeuronFailures, SpikingNetwork, SpikingTrial
from axtwin.spiking_network.patterns import load_patterns
from axtwin.studies.spiking.options import DEFAULT_GRID
from tools import brian2_network
from tools.bench.table import Table
from tools.bench.timing import time_command

FAILURES = NeuronFailures(256, 8, 8)
ROUND_COUNT = 7
CHIP_COUNT = 100_000
COMMANDS = (
    "spiking",
    "spiking --table --trials 2 -o table",
    "spiking --reuse table --variation 0.05,0.1,0.15 --refine 0 -o yield",
    "spiking --reuse table --counts chips.csv --refine 0 -o chips",
)


def _time_run(network: SpikingNetwork, with_input_layer: bool) -> tuple[float, float, float]:
    """Return axtwin's seconds for the input layer and for the outputs, and Brian2's seconds.

    Brian2's timer excludes compilation, loading and synapse creation.
    """
    create_trial = partial(SpikingTrial, network, 0, 0, FAILURES.silent_inputs)
    trial = create_trial()
    run = trial.run(*FAILURES[1:])
    rounds = []
    with brian2_network.use_cpp_backend() as time_brian2:
        model = brian2_network.simulate_trial(trial, run, with_input_layer)
        np.testing.assert_allclose(model.get_fields(), run.fields[~run.silent], atol=1e-12)
        for _ in range(ROUND_COUNT):
            input_seconds = timeit.timeit(lambda: create_trial().input_spikes, number=1)
            output_seconds = timeit.timeit(partial(trial.run, *FAILURES[1:]), number=5) / 5
            rounds.append((input_seconds, output_seconds, time_brian2()))
    return tuple(np.min(rounds, axis=0))


def measure_spiking(_: Path) -> Iterator[Table]:
    network = SpikingNetwork(load_patterns(None))
    input_seconds, output_seconds, brian2_seconds = _time_run(network, with_input_layer=True)
    brian2_output_seconds = _time_run(network, with_input_layer=False)[-1]
    shared_seconds = input_seconds / (DEFAULT_GRID[1] * DEFAULT_GRID[2]) + output_seconds
    comparisons = {
        "a single run": (input_seconds + output_seconds, brian2_seconds),
        "a run in a table": (shared_seconds, brian2_seconds),
        "a run in a table; Brian2 is given the input spikes": (shared_seconds, brian2_output_seconds),
    }
    rows = [
        (title, 1000 * seconds, 1000 * peer_seconds, peer_seconds / seconds)
        for title, (seconds, peer_seconds) in comparisons.items()
    ]
    heading = "{} silent inputs, {} silent and {} frozen outputs".format(*FAILURES)
    columns = {heading: "", "axtwin: ms": ".1f", "Brian2: ms": ".1f", "axtwin's speed-up": ".1f"}
    yield Table("spiking_runs", columns, rows)

    with tempfile.TemporaryDirectory() as directory:
        failure_rates = np.random.default_rng(0).beta(0.3, 4, (CHIP_COUNT, 1))
        counts = np.random.default_rng(1).binomial([1060, 36], failure_rates)
        np.savetxt(Path(directory, "chips.csv"), counts, "%d", ",", header="integrate,learn", comments="")
        command_rows = [(f"`{command}`", *time_command(command, directory)) for command in COMMANDS]
    yield Table("spiking_commands", {"command": "", "seconds": ".1f", "MiB": ","}, command_rows)
