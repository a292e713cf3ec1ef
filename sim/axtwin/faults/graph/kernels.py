"""A float32 convolution that skips zeros, and therefore every input that a fault left unchanged.

Each output is its bias plus its products in window order, so its bits are independent of the batch, the other
channels and the thread. A row whose input changed by more than `DELTA_THRESHOLD` is instead computed as its
golden output plus the products of the changes, which are sparser.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import uint64
from numpy.typing import NDArray

from axtwin.emulator.kernel_cache import cached_njit
from axtwin.emulator.vectors import F32, I64, LANES, VectorBuilder, unpack_arguments

Float32Array = NDArray[np.float32]

TILE_WIDTHS = (8, 16, 32, 64) if LANES == 16 else (8, 16, 32)  # output channels in a tile
# As a fraction of the input's maximum magnitude: 64 rounding steps. Rounding decides whether a smaller change
# survives, so such a row is summed in full, exactly as in a plain forward pass.
DELTA_THRESHOLD = 2.0**-17
# The rows of a tile share each weight load, and skip the cells that are zero in all of them. For different
# faults on one image, that skips nearly as many cells as for a single row.
_TILE_ROWS = 3
_FLAG_BITS = 64  # cells per word of non-zero flags
_MIN_BLOCK_PIXELS = 32  # output pixels that reuse a tile's weights while they are in cache
_CACHED_VALUES = 2**14


def _switch_on_width(builder: Any, width: Any) -> Iterator[int]:
    """Emit a switch on `width`, yielding each of `TILE_WIDTHS` with the builder inside its case."""
    end = builder.append_basic_block()
    switch = builder.switch(width, end)
    for lanes in TILE_WIDTHS:
        switch.add_case(I64(lanes), block := builder.append_basic_block())
        builder.position_at_end(block)
        yield lanes
        builder.branch(end)
    builder.position_at_end(end)


@intrinsic
def _compute_nonzero_flags(typing_context: Any, *arguments: Any) -> Any:
    """Take (values, offset, plane). Return a bit for each of 64 cells, set if any tile row is non-zero."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        values, offset, plane = unpack_arguments(context, builder, signature.args[0], operands[0])
        starts = (builder.add(offset, builder.mul(plane, I64(row))) for row in range(_TILE_ROWS))
        rows = (VectorBuilder(builder).load_vector(values.data, start, F32, _FLAG_BITS) for start in starts)
        flags = (builder.fcmp_unordered("!=", row, row.type(None)) for row in rows)
        return builder.bitcast(reduce(builder.or_, flags), I64)

    return types.uint64(types.StarArgTuple(arguments)), generate


@intrinsic
def _add_products(typing_context: Any, *arguments: Any) -> Any:
    """Add the products of one pixel's window to `sums`, [row, lane]. `runs` is from `_compute_runs`."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        *arrays, width, first_cell, origin, plane = unpack_arguments(
            context, builder, signature.args[0], operands[0]
        )
        sums, weights, values, flags, runs = (array.data for array in arrays)
        ops = VectorBuilder(builder)
        for lanes in _switch_on_width(builder, width):
            # One accumulator per register, in this order: LLVM spills if it splits a wider vector itself.
            count = min(lanes, LANES)
            totals = {
                (row, lane): cgutils.alloca_once_value(
                    builder, ops.load_vector(sums, row * lanes + lane, F32, count)
                )
                for lane in range(0, lanes, count)
                for row in range(_TILE_ROWS)
            }
            with cgutils.for_range(builder, builder.extract_value(arrays[4].shape, 0)) as loop:
                run = ops.get_address(runs, loop.index, 3)
                offset, cell, cell_mask = (ops.load_element(run, field) for field in range(3))
                start = builder.add(origin, offset)
                words = ops.get_address(flags, builder.lshr(start, I64(6)))
                low, high = (ops.load_element(words, index) for index in range(2))
                nonzero = builder.and_(ops.call("llvm.fshr.i64", I64, high, low, start), cell_mask)
                run_weights = ops.get_address(weights, builder.add(first_cell, cell), lanes)
                starts = (builder.add(start, builder.mul(plane, I64(row))) for row in range(_TILE_ROWS))
                rows = [ops.get_address(values, row_start) for row_start in starts]
                with ops.for_each_set_bit(nonzero) as bit:
                    cell_weights = ops.get_address(run_weights, bit, lanes)
                    inputs = [ops.splat(ops.load_element(row, bit), count) for row in rows]
                    for (row, lane), total in totals.items():
                        terms = (
                            inputs[row],
                            ops.load_vector(cell_weights, lane, F32, count),
                            builder.load(total),
                        )
                        builder.store(ops.call(f"llvm.fmuladd.v{count}f32", inputs[row].type, *terms), total)
            for (row, lane), total in totals.items():
                ops.store_vector(builder.load(total), sums, row * lanes + lane)

    return types.void(types.StarArgTuple(arguments)), generate


@intrinsic
def _copy_tile(typing_context: Any, *arguments: Any) -> Any:
    """Copy one tile row in a few vector instructions. The arguments are those of `_copy_range`."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        target, offset, source, start, width = unpack_arguments(
            context, builder, signature.args[0], operands[0]
        )
        ops = VectorBuilder(builder)
        for lanes in _switch_on_width(builder, width):
            ops.store_vector(ops.load_vector(source.data, start, F32, lanes), target.data, offset)

    return types.void(types.StarArgTuple(arguments)), generate


@njit(inline="always")
def _copy_range(target: Float32Array, offset: int, source: Float32Array, start: int, count: int) -> None:
    for index in range(count):
        target[uint64(offset + index)] = source[uint64(start + index)]


@njit(inline="always")
def _allocate_aligned(size: int) -> Float32Array:
    memory = np.zeros(size + 16, np.float32)
    return memory[-np.int64(memory.ctypes.data) % 64 // 4 :]


@cached_njit(nogil=True)
def convolve(
    source: Float32Array,
    images: NDArray[np.int64],
    channels: NDArray[np.int64],
    golden_source: Float32Array,
    golden: Float32Array,
    weights: Float32Array,
    bias: Float32Array,
    geometry: tuple[int, ...],
    output: Float32Array,
) -> None:
    """Write the convolution of `source` to `output`.

    Activations are [row, y, x, channel] and `weights` is [tile, window cell, lane]. `images` gives each row's
    index into `golden_source` and `golden`. `source` has either all channels, or only the block of channels
    that `channels` selects for each row. If `images` is empty, this is a plain convolution that reads neither
    golden array.
    """
    size_y, size_x, stride_y, stride_x, dilation_y, dilation_x, top, bottom, left, right = geometry
    row_count, height, source_width, source_depth = source.shape
    _, output_height, output_width, output_depth = output.shape
    tiles, cells, tile_width = weights.shape
    depth = cells // (size_y * size_x)
    pixels = output_height * output_width
    pitch = (left + source_width + right) * depth
    plane = -(-(top + height + bottom) * pitch // _FLAG_BITS) * _FLAG_BITS
    block_size = _TILE_ROWS * max(1, _MIN_BLOCK_PIXELS // pixels)
    # Each line of `source` is copied as `spans` contiguous spans of `length` values.
    spans, length = (1, source_width * depth) if source_depth == depth else (source_width, source_depth)
    runs = _compute_runs(size_y, size_x, dilation_y * pitch, dilation_x, depth)

    inputs = source.reshape(-1)
    golden_inputs = golden_source.reshape(-1)
    golden_outputs = golden.reshape(-1)
    outputs = output.reshape(-1)
    flat_weights = weights.reshape(-1)
    line_size = source_width * depth
    flags = np.zeros(block_size * plane // _FLAG_BITS + 1, np.uint64)
    uses_delta = np.zeros(block_size, np.bool_)
    padded = _allocate_aligned(block_size * plane)
    sums = _allocate_aligned(_TILE_ROWS * tile_width)
    thresholds = np.full(len(golden), -1, np.float32)

    for first_row in range(0, row_count, block_size):
        block_rows = min(block_size, row_count - first_row)
        if source_depth < depth or block_rows < block_size:
            padded[:] = 0
        for block_row in range(block_rows):
            row = first_row + block_row
            corner = block_row * plane + top * pitch + left * depth
            row_start = row * height * source_width * source_depth
            first_channel = 0 if source_depth == depth else channels[row] * source_depth
            if len(images):
                image = images[row]
                has_large_change = np.int32(0)
                has_change = np.int32(0)
                if thresholds[image] < 0:
                    golden_image = golden_inputs[image * height * line_size :][: height * line_size]
                    thresholds[image] = DELTA_THRESHOLD * _compute_max_magnitude(golden_image)
                threshold = thresholds[image]
                for y in range(height):
                    for span in range(spans):
                        target = corner + y * pitch + span * depth + first_channel
                        start = row_start + (y * spans + span) * length
                        golden_start = (image * height + y) * line_size + span * depth + first_channel
                        for step in range(length):
                            change = inputs[uint64(start + step)] - golden_inputs[uint64(golden_start + step)]
                            padded[uint64(target + step)] = change
                            has_large_change |= np.int32(not abs(change) <= threshold)
                            has_change |= np.int32(change != 0)
                uses_delta[block_row] = has_large_change or not has_change
                if uses_delta[block_row]:
                    continue
                for y in range(height if source_depth < depth else 0):
                    target = corner + y * pitch
                    _copy_range(padded, target, golden_inputs, (image * height + y) * line_size, line_size)
            for y in range(height):
                for span in range(spans):
                    target = corner + y * pitch + span * depth + first_channel
                    _copy_range(padded, target, inputs, row_start + (y * spans + span) * length, length)
        for tile_start in range(0, block_rows, _TILE_ROWS):
            for cell in range(tile_start * plane, (tile_start + 1) * plane, _FLAG_BITS):
                flags[uint64(cell) // uint64(_FLAG_BITS)] = _compute_nonzero_flags(padded, cell, plane)

        for tile in range(tiles):
            lanes = min(tile_width, output_depth - tile * tile_width)
            for tile_start in range(0, block_rows, _TILE_ROWS):
                tile_rows = min(_TILE_ROWS, block_rows - tile_start)
                for y in range(output_height):
                    for x in range(output_width):
                        pixel_offset = (y * output_width + x) * output_depth + tile * tile_width
                        for tile_row in range(tile_rows):
                            if not uses_delta[uint64(tile_start + tile_row)]:
                                _copy_tile(sums, tile_row * tile_width, bias, tile * tile_width, tile_width)
                                continue
                            image = images[uint64(first_row + tile_start + tile_row)]
                            start = image * pixels * output_depth + pixel_offset
                            if start + tile_width <= len(golden_outputs):  # unused lanes are never stored
                                _copy_tile(sums, tile_row * tile_width, golden_outputs, start, tile_width)
                            else:
                                _copy_range(sums, tile_row * tile_width, golden_outputs, start, lanes)
                        origin = tile_start * plane + y * stride_y * pitch + x * stride_x * depth
                        _add_products(
                            sums, flat_weights, padded, flags, runs, tile_width, tile * cells, origin, plane
                        )
                        for tile_row in range(tile_rows):
                            target = (
                                first_row + tile_start + tile_row
                            ) * pixels * output_depth + pixel_offset
                            if lanes == tile_width:
                                _copy_tile(outputs, target, sums, tile_row * tile_width, tile_width)
                            else:
                                _copy_range(outputs, target, sums, tile_row * tile_width, lanes)


@njit(inline="always")
def _compute_runs(size_y: int, size_x: int, step_y: int, dilation_x: int, depth: int) -> NDArray[np.int64]:
    """Split a window into runs of up to 64 contiguous cells, as rows of (offset, first cell, cell mask)."""
    run = depth * (size_x if dilation_x == 1 else 1)
    words = -(-run // _FLAG_BITS)
    runs = np.empty((size_y * size_x * depth // run * words, 3), np.int64)
    for index in range(len(runs)):
        cell = index % words * _FLAG_BITS
        y, x = divmod(index // words * run // depth, size_x)
        runs[index, 0] = y * step_y + x * dilation_x * depth + cell
        runs[index, 1] = (y * size_x + x) * depth + cell
        runs[index, 2] = -1 if run - cell >= _FLAG_BITS else (1 << run - cell) - 1
    return runs


@njit(inline="always")
def _compute_max_magnitude(values: Float32Array) -> float:
    """Return max |`values`|. Magnitudes order like their integer bit patterns, whose maximum vectorises."""
    words = values.view(np.int32)
    max_bits = np.int32(0)
    for index in range(len(words)):
        max_bits = max(max_bits, np.int32(words[index] & 0x7FFFFFFF))
    return float(np.int32(max_bits).view(np.float32))


@cached_njit([f"b1[::1]({kind}[:,:,:], {kind}[:,:,:], i8[:], i8[:])" for kind in ("f4", "i1")], nogil=True)
def find_changed_rows(
    actual: NDArray[Any], golden: NDArray[Any], images: NDArray[Any], channels: NDArray[Any]
) -> Any:
    """Return which rows differ from `golden`. Unlike torch, stop at the first difference and copy nothing."""
    row_count, width, pixels = actual.shape
    is_changed = np.zeros(row_count, np.bool_)
    for row in range(row_count):
        image = images[row]
        start = 0 if width == golden.shape[1] else channels[row] * width
        for pixel in range(pixels):
            for channel in range(width):
                if actual[row, channel, pixel] != golden[image, start + channel, pixel]:
                    is_changed[row] = True
                    break
            if is_changed[row]:
                break
    return is_changed


@cached_njit(nogil=True)
def apply_epilogue(
    source: Any, scale: Any, offset: Any, shortcut: Any, rows: Any, has_relu: bool, output: Any
) -> None:
    """Apply batch norm, shortcut and ReLU with the same operations as torch, for bit-identical results."""
    has_batch_norm = len(scale) > 0
    has_shortcut = len(shortcut) > 0
    for row in range(len(source)):
        shortcut_row = rows[row]
        for pixel in range(source.shape[1]):
            for channel in range(source.shape[2]):
                value = source[row, pixel, channel]
                if has_batch_norm:
                    value = value * scale[channel] + offset[channel]
                if has_shortcut:
                    value += shortcut[uint64(shortcut_row), pixel, channel]
                output[row, pixel, channel] = np.float32(0) if has_relu and value < 0 else value


@cached_njit(nogil=True)
def convolve_with_epilogue(
    source: Any,
    images: Any,
    channels: Any,
    golden_source: Any,
    golden: Any,
    weights: Any,
    bias: Any,
    geometry: Any,
    output: Any,
    scale: Any,
    offset: Any,
    shortcut: Any,
    shortcut_rows: Any,
    has_relu: bool,
) -> Any:
    """Convolve and apply the epilogue in cache-sized blocks. Return which rows' convolutions changed."""
    is_changed = np.empty(len(source), np.bool_)
    shape = (-1, output.shape[1] * output.shape[2], output.shape[3])
    block_rows = _TILE_ROWS * max(1, _CACHED_VALUES // output[0].size)
    sums = np.empty((block_rows, *output.shape[1:]), np.float32)
    expected = golden.reshape(shape).transpose(0, 2, 1)
    for start in range(0, len(source), block_rows):
        block = slice(start, min(start + block_rows, len(source)))
        block_sums = sums[: block.stop - start]
        rows = (images[block], channels[block])
        convolve(source[block], *rows, golden_source, golden, weights, bias, geometry, block_sums)
        flat_sums = block_sums.reshape(shape)
        is_changed[block] = find_changed_rows(flat_sums.transpose(0, 2, 1), expected, *rows)
        block_output = output[block].reshape(shape)
        apply_epilogue(flat_sums, scale, offset, shortcut, shortcut_rows[block], has_relu, block_output)
    return is_changed
