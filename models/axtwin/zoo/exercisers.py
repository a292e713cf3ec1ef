"""Small networks with seeded weights, which exercise the parts of the accelerator that LeNet-5 does not."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin import network as net
from axtwin.network import Layer, Network, Rescale, Tensor, Window

_PADDED = (1, 1, 1, 1)


class _RandomNetworkBuilder:
    def __init__(self, name: str, shape: tuple[int, int, int]):
        self._name = name
        self._rng = np.random.default_rng(0)
        self.tensors = [Tensor(shape, 1.0, -7)]
        self._layers = list[Layer]()

    def draw_int8_array(self, *shape: int) -> NDArray[np.int8]:
        return self._rng.integers(-128, 128, shape, dtype=np.int8)

    def add_layer(
        self, kind: type[Layer], name: str, inputs: tuple[int, ...], output: Tensor, **fields: Any
    ) -> int:
        self._layers.append(kind(name=name, inputs=inputs, output=output, **fields))
        self.tensors.append(output)
        return len(self._layers)

    def get_window_output(self, source: int, window: Window, channels: int | None = None) -> Tensor:
        height, width, depth = self.tensors[source].shape
        return replace(
            self.tensors[source], shape=(*window.get_output_size(height, width), channels or depth)
        )

    def add_convolution(
        self, name: str, source: int, window: Window, channels: int, groups: int = 1, **fields: Any
    ) -> int:
        weights = self.draw_int8_array(channels, *window.size, self.tensors[source].shape[2] // groups)
        sum_deviation = 5000 * np.sqrt(weights[0].size)  # avoids saturation, which would hide a wrong sum
        scales = self._rng.uniform(50, 80, channels) / sum_deviation
        is_dense = window.size == self.tensors[source].shape[:2]
        return self.add_layer(
            net.Dense if is_dense else net.Convolution,
            name,
            (source,),
            self.get_window_output(source, window, channels),
            window=window,
            groups=groups,
            weights=weights,
            bias=self._rng.normal(0, sum_deviation / 4, channels).astype(np.int32),
            rescale=Rescale.for_single_rounding(scales) if is_dense else Rescale.for_double_rounding(scales),
            **fields,
        )

    def build_network(self) -> Network:
        return Network(self._name, self.tensors[0], tuple(self._layers))


def build_all_layer_kinds_network(array: int) -> Network:
    """Return a network with every kind of layer, wide enough to use each PE."""
    builder = _RandomNetworkBuilder("every kind of layer", (6, 5, 3))
    channel_count = array + 1
    window = Window((3, 3), padding=_PADDED)
    first_index = builder.add_convolution("convolution", 0, window, channel_count, limits=(-90, 127))
    tensor = builder.tensors[first_index]
    index = builder.add_convolution("depthwise", first_index, window, channel_count, groups=channel_count)
    row_window = Window((1, 2), padding=(0, 0, 1, 0))
    index = builder.add_convolution("depthwise row", index, row_window, channel_count, groups=channel_count)
    index = builder.add_convolution(
        "offset weights",
        index,
        Window((1, 1)),
        channel_count,
        weight_zero_points=builder.draw_int8_array(channel_count) // 8,
    )
    input_rescales = {"left": Rescale.for_double_rounding([0.4]), "right": Rescale.for_double_rounding([0.3])}
    index = builder.add_layer(
        net.Add,
        "add",
        (first_index, index),
        tensor,
        rescale=Rescale.for_double_rounding([1.5 / 2**net.Add.headroom]),
        **input_rescales,
    )
    global_window = Window(tensor.shape[:2])
    gate = builder.add_layer(
        net.Mean,
        "mean",
        (index,),
        builder.get_window_output(index, global_window),
        window=global_window,
        rescale=Rescale.for_mean(2, 30),
    )
    gate = builder.add_layer(
        net.Lookup,
        "table",
        (gate,),
        builder.tensors[gate],
        tables=builder.draw_int8_array(channel_count, 256),
    )
    index = builder.add_layer(
        net.Multiply, "multiply", (index, gate), tensor, rescale=Rescale.for_double_rounding([0.012])
    )
    strided_window = Window((3, 3), (2, 2), padding=_PADDED)
    pool_output = builder.get_window_output(index, strided_window)
    kinds = {"max pool": net.MaxPool, "average pool": net.AveragePool}
    pools = tuple(
        builder.add_layer(kind, name, (index,), pool_output, window=strided_window)
        for name, kind in kinds.items()
    )
    index = builder.add_layer(
        net.Concatenate,
        "join",
        pools,
        replace(pool_output, shape=(*pool_output.shape[:2], 2 * channel_count)),
        axis=2,
    )
    builder.add_convolution("dense", index, Window(pool_output.shape[:2]), 10)
    return builder.build_network()


def build_memory_filling_network(cell_count: int, name: str) -> Network:
    """Return a network whose first layer has about `cell_count` neurons, all read by two later layers."""
    side = max(2, round((cell_count / 16) ** 0.5 / 2) * 2)
    builder = _RandomNetworkBuilder(name, (side, side, 1))
    stride_2_window = Window((2, 2), (2, 2))
    wide_index = builder.add_convolution("wide", 0, Window((1, 1)), 16)
    index = builder.add_convolution("narrow", wide_index, stride_2_window, 1)
    outputs = tuple(
        builder.add_convolution(layer_name, source, Window(builder.tensors[source].shape[:2]), channel_count)
        for layer_name, source, channel_count in (("dense", index, 8), ("dense in chunks", wide_index, 2))
    )
    builder.add_layer(
        net.Concatenate, "join", outputs, replace(builder.tensors[-1], shape=(1, 1, 10)), axis=2
    )
    return builder.build_network()
