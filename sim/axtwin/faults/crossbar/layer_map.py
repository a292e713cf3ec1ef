"""Selection of the layers of a fault graph that are mapped to crossbars."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from axtwin.faults.graph.float_steps import ChannelwiseStep
from axtwin.faults.graph.int8_graph import Int8ConvolutionStep
from axtwin.faults.graph.steps import FaultGraph
from axtwin.faults.models.parameters import StoredParameter
from axtwin.network.layers import squeeze_shape

# A layer's step (0 in an opaque graph), the step of its weights, and the steps that may hold its bias.
_LayerUse = tuple[int, int, list[int]]


class MappedLayer(NamedTuple):
    """A convolution or dense layer. Its parameters are dequantised, in torch's layout."""

    steps: list[int]  # the steps that apply it; empty in an opaque graph
    sources: tuple[int, ...]  # the constant steps that hold its weights and, if it has one, its bias
    parameters: tuple[StoredParameter, ...]  # one for each of `sources`

    def count_tiles(self, graph: FaultGraph, rows: int, columns: int) -> int:
        """Count the pairs of a positive and a negative crossbar. Convolution groups do not share tiles."""
        groups: int = getattr(graph.steps[self.steps[0]], "groups", 1) if self.steps else 1
        weights, *bias = (parameter.values for parameter in self.parameters)
        row_tiles = math.ceil((int(weights[0].size) + len(bias)) / rows)
        return groups * row_tiles * math.ceil(len(weights) / groups / columns)


def find_mapped_layers(graph: FaultGraph) -> list[MappedLayer]:
    """Return the layers in the order of the model's parameters. A layer that runs twice is listed once."""
    uses: dict[tuple[int, ...], list[int]] = {}
    for index, weights, biases in _iter_opaque_layers(graph) if graph.is_opaque else _iter_layers(graph):
        sources = (weights, *[bias for bias in biases if graph.constants[bias].any()][:1])
        uses.setdefault(sources, []).extend([index] if index else [])
    order = sorted(uses, key=lambda sources: min(_find_origins(graph, sources[0]), default=len(graph.steps)))
    return [_create_layer(graph, uses[sources], sources) for sources in order]


def find_unmapped_matrices(graph: FaultGraph, layers: list[MappedLayer]) -> list[str]:
    """Return the names of the matrices that the network uses but `layers` do not."""
    sources = [source for layer in layers for source in layer.sources]
    mapped = {origin for source in sources for origin in _find_origins(graph, source)}
    return [
        parameter.name
        for index, parameter in enumerate(graph.parameters)
        if index not in mapped
        and len(squeeze_shape(parameter.values.shape)) > 1
        and graph.find_first_use(graph.parameter_steps[index])
    ]


def _find_origins(graph: FaultGraph, index: int) -> list[int]:
    """Return the indices of the parameters from which the constant at `index` is computed."""
    if index in graph.parameter_steps:
        return [graph.parameter_steps.index(index)]
    return [origin for source in graph.steps[index].inputs for origin in _find_origins(graph, source)]


def _iter_opaque_layers(graph: FaultGraph) -> Iterator[_LayerUse]:
    keys = ((parameter.layer, parameter.role) for parameter in graph.parameters)
    steps = dict(zip(keys, graph.parameter_steps, strict=True))
    for (layer, role), index in steps.items():
        if role == "weight" and graph.constants[index].ndim > 1:
            yield 0, index, [steps[layer, "bias"]] if (layer, "bias") in steps else []


def _iter_layers(graph: FaultGraph) -> Iterator[_LayerUse]:
    for index, step in enumerate(graph.steps):
        ranks = {source: graph.constants[source].ndim for source in step.inputs if source in graph.constants}
        if step.macs and (matrices := [source for source, rank in ranks.items() if rank > 1]):
            vectors = [source for source, rank in ranks.items() if rank == 1]
            yield index, matrices[0], vectors + _find_separate_bias(graph, index)


def _find_separate_bias(graph: FaultGraph, index: int) -> list[int]:
    """Return a bias that the next operator adds to the layer at `index`, as many model files do."""
    consumers = [graph.steps[consumer] for consumer in graph.consumers[index]]
    if len(consumers) != 1 or not isinstance(step := consumers[0], ChannelwiseStep) or len(step.inputs) != 2:
        return []
    return [
        source
        for source, is_per_channel in zip(step.inputs, step.is_per_channel, strict=True)
        if is_per_channel
        and [graph.parameters[origin].role for origin in _find_origins(graph, source)] == ["bias"]
    ]


def _create_layer(graph: FaultGraph, steps: list[int], sources: tuple[int, ...]) -> MappedLayer:
    step = graph.steps[steps[0] if steps else 0]
    origins = [_find_origins(graph, source) for source in sources]
    layer = graph.parameters[origins[0][0]].layer if origins[0] else step.name
    tensors = (
        step.dequantise_parameters()
        if isinstance(step, Int8ConvolutionStep)
        else [graph.constants[source].cpu() for source in sources]
    )
    parameters = []
    for role, indices, tensor in zip(("weight", "bias"), origins, tensors, strict=False):
        name = graph.parameters[indices[0]].name if len(indices) == 1 else f"{layer}.{role}"
        parameters.append(StoredParameter(name, layer, role, np.ascontiguousarray(tensor)))
    return MappedLayer(steps, sources, tuple(parameters))
