"""The arithmetic of each layer. This is docs/arithmetic.md as code, written for clarity rather than speed."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.multipliers import Multiplier
from axtwin.network import Add, AveragePool, Convolution, Lookup, MaxPool, Mean, Multiply, Rescale, Window

Int8Array = NDArray[np.int8]
Int64Array = NDArray[np.int64]


def convolve(
    layer: Convolution, activations: Int8Array, zero_point: int, multiplier: Multiplier
) -> Int64Array:
    return (
        rescale(compute_sums(layer, activations, zero_point, multiplier), layer.rescale)
        + layer.output.zero_point
    )


def compute_sums(
    layer: Convolution, activations: Int8Array, zero_point: int, multiplier: Multiplier
) -> Int64Array:
    """Return `Σ T[a, w] − za·Σw − zw·Σ(a − za) + bias`. Padding is za and is multiplied too."""
    if multiplier.operands == "magnitude":
        return sum_magnitudes(layer, activations, zero_point, multiplier.outputs)
    group_outputs, _, _, group_inputs = layer.weights.shape
    group_outputs //= layer.groups
    table = multiplier.table
    sums = np.zeros((len(activations), *layer.output.shape), np.int64)
    for row, column, tap in layer.window.iter_taps(activations, fill=zero_point):
        for group, channel in np.ndindex(layer.groups, group_inputs):
            channels = slice(group * group_outputs, (group + 1) * group_outputs)
            a = tap[..., group * group_inputs + channel]
            w = layer.weights[channels, row, column, channel]
            sums[..., channels] += table[:, w][a]
            if layer.weight_zero_points is not None:
                centred = subtract_zero_point(a, zero_point)
                sums[..., channels] -= layer.weight_zero_points[channels] * centred[..., None]
    sums += layer.bias - zero_point * layer.weights.sum(axis=(1, 2, 3), dtype=np.int64)
    return wrap_to_int32(sums)


def sum_magnitudes(
    layer: Convolution, activations: Int8Array, zero_point: int, circuit: NDArray[Any]
) -> Int64Array:
    """Return `Σ ±U[|a − za|, |w − zw|] + bias`, where U is `circuit`."""
    group_outputs, _, _, group_inputs = layer.weights.shape
    group_outputs //= layer.groups
    weights = layer.weights.astype(np.int64)
    if layer.weight_zero_points is not None:
        weights -= layer.weight_zero_points[:, None, None, None]
    sums = np.zeros((len(activations), *layer.output.shape), np.int64)
    for row, column, tap in layer.window.iter_taps(activations, fill=zero_point):
        for group, channel in np.ndindex(layer.groups, group_inputs):
            channels = slice(group * group_outputs, (group + 1) * group_outputs)
            x = subtract_zero_point(tap[..., group * group_inputs + channel], zero_point)
            v = weights[channels, row, column, channel]
            products = circuit[:, abs(v)][abs(x)]
            sums[..., channels] += np.where((x[..., None] < 0) != (v < 0), -products, products)
    return wrap_to_int32(sums + layer.bias)


def max_pool(layer: MaxPool, activations: Int8Array) -> Int64Array:
    """Return the maximum of each window. Padding is −128, so it never changes the result."""
    taps = [tap for _, _, tap in layer.window.iter_taps(activations, fill=-128)]
    return np.asarray(np.max(taps, axis=0), np.int64)


def average_pool(layer: AveragePool, activations: Int8Array) -> Int64Array:
    """Return the mean of each window's stored values, excluding padding."""
    sums = sum_windows(layer.window, subtract_zero_point(activations, layer.origin))
    return divide_half_away(sums, layer.window.count_valid_cells(*activations.shape[1:3])) + layer.origin


def mean(layer: Mean, activations: Int8Array, zero_point: int) -> Int64Array:
    sums = sum_windows(layer.window, subtract_zero_point(activations, zero_point))
    return rescale(sums, layer.rescale) + layer.output.zero_point


def add(layer: Add, left: Int64Array, right: Int64Array) -> Int64Array:
    """Rescale both operands, whose zero points are already subtracted, to a common scale and add them."""
    left = rescale(left << Add.headroom, layer.left)
    right = rescale(right << Add.headroom, layer.right)
    return rescale(left - right if layer.subtracts else left + right, layer.rescale) + layer.output.zero_point


def multiply(layer: Multiply, left: Int64Array, right: Int64Array) -> Int64Array:
    """Multiply operands whose zero points are already subtracted. The multiplier is always exact."""
    return rescale(left * right, layer.rescale) + layer.output.zero_point


def look_up(layer: Lookup, activations: Int8Array) -> Int64Array:
    return np.asarray(
        layer.tables[np.arange(len(layer.tables)), subtract_zero_point(activations, -128)], np.int64
    )


def truncate_bits(outputs: NDArray[Any], bits: int) -> Int8Array:
    """Round `outputs` down to their top `bits` bits."""
    step = 2 ** (8 - bits)
    return np.asarray(outputs.astype(np.int16) // step * step, np.int8)


def subtract_zero_point(activations: Int8Array, zero_point: int) -> Int64Array:
    return activations.astype(np.int64) - zero_point


def sum_windows(window: Window, values: Int64Array) -> Int64Array:
    return np.asarray(sum(tap for _, _, tap in window.iter_taps(values, fill=0)))


def rescale(sums: Int64Array, scale: Rescale) -> Int64Array:
    product = sums * scale.multiplier.astype(np.int64)  # NumPy's default integer is 32-bit on a Zynq-7000
    shift = scale.shift.astype(np.int64)
    if not scale.rounds_twice:
        return divide_half_away(product, 2**shift)
    first_shift = np.minimum(shift, 31)
    return divide_half_away(divide_half_up(product, 2**first_shift), 2 ** (shift - first_shift))


def wrap_to_int32(values: Int64Array) -> Int64Array:
    return (values + 2**31) % 2**32 - 2**31


def divide_half_up(values: Int64Array, divisor: Any) -> Int64Array:
    return np.asarray((values + divisor // 2) // divisor)


def divide_half_away(values: Int64Array, divisor: Any) -> Int64Array:
    return np.asarray(np.sign(values) * divide_half_up(np.abs(values), divisor))


def compare_lanes(
    golden: Int8Array, shadow: Int8Array
) -> tuple[Int64Array, Int64Array, Int64Array, Int64Array]:
    """Return each neuron's total and maximum absolute error, mismatches and flipped bits over the images."""
    error = np.abs(shadow.astype(np.int64) - golden)
    flipped = np.unpackbits((shadow ^ golden).view(np.uint8)[..., None], axis=-1)
    return error.sum(axis=0), error.max(axis=0), (error != 0).sum(axis=0), flipped.sum((0, -1), np.int64)
