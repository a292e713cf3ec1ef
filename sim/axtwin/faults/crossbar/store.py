"""A network's layers on ReRAM crossbars with stuck cells and conductance variation."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.faults.crossbar.analog_step import AnalogStep
from axtwin.faults.crossbar.config import CrossbarConfig
from axtwin.faults.crossbar.layer_map import MappedLayer, find_mapped_layers
from axtwin.faults.engine.trials import FaultSample
from axtwin.faults.graph.convolution import FloatConvolutionStep
from axtwin.faults.graph.int8_graph import Int8ConvolutionStep
from axtwin.faults.graph.kernels import Float32Array
from axtwin.faults.graph.steps import FaultGraph, GraphStep
from axtwin.faults.models import random_errors
from axtwin.faults.storage.codec import iter_chunks

_StuckCells = dict[int, tuple[Any, ...]]


class CrossbarSetting(NamedTuple):
    """One setting of a crossbar study.

    Attributes
    ----------
    stuck_low_resistance : float
        The fraction of cells stuck at the maximum conductance, or their number with ``by_count``.
    stuck_high_resistance : float
        The same for the minimum conductance.
    layer : str or None
        The layer in which cells are stuck. None means all the selected layers.
    variation : float
        The standard deviation of the logarithm of a cell's conductance.
    """

    stuck_low_resistance: float
    stuck_high_resistance: float
    layer: str | None = None
    variation: float = 0.0


@dataclass(frozen=True)
class CrossbarStore:
    config: CrossbarConfig
    tensors: tuple[int, ...]  # those whose cells can be stuck, as indices into the mapped layers' parameters
    by_count: bool

    def load_graph(self, graph: FaultGraph) -> LoadedCrossbars:
        return LoadedCrossbars(self, graph)


class LoadedCrossbars:
    """An `index` in its methods is an index into `parameters`."""

    counter_names = ("low_resistance_cells", "high_resistance_cells", "wrong_values")

    def __init__(self, store: CrossbarStore, graph: FaultGraph):
        self._store = store
        self._config = store.config
        self._graph = graph
        self.layers = find_mapped_layers(graph)
        self.parameters = [parameter for layer in self.layers for parameter in layer.parameters]
        self._max_magnitudes = [float(np.abs(parameter.values).max()) for parameter in self.parameters]
        for parameter, magnitude in zip(self.parameters, self._max_magnitudes, strict=True):
            if not math.isfinite(magnitude):
                raise AxtwinError(f"{parameter.name} must be finite to map to conductances, got {magnitude}")
        self._intended = [self._program_cells(index) for index in range(len(self.parameters))]
        changed = {
            index: values
            for index, values in enumerate(self._intended)
            if self._config.has_converters or not _is_unchanged(values, self.parameters[index].values)
        }
        self.fault_free_steps = self._create_steps(changed)

    def _compute_conductances(self, index: int, elements: Any, factors: Float32Array | None) -> NDArray[Any]:
        """Return the conductances of a parameter's flat `elements`, without stuck cells."""
        values = self.parameters[index].values.reshape(-1)[elements]
        conductances = self._config.to_conductances(values, self._max_magnitudes[index])
        return conductances if factors is None else conductances * factors[:, elements]

    def _program_cells(self, index: int, factors: Float32Array | None = None) -> Float32Array:
        """Return the values that a parameter's cells represent, without stuck cells."""
        values = np.empty(self.parameters[index].values.size, np.float32)
        for chunk in iter_chunks(len(values)):
            conductances = self._compute_conductances(index, chunk, factors)
            values[chunk] = self._config.to_values(conductances, self._max_magnitudes[index])
        return values

    def _select_tensors(self, setting: CrossbarSetting) -> tuple[list[int], list[int]]:
        """Return the tensors whose cells can be stuck, and their cell counts."""
        parameters = self.parameters
        tensors = [index for index in self._store.tensors if setting.layer in (None, parameters[index].layer)]
        return tensors, [2 * parameters[index].values.size for index in tensors]

    def count_cells(self, setting: CrossbarSetting) -> int:
        return sum(self._select_tensors(setting)[1])

    def compute_unchanged_probability(self, setting: CrossbarSetting) -> float:
        if setting.variation or self._store.by_count:
            return 0.0
        return float(max(1 - sum(setting[:2]), 0) ** self.count_cells(setting))

    def sample_stuck_cells(self, setting: CrossbarSetting, seed: int, trial: int) -> _StuckCells:
        """Return, for each tensor, each stuck cell's element, crossbar, and whether its resistance is low."""
        low, high, layer, _ = setting
        tensors, sizes = self._select_tensors(setting)
        rng = random_errors.create_generator(seed, trial, low, high, layer)
        if self._store.by_count:
            cells = np.sort(rng.choice(sum(sizes), int(low + high), replace=False))
            is_low = rng.permutation(len(cells)) < low
        else:
            cells = random_errors.sample_error_indices(rng, sum(sizes), min(low + high, 1))
            is_low = rng.random(len(cells)) * (low + high) < low
        groups = random_errors.split_by_tensor(cells, sizes, is_low)
        return {tensors[position]: (offsets >> 1, offsets & 1, mask) for position, offsets, mask in groups}

    def sample_variation(self, index: int, sigma: float, seed: int, trial: int) -> Float32Array:
        """Return each cell's conductance factor. A trial has the same factors in every setting."""
        shape = (2, self.parameters[index].values.size)
        rng = random_errors.create_generator(seed, trial, index)
        return np.asarray(np.exp(sigma * rng.standard_normal(shape, np.float32)))

    def sample_faults(self, setting: CrossbarSetting, seed: int, trial: int) -> FaultSample:
        stuck = self.sample_stuck_cells(setting, seed, trial)
        changed: dict[int, Float32Array] = {}
        wrong_count = 0
        sigma = setting.variation
        for index in range(len(self.parameters)) if sigma else stuck:
            elements, sides, is_low = stuck.get(index, np.empty((3, 0), np.intp))
            factors = self.sample_variation(index, sigma, seed, trial) if sigma else None
            values = self._intended[index].copy() if factors is None else self._program_cells(index, factors)
            elements, inverse = random_errors.deduplicate_sorted(
                elements
            )  # both cells of an element may be stuck
            conductances = self._compute_conductances(index, elements, factors)
            conductances[sides, inverse] = np.where(is_low, *self._config.conductance[::-1])
            values[elements] = self._config.to_values(conductances, self._max_magnitudes[index])
            if count := int(np.count_nonzero(values != self._intended[index])):
                changed[index] = values
                wrong_count += count
        low_count = sum(int(is_low.sum()) for *_, is_low in stuck.values())
        counts = (low_count, sum(len(is_low) for *_, is_low in stuck.values()) - low_count, wrong_count)
        return FaultSample(self._create_steps(changed), dict(zip(self.counter_names, counts, strict=True)))

    def _create_steps(self, changed: dict[int, Float32Array]) -> dict[int, GraphStep]:
        """Return replacement steps for the layers that have a parameter in `changed`."""
        steps: dict[int, GraphStep] = {}
        indices = range(0)
        for layer in self.layers:
            indices = range(indices.stop, indices.stop + len(layer.parameters))
            if changed.keys().isdisjoint(indices):
                continue
            is_int8 = any(isinstance(self._graph.steps[step], Int8ConvolutionStep) for step in layer.steps)
            if is_int8 or self._config.has_converters:
                steps |= self._create_analog_steps(layer, indices, changed)
                continue
            # With ideal converters a crossbar is linear, so only the layer's constants change.
            for source, index in zip(layer.sources, indices, strict=True):
                if index in changed:
                    steps[source] = self._graph.create_constant_like(source, changed[index])
        return steps

    def _create_analog_steps(
        self, layer: MappedLayer, indices: range, changed: dict[int, Float32Array]
    ) -> dict[int, GraphStep]:
        graph = self._graph
        intended = []
        actual = []
        for index in indices:
            shape = self.parameters[index].values.shape
            intended.append(graph.to_device(self._intended[index].reshape(shape)))
            actual.append(graph.to_device(changed.get(index, self._intended[index]).reshape(shape)))
        steps: dict[int, GraphStep] = {
            step_index: AnalogStep(
                name=step.name,
                inputs=step.inputs,
                layer=step,
                config=self._config,
                intended=intended,
                actual=actual,
            )
            for step_index in layer.steps
            if isinstance(step := graph.steps[step_index], FloatConvolutionStep | Int8ConvolutionStep)
        }
        if not steps or len(steps) < len(layer.steps):
            raise AxtwinError(
                f"{layer.parameters[0].layer} is not a plain convolution or dense layer that can be split "
                "into tiles, so the network cannot take `dac_bits` or `adc_bits`"
            )
        # The tiles include a bias that the model adds in a later step, so that step must add zero.
        if (bias := layer.sources[-1]) not in graph.steps[layer.steps[0]].inputs:
            steps[bias] = graph.create_constant_like(bias, np.zeros_like(self._intended[indices[-1]]))
        return steps


def _is_unchanged(programmed: Float32Array, values: Float32Array) -> bool:
    """Return whether they differ only by the float64 rounding of the conductances."""
    return bool(np.abs(programmed - values.reshape(-1)).max() <= 1e-12 * np.abs(values).max())
