"""Partitions for depthwise convolutions, whose windows slide through the columns of the array."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.compiler.tiling import Region, expand_diagonal, split_evenly
from axtwin.network import Tensor, Window
from axtwin.spec.config import LINE_DELAYS, LINE_WINDOW, Config, ceil_div


class DepthwiseMapping(NamedTuple):
    """How the array computes `region`. `fields` replace those of the partitions that `runs` give."""

    region: Region
    runs: NDArray[np.int8]
    fields: dict[str, int]


def iter_depthwise_mappings(
    window: Window, weights: NDArray[np.int8], source: Tensor, region: Region, config: Config
) -> Iterator[DepthwiseMapping]:
    """Put a whole window in each column if possible, or else one row of it, or else one weight.

    `weights` is [channel, pass, row, column, 1].
    """
    width = window.size[1]
    stride_y, stride_x = window.stride
    if window.dilation[1] > 1 or not 1 < width <= config.sliding_taps:
        yield DepthwiseMapping(region, expand_diagonal(weights, config.array), {"diagonal": 1})
        return
    fields = {"last_reads": width - 1, "step_reads": min(stride_x, width) - 1, "tap_step_x": source.shape[2]}
    runs = weights.swapaxes(3, 4)
    if strips := _split_into_strips(window, len(region.columns), config):
        fields |= {
            "taps_y": LINE_WINDOW,
            "tap_step_y": source.shape[1] * source.shape[2],
            "step_lines": stride_y - 1,
        }
        for columns in strips:
            line_fields = fields | {"line_delay": (len(columns) - 1) * stride_x}
            yield DepthwiseMapping(
                region._replace(columns=columns), runs.reshape(*runs.shape[:2], 1, 1, -1), line_fields
            )
        return
    if config.pes_per_dsp == 2:  # a pair of PEs has one activation, so odd columns use other rows
        runs = np.pad(runs, [(0, 0)] * 4 + [(0, 2 * config.sliding_taps - width)])
        runs[1::2] = np.roll(runs[1::2], config.sliding_taps, axis=-1)
    yield DepthwiseMapping(region, runs, fields)


def _split_into_strips(window: Window, width: int, config: Config) -> list[range]:
    """Split `width` output columns into ranges that fit the line buffers, or return an empty list."""
    if not config.has_line_buffers or (window.size, window.dilation) != ((LINE_WINDOW, LINE_WINDOW), (1, 1)):
        return []
    stride = window.stride[1]
    strips = split_evenly(width, ceil_div(width, min(config.block, LINE_DELAYS[-1] // stride + 1)))
    fits = max(window.stride) <= LINE_WINDOW and all(
        (len(strip) - 1) * stride in LINE_DELAYS for strip in strips
    )
    return strips if fits else []
