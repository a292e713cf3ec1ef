"""The CPU kernels other than the matrix kernel, as loops that LLVM vectorises.

Indices are unsigned, because numba's check for a negative index prevents vectorisation.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit
from numpy import uint64 as index

from axtwin.emulator.kernel_cache import cached_njit


@cached_njit(nogil=True)
def fill_planes(source: Any, masks: Any, offset: int, top: int, left: int, planes: Any) -> None:
    """Copy `source`, [image, row, cell], into `planes`, [image, term, row, cell], masked for each term."""
    images, rows, cells = source.shape
    for image in range(images):
        for term in range(len(masks)):
            mask = masks[term]
            for row in range(rows):
                for cell in range(index(cells)):
                    planes[image, term, top + row, index(left) + cell] = (
                        source[image, row, cell] & mask
                    ) + offset


@cached_njit(nogil=True)
def max_pool(source: Any, window: Any, low: int, high: int, output: Any) -> None:
    """Write the clamped maximum of each window of the padded `source` to `output`.

    Both arrays are [image, row, cell]. `window` is the size, stride, dilation and channel count.
    """
    rows, columns, stride_y, stride_x, dilation_y, dilation_x, channels = window
    cells = index(source.shape[2])
    valid_cells = cells - index((columns - 1) * dilation_x * channels)
    vertical_max = np.empty(cells, np.int8)
    window_max = np.empty(cells, np.int8)
    for image in range(len(output)):
        for y in range(output.shape[1]):
            # Process whole rows, so that the vectors are full even with few channels.
            for cell in range(cells):
                vertical_max[cell] = max(source[image, y * stride_y, cell], np.int8(low))
            for row in range(1, rows):
                source_row = index(y * stride_y + row * dilation_y)
                for cell in range(cells):
                    vertical_max[cell] = max(vertical_max[cell], source[image, source_row, cell])
            for cell in range(valid_cells):
                window_max[cell] = min(vertical_max[cell], np.int8(high))
            for column in range(1, columns):
                shift = index(column * dilation_x * channels)
                for cell in range(valid_cells):
                    window_max[cell] = max(window_max[cell], min(vertical_max[cell + shift], np.int8(high)))
            for x in range(output.shape[2] // channels):
                start = index(x * stride_x * channels)
                output_start = index(x * channels)
                for channel in range(index(channels)):
                    output[image, y, output_start + channel] = window_max[start + channel]


@njit(inline="always")
def _load_terms(terms: Any) -> Any:
    """Load one column of `compute_rescale_terms` into registers."""
    return np.int32(terms[0]), terms[1], terms[2], terms[3]


@njit(inline="always")
def _rescale(value: Any, terms: Any) -> Any:
    multiplier, shift, positive_rounding, negative_rounding = terms
    value32 = np.int32(value)
    return (
        np.int64(value32) * np.int64(multiplier) + (negative_rounding if value32 < 0 else positive_rounding)
    ) >> shift


@cached_njit(nogil=True)
def sum_pool(
    source: Any,
    window: Any,
    low: int,
    high: int,
    output: Any,
    offset: int,
    zero_point: int,
    terms: Any,
    term_indices: Any,
) -> None:
    """Write each window's rescaled Σ(value − `offset`) to `output`, with the layout of `max_pool`.

    `term_indices` selects the row of `terms` for each output position.
    """
    rows, columns, stride_y, stride_x, dilation_y, dilation_x, channels = window
    sums = np.empty(channels, np.int32)
    for image, y, x in np.ndindex(len(output), output.shape[1], output.shape[2] // channels):
        sums[:] = -offset * rows * columns
        for row, column in np.ndindex(rows, columns):
            source_row = index(y * stride_y + row * dilation_y)
            start = index((x * stride_x + column * dilation_x) * channels)
            for channel in range(index(channels)):
                sums[channel] += source[image, source_row, start + channel]
        scale = _load_terms(terms[term_indices[y, x]])
        for channel in range(index(channels)):
            value = _rescale(sums[channel], scale) + zero_point
            output[image, y, index(x * channels) + channel] = min(max(value, low), high)


@cached_njit(nogil=True)
def add(
    left: Any,
    right: Any,
    zero_points: Any,
    terms: Any,
    low: int,
    high: int,
    output: Any,
    headroom_factor: Any,
    sign: Any,
) -> None:
    """Add `sign` × `right` to `left`. The rows of `terms` rescale the output, `left` and `right`."""
    scale = _load_terms(terms[0])
    left_scale = _load_terms(terms[1])
    right_scale = _load_terms(terms[2])
    headroom_factor = np.int32(headroom_factor)
    sign = np.int32(sign)
    for cell in range(index(len(output))):
        left_value = _rescale((left[cell] - zero_points[0]) * headroom_factor, left_scale)
        right_value = _rescale((right[cell] - zero_points[1]) * headroom_factor, right_scale)
        output[cell] = min(max(_rescale(left_value + sign * right_value, scale) + zero_points[2], low), high)


@cached_njit(nogil=True)
def multiply(left: Any, right: Any, zero_points: Any, terms: Any, low: int, high: int, output: Any) -> None:
    scale = _load_terms(terms[0])
    for cell in range(index(len(output))):
        product = (left[cell] - zero_points[0]) * (right[cell] - zero_points[1])
        output[cell] = min(max(_rescale(product, scale) + zero_points[2], low), high)


@cached_njit(nogil=True)
def look_up(source: Any, tables: Any, output: Any) -> None:
    """Map `source`, unsigned bytes as [pixel, channel], through each channel's table."""
    for pixel in range(len(source)):
        for channel in range(index(len(tables))):
            output[pixel, channel] = tables[channel, source[pixel, channel]]


@cached_njit(nogil=True)
def rearrange(source: Any, rows: Any, columns: Any, channels: Any, fill: int, output: Any) -> None:
    """Gather `output` from `source`, which is [image, value]. A negative offset selects `fill`."""
    for image, y, x in np.ndindex(output.shape[:3]):
        start = rows[y] + columns[x]
        is_inside = min(rows[y], columns[x]) >= 0
        for channel in range(index(len(channels))):
            offset = channels[channel]
            output[image, y, x, channel] = (
                source[image, index(start + offset)] if is_inside and offset >= 0 else fill
            )


# Maximum image count for which 16-bit counters cannot overflow: each error is at most 255.
MAX_COMPARED_IMAGES = (2**16 - 1) // 255


@cached_njit(nogil=True)
def accumulate_errors(golden: Any, shadow: Any, counters: Any) -> None:
    """Add the errors between two [image, neuron] arrays to `counters`.

    The rows of `counters` are each neuron's total error, maximum error, mismatches and flipped bits.
    """
    images, neurons = golden.shape
    block_size = 1024
    total_error = np.empty(block_size, np.uint16)
    mismatches = np.empty(block_size, np.uint16)
    flipped_bits = np.empty(block_size, np.uint16)
    max_error = np.empty(block_size, np.uint8)
    for start in range(0, neurons, block_size):
        first = index(start)
        count = index(min(block_size, neurons - start))
        total_error[:] = 0
        max_error[:] = 0
        mismatches[:] = 0
        flipped_bits[:] = 0
        for image in range(images):
            for neuron in range(count):
                expected = golden[image, first + neuron]
                actual = shadow[image, first + neuron]
                error = np.uint8(max(expected, actual) - min(expected, actual))
                bits = np.uint8(expected ^ actual)
                bits = np.uint8(bits - (np.uint8(bits >> 1) & 0x55))
                bits = np.uint8((bits & 0x33) + (np.uint8(bits >> 2) & 0x33))
                total_error[neuron] += error
                max_error[neuron] = max(max_error[neuron], error)
                mismatches[neuron] += expected != actual
                flipped_bits[neuron] += np.uint8(bits + np.uint8(bits >> 4)) & 0x0F
        for neuron in range(count):
            counters[0, first + neuron] += total_error[neuron]
            counters[1, first + neuron] = max(counters[1, first + neuron], max_error[neuron])
            counters[2, first + neuron] += mismatches[neuron]
            counters[3, first + neuron] += flipped_bits[neuron]
