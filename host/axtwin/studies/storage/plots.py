"""Plot elements that `memory` and `crossbar` share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.lazy_types import Axes, Figure
from axtwin.report.plots import plot_confusion, remove_box, shorten_label

_MAX_TITLE_LENGTH = 26


def draw_curve(
    axes: Axes, positions: Sequence[float], results: Sequence[Any], scale: float, **style: Any
) -> None:
    """Draw each result's mean accuracy, with a bar for its interval."""
    mean, low, high = scale * np.array([result.accuracy for result in results]).T
    axes.vlines(positions, low, high, colors=style["color"], lw=3, alpha=0.25)
    axes.plot(positions, mean, ms=4, lw=1.3, **style)
    remove_box(axes)


def set_log_scale(axes: Axes, positions: Sequence[float]) -> None:
    """Set a logarithmic x axis that includes a power of ten, even for a single point."""
    low, high = np.log10([min(positions), max(positions)])
    axes.set(xscale="log", xlim=(10 ** min(np.floor(low), low - 0.2), 10 ** max(np.ceil(high), high + 0.2)))
    axes.tick_params("x", which="minor", labelbottom=False)


def plot_setting_confusion(
    matrices: Mapping[str, NDArray[np.int64]], class_count: int, has_labels: bool
) -> Figure:
    figure = plot_confusion(matrices, class_count, has_labels)
    figure.set_figheight(figure.get_figheight() + 0.6)
    for axes, name in zip(figure.axes, matrices, strict=False):
        lines = (shorten_label(line, _MAX_TITLE_LENGTH) for line in name.split(", "))
        axes.set_title("\n".join(lines), fontsize="small")
    return figure
