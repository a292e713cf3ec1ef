"""Conversion of frameworks' 1-D and 2-D window attributes to a `Window`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from axtwin.importers.values import UnsupportedError, View
from axtwin.network import Window
from axtwin.network.movement import PADDING


def make_window(
    shape: Sequence[int],
    size: Sequence[int],
    stride: Sequence[int] = (1,),
    dilation: Sequence[int] = (1,),
    padding: Sequence[int] | str = (0,),
) -> Window:
    """Return the window over an input of `shape`, which is [batch, (row,) column, channel].

    `padding` is "valid", "same", "same lower", or the start amounts followed by the end amounts.
    """
    lengths = np.array(shape[1:-1])
    if len(lengths) not in (1, 2):
        raise UnsupportedError(f"in {len(lengths)} dimensions")
    sizes, strides, dilations = (np.resize(values, len(lengths)) for values in (size, stride, dilation))
    if isinstance(padding, str):
        extent = (lengths - 1) // strides * strides + (sizes - 1) * dilations + 1
        total_padding = np.maximum(extent - lengths, 0) * (padding != "valid")
        start_padding = (total_padding + (padding == "same lower")) // 2
        sides = np.stack([start_padding, total_padding - start_padding])
    else:
        sides = np.resize(padding, (2, len(lengths)))
    top, bottom, left, right = [0, 0, *sides.T.ravel().tolist()][-4:]
    return Window(_to_pair(sizes), _to_pair(strides), _to_pair(dilations), (top, bottom, left, right))


def apply_ceil_mode(window: Window, source: View) -> Window:
    """Extend the end padding to fit a last partial window, if that starts inside the input."""
    sides = list(window.padding)
    for axis, length in enumerate(_to_pair(np.array(source.shape[1:-1]))):
        start_padding, end_padding = sides[2 * axis : 2 * axis + 2]
        slack = start_padding + length + end_padding - (window.size[axis] - 1) * window.dilation[axis] - 1
        extra = -slack % window.stride[axis]
        sides[2 * axis + 1] += extra if slack + extra < start_padding + length else 0
    top, bottom, left, right = sides
    return replace(window, padding=(top, bottom, left, right))


def absorb_padding(image: View, window: Window) -> tuple[View, Window]:
    """Move the border padding of `image`, [row, column, channel], into `window`, where it has no cost."""
    rows, columns = (
        np.flatnonzero((image.indices != PADDING).any(axis=other_axes)) for other_axes in ((1, 2), (0, 2))
    )
    if not rows.size:
        return image, window
    border = rows[0], image.shape[0] - 1 - rows[-1], columns[0], image.shape[1] - 1 - columns[-1]
    top, bottom, left, right = np.add(window.padding, border).tolist()
    interior = replace(image, indices=image.indices[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1])
    return interior, replace(window, padding=(top, bottom, left, right))


def _to_pair(values: np.ndarray) -> tuple[int, int]:
    rows, columns = [1, *values.tolist()][-2:]
    return rows, columns
