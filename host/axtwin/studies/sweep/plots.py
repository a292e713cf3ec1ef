"""The plot of a sweep."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from axtwin.common.lazy_types import Axes, Figure
from axtwin.report.plots import BLUE, DARK, ORANGE, create_figure, escape_text, remove_box
from axtwin.studies.common.tradeoff import LINEAR_RANGE, LOSS_LABEL, LOSS_TICKS, SAVING_LABEL

if TYPE_CHECKING:
    from axtwin.studies.sweep.result import SweepRow

_INCHES_PER_CHARACTER = 0.08
_NAME_LENGTH = 10  # characters that fit beside a figure of the default width


def plot_sweep(rows: Sequence[SweepRow], title: str) -> Figure:
    """Plot each multiplier's loss and saving in all layers and, for a fine sweep, its loss in each layer."""
    coarse_rows = [row for row in rows if row.layer is None]
    fine_rows = [row for row in rows if row.layer is not None]
    names = [escape_text(row.multiplier + f", {row.bits} bits" * (row.bits < 8)) for row in coarse_rows]
    height = 1.2 + 0.27 * len(names)
    figure = create_figure(height + bool(fine_rows) * (height + 1))
    extra_characters = max(0, max(map(len, names)) - _NAME_LENGTH)
    figure.set_figwidth(figure.get_figwidth() + _INCHES_PER_CHARACTER * extra_characters + bool(fine_rows))
    figure.suptitle(escape_text(f"{title}: one multiplier in all layers, with 95% intervals"))
    grid = figure.add_gridspec(1 + bool(fine_rows), 2, width_ratios=[2, 1])
    loss_axes = figure.add_subplot(grid[0, 0])
    _draw_losses(loss_axes, coarse_rows, names)
    _draw_savings(figure.add_subplot(grid[0, 1], sharey=loss_axes), coarse_rows)
    if fine_rows:
        _draw_layer_losses(figure.add_subplot(grid[1, :]), fine_rows, names)
    return figure


def _draw_losses(axes: Axes, rows: Sequence[SweepRow], names: list[str]) -> None:
    losses, lows, highs = 100 * np.array([(row.accuracy_loss, row.loss_low, row.loss_high) for row in rows]).T
    margins = np.abs([losses - lows, highs - losses])
    axes.barh(range(len(rows)), losses, xerr=margins, color=ORANGE, error_kw={"lw": 0.8, "capsize": 2})
    axes.axvline(0, color=DARK, lw=0.5)
    # Every label goes on the right, because that of a negative loss would overlap the row's name.
    for index, (loss, high) in enumerate(zip(losses, highs, strict=True)):
        axes.annotate(f"{loss:.2f}", (max(high, 0), index), (4, 0), textcoords="offset points", va="center")
    axes.set_xscale("symlog", linthresh=LINEAR_RANGE)
    axes.set_xticks(LOSS_TICKS, map(str, LOSS_TICKS))
    axes.set_yticks(range(len(rows)), names)
    axes.set(xlabel=LOSS_LABEL, xlim=(1.5 * min(-0.4, *lows), 700), ylim=(len(rows) - 0.4, -0.6))
    axes.minorticks_off()
    remove_box(axes)


def _draw_savings(axes: Axes, rows: Sequence[SweepRow]) -> None:
    bars = axes.barh(range(len(rows)), [100 * (row.energy_saving or 0) for row in rows], color=BLUE)
    labels = ["unknown" if row.energy_saving is None else f"{100 * row.energy_saving:.1f}" for row in rows]
    axes.bar_label(bars, labels, padding=3)
    axes.set_xlabel(SAVING_LABEL)
    axes.set_xlim(right=105)
    axes.tick_params(labelleft=False)
    remove_box(axes)


def _draw_layer_losses(axes: Axes, rows: Sequence[SweepRow], names: list[str]) -> None:
    from matplotlib.colors import SymLogNorm

    layers = list(dict.fromkeys(str(row.layer) for row in rows))
    losses = np.reshape([100 * row.accuracy_loss for row in rows], (len(layers), -1)).T
    norm = SymLogNorm(LINEAR_RANGE, vmin=0, vmax=100)
    image = axes.imshow(losses, cmap="magma_r", norm=norm, aspect="auto")
    ticks = range(0, len(layers), len(layers) // 40 + 1)
    labels = [escape_text(layers[index][-24:]) for index in ticks]
    axes.set_xticks(ticks, labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set_title("in one layer at a time")
    axes.figure.colorbar(image, label="accuracy loss (points)", ticks=LOSS_TICKS, format="%g")
