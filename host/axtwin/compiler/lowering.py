"""Lowering of layers to stages, each with one output tensor and the partitions that compute it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from axtwin import network as net
from axtwin.common.errors import AxtwinError
from axtwin.compiler import copies, elementwise, windows
from axtwin.compiler.tiling import LayerPartition
from axtwin.network import Layer, Network, Tensor
from axtwin.spec.config import Config


@dataclass(frozen=True, eq=False)
class LoweredStage:
    """A layer, or a copy that broadcasts one of its operands to its output shape."""

    layer: Layer
    inputs: tuple[int, ...]
    output: int
    partitions: tuple[LayerPartition, ...]
    is_measured: bool

    @property
    def is_chunked(self) -> bool:
        return any(partition.chunk for partition in self.partitions)

    @property
    def can_overwrite_input(self) -> bool:
        return self.is_measured and isinstance(self.layer, net.Add | net.Multiply | net.Lookup)


@dataclass(frozen=True)
class LoweredNetwork:
    stages: list[LoweredStage]
    tensors: list[Tensor]  # the network's, then the broadcast operands
    result: int


def lower_network(network: Network, config: Config) -> LoweredNetwork:
    stages = []
    tensors = list(network.tensors)
    for output, layer in enumerate(network.layers, 1):
        inputs = list(layer.inputs)
        sources = network.get_input_tensors(layer)
        with wrap_layer_errors(layer):
            for operand, source in enumerate(sources):
                if isinstance(layer, net.Add | net.Multiply) and source.shape != layer.output.shape:
                    copy = tuple(copies.partition_broadcast(source, layer.output.shape, config))
                    stages.append(
                        LoweredStage(layer, (inputs[operand],), len(tensors), copy, is_measured=False)
                    )
                    inputs[operand] = len(tensors)
                    tensors.append(replace(source, shape=layer.output.shape))
            partitions = tuple(partition_layer(layer, sources, config))
        stages.append(LoweredStage(layer, tuple(inputs), output, partitions, layer.has_neurons))
    return LoweredNetwork(stages, tensors, len(network.layers))


def partition_layer(layer: Layer, sources: list[Tensor], config: Config) -> Iterable[LayerPartition]:
    match layer:
        case net.Convolution():
            return windows.partition_convolution(layer, sources[0], config)
        case net.Pool():
            return windows.partition_pool(layer, sources[0], config)
        case net.Add() | net.Multiply():
            return elementwise.partition_binary(layer, sources[0], sources[1], config)
        case net.Lookup():
            return elementwise.partition_lookup(layer, config)
        case net.Rearrange():
            return copies.partition_rearrange(layer, sources[0], config)
        case net.Concatenate():
            return copies.partition_concatenate(layer, sources, config)
        case net.Constant():
            return ()  # it is loaded from DRAM
    raise NotImplementedError(layer.kind)


@contextmanager
def wrap_layer_errors(layer: Layer) -> Iterator[None]:
    try:
        yield
    except AxtwinError as error:
        raise AxtwinError(
            f"layer {layer.name!r} does not fit the accelerator: {error}. The emulator has no such limit"
        ) from error
