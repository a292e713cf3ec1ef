"""The equations of docs/spiking.md as an independent Brian2 model, with its own constants.

Only a trial's random draws come from axtwin: the initial weights, the pixel spikes and the failed neurons.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import brian2 as b2
import numpy as np

from axtwin.spiking_network.network import SpikingRun, SpikingTrial

_PRESENTATION_MS = 50  # ms
_LEAK_EQUATION = "dv/dt = -v / (20 * ms) : 1\n"
_OUTPUT_EQUATIONS = """
squares : 1
wins : 1
learns : 1 (constant)
best : 1 (linked)
level = v / (0.1 * sqrt({intensity} * squares) * (1 + 0.05 * wins)) : 1
"""
_LEARNING_RULE = """
w += learns_post * 0.2 * (int(timestep(t - fired_at_pre, dt) < 20) - w)
squares_post += w**2
"""


class Brian2Model(NamedTuple):
    monitors: list[Any]  # spike monitors of the inputs and the outputs; empty without the input layer
    synapses: Any
    inputs: int

    def get_fields(self) -> Any:
        """Return the weights of the working outputs, as [output, input]."""
        return self.synapses.w[:].reshape(self.inputs, -1).T


@contextmanager
def use_cpp_backend() -> Iterator[Callable[[], float]]:
    """Compile models to C++. Yield a function that reruns the program and returns its simulation seconds."""

    def rerun_program() -> float:
        b2.device.run(with_output=False)
        return float(b2.device._last_run_time)

    with tempfile.TemporaryDirectory() as directory:
        b2.set_device("cpp_standalone", directory=directory, with_output=False)
        try:
            yield rerun_program
        finally:
            b2.device.reinit()
            b2.set_device("runtime")


def simulate_trial(trial: SpikingTrial, run: SpikingRun, with_input_layer: bool = True) -> Brian2Model:
    """Simulate `run`. Without the input layer, replay axtwin's input spikes, as a run in a table does."""
    b2.prefs.codegen.target = "numpy"  # ignored inside `use_cpp_backend`
    b2.BrianLogger.log_level_error()  # Brian2 warns that the maximum may depend on the synapse order
    inputs = trial.network.inputs
    working = np.flatnonzero(~run.silent)
    schedule = list[Any]()
    b2.defaultclock.dt = b2.ms

    def schedule_steps(*steps: Any) -> Any:
        """Schedule `steps` in this order, after the potentials have leaked."""
        for step in steps:
            step.when = "thresholds"
            step.order = len(schedule)
            schedule.append(step)

    def add_synapses(source: Any, target: Any, pairs: dict[str, Any], **code: Any) -> Any:
        synapses = b2.Synapses(source, target, **code)
        synapses.connect(**pairs)
        schedule_steps(synapses.pre)
        groups.append(synapses)
        return synapses

    def add_neurons(size: int, equations: str, **options: Any) -> Any:
        groups.append(group := b2.NeuronGroup(size, equations, **options))
        return group

    def add_spike_source(neurons: Any, steps: Any) -> Any:
        groups.append(source := b2.SpikeGeneratorGroup(inputs, neurons, steps * b2.ms, when="start"))
        return source

    groups: list[Any] = []
    neuron_options = {"threshold": "v >= 1", "reset": "v = 0", "method": "exact"}
    if with_input_layer:
        events = [
            (pixels[np.nonzero(spikes)[1]], presentation * _PRESENTATION_MS + np.nonzero(spikes)[0])
            for presentation, (pixels, spikes) in enumerate(trial.generate_stimulus())
        ]
        pools = trial.network.inhibitory - 1
        source = add_neurons(
            inputs,
            _LEAK_EQUATION + "fired_at : second\nworks : 1",
            **neuron_options | {"threshold": "v >= 1 and works > 0", "reset": "v = 0; fired_at = t"},
        )
        source.works = ~trial.silent_inputs
        pooling = add_neurons(pools, _LEAK_EQUATION, **neuron_options)
        input_indices = np.arange(inputs)
        pixels = add_spike_source(*map(np.concatenate, zip(*events, strict=True)))
        add_synapses(pixels, source, {"j": "i"}, on_pre="v_post += 0.4")
        schedule_steps(source.thresholder["spike"], source.resetter["spike"])
        add_synapses(
            source,
            pooling,
            {"i": input_indices, "j": input_indices % pools},
            on_pre=f"v_post += {20 * pools / inputs}",
        )
        schedule_steps(pooling.thresholder["spike"])
        add_synapses(
            pooling, source, {"i": input_indices % pools, "j": input_indices}, on_pre="v_post -= 0.2"
        )
        source.run_regularly("v = 0; fired_at = -second", dt=_PRESENTATION_MS * b2.ms)
        pooling.run_regularly("v = 0", dt=_PRESENTATION_MS * b2.ms)
    else:
        fired, ends, _ = trial.input_spikes
        source = add_spike_source(fired, np.repeat(np.arange(len(ends) - 1), np.diff(ends)))
        source.variables.add_array("fired_at", size=inputs, dimensions=b2.second.dim)
        source.run_regularly("fired_at = -second", dt=_PRESENTATION_MS * b2.ms, when="before_start")
        add_synapses(source, source, {"j": "i"}, on_pre="fired_at_post = t")

    arbiter = add_neurons(1, "best : 1", threshold="best > 1", reset="best = 0")
    outputs = add_neurons(
        len(working),
        _LEAK_EQUATION
        + _OUTPUT_EQUATIONS.format(
            intensity=(trial.network.patterns.intensity / 255).sum(axis=(1, 2)).mean()
        ),
        events={"claim": "level > 1"},
        threshold="best > 1 and level > best * (1 - 1e-14)",
        reset="wins += 1; squares = 0",
        method="exact",
    )
    outputs.best = b2.linked_var(arbiter, "best")
    outputs.run_regularly("v = 0", dt=_PRESENTATION_MS * b2.ms)
    initial_weights = trial.initial_weights[working].T
    outputs.learns = ~run.frozen[working]
    outputs.squares = (initial_weights**2).sum(axis=0)
    synapses = add_synapses(source, outputs, {}, model="w : 1", on_pre="v_post += w", on_post=_LEARNING_RULE)
    synapses.w = initial_weights.ravel()
    schedule_steps(outputs.thresholder["claim"])
    add_synapses(outputs, arbiter, {}, on_pre="best_post = clip(level_pre, best_post, inf)", on_event="claim")
    schedule_steps(
        outputs.thresholder["spike"], outputs.resetter["spike"], synapses.post, arbiter.thresholder["spike"]
    )
    add_synapses(arbiter, outputs, {}, on_pre="v_post = 0")

    monitors = [b2.SpikeMonitor(group, when="end") for group in (source, outputs) if with_input_layer]
    b2.Network(*groups, *monitors).run(len(run.winners) * b2.ms, namespace={})
    return Brian2Model(monitors, synapses, inputs)
