"""Conversion of views to graph tensors in the element order that a layer requires."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from axtwin.common.errors import AxtwinError
from axtwin.importers.float_graph import Node, RearrangeNode
from axtwin.importers.values import Array, UnsupportedError, View, move_axis, reshape_value
from axtwin.network.layers import Shape
from axtwin.network.movement import PADDING, Offsets, compute_gather_indices
from axtwin.network.network import MAX_ACTIVATIONS
from axtwin.network.window import MAX_TENSOR_VALUES

_MAX_COLOUR_CHANNELS = 4


def to_image_shape(shape: Sequence[int]) -> Shape:
    """Convert a channels-last shape of any rank to (rows, columns, channels)."""
    *rows, columns, channels = [1, 1, *shape]
    return math.prod(rows), columns, channels


class TensorLayout:
    """The nodes of a graph under construction. `shape` is the framework's input shape without the batch."""

    def __init__(self, shape: Sequence[int], channels_first: bool):
        if len(shape) > 3:
            raise UnsupportedError(f"with {len(shape) + 1} dimensions (maximum 4)")
        self.nodes: list[Node] = []
        self._index_range = np.arange(0)
        self._value_count = 0
        is_transposed = len(shape) == 3 and _has_channels_first(shape, channels_first)
        lengths = (*shape[1:], shape[0]) if is_transposed else shape
        view = self.add_node(Node, "input", (), to_image_shape((*shape, 1) if len(shape) == 2 else lengths))
        self.input = move_axis(view, -1, 1) if is_transposed else reshape_value(view, 1, *shape)

    def add_node(
        self, node_type: type[Node], name: str, inputs: Sequence[int], shape: Shape, **fields: Any
    ) -> View:
        """Append a node, and return a view of its output as [1, row, column, channel]."""
        size = math.prod(shape)
        if min(shape) < 1 or size > MAX_TENSOR_VALUES:
            raise UnsupportedError(f"with output shape {shape}, outside 1 to {MAX_TENSOR_VALUES:,} values")
        self._value_count += size
        # The factor of 4 allows for batch norm and activation nodes, which are not fused yet.
        if self._value_count > 4 * MAX_ACTIVATIONS:
            raise AxtwinError(f"the model has more than {MAX_ACTIVATIONS:,} activations per image")
        self.nodes.append(node_type(name=name, inputs=tuple(inputs), shape=shape, **fields))
        if size > len(self._index_range):
            self._index_range = np.arange(size)
        return View(len(self.nodes) - 1, self._index_range[:size].reshape(1, *shape))

    def get_shape(self, view: View) -> Shape:
        return self.nodes[view.tensor].shape

    def is_in_order(self, view: View) -> bool:
        return np.array_equal(view.indices.ravel(), self._index_range[: math.prod(self.get_shape(view))])

    def is_permutation(self, view: View) -> bool:
        """Return whether `view` contains each element of its tensor exactly once."""
        if view.indices.size != math.prod(self.get_shape(view)) or view.indices.min() == PADDING:
            return False
        is_covered = np.zeros(view.indices.size, bool)
        is_covered[view.indices.ravel("K")] = True
        return bool(is_covered.all())

    def ensure_tensor(self, view: View) -> int:
        """Return the index of a tensor equal to the channels-last `view`, adding a node if necessary."""
        shape = to_image_shape(view.shape)
        if shape == self.get_shape(view) and self.is_in_order(view):
            return view.tensor
        offsets = _separate_offsets(view.indices.reshape(shape))
        if offsets is None:
            flat = self.ensure_tensor(reshape_value(view, -1))
            return self.ensure_tensor(View(flat, self._index_range[: view.indices.size].reshape(shape)))
        return self.add_node(
            RearrangeNode, "rearrange", [view.tensor], shape, offsets=offsets, fill=view.fill
        ).tensor

    def materialise_view(self, view: View, channel_axis: int | None = None) -> View:
        """Return an equal view that is a permutation of a tensor whose channels are `channel_axis`."""
        if channel_axis is None and self.is_permutation(view):
            return view
        axis = self.find_channel_axis(view) if channel_axis is None else channel_axis
        image = move_axis(view, axis, -1)
        tensor = self.ensure_tensor(image)
        return move_axis(View(tensor, self._index_range[: view.indices.size].reshape(image.shape)), -1, axis)

    def find_channel_axis(self, view: View) -> int:
        """Return axis 1 or the last axis: the one that stays within a pixel, or else the longer."""
        pixel_indices = np.ma.masked_less(view.indices // self.get_shape(view)[2], 0)

        def score_axis(axis: int) -> tuple[bool, int]:
            return not pixel_indices.ptp(axis).filled(0).any(), view.shape[axis]

        last_axis = view.indices.ndim - 1
        return last_axis if last_axis < 2 else max(last_axis, 1, key=score_axis)

    def align_values(self, view: View, values: Array) -> Array:
        """Broadcast `values` to the permutation `view`, in tensor order. Constant axes get length 1."""
        if values.size == 1:
            return values.reshape(1, 1, 1)
        aligned = np.empty(self.get_shape(view), values.dtype)
        aligned.reshape(-1)[view.indices] = np.broadcast_to(values, view.shape)
        for axis in range(3):
            first = aligned.take([0], axis)
            aligned = first if (aligned == first).all() else aligned
        return aligned


def _has_channels_first(shape: Sequence[int], default: bool) -> bool:
    channels, *spatial_shape = shape
    if {length for length in spatial_shape if length > 1} == {channels}:
        return False  # the data's axis order is ambiguous, so assume that it is the model's
    could_be_first = channels <= _MAX_COLOUR_CHANNELS
    could_be_last = shape[-1] <= _MAX_COLOUR_CHANNELS
    return default if could_be_first == could_be_last else could_be_first


def _separate_offsets(indices: Array) -> Offsets | None:
    """Decompose `indices` into a sum of one offset vector per axis, or return None if impossible."""
    row, column, channel = np.unravel_index(indices.astype(np.uint64).argmin(), indices.shape)
    minimum = indices[row, column, channel]
    lines = (
        (indices[:, column, channel], 0),
        (indices[row, :, channel], minimum),
        (indices[row, column], minimum),
    )
    rows, columns, channels = (
        np.where(line == PADDING, PADDING, line - base).astype(np.int32) for line, base in lines
    )
    offsets = (rows, columns, channels)
    return offsets if np.array_equal(compute_gather_indices(offsets), indices) else None
