"""The spiking network's table and yield, compared with direct simulation."""

from __future__ import annotations

import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import axtwin
from axtwin.spiking_network.kernels import STEPS_PER_PATTERN
from axtwin.spiking_network.network import NeuronFailures, SpikingNetwork, SpikingTrial
from axtwin.studies.spiking.result import SpikingStudy

VARIATION_LEVELS = (0.04, 0.06, 0.08, 0.1, 0.12, 0.15)
_OTHER_SEED = 1


def measure_interpolation_errors(study: SpikingStudy, count: int, max_failures: NeuronFailures) -> np.ndarray:
    """Return the table's absolute errors at `count` random off-grid points, against another seed."""
    rng = np.random.default_rng(0)
    table = study.mcr_table
    off_grid_values = (
        np.setdiff1d(np.arange(size + 1), axis) for size, axis in zip(max_failures, table.grid, strict=True)
    )
    points = np.transpose([rng.choice(values, count) for values in off_grid_values]).tolist()
    return np.array([abs(table(*point) - _simulate_mcr(study, NeuronFailures(*point))) for point in points])


def _simulate_mcr(study: SpikingStudy, point: NeuronFailures) -> float:
    options: dict[str, Any] = asdict(study.record.design) | point._asdict()
    return axtwin.spiking(
        **options, size=study.record.pattern_size, trials=study.trials, seed=_OTHER_SEED
    ).mcr


def measure_learning_fractions(
    network: SpikingNetwork, point: NeuronFailures, trials: int
) -> tuple[float, float]:
    """Return the fractions of patterns that are learned, and that their output wins in the last epoch."""
    pattern_count = len(network.patterns)
    counts = []
    for trial_index in range(trials):
        trial = SpikingTrial(network, 0, trial_index, point.silent_inputs)
        run = trial.run(*point[1:])
        presentations = zip(
            trial.pattern_order[-pattern_count:],
            run.winners.reshape(-1, STEPS_PER_PATTERN)[-pattern_count:],
            strict=True,
        )
        won_count = sum(
            winners.max() >= 0 and run.matches[np.bincount(winners[winners >= 0]).argmax()] == pattern
            for pattern, winners in presentations
        )
        counts.append((len(set(run.matches) - {-1}), won_count))
    learned_fraction, won_fraction = np.mean(counts, axis=0) / pattern_count
    return learned_fraction, won_fraction


def _compare_yields(study: SpikingStudy, level: int, count: int) -> tuple[float, float]:
    """Return the yield of the first `count` chips at `level`, from the table and by direct simulation.

    Each chip's silent neurons are split at random between the input and output layers.
    """
    rng = np.random.default_rng(0)
    input_count, output_count, _ = study.network.max_failures
    _, silent, _, frozen, _ = study.chips.counts[study.chips.counts[:, 0] == level][:count].T
    silent_outputs = rng.hypergeometric(output_count, input_count, silent)
    points, chip_counts = np.unique(
        [silent - silent_outputs, silent_outputs, frozen], axis=1, return_counts=True
    )
    simulated_mcr = np.array([_simulate_mcr(study, NeuronFailures(*point)) for point in points.T.tolist()])
    table_yield, simulated_yield = (
        chip_counts @ (mcr <= 0.05 + 1e-9) / count for mcr in (study.mcr_table(*points), simulated_mcr)
    )
    return float(table_yield), float(simulated_yield)


def measure_spiking(_: Path, output_directory: Path) -> dict[str, Any]:
    table_study = axtwin.spiking(table=True)
    network = table_study.network
    errors = [
        measure_interpolation_errors(table_study, 100, max_failures)
        for max_failures in (network.max_failures, NeuronFailures(512, 18, 18))
    ]
    points = [
        NeuronFailures(),
        NeuronFailures(300),
        NeuronFailures(0, 12),
        NeuronFailures(0, 0, 12),
        NeuronFailures(200, 8, 8),
    ]
    study = axtwin.spiking(reuse=table_study, variation=VARIATION_LEVELS)
    # An output directory holds one study, and a change to the equations changes the study's identity.
    study.save(output_directory / f"spiking-{zlib.crc32(repr(study.record.identity).encode()):08x}")
    return {
        "healthy": table_study.estimate,
        "untrained": axtwin.spiking(epochs=0).mcr,
        "interpolation": [[float(point_errors.mean()), float(point_errors.max())] for point_errors in errors],
        "not_won": [float(np.subtract(*measure_learning_fractions(network, point, 20))) for point in points],
        "yields": _compare_yields(study, VARIATION_LEVELS.index(0.1), 400),
    }
