"""The spiking network, its neuron failures, and the criterion for a learned pattern."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError, check_integer
from axtwin.emulator.kernel_cache import cached_njit
from axtwin.faults.models.random_errors import create_generator
from axtwin.spiking_network import kernels
from axtwin.spiking_network.patterns import PatternSet

MAX_OUTPUTS = 512
MAX_INHIBITORY = 64
MAX_PIXELS = 2**25  # presented in one run, whose input spikes are all in memory at once
# In the order of `NeuronFailures`. These option names also seed the failure order, so they must never change.
_FAILURE_KINDS = ("silent_inputs", "silent_outputs", "frozen_outputs")


class NeuronFailures(NamedTuple):
    """Numbers of failed neurons.

    Attributes
    ----------
    silent_inputs : int
        Input neurons that fail to integrate, and so never fire.
    silent_outputs : int
        Output neurons that fail to integrate, and so never fire or learn.
    frozen_outputs : int
        Output neurons that fail to learn, but still fire.
    """

    silent_inputs: int = 0
    silent_outputs: int = 0
    frozen_outputs: int = 0


class InputSpikes(NamedTuple):
    """The input layer's spikes. The neurons that fire in step t are `neurons[ends[t]:ends[t + 1]]`."""

    neurons: NDArray[np.uint16]
    ends: NDArray[np.int64]
    recent: NDArray[np.uint64]  # [step, word]: a bit for each input that fired within the learning window


class SpikingRun(NamedTuple):
    fields: NDArray[np.float64]  # [output, input], after learning
    winners: NDArray[np.int16]  # the output that fired in each step, or −1
    matches: NDArray[np.intp]  # the pattern that each output has learned, or −1
    silent: NDArray[np.bool_]  # by output
    frozen: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class SpikingNetwork:
    """The design of a spiking network, with one input neuron per pixel of its patterns.

    Attributes
    ----------
    patterns : PatternSet
        The patterns to learn.
    outputs : int
        Number of output neurons, from 1 to 512.
    inhibitory : int
        Number of inhibitory neurons, from 2 to 64. One inhibits the outputs, and the others the inputs.
    epochs : int
        Number of presentations of each pattern.
    match : float
        Minimum correlation, in [0.5, 1), between an output's weights and a pattern that it has learned.

    Raises
    ------
    AxtwinError
        If an attribute is out of range.
    """

    patterns: PatternSet
    outputs: int = 36
    inhibitory: int = 6
    epochs: int = 10
    match: float = 0.7

    def __post_init__(self) -> None:
        max_epochs = MAX_PIXELS // self.patterns.intensity.size
        for name, minimum, maximum in (
            ("outputs", 1, MAX_OUTPUTS),
            ("inhibitory", 2, MAX_INHIBITORY),
            ("epochs", 0, max_epochs),
        ):
            object.__setattr__(self, name, check_integer(name, getattr(self, name), minimum, maximum))
        if not 0.5 <= self.match < 1:
            raise AxtwinError(f"`match` must be a correlation in [0.5, 1), got {self.match}")

    @property
    def inputs(self) -> int:
        """Number of input neurons."""
        return int(self.patterns.intensity[0].size)

    @property
    def max_failures(self) -> NeuronFailures:
        """The maximum count of each kind of failure."""
        return NeuronFailures(self.inputs, self.outputs, self.outputs)

    @cached_property
    def mean_intensity(self) -> float:
        """Mean total intensity of a pattern, in full pixels.

        The output thresholds scale with it, so that sparse patterns are learned too.
        """
        return int(self.patterns.intensity.sum(dtype=np.int64)) / 255 / len(self.patterns)

    def validate_failures(self, failures: NeuronFailures) -> NeuronFailures:
        """Check failure counts against the size of the network.

        Parameters
        ----------
        failures : NeuronFailures
            The counts to check.

        Returns
        -------
        NeuronFailures
            The same counts as Python integers.

        Raises
        ------
        AxtwinError
            If a count is not an integer from 0 to its value in `max_failures`.
        """
        limits = zip(_FAILURE_KINDS, failures, self.max_failures, strict=True)
        return NeuronFailures(*(check_integer(name, count, 0, maximum) for name, count, maximum in limits))

    @cached_property
    def _normalised_patterns(self) -> NDArray[np.float64]:
        intensity = self.patterns.intensity.reshape(len(self.patterns), -1)
        centred = intensity - intensity.mean(axis=1, keepdims=True)
        return np.asarray(centred / np.linalg.norm(centred, axis=1, keepdims=True))

    def match_patterns(self, fields: NDArray[np.float64]) -> NDArray[np.intp]:
        """Find the pattern that each output has learned.

        Parameters
        ----------
        fields : numpy.ndarray
            Weights of shape (outputs, inputs).

        Returns
        -------
        numpy.ndarray
            For each output, the index of the most correlated pattern, or −1 if that correlation is below
            ``match``.
        """
        correlations = _compute_correlations(fields, self._normalised_patterns)
        return np.where(correlations.max(axis=1) >= self.match, correlations.argmax(axis=1), -1)


@cached_njit(nogil=True, fastmath={"reassoc", "contract"})
def _compute_correlations(fields: NDArray[np.float64], patterns: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return correlations as [field, pattern], 0 for a constant field. BLAS would start extra threads."""
    correlations = np.zeros((len(fields), len(patterns)))
    for output, field in enumerate(fields):
        centred = field - field.mean()
        norm = math.sqrt((centred * centred).sum())
        for pattern in range(len(patterns) if norm else 0):
            total = 0.0
            for pixel in range(len(centred)):
                total += centred[pixel] * patterns[pattern, pixel]
            correlations[output, pattern] = total / norm
    return correlations


class SpikingTrial:
    """One random draw of the initial weights, the stimulus and the order in which neurons fail.

    All failure counts use the same draw, so that a table over them is smooth. The outputs do not feed back to
    the inputs, so runs with the same silent inputs share their input spikes.
    """

    def __init__(self, network: SpikingNetwork, seed: int, trial: int, silent_inputs: int = 0):
        self.network = network
        self._create_rng = partial(create_generator, seed, trial)
        self.initial_weights = self._create_rng("weights").random((network.outputs, network.inputs))
        input_ranks, self._silent_ranks, self._frozen_ranks = (
            self._create_rng(kind).permutation(size)
            for kind, size in zip(_FAILURE_KINDS, network.max_failures, strict=True)
        )
        self.silent_inputs = input_ranks < silent_inputs
        patterns = np.tile(np.arange(len(network.patterns)), (network.epochs, 1))
        self.pattern_order = self._create_rng("order").permuted(patterns, axis=1).ravel()

    def generate_stimulus(self) -> Iterator[tuple[NDArray[np.uint16], NDArray[np.bool_]]]:
        """Yield each presentation's non-zero pixels, and their spikes as [step, pixel]."""
        rng = self._create_rng("stimulus")
        intensity = self.network.patterns.intensity.reshape(len(self.network.patterns), -1)
        thresholds = np.rint(intensity * (kernels.SPIKE_PROBABILITY * 256 / 255)).astype(np.uint8)
        active_pixels = [np.flatnonzero(row).astype(np.uint16) for row in thresholds]
        for pattern in self.pattern_order:
            pixels = active_pixels[pattern]
            draws = rng.integers(256, size=(kernels.STEPS_PER_PATTERN, len(pixels)), dtype=np.uint8)
            yield pixels, draws < thresholds[pattern, pixels]

    @cached_property
    def input_spikes(self) -> InputSpikes:
        inputs = self.network.inputs
        pools = self.network.inhibitory - 1
        initial = np.empty(0, np.uint16), np.zeros(1, np.int64), np.empty((0, -(-inputs // 64)), np.uint64)
        presentations = (
            kernels.fire_inputs(spikes & ~self.silent_inputs[pixels], pixels, pools, inputs)
            for pixels, spikes in self.generate_stimulus()
        )
        neurons, counts, recent = map(np.concatenate, zip(initial, *presentations, strict=True))
        return InputSpikes(neurons, counts.cumsum(), recent)

    def run(self, silent_outputs: int = 0, frozen_outputs: int = 0) -> SpikingRun:
        silent = self._silent_ranks < silent_outputs
        frozen = self._frozen_ranks < frozen_outputs
        fields = self.initial_weights.copy()
        winners = kernels.train_outputs(
            *self.input_spikes, fields, np.flatnonzero(~silent), frozen, self.network.mean_intensity
        )
        return SpikingRun(fields, winners, self.network.match_patterns(fields), silent, frozen)
