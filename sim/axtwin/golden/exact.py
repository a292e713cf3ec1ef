"""The golden lane with exact sums computed as matrix products, which is far faster than table look-ups."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from axtwin.golden import arithmetic
from axtwin.golden.arithmetic import Int8Array, Int64Array
from axtwin.golden.model import compute_layer
from axtwin.network import Convolution, Network, Plan


def iterate_tensors(network: Network, images: Int8Array) -> Iterator[Int8Array]:
    """Yield the tensors that `run_lane` returns for an exact plan."""
    plan = Plan(network)
    tensors = [images]
    yield images
    for layer in network.layers:
        inputs = [tensors[source] for source in layer.inputs]
        if isinstance(layer, Convolution):
            values = _convolve(layer, inputs[0], network.get_input_tensors(layer)[0].zero_point)
        else:
            values = compute_layer(layer, inputs, plan, 0)
        clamped = np.clip(values, *layer.limits).astype(np.int8)
        tensors.append(np.broadcast_to(clamped, (len(images), *layer.output.shape)))
        yield tensors[-1]


def _convolve(layer: Convolution, activations: Int8Array, zero_point: int) -> Int64Array:
    """Sum in float64, which holds any sum of int8 products exactly."""
    weights = layer.weights.astype(np.float64)
    if layer.weight_zero_points is not None:
        weights -= layer.weight_zero_points[:, None, None, None]
    filter_size = weights[0].size
    taps = [
        tap.reshape(*tap.shape[:3], layer.groups, -1)
        for *_, tap in layer.window.iter_taps(activations, fill=zero_point)
    ]
    windows = np.stack(taps, axis=-2).reshape(-1, layer.groups, filter_size).transpose(1, 0, 2)
    centred = np.subtract(windows, zero_point, dtype=np.float64, order="C")
    products = centred @ weights.reshape(layer.groups, -1, filter_size).transpose(0, 2, 1)
    sums = products.transpose(1, 0, 2).reshape(-1, *layer.output.shape).astype(np.int64) + layer.bias
    return arithmetic.rescale(arithmetic.wrap_to_int32(sums), layer.rescale) + layer.output.zero_point
