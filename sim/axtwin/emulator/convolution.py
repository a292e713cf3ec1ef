"""Convolution and dense layers with one multiplier, prepared for the matrix kernel."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.emulator import matrix_kernel as kernel
from axtwin.emulator.flips import flip_weights, get_flip_tables
from axtwin.emulator.loops import fill_planes
from axtwin.emulator.packing import copy_aligned, is_depthwise, pack_weights, pad_to_multiple
from axtwin.emulator.products import CELLS_PER_STEP, ProductMode
from axtwin.emulator.terms import compute_rescale_terms
from axtwin.emulator.vectors import LANES
from axtwin.multipliers.multiplier import BYTE_VALUES
from axtwin.network import Arithmetic, Convolution, Faults, Tensor

Int8Array = NDArray[np.int8]


class ConvolutionStep:
    """A thread-safe step for up to `max_images` images per call.

    The input is first copied into padded planes, one per term of the multiplier. In a plane, each row of a
    window is a run of contiguous cells, which the kernel reads in steps. The last step is zero-padded.
    """

    def __init__(
        self,
        layer: Convolution,
        source: Tensor,
        arithmetic: Arithmetic,
        max_images: int,
        max_row_bytes: int | None,
    ):
        self._layer = layer
        self._source = source
        self._max_images = max_images
        packed = pack_weights(layer, source.zero_point, arithmetic.multiplier, max_row_bytes)
        self._packed = packed
        self._kernel = kernel.get_matrix_kernel(packed.mode, packed.vectors)
        self._cell_dtype = np.dtype("i2" if packed.mode == ProductMode.WORDS else "u1")
        # A depthwise layer with a channel multiplier gets one copy of the input per output channel.
        self._channels = layer.output.shape[2] if is_depthwise(layer) else source.shape[2]
        height, width = layer.window.get_padded_size(*source.shape[:2])
        self._planes_shape = (len(packed.masks), height, width * self._channels)
        self._thread_local = threading.local()
        self._window_starts = self._compute_window_starts()
        self._step_offsets = self._compute_step_offsets()
        self._parameters = self._pack_parameters()
        self._empty_window_sums = np.empty((len(packed.weights), 0), np.int32)

        channels = layer.output.shape[2]
        zero_point = layer.output.zero_point
        self._settings = np.zeros(kernel.SETTING_COUNT, np.int64)
        self._settings[[kernel.LOW, kernel.HIGH]] = np.subtract(layer.limits, zero_point)
        self._settings[[kernel.ZERO_POINT, kernel.OUTPUT_MASK]] = zero_point, -1 << 8 - arithmetic.bits
        self._settings[[kernel.CHANNELS, kernel.PITCH]] = channels // len(packed.weights), channels

    def __call__(self, activations: Int8Array) -> Int8Array:
        memory, window_sums, output = self._prepare_buffers(activations)
        self._run_kernel(memory, window_sums, output, 0, self._packed.weights, self._parameters)
        return output

    def _prepare_buffers(
        self, activations: Int8Array
    ) -> tuple[NDArray[np.uint8], NDArray[np.int32], Int8Array]:
        """Return the filled planes as bytes, the window sums and an uninitialised output."""
        memory, planes = self._get_planes()
        if self._channels != activations.shape[3]:
            activations = activations.repeat(self._channels // activations.shape[3], axis=3)
        top, _, left, _ = self._layer.window.padding
        rows = activations.reshape(*activations.shape[:2], -1)
        fill_planes(rows, self._packed.masks, self._packed.offset, top, left * self._channels, planes)
        output = np.empty((len(activations), *self._layer.output.shape), np.int8)
        return memory, self._compute_window_sums(activations), output

    def _run_kernel(
        self,
        memory: NDArray[np.uint8],
        window_sums: NDArray[np.int32],
        output: Int8Array,
        first_position: int,
        weights: Int8Array,
        parameters: NDArray[np.int64],
    ) -> None:
        """Fill `output`, whose first pixel is output position `first_position`."""
        flat_output = output.reshape(-1)
        channels = output.shape[-1]
        group_input_bytes = self._layer.weights.shape[3] * self._cell_dtype.itemsize
        group_outputs = channels // len(weights)
        for group in range(len(weights)):
            self._kernel(
                len(flat_output) // channels,
                memory[group * group_input_bytes :],
                self._window_starts[first_position:],
                self._step_offsets,
                weights[group],
                parameters[group],
                self._settings,
                self._packed.table,
                window_sums[group, first_position:],
                flat_output[group * group_outputs :],
            )

    def _compute_window_sums(self, activations: Int8Array) -> NDArray[np.int32]:
        """Return Σ(a − zero point) as [group, position]. Only weights with a zero point need it."""
        layer = self._layer
        if layer.weight_zero_points is None or is_depthwise(layer):
            return self._empty_window_sums
        by_group = activations.reshape(*activations.shape[:3], layer.groups, -1)
        pixels = by_group.sum(axis=-1, dtype=np.int32) - self._source.zero_point * by_group.shape[-1]
        sums = np.asarray(sum(tap for _, _, tap in layer.window.iter_taps(pixels, fill=0)))
        return np.pad(sums.reshape(-1, layer.groups), ((0, kernel.MAX_TILE_POSITIONS), (0, 0))).T.copy()

    def _get_planes(self) -> tuple[NDArray[np.uint8], NDArray[Any]]:
        """Return this thread's planes as bytes and as cells. Their padding is written once."""
        if not hasattr(self._thread_local, "planes"):
            shape = (self._max_images, *self._planes_shape)
            packed = self._packed
            # The last step may read up to a vector past the last plane.
            memory = np.zeros(math.prod(shape) * self._cell_dtype.itemsize + LANES, np.uint8)
            planes = memory[:-LANES].view(self._cell_dtype).reshape(shape)
            padding = (self._source.zero_point & packed.masks.astype(np.int16)) + packed.offset
            planes[:] = padding.astype(self._cell_dtype)[:, None, None]
            self._thread_local.planes = memory, planes
        result: tuple[NDArray[np.uint8], NDArray[Any]] = self._thread_local.planes
        return result

    def _compute_window_starts(self) -> NDArray[np.int64]:
        """Return the byte offset in the planes of each output position's window."""
        term_count, height, row_cells = self._planes_shape
        stride_y, stride_x = self._layer.window.stride
        rows, columns, _ = self._layer.output.shape
        image, y, x = np.ogrid[: self._max_images, :rows, :columns]
        cells = (image * term_count * height + y * stride_y) * row_cells + x * stride_x * self._channels
        return np.pad(
            cells.ravel().astype(np.int64) * self._cell_dtype.itemsize, (0, kernel.MAX_TILE_POSITIONS)
        )

    def _compute_step_offsets(self) -> NDArray[np.int64]:
        """Return the byte offset of each step from the start of a window."""
        term_count, height, row_cells = self._planes_shape
        rows, runs, cells = self._packed.window_shape
        dilation_y, dilation_x = self._layer.window.dilation
        step = CELLS_PER_STEP.get(self._packed.mode, 1)
        y, x, cell, term = np.ogrid[:rows, :runs, :cells:step, :term_count]
        cell_offsets = (term * height + y * dilation_y) * row_cells + x * dilation_x * self._channels + cell
        return np.asarray(cell_offsets.ravel() * self._cell_dtype.itemsize, np.int64)

    def _pack_parameters(self) -> NDArray[np.int64]:
        """Return one array per group, flattened from [vector, parameter row, lane]."""
        layer = self._layer
        groups = len(self._packed.weights)
        rows = np.zeros((kernel.PARAMETER_ROWS, len(layer.bias)), np.int64)
        weight_sums = layer.weights.sum(axis=(1, 2, 3), dtype=np.int64)
        rows[kernel.BIAS] = layer.bias - self._source.zero_point * weight_sums + self._packed.bias
        if layer.weight_zero_points is not None:
            rows[kernel.WEIGHT_ZERO_POINT] = layer.weight_zero_points
        rows[kernel.MULTIPLIER :] = compute_rescale_terms(layer.rescale)
        by_group = pad_to_multiple(rows.reshape(len(rows), groups, -1), 2, self._packed.vectors * LANES)
        by_vector = by_group.reshape(len(rows), groups, -1, LANES).transpose(1, 2, 0, 3)
        return copy_aligned(by_vector).view(np.int64).reshape(groups, -1)


class FaultyConvolutionStep(ConvolutionStep):
    """A step that writes each image's faulty weights and biases into this thread's packed copy."""

    def __init__(self, layer: Convolution, source: Tensor, arithmetic: Arithmetic, max_images: int):
        super().__init__(layer, source, arithmetic, max_images, None)
        self._stored_weights = np.ascontiguousarray(layer.weights.reshape(len(layer.bias), -1).T)
        group, group_channel = np.divmod(np.arange(len(layer.bias)), len(layer.bias) // len(self._parameters))
        row = group_channel // LANES * kernel.PARAMETER_ROWS + kernel.BIAS
        self._bias_indices = group * self._parameters.shape[1] + row * LANES + group_channel % LANES
        # Each weight's contribution to its channel's bias, from the activation offset and zero point.
        terms = (BYTE_VALUES[:, None] & self._packed.weight_masks).sum(axis=1, dtype=np.int32)
        self._bias_by_weight = -self._packed.offset * terms - source.zero_point * BYTE_VALUES
        weight_bias = self._bias_by_weight[self._stored_weights].sum(axis=0, dtype=np.int64)
        self._base_bias = self._parameters.ravel()[self._bias_indices] - weight_bias

    def __call__(self, faults: Faults, first_image: int, activations: Int8Array) -> Int8Array:  # type: ignore[override]
        memory, window_sums, output = self._prepare_buffers(activations)
        packed = self._packed
        positions = math.prod(output.shape[1:3])
        if not hasattr(self._thread_local, "weights"):
            self._thread_local.weights = copy_aligned(packed.weights).reshape(packed.weights.shape)
        weights = self._thread_local.weights
        parameters = self._parameters.copy()
        flat_weights = weights.reshape(-1).view(packed.weight_dtype)
        weight_arguments = (self._stored_weights, packed.weight_masks, packed.weight_indices, flat_weights)
        bias_arguments = (self._bias_by_weight, self._base_bias, self._bias_indices, parameters.reshape(-1))
        flip_tables = get_flip_tables(self._layer.name, faults)
        for image, image_output in enumerate(output):
            flip_weights(*flip_tables, first_image + image, *weight_arguments, *bias_arguments)
            self._run_kernel(memory, window_sums, image_output, image * positions, weights, parameters)
        return output
