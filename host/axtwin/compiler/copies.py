"""Partitions for rearranging, concatenating and broadcasting, which copy 3-D boxes through the array."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.compiler.tiling import LayerPartition, Region, expand_diagonal, make_partitions
from axtwin.compiler.windows import get_identity_fields
from axtwin.network import Concatenate, Rearrange, Rescale, Tensor
from axtwin.network.movement import PADDING
from axtwin.spec.config import Config

MAX_BOXES = 2**14


class _StridedRange(NamedTuple):
    """Indices along one output axis whose source offsets are evenly spaced, or are all padding."""

    indices: range
    first: int
    step: int

    @property
    def max_offset(self) -> int:
        return self.first + max(0, self.step * (len(self.indices) - 1))


def partition_rearrange(layer: Rearrange, source: Tensor, config: Config) -> Iterator[LayerPartition]:
    axes = [list(_iter_strided_ranges(offsets)) for offsets in layer.offsets]
    if (count := math.prod(map(len, axes))) > MAX_BOXES:
        raise AxtwinError(f"it requires {count:,} separate copies, and the limit is {MAX_BOXES:,}")
    padding_box = [_StridedRange(range(length), PADDING, 0) for length in layer.output.shape]
    # One box of padding covers all of the later axes.
    boxes = (
        next(((*box[: i + 1], *padding_box[i + 1 :]) for i in range(3) if box[i].first == PADDING), box)
        for box in itertools.product(*axes)
    )
    for box in dict.fromkeys(boxes):
        yield from _partition_copy(box, 0, source, config, layer.fill)


def partition_concatenate(
    layer: Concatenate, sources: Sequence[Tensor], config: Config
) -> Iterator[LayerPartition]:
    corner = [0, 0, 0]
    for operand, source in enumerate(sources):
        axes = zip(corner, source.shape, _get_strides(source), strict=True)
        box = [_StridedRange(range(start, start + length), 0, step) for start, length, step in axes]
        yield from _partition_copy(box, operand, source, config)
        corner[layer.axis] += source.shape[layer.axis]


def partition_broadcast(source: Tensor, shape: tuple[int, ...], config: Config) -> Iterator[LayerPartition]:
    """Repeat `source` along its axes of length 1 to fill `shape`."""
    axes = zip(shape, source.shape, _get_strides(source), strict=True)
    box = [_StridedRange(range(length), 0, step * (extent > 1)) for length, extent, step in axes]
    return _partition_copy(box, 0, source, config)


def _get_strides(tensor: Tensor) -> tuple[int, int, int]:
    return tensor.shape[1] * tensor.shape[2], tensor.shape[2], 1


def _iter_strided_ranges(offsets: NDArray[Any]) -> Iterator[_StridedRange]:
    values = offsets.tolist()
    start = 0
    while start < len(values):
        stop = start + 1
        is_padding = values[start] == PADDING
        step = values[stop] - values[start] if stop < len(values) else 0
        while (
            stop < len(values)
            and (values[stop] == PADDING) == is_padding
            and values[stop] - values[stop - 1] == step
        ):
            stop += 1
        yield _StridedRange(range(start, stop), values[start], step if stop > start + 1 else 0)
        start = stop


def _partition_copy(
    box: Sequence[_StridedRange], operand: int, source: Tensor, config: Config, fill: int = 0
) -> Iterator[LayerPartition]:
    rows, columns, channels = box
    size = config.array
    count = len(channels.indices)
    fields = {"padding": fill, "end_y": 0, "end_x": 0, "start_y": 0, "start_x": 0, "step_y": 0, "step_x": 0}
    runs = np.ones((count, 1, 1, 1, 1), np.int8)
    if all(axis.first != PADDING for axis in box):
        fields |= {"end_y": source.size, "start_y": rows.first, "step_y": rows.step, "step_x": columns.step}
        fields["start_x"] = columns.first + channels.first
        fields["end_x"] = columns.max_offset + channels.max_offset + 1
        if channels.step == 1:
            runs = expand_diagonal(runs, size)
            fields |= get_identity_fields(config)
        elif channels.step:  # non-contiguous cells enter the array one at a time
            runs = expand_diagonal(runs, size)[..., :count].swapaxes(3, 4)
            fields |= {"tap_step_x": channels.step, "tile_step": size * channels.step}
    region = Region(rows.indices, columns.indices, channels.indices)
    return make_partitions(config, region, (operand, operand), fields, runs, 0, Rescale.for_division(1))
