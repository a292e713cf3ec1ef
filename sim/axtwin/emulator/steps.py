"""Steps for the layers without weights, which prepare the arguments of the kernels in `loops`."""

from __future__ import annotations

import numpy as np

from axtwin.emulator import loops
from axtwin.emulator.convolution import Int8Array
from axtwin.emulator.lanes import LayerStep
from axtwin.emulator.terms import compute_binary_terms, compute_pooling_terms
from axtwin.network import Add, Constant, Layer, Lookup, MaxPool, Movement, Multiply, Pool, Rearrange, Tensor


def make_pooling_step(layer: Pool, source: Tensor) -> LayerStep:
    window = layer.window
    rows, columns, channels = layer.output.shape
    geometry = (*window.size, *window.stride, *window.dilation, channels)
    top, bottom, left, right = window.padding
    terms = compute_pooling_terms(layer, source)
    kernel, extra_arguments = (loops.max_pool, ()) if isinstance(layer, MaxPool) else (loops.sum_pool, terms)

    def run_step(activations: Int8Array) -> Int8Array:
        if any(window.padding):
            activations = np.pad(
                activations, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=terms[0]
            )
        output = np.empty((len(activations), rows, columns, channels), np.int8)
        by_row = activations.reshape(*activations.shape[:2], -1)
        kernel(by_row, geometry, *layer.limits, output.reshape(len(output), rows, -1), *extra_arguments)
        return output

    return run_step


def make_elementwise_step(layer: Layer, sources: list[Tensor]) -> LayerStep:
    if isinstance(layer, Lookup):
        return _make_lookup_step(layer)
    if not isinstance(layer, Add | Multiply):
        raise NotImplementedError(layer.kind)
    zero_points = tuple(tensor.zero_point for tensor in (*sources, layer.output))
    terms = compute_binary_terms(layer)

    def run_step(*operands: Int8Array) -> Int8Array:
        output = np.empty((len(operands[0]), *layer.output.shape), np.int8)
        left, right = (
            values.ravel()
            if values.shape == output.shape
            else np.broadcast_to(values, output.shape).flatten()
            for values in operands
        )
        arguments = (left, right, zero_points, terms, *layer.limits, output.reshape(-1))
        if isinstance(layer, Add):
            loops.add(*arguments, 1 << Add.headroom, -1 if layer.subtracts else 1)
        else:
            loops.multiply(*arguments)
        return output

    return run_step


def _make_lookup_step(layer: Lookup) -> LayerStep:
    channels = layer.output.shape[2]
    by_byte = np.roll(np.clip(layer.tables, *layer.limits), 128, axis=1)
    tables = np.ascontiguousarray(np.broadcast_to(by_byte, (channels, 256)))

    def run_step(activations: Int8Array) -> Int8Array:
        output = np.empty(activations.shape, np.int8)
        loops.look_up(activations.reshape(-1, channels).view(np.uint8), tables, output.reshape(-1, channels))
        return output

    return run_step


def make_movement_step(layer: Movement) -> LayerStep:
    if isinstance(layer, Constant):
        return lambda images: layer.move_values().repeat(len(images), axis=0)
    if not isinstance(layer, Rearrange):
        return layer.move_values

    def run_step(activations: Int8Array) -> Int8Array:
        output = np.empty((len(activations), *layer.output.shape), np.int8)
        loops.rearrange(activations.reshape(len(activations), -1), *layer.offsets, layer.fill, output)
        return output

    return run_step
