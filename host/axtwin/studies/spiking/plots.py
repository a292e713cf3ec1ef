"""Plots of a spiking study."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import make_choice_error
from axtwin.common.lazy_types import Figure
from axtwin.report.plots import (
    BLUE,
    DARK,
    GREY,
    ORANGE,
    create_axes,
    create_figure,
    remove_box,
    shorten_label,
)
from axtwin.spiking_network.patterns import PatternSet
from axtwin.studies.spiking.report import AXIS_LABELS, format_level
from axtwin.studies.spiking.table import AXIS_NAMES, McrTable

if TYPE_CHECKING:
    from axtwin.studies.spiking.result import SpikingStudy

_CAPTION_HEIGHT = 0.3  # in tiles, like the gap
_GAP = 0.1


def _plot_tiles(images: NDArray[Any], captions: Sequence[str], colours: Sequence[str]) -> Figure:
    """Draw all the images on one Axes, since hundreds of Axes are slow to draw."""
    count, rows, columns = images.shape
    column_count = max(9, math.ceil(math.sqrt(1.5 * count)))
    width = 1 / max(rows / columns, 1)
    height = rows / columns * width
    row_pitch = height + _CAPTION_HEIGHT + _GAP
    total_height = math.ceil(count / column_count) * row_pitch
    figure, axes = create_axes(0.1 + 7.9 * total_height / (column_count * (1 + _GAP)))
    for index, (image, caption, colour) in enumerate(zip(images, captions, colours, strict=True)):
        centre = (index % column_count + 0.5) * (1 + _GAP)
        top = index // column_count * row_pitch
        extent = (centre - width / 2, centre + width / 2, top + height, top)
        axes.imshow(image, cmap="magma", vmin=0, vmax=1, extent=extent, interpolation="nearest")
        axes.text(
            centre, top + height + 0.05, caption, ha="center", va="top", size=75 / column_count, color=colour
        )
    axes.set(xlim=(0, column_count * (1 + _GAP)), ylim=(total_height, 0))
    axes.set_axis_off()
    return figure


def plot_patterns(patterns: PatternSet) -> Figure:
    captions = [shorten_label(name, 12) for name in patterns.names]
    return _plot_tiles(patterns.intensity / 255, captions, [DARK] * len(patterns))


def plot_fields(study: SpikingStudy) -> Figure:
    weights, matches, silent, frozen = study.fields
    names = [*(shorten_label(name, 12) for name in study.network.patterns.names), "none"]
    captions = [
        "silent" if is_silent else "frozen" if is_frozen else names[match]
        for match, is_silent, is_frozen in zip(matches, silent, frozen, strict=True)
    ]
    return _plot_tiles(weights, captions, [ORANGE if match < 0 else DARK for match in matches])


def plot_axes(study: SpikingStudy) -> Figure:
    table = study.mcr_table
    network = study.network
    has_chips = bool(study.record.chips)
    figure = create_figure(3.1 + 0.9 * has_chips)
    panels = figure.subplots(
        1 + has_chips, 3, sharex="col", sharey="row", squeeze=False, height_ratios=[3, 1][: 1 + has_chips]
    )
    for index, (axes, name, points) in enumerate(zip(panels[0], AXIS_NAMES, table.grid, strict=True)):
        mean, low, high = 100 * np.moveaxis(table.values, index, 0)[:, 0, 0].T
        axes.fill_between(points, low, high, color=BLUE, alpha=0.2, lw=0)
        axes.plot(points, mean, "o-", color=BLUE, ms=3, lw=1.3, label="simulated" * (index == 0))
        axes.axhline(100 * study.record.max_mcr, color=GREY, lw=1, label="limit" * (index == 0))
        panels[-1, index].set(xlabel=AXIS_LABELS[name])
    silent = np.arange(network.outputs + 1)
    lower_bound = 1 - np.minimum((network.outputs - silent) / len(network.patterns), 1)
    panels[0, 1].plot(
        silent, 100 * lower_bound, "--", color=ORANGE, lw=1, label="lower bound from the output count"
    )
    panels[0, 0].set(ylabel="MCR (%)", ylim=(-3, 103))
    if has_chips:
        for axes, fractions in zip(panels[1], study.population.compute_marginals(), strict=True):
            survival = 100 * fractions[::-1].cumsum()[::-1]
            axes.fill_between(range(len(fractions)), survival, color=GREY, step="mid", lw=0)
        panels[1, 0].set(ylabel="chips with at\nleast so many (%)", ylim=(0, 100))
        panels[1, 0].yaxis.label.set_size("small")
    for axes in panels.flat:
        remove_box(axes)
    figure.legend(loc="outside upper right", ncol=3, frameon=False, fontsize="small")
    return figure


def plot_slices(table: McrTable, axis_values: Mapping[str, Any]) -> Figure:
    for name in axis_values.keys() - AXIS_NAMES:
        raise make_choice_error("axis", name, AXIS_NAMES)
    slices = [(name, value) for name, values in axis_values.items() for value in np.ravel(values).tolist()]
    column_count = min(len(slices), 3)
    row_count = math.ceil(len(slices) / column_count)
    figure = create_figure(row_count * (2.7 if column_count == 3 else 3.6))
    for index, (name, value) in enumerate(slices):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        (x_name, xs), (y_name, ys) = (
            axis for axis in zip(AXIS_NAMES, table.grid, strict=True) if axis[0] != name
        )
        mcr = 100 * table(
            **{name: value, x_name: np.arange(xs[-1] + 1), y_name: np.arange(ys[-1] + 1)[:, None]}
        )
        image = axes.imshow(
            mcr, cmap="magma_r", vmin=0, vmax=100, origin="lower", aspect="auto", interpolation="nearest"
        )
        axes.scatter(*np.meshgrid(xs, ys), s=2, color="#22d3ee", lw=0)
        axes.set(xlabel=AXIS_LABELS[x_name], ylabel=AXIS_LABELS[y_name])
        axes.set_title(f"{value:g} {AXIS_LABELS[name]}", fontsize="medium")
    figure.colorbar(image, ax=figure.axes, label="MCR (%)", fraction=0.03)
    return figure


def _format_chip_source(study: SpikingStudy) -> str:
    return "illustrative delay model" if study.chips.is_illustrative else shorten_label(study.chips.source)


def plot_yield(study: SpikingStudy) -> Figure:
    figure, axes = create_axes(3.4)
    levels: list[Any] = study.chips.levels
    is_categorical = len(levels) == 1 or any(isinstance(level, str) for level in levels)
    positions = range(len(levels)) if is_categorical else levels
    line = "" if is_categorical else "-"
    value, low, high = 100 * np.array([level.passing for level in study.yields]).T
    axes.vlines(positions, low, high, color=BLUE, lw=5, alpha=0.25)
    axes.plot(
        positions, value, "o" + line, color=BLUE, ms=5, label="every neuron equally likely to fail", zorder=3
    )
    even, worst = (
        100 * np.array([(level.passing_even_splits, level.passing_worst_split) for level in study.yields]).T
    )
    axes.plot(positions, even, "s" + line, color=GREY, ms=4, lw=1, label="even splits")
    axes.plot(positions, worst, "v" + line, color=ORANGE, ms=4, lw=1, label="worst split")
    if is_categorical:
        labels = [shorten_label(format_level(level), 16) for level in levels]
        axes.set_xticks(positions, labels, rotation=90 * (len(levels) > 6))
        axes.set(xlim=(-0.5, len(levels) - 0.5))
    axes.set(xlabel=f"variation ({_format_chip_source(study)})", ylim=(-3, 103))
    axes.set(ylabel=f"yield (%) at MCR ≤ {100 * study.record.max_mcr:g}%")
    remove_box(axes)
    figure.legend(loc="outside upper right", ncol=3, frameon=False, fontsize="small")
    return figure


def plot_distribution(study: SpikingStudy) -> Figure:
    import matplotlib

    figure, axes = create_axes(3.4)
    colours = matplotlib.colormaps["viridis"](np.linspace(0, 0.85, len(study.yields)))
    label_stride = -(-len(study.yields) // 10)
    for index, (level, colour) in enumerate(zip(study.yields, colours, strict=True)):
        mcr = np.linspace(0, 100, len(level.distribution))
        (line,) = axes.step(mcr, 100 * level.distribution, where="post", color=colour, lw=1.3)
        line.set_label(
            None if index % label_stride else " " + shorten_label(format_level(level.variation), 16)
        )
    axes.axvline(100 * study.record.max_mcr, color=GREY, lw=1, zorder=0)
    axes.set(
        xlabel=f"MCR (%), {_format_chip_source(study)}", ylabel="chips at or below it (%)", ylim=(-3, 103)
    )
    remove_box(axes)
    figure.legend(loc="outside right upper", title="variation", frameon=False, fontsize="small")
    return figure
