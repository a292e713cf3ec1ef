"""Seeded random networks that branch and join, with every kind of layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from axtwin import network as net
from axtwin.network import Network, Rescale, Tensor, Window
from axtwin.network.movement import PADDING
from axtwin.verification.random_networks import (
    KINDS,
    draw_input_tensor,
    draw_int8_array,
    draw_integer,
    make_random_layer,
    make_random_window,
)

JOIN_KINDS = ("add", "multiply", "concatenate")
UNARY_KINDS = ("table", "mean", "padded average", "rearrange")
ALL_KINDS = (*KINDS, *JOIN_KINDS, *JOIN_KINDS, *UNARY_KINDS, "rearrange")


class _RandomGraphBuilder:
    def __init__(self, rng: Generator, source: Tensor, max_channels: int) -> None:
        self.rng = rng
        self.tensors = [source]
        self.layers: list[net.Layer] = []
        self.max_channels = max_channels

    def append_layer(self, layer_type: Any, inputs: tuple[int, ...], output: Tensor, **fields: Any) -> int:
        self.layers.append(
            layer_type(name=f"layer{len(self.layers)}", inputs=inputs, output=output, **fields)
        )
        self.tensors.append(output)
        return len(self.layers)

    def make_tensor(self, shape: Any) -> Tensor:
        return Tensor(shape, 1.0, draw_integer(self.rng, -40, 40))

    def append_kind(self, kind: str) -> None:
        rng = self.rng
        input_index = len(self.layers)
        source = self.tensors[-1]
        if kind in KINDS:
            layer = make_random_layer(rng, kind, input_index, source, self.max_channels)
            if layer.macs and rng.random() < 0.25:
                zero_points = draw_int8_array(rng, len(layer.bias)) // 8
                zero_points[0] = rng.choice([zero_points[0], -128])
                layer = replace(layer, weight_zero_points=zero_points)
            self.layers.append(layer)
            self.tensors.append(layer.output)
        elif kind == "table":
            self.append_table(input_index, self.make_tensor(source.shape))
        elif kind == "rearrange":
            self.append_rearrange(input_index)
        elif kind in JOIN_KINDS:
            getattr(self, f"append_{kind}")(input_index)
        else:
            self.append_pool(input_index, kind)

    def append_table(self, input_index: int, output: Tensor) -> int:
        return self.append_layer(
            net.Lookup,
            (input_index,),
            output,
            tables=draw_int8_array(self.rng, int(self.rng.choice([1, output.shape[2]])), 256),
        )

    def append_pool(self, input_index: int, kind: str) -> None:
        source = self.tensors[input_index]
        window = make_random_window(self.rng, source.shape)
        if kind != "mean" and not window.count_valid_cells(*source.shape[:2]).all():
            window = Window((3, 2), padding=(1, 1, 0, 1))
        shape = (*window.get_output_size(*source.shape[:2]), source.shape[2])
        if kind == "mean":
            self.append_layer(
                net.Mean,
                (input_index,),
                self.make_tensor(shape),
                window=window,
                rescale=Rescale.for_mean(1.3, window.cell_count),
            )
        else:
            origin = int(self.rng.choice([0, -128]))
            self.append_layer(
                net.AveragePool, (input_index,), replace(source, shape=shape), window=window, origin=origin
            )

    def append_rearrange(self, input_index: int) -> int:
        """Pad, slice, reverse, repeat or shuffle each axis, and transpose with probability 0.3."""
        rng = self.rng
        source = self.tensors[input_index]
        strides = (source.shape[1] * source.shape[2], source.shape[2], 1)
        axes: list[Any] = []
        for length, stride in zip(source.shape, strides, strict=True):
            identity = np.arange(length) * stride
            variants = [
                identity,
                identity,
                identity[::2],
                identity[::-1],
                np.r_[PADDING, identity, PADDING],
                identity[:3].repeat(2),
                rng.permutation(identity),
            ]
            axes.append(np.int32(variants[rng.integers(len(variants))]))
        offsets = tuple(axes[axis] for axis in (rng.permutation(3) if rng.random() < 0.3 else range(3)))
        height, width, channels = map(len, offsets)
        output = replace(source, shape=(height, width, channels))
        return self.append_layer(
            net.Rearrange, (input_index,), output, offsets=offsets, fill=draw_integer(rng, -128, 127)
        )

    def make_operands(self, input_index: int) -> tuple[int, int]:
        """Pair `input_index` with a constant, a broadcast slice, an earlier tensor or a new lookup."""
        rng = self.rng
        source = self.tensors[input_index]
        broadcast_shape: Any = tuple(length if rng.random() < 0.5 else 1 for length in source.shape)
        choice = rng.integers(4)
        if choice == 0:
            other = self.append_layer(
                net.Constant,
                (),
                self.make_tensor(broadcast_shape),
                values=draw_int8_array(rng, *broadcast_shape),
            )
        elif choice == 1:
            strides = (source.shape[1] * source.shape[2], source.shape[2], 1)
            offsets = tuple(
                np.arange(count, dtype=np.int32) * step
                for count, step in zip(broadcast_shape, strides, strict=True)
            )
            other = self.append_layer(
                net.Rearrange, (input_index,), replace(source, shape=broadcast_shape), offsets=offsets, fill=0
            )
        else:
            same_shape_indices = [
                index for index, tensor in enumerate(self.tensors) if tensor.shape == source.shape
            ]
            other = (
                same_shape_indices[0]
                if choice == 2
                else self.append_table(input_index, self.make_tensor(source.shape))
            )
        return (input_index, other) if rng.random() < 0.5 else (other, input_index)

    def append_add(self, input_index: int) -> None:
        rng = self.rng
        shape = self.tensors[input_index].shape
        left, right = (Rescale.for_double_rounding([scale]) for scale in rng.uniform(0.1, 0.5, 2))
        rescale = Rescale.for_double_rounding([rng.uniform(0.8, 2) / 2**net.Add.headroom])
        fields = {"left": left, "right": right, "rescale": rescale, "subtracts": bool(rng.random() < 0.3)}
        self.append_layer(
            net.Add,
            self.make_operands(input_index),
            self.make_tensor(shape),
            limits=(draw_integer(rng, -128, -60), 127),
            **fields,
        )

    def append_multiply(self, input_index: int) -> None:
        rescale = Rescale.for_double_rounding([self.rng.uniform(0.004, 0.02)])
        self.append_layer(
            net.Multiply,
            self.make_operands(input_index),
            self.make_tensor(self.tensors[input_index].shape),
            rescale=rescale,
        )

    def append_concatenate(self, input_index: int) -> None:
        source = self.tensors[input_index]
        axis = draw_integer(self.rng, 0, 2)
        shape: Any = tuple(length * (2 if index == axis else 1) for index, length in enumerate(source.shape))
        self.append_layer(
            net.Concatenate,
            (self.append_table(input_index, source), input_index),
            replace(source, shape=shape),
            axis=axis,
        )


def make_random_graph(
    rng: Generator,
    max_size: int = 8,
    max_channels: int = 12,
    depth: int = 5,
    kinds: Sequence[str] | None = None,
) -> Network:
    graph = _RandomGraphBuilder(rng, draw_input_tensor(rng, max_size, max_channels), max_channels)
    for kind in kinds or ["convolution", *rng.choice(ALL_KINDS, draw_integer(rng, 0, depth - 1))]:
        graph.append_kind(kind)
    return Network("random", graph.tensors[0], tuple(graph.layers))
