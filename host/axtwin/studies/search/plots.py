"""The plot of a search."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from axtwin.common.lazy_types import Figure
from axtwin.report.plots import BLUE, GREY, ORANGE, create_axes, escape_text, remove_box
from axtwin.studies.common.tradeoff import LINEAR_RANGE, LOSS_LABEL, LOSS_TICKS, SAVING_LABEL

if TYPE_CHECKING:
    from axtwin.studies.search.result import FrontPoint


def plot_front(points: Sequence[FrontPoint], best: FrontPoint, max_loss: float, title: str) -> Figure:
    figure, axes = create_axes(4.6)
    savings, losses, errors, choosing_losses = 100 * np.array([point[1:] for point in points]).T
    axes.plot(savings, choosing_losses, ".--", color=GREY, label="choosing images")
    label = "held-out images, ± one standard error"
    axes.errorbar(savings, losses, errors, fmt="o-", ms=4, color=BLUE, label=label)
    axes.axhline(100 * max_loss, color=ORANGE, linewidth=1, label="limit")
    best_position = (100 * best.energy_saving, 100 * best.accuracy_loss)
    axes.plot(*best_position, "*", color=ORANGE, ms=16, zorder=3, label="chosen plan")
    axes.set_yscale("symlog", linthresh=LINEAR_RANGE)
    axes.set_yticks(LOSS_TICKS, map(str, LOSS_TICKS))
    lowest_loss = min(*(losses - errors), *choosing_losses)
    axes.set_ylim(min(-0.3, 1.2 * lowest_loss), 1.5 * max(1, 100 * max_loss, *losses))
    axes.set(title=escape_text(title), xlabel=SAVING_LABEL, ylabel=LOSS_LABEL)
    remove_box(axes)
    axes.legend(frameon=False)
    return figure
