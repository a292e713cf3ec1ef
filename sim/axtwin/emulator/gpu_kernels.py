"""The emulator's Triton kernels. Tensors are [image, row, column, channel].

Each kernel is compiled per layer geometry, so that it divides by constants and uses wide loads.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from axtwin.network import Convolution, Pool, Tensor, faults

# Triton would otherwise recompile whenever one of these is 1 or a multiple of 16.
jit_kernel = triton.jit(do_not_specialize=["positions", "images", "fill", "first_image"])

_ROTATIONS = tl.constexpr(faults.ROTATIONS)
_MASK_COUNTS = tl.constexpr(faults.MASK_COUNTS)


class WindowGeometry(NamedTuple):
    """A layer's compile-time constants. The input is `height` × `width`, the output `rows` × `columns`."""

    height: int
    width: int
    input_channels: int
    rows: int
    columns: int
    output_channels: int
    window_cells: int
    window_width: int
    stride_y: int
    stride_x: int
    dilation_y: int
    dilation_x: int
    top: int
    left: int
    groups: int
    group_inputs: int  # channels per group
    group_outputs: int

    @classmethod
    def from_layer(cls, layer: Convolution | Pool, source: Tensor) -> WindowGeometry:
        window = layer.window
        groups = layer.groups if isinstance(layer, Convolution) else 1
        sizes = (*source.shape, *layer.output.shape, window.cell_count, window.size[1])
        grouping = (groups, source.shape[2] // groups, layer.output.shape[2] // groups)
        return cls(*map(int, (*sizes, *window.stride, *window.dilation, *window.padding[::2], *grouping)))


class GpuEpilogue(NamedTuple):
    """The tensors that convert a convolution's sums to its int8 output."""

    settings: torch.Tensor
    terms: torch.Tensor
    bias: torch.Tensor
    weight_zero_points: torch.Tensor | None


@triton.jit
def _rescale(sums: tl.tensor, terms: tl.tensor, column: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """Rescale `sums` by one column of `terms`, which is from `compute_rescale_terms`."""
    multiplier = tl.load(terms + column)
    shift = tl.load(terms + columns + column)
    rounding = tl.where(
        sums < 0, tl.load(terms + 3 * columns + column), tl.load(terms + 2 * columns + column)
    )
    return (sums.to(tl.int64) * multiplier + rounding) >> shift


@triton.jit
def _clamp_output(values: tl.tensor, settings: tl.tensor) -> tl.tensor:
    zero_point = tl.load(settings)
    low = tl.load(settings + 1)
    high = tl.load(settings + 2)
    output_mask = tl.load(settings + 3)
    return (tl.minimum(tl.maximum(values + zero_point, low), high) & output_mask).to(tl.int8)


@triton.jit
def _locate_pixel(
    position: tl.tensor, cell: tl.tensor, geometry: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return the input pixel at window `cell` of output `position`, and whether it is inside the image."""
    y = position // geometry.columns % geometry.rows * geometry.stride_y
    y += cell // geometry.window_width * geometry.dilation_y
    x = position % geometry.columns * geometry.stride_x + cell % geometry.window_width * geometry.dilation_x
    y -= geometry.top
    x -= geometry.left
    pixel = (position // (geometry.rows * geometry.columns) * geometry.height + y) * geometry.width + x
    return pixel, (y >= 0) & (y < geometry.height) & (x >= 0) & (x < geometry.width)


@triton.jit
def _get_tile_indices(
    positions: tl.tensor,
    group_channels: tl.constexpr,
    tile_positions: tl.constexpr,
    tile_channels: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return this program's positions as a column, its channels as a row, and a mask of valid channels.

    Positions past the end repeat the last position, and so store the same result again.
    """
    position = tl.program_id(0) * tile_positions + tl.arange(0, tile_positions)[:, None]
    group_channel = tl.program_id(1) * tile_channels + tl.arange(0, tile_channels)[None, :]
    position = tl.minimum(position, positions - 1)
    return position, tl.program_id(2) * group_channels + group_channel, group_channel < group_channels


@triton.jit
def _apply_epilogue(
    sums: tl.tensor,
    window_sums: tl.tensor,  # Σ(a − zero point)
    output: tl.tensor,
    position: tl.tensor,
    channel: tl.tensor,
    is_channel: tl.tensor,
    epilogue: tl.tuple,
    geometry: tl.constexpr,
) -> None:
    settings, terms, bias, weight_zero_points = epilogue
    safe_channel = tl.where(is_channel, channel, 0)
    if weight_zero_points is not None:
        sums -= tl.load(weight_zero_points + safe_channel) * window_sums
    values = _rescale(sums + tl.load(bias + safe_channel), terms, safe_channel, geometry.output_channels)
    tl.store(
        output + position * geometry.output_channels + channel, _clamp_output(values, settings), is_channel
    )


@jit_kernel
def convolve_by_terms(
    source: tl.tensor,
    output: tl.tensor,
    positions: tl.tensor,
    fill: tl.tensor,  # the zero point of `source`
    geometry: tl.constexpr,
    tile_positions: tl.constexpr,
    tile_channels: tl.constexpr,
    epilogue: tl.tuple,
    weights: tl.tensor,  # [term, output channel, window element], zero-padded to whole tiles
    masks: tl.tensor,
    term_count: tl.constexpr,
    tile_depth: tl.constexpr,
) -> None:
    """Convolve on the tensor cores, with one matrix product per term of the multiplier."""
    inputs: tl.constexpr = geometry.group_inputs
    depth: tl.constexpr = (geometry.window_cells * inputs + tile_depth - 1) // tile_depth * tile_depth
    position, channel, is_channel = _get_tile_indices(
        positions, geometry.group_outputs, tile_positions, tile_channels
    )
    sums = tl.zeros((tile_positions, tile_channels), tl.int32)
    window_sums = tl.zeros((tile_positions, 1), tl.int32)
    for start in range(0, depth, tile_depth):
        step = start + tl.arange(0, tile_depth)
        cell = step[None, :] // inputs
        pixel, is_inside = _locate_pixel(position, cell, geometry)
        index = pixel * geometry.input_channels + tl.program_id(2) * inputs + step[None, :] % inputs
        activation = tl.load(source + index, is_inside & (cell < geometry.window_cells), fill.to(tl.int8))
        window_sums += tl.sum(activation.to(tl.int32) - fill, axis=1)[:, None]
        for term in tl.static_range(term_count):
            column = weights + (term * geometry.output_channels + channel) * depth
            weight = tl.load(column + step[:, None], is_channel, other=0)
            sums = tl.dot(activation & tl.load(masks + term), weight, sums, out_dtype=tl.int32)
    _apply_epilogue(sums, window_sums, output, position, channel, is_channel, epilogue, geometry)


@jit_kernel
def convolve_by_lookups(
    source: tl.tensor,
    output: tl.tensor,
    positions: tl.tensor,
    fill: tl.tensor,
    geometry: tl.constexpr,
    tile_positions: tl.constexpr,
    tile_channels: tl.constexpr,
    epilogue: tl.tuple,
    weights: tl.tensor,  # [window element, output channel], as unsigned bytes
    tables: tl.tensor,
    table_offsets: tl.tensor,  # by output channel
    is_depthwise: tl.constexpr,  # if so, a tile spans groups
    has_image_weights: tl.constexpr,  # one set per image; the bias then omits their zero-point term
) -> None:
    """Convolve with one table look-up per product."""
    inputs: tl.constexpr = geometry.group_inputs
    channels: tl.constexpr = geometry.output_channels if is_depthwise else geometry.group_outputs
    position, channel, is_channel = _get_tile_indices(positions, channels, tile_positions, tile_channels)
    sums = tl.zeros((tile_positions, tile_channels), tl.int32)
    window_sums = tl.zeros((tile_positions, tile_channels if is_depthwise else 1), tl.int32)
    table_offset = tl.load(table_offsets + channel, is_channel, other=0)
    if has_image_weights:
        image = position // (geometry.rows * geometry.columns)
        weights += image * (geometry.window_cells * inputs * geometry.output_channels)
    for cell in range(geometry.window_cells):
        pixel, is_inside = _locate_pixel(position, cell, geometry)
        if is_depthwise:
            index = pixel * geometry.input_channels + channel // geometry.group_outputs
            is_inside = is_inside & is_channel
        else:
            index = pixel * geometry.input_channels + tl.program_id(2) * inputs
        for step in range(inputs):
            activation = tl.load(source + index + step, is_inside, other=fill.to(tl.int8)).to(tl.int32)
            weight_row = weights + (cell * inputs + step) * geometry.output_channels
            weight = tl.load(weight_row + channel, is_channel, other=0)
            sums += tl.load(tables + ((activation & 255) * 256 + weight.to(tl.int32) + table_offset))
            if has_image_weights:
                sums -= fill * weight.to(tl.int8).to(tl.int32)
            window_sums += activation - fill
    _apply_epilogue(sums, window_sums, output, position, channel, is_channel, epilogue, geometry)


@jit_kernel
def write_rows(
    rows: tl.tensor,  # [group, tile, window element, activation byte, tile channel]
    weights: tl.tensor,
    words: tl.tensor,  # the product table, as 16-bit words
    geometry: tl.constexpr,
    tile_channels: tl.constexpr,
) -> None:
    """Write the products of each weight with all 256 activations to `rows`."""
    _, channel, is_channel = _get_tile_indices(1, geometry.group_outputs, 1, tile_channels)
    weight = tl.load(weights + tl.program_id(0) * geometry.output_channels + channel, is_channel, other=0)
    weight = weight.to(tl.int32)
    step = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
    row = tl.arange(0, 256)[:, None]
    index = (step * 256 + row) * tile_channels + tl.arange(0, tile_channels)[None, :]
    tl.store(rows + index, tl.load(words + (row * 256 + weight)))


@jit_kernel
def convolve_by_rows(
    source: tl.tensor,  # viewed as integers of `pack_width` activations
    output: tl.tensor,
    positions: tl.tensor,
    fill: tl.tensor,
    geometry: tl.constexpr,
    tile_positions: tl.constexpr,
    tile_channels: tl.constexpr,
    epilogue: tl.tuple,
    rows: tl.tensor,  # from `write_rows`, with two channels per 32-bit word
    pack_width: tl.constexpr,
) -> None:
    """Convolve by adding the row of products that each activation selects, eight products per load.

    One accumulator sums each pair of products and another the upper product, so the sum of the lower product
    follows by subtraction.
    """
    loads: tl.constexpr = geometry.group_inputs // pack_width
    pairs: tl.constexpr = tile_channels // 2
    depth: tl.constexpr = geometry.window_cells * loads * pack_width
    position, channel, is_channel = _get_tile_indices(
        positions, geometry.group_outputs, tile_positions, tile_channels
    )
    rows += (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * depth * 256 * pairs
    packed_fill = ((fill & 255).to(tl.int64) * 0x0101010101010101).to(source.dtype.element_ty)
    pair_sums = tl.zeros((tile_positions, pairs), tl.int32)
    upper_sums = tl.zeros((tile_positions, pairs), tl.int32)
    window_sums = tl.zeros((tile_positions, 1), tl.int32)
    for cell in range(geometry.window_cells):
        pixel, is_inside = _locate_pixel(position, cell, geometry)
        for load in range(loads):
            address = source + (pixel * geometry.groups + tl.program_id(2)) * loads + load
            packed = tl.load(address, is_inside, packed_fill)
            row = rows + ((cell * loads + load) * pack_width * 256 * pairs + tl.arange(0, pairs)[None, :])
            for byte in tl.static_range(pack_width):
                activation = (packed >> 8 * byte).to(tl.int8).to(tl.int32)
                pair = tl.load(row + (activation & 255) * pairs + byte * 256 * pairs)
                pair_sums += pair
                upper_sums += pair >> 16 & 0xFFFF
                window_sums += activation - fill
    sums = tl.interleave(pair_sums - (upper_sums << 16), upper_sums)
    _apply_epilogue(sums, window_sums, output, position, channel, is_channel, epilogue, geometry)


@jit_kernel
def apply_pooling(
    source: tl.tensor,
    output: tl.tensor,
    count: tl.tensor,
    settings: tl.tensor,
    terms: tl.tensor,
    fill: tl.tensor,
    term_indices: tl.tensor,  # the column of `terms` for each position
    columns: tl.constexpr,
    geometry: tl.constexpr,
    is_max_pool: tl.constexpr,
    block: tl.constexpr,
) -> None:
    index = tl.program_id(0) * block + tl.arange(0, block)
    position = index // geometry.input_channels
    channel = index % geometry.input_channels
    result = tl.zeros((block,), tl.int32)
    for cell in range(geometry.window_cells):
        pixel, is_inside = _locate_pixel(position, cell, geometry)
        address = source + (pixel * geometry.input_channels + channel)
        value = tl.load(address, is_inside & (index < count), fill.to(tl.int8))
        above_fill = value.to(tl.int32) - fill
        result = tl.maximum(result, above_fill) if is_max_pool else result + above_fill
    column = tl.load(term_indices + position % (geometry.rows * geometry.columns)) if columns > 1 else 0
    tl.store(output + index, _clamp_output(_rescale(result, terms, column, columns), settings), index < count)


@jit_kernel
def apply_binary(
    left: tl.tensor,
    right: tl.tensor,
    output: tl.tensor,
    count: tl.tensor,
    settings: tl.tensor,
    terms: tl.tensor,  # rescale terms of the output and, for an add, of `left` and `right`
    zero_points: tl.tensor,
    headroom_factor: tl.constexpr,  # 0 selects multiplication
    sign: tl.constexpr,
    block: tl.constexpr,
) -> None:
    index = tl.program_id(0) * block + tl.arange(0, block)
    left_value = tl.load(left + index, index < count, other=0).to(tl.int32) - tl.load(zero_points)
    right_value = tl.load(right + index, index < count, other=0).to(tl.int32) - tl.load(zero_points + 1)
    if headroom_factor:
        scaled_left = _rescale(left_value * headroom_factor, terms, 1, 3)
        scaled_right = _rescale(right_value * headroom_factor, terms, 2, 3)
        values = _rescale(scaled_left + sign * scaled_right, terms, 0, 3)
    else:
        values = _rescale(left_value * right_value, terms, 0, 1)
    tl.store(output + index, _clamp_output(values, settings), index < count)


@jit_kernel
def accumulate_errors(
    golden: tl.tensor,
    shadow: tl.tensor,
    counters: tl.tensor,  # [statistic, neuron], in the order of `LayerErrors.accumulate`
    images: tl.tensor,
    neurons: tl.tensor,
    images_per_program: tl.constexpr,
    block: tl.constexpr,
) -> None:
    neuron = tl.program_id(0) * block + tl.arange(0, block)
    total_error = tl.zeros((block,), tl.int32)
    max_error = tl.zeros((block,), tl.int32)
    mismatches = tl.zeros((block,), tl.int32)
    flipped_bits = tl.zeros((block,), tl.int32)
    for offset in range(images_per_program):
        # A vector, since Triton's interpreter gives a scalar's comparison the wrong type for a mask.
        image = tl.full((block,), offset, tl.int32) + tl.program_id(1) * images_per_program
        index = image * neurons + neuron
        is_active = (neuron < neurons) & (image < images)
        expected = tl.load(golden + index, is_active, other=0).to(tl.int32)
        actual = tl.load(shadow + index, is_active, other=0).to(tl.int32)
        error = tl.abs(expected - actual)
        bits = (expected ^ actual) & 255
        bits -= bits >> 1 & 0x55
        bits = (bits & 0x33) + (bits >> 2 & 0x33)
        total_error += error
        max_error = tl.maximum(max_error, error)
        mismatches += tl.minimum(error, 1)
        flipped_bits += (bits + (bits >> 4)) & 15
    counter = counters + neuron
    is_active = (neuron < neurons) & (mismatches > 0)
    tl.atomic_add(counter, total_error.to(tl.int64), is_active, sem="relaxed")
    tl.atomic_max(counter + neurons, max_error.to(tl.int64), is_active, sem="relaxed")
    tl.atomic_add(counter + 2 * neurons, mismatches.to(tl.int64), is_active, sem="relaxed")
    tl.atomic_add(counter + 3 * neurons, flipped_bits.to(tl.int64), is_active, sem="relaxed")


@jit_kernel
def flip_bits(
    source: tl.tensor,
    output: tl.tensor,
    count: tl.tensor,
    elements: tl.tensor,  # per image
    period: tl.tensor,  # the size of `source`, which may be one image to repeat
    first_image: tl.int64,
    round_keys: tl.tensor,  # this and the next two are from `get_flip_tables`, widened to int64
    thresholds: tl.tensor,
    masks: tl.tensor,
    block: tl.constexpr,
) -> None:
    index = tl.program_id(0) * block + tl.arange(0, block)
    element = index % elements
    left = (element >> 1).to(tl.uint32)
    right = (first_image + index // elements).to(tl.uint32)
    for round_index in tl.static_range(len(_ROTATIONS.value)):
        if round_index % 4 == 0:
            left += tl.load(round_keys + round_index // 2).to(tl.uint32)
            right += tl.load(round_keys + round_index // 2 + 1).to(tl.uint32)
        left += right
        right = (right << _ROTATIONS.value[round_index] | right >> 32 - _ROTATIONS.value[round_index]) ^ left
    draw = tl.where(element % 2 == 1, right, left)
    start = tl.zeros((block,), tl.int32)
    mask_count = tl.full((block,), 1, tl.int32)
    fraction = tl.zeros((block,), tl.int32)
    for flip_count in tl.static_range(8):
        is_below = draw < tl.load(thresholds + flip_count).to(tl.uint32)
        start = tl.where(is_below, start + mask_count, start)
        mask_count = tl.where(is_below, _MASK_COUNTS.value[flip_count + 1], mask_count)
    for bit in tl.static_range(16):
        fraction |= (draw >> bit & 1).to(tl.int32) << 15 - bit
    mask = tl.load(masks + start + (fraction * mask_count >> 16)).to(tl.int8)
    tl.store(output + index, tl.load(source + index % period, index < count) ^ mask, index < count)
