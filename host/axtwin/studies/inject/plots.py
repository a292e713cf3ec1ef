"""Plots of a fault campaign."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.lazy_types import Axes, Figure
from axtwin.faults.engine.outcomes import METRICS, OUTCOMES, compute_bin_starts, convert_to_metric_units
from axtwin.report.plots import BLUE, DARK, GREY, ORANGE, create_figure, label_rows, remove_box
from axtwin.studies.inject.masking import REACHES, MaskingPoint
from axtwin.studies.inject.rates import AccuracyStatistics, OutcomeRates
from axtwin.studies.inject.report import METRIC_NAMES, OUTCOME_NAMES, format_fault_model

_COLOURS = (GREY, BLUE, ORANGE)  # by outcome
_BAR_COUNT = 48
_MAX_PANEL_COLUMNS = 3
_OVERFLOW_LABELS = {"max_difference": "∞ or NaN", "psnr": "< −385", "ssim": "0 or less"}


def _create_panels(names: Sequence[Any], count: int, extra_height: float = 0) -> tuple[Figure, list[Axes]]:
    """Create `count` panels side by side, with a row for each name."""
    figure = create_figure(0.9 + extra_height + min(0.26 * len(names), 1.5 + 0.15 * len(names)))
    panels = list(figure.subplots(1, count, sharey=True, squeeze=False)[0])
    label_rows(panels[0], names)
    for axes in panels:
        remove_box(axes)
    return figure, panels


def _draw_stacks(axes: Axes, fractions: NDArray[Any], labels: Sequence[str], colours: Sequence[str]) -> None:
    starts = fractions.cumsum(axis=1) - fractions
    for width, start, label, colour in zip(fractions.T, starts.T, labels, colours, strict=True):
        axes.barh(range(len(width)), 100 * width, left=100 * start, color=colour, label=label)
    axes.set_xlim(0, 100)


def plot_rates(groups: Sequence[OutcomeRates], by: str) -> Figure:
    names = [group.name for group in groups]
    is_vertical = by == "bit"
    if is_vertical:
        figure = create_figure(4.6)
        panels = list(figure.subplots(len(OUTCOMES), sharex=True))
    else:
        figure, panels = _create_panels(names, len(OUTCOMES))
    percentages = 100 * np.array([group[2:] for group in groups]).transpose(1, 2, 0)
    for axes, outcome, colour, (value, low, high) in zip(
        panels, OUTCOME_NAMES, _COLOURS, percentages, strict=True
    ):
        errors = np.abs([value - low, high - value])
        style: dict[str, Any] = {"color": colour, "error_kw": {"ecolor": DARK, "elinewidth": 0.8}}
        if is_vertical:
            axes.bar(names, value, yerr=errors, **style)
            axes.set(ylabel=f"{outcome} (%)", ylim=(0, high.max() * 1.05 or 1))
            remove_box(axes)
        else:
            axes.barh(range(len(names)), value, xerr=errors, **style)
            axes.set(xlabel=f"{outcome} (%)", xlim=(0, high.max() * 1.05 or 1))
    if is_vertical:
        panels[-1].set_xticks(names, list(map(str, names)), fontsize="small")
        panels[-1].set(xlabel="bit, from the least significant")
    return figure


def plot_accuracy(groups: Sequence[AccuracyStatistics], golden_accuracy: float | None) -> Figure:
    figure, (range_axes, effect_axes) = _create_panels([group.name for group in groups], 2, 0.3)
    minima, means, maxima = 100 * np.array([group[2:5] for group in groups]).T
    baseline = 1 if golden_accuracy is None else golden_accuracy
    range_axes.axvline(100 * baseline, color=GREY, ls="--", lw=1, label="golden")
    range_axes.hlines(range(len(groups)), minima, maxima, DARK, lw=0.8)
    series = ((minima, "<", ORANGE, "least"), (maxima, ">", BLUE, "greatest"), (means, "o", DARK, "mean"))
    for values, marker, colour, label in series:
        range_axes.plot(values, range(len(groups)), marker, color=colour, ms=4, label=label)
    range_axes.set(xlabel="agreement with the golden run (%)" if golden_accuracy is None else "accuracy (%)")
    fractions = np.array([group[5:] for group in groups])
    _draw_stacks(effect_axes, fractions, ("worsen", "keep", "improve"), (ORANGE, GREY, BLUE))
    effect_axes.set(xlabel="faults (%)")
    figure.legend(loc="outside upper right", ncol=7, frameon=False, fontsize="small", columnspacing=1)
    return figure


def plot_metrics(histograms: NDArray[np.int64]) -> Figure:
    """Plot the histograms. An unchanged output and an infinite change have separate bars, off the scale."""
    figure = create_figure(6)
    for axes, metric, counts in zip(figure.subplots(len(METRICS)), METRICS, histograms, strict=True):
        occupied_bins = np.flatnonzero(counts[:, 1:-1].any(axis=0)) + 1
        first, last = occupied_bins[[0, -1]] if len(occupied_bins) else (1, 1)
        step = math.ceil((last + 1 - first) / _BAR_COUNT)
        edges = np.arange(first, last + step + 1, step)
        outer_positions = np.array([first - 5 * step, edges[-1] + 5 * step])
        for index, (outcome, colour) in enumerate(zip(OUTCOME_NAMES, _COLOURS, strict=True)):
            percentages = 100 * counts[index] / max(counts[index].sum(), 1)
            bars = np.add.reduceat(percentages[first : last + 1], edges[:-1] - first)
            axes.stairs(bars, edges, color=colour, lw=1.5, label=outcome)
            axes.bar(outer_positions + step * (index - 1), percentages[[0, -1]], step, color=colour)
        axes.set_yscale("symlog", linthresh=0.1, linscale=0.3)
        axes.set_yticks([0, 0.1, 1, 10, 100], ["0", "0.1", "1", "10", "100"])
        ticks = np.unique(
            np.linspace(first + step, max(last - step, first + step), 6).astype(int).clip(max=last)
        )
        labels = [_format_tick(metric, severity) for severity in compute_bin_starts(metric)[ticks]]
        axes.set_xticks(
            np.insert(outer_positions, 1, ticks),
            ["same", *labels, _OVERFLOW_LABELS[metric]],
            fontsize="small",
        )
        axes.set(xlabel=METRIC_NAMES[metric] + " (dB)" * (metric == "psnr"), ylabel="% of the outcome")
        remove_box(axes)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncol=3, frameon=False)
    return figure


def _format_tick(metric: str, severity: float) -> str:
    if metric == "ssim" and severity < 0.01:
        return f"1 − {severity:.0e}"
    value = float(convert_to_metric_units(metric, np.array(severity)))
    return f"{value:.0f}" if metric == "psnr" else f"{value:.2g}"


def plot_masking_points(points: Sequence[MaskingPoint]) -> Figure:
    layer_rows = {layer: row for row, layer in enumerate(dict.fromkeys(point.layer for point in points))}
    counts = np.zeros((len(layer_rows), len(REACHES)))
    for point in points:
        counts[layer_rows[point.layer], REACHES.index(point.reach)] += point.pairs
    figure, (axes,) = _create_panels(list(layer_rows), 1, 0.3)
    _draw_stacks(axes, counts / counts.sum(axis=1, keepdims=True), REACHES, _COLOURS)
    axes.set(xlabel="masked pairs of a fault and an image (%), by the fault's layer")
    figure.legend(loc="outside upper right", ncol=3, frameon=False, fontsize="small")
    return figure


def plot_sweep(groups: Sequence[AccuracyStatistics], statistic: str) -> Figure:
    """Plot a heat map for each fault model. Each group's name is (tensor, model, factor, rate)."""
    accuracies = {group.name: 100 * getattr(group, statistic) for group in groups}
    tensors = list(dict.fromkeys(name[0] for name in accuracies))
    models = list(dict.fromkeys(name[1:3] for name in accuracies))
    rates = sorted({name[3] for name in accuracies})
    column_count = min(len(models), _MAX_PANEL_COLUMNS)
    row_count = math.ceil(len(models) / column_count)
    figure = create_figure(0.5 + row_count * (0.9 + 0.17 * len(tensors)))
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False)
    for axes, model in zip(panels.flat, models, strict=False):
        values = [[accuracies.get((tensor, *model, rate), np.nan) for rate in rates] for tensor in tensors]
        image = axes.imshow(values, cmap="magma", vmin=0, vmax=100, aspect="auto", interpolation="nearest")
        axes.set_xticks(range(len(rates)), [f"{100 * rate:g}" for rate in rates], fontsize="x-small")
        axes.tick_params("y", labelsize="small")
        axes.set_title(format_fault_model(*model), fontsize="small")
    for axes in panels.flat[len(models) :]:
        axes.set_axis_off()
    label_rows(panels[0, 0], tensors)
    figure.supxlabel("faulty elements (%)", fontsize="medium")
    figure.colorbar(image, ax=panels, label=f"{statistic} accuracy (%)", fraction=0.03, aspect=30)
    return figure
