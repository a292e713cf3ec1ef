"""Plots that compare an assessment's runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.lazy_types import Axes, Figure
from axtwin.multipliers import EXACT, Multiplier
from axtwin.report.plots import (
    BLUE,
    DARK,
    ERROR_COLOURS,
    ORANGE,
    create_axes,
    create_figure,
    escape_text,
    remove_box,
)
from axtwin.studies.assess.report import format_multiplier

if TYPE_CHECKING:
    from axtwin.studies.assess.hardening import Hardening
    from axtwin.studies.assess.ranking import RankedLayer
    from axtwin.studies.assess.trials import TrialPredictions, TrialResults

_GREY = "#78716c"
_STYLES = {"AxMult": (BLUE, "s"), "suppressor": ("#0f8a6c", "^"), "AxMult+": (ORANGE, "D")}
_MAX_MULTIPLIERS = 4
_LOSS = "accuracy loss (points)"


def _get_style(run: TrialResults) -> tuple[str, str]:
    return _STYLES.get(run.title, (DARK, "o"))


def _add_legend(axes: Axes, columns: int) -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncol=columns, frameon=False)


def plot_bit_flips(runs: Sequence[TrialResults], layers: Sequence[str]) -> Figure:
    names = list(map(escape_text, layers))
    figure, axes = create_axes(1.3 + min(0.3 * len(names), 1.5 + 0.15 * len(names)))
    for run in runs:
        colour, marker = _get_style(run)
        rates = [100 * run.errors[layer].bit_flip_rate for layer in layers]
        axes.plot(
            rates, range(len(names)), color=colour, marker=marker, ms=4, lw=1, label=run.title, clip_on=False
        )
    axes.set_yticks(range(len(names)), names, fontsize="small")
    axes.set(xlabel="output bits that differ between the lanes (%)", ylim=(len(names) - 0.5, -0.5))
    axes.set_xlim(left=0)
    axes.grid(axis="x", color="#e7e5e4")
    remove_box(axes)
    if len(runs) > 1:
        _add_legend(axes, len(runs))
    return figure


def plot_neuron_errors(runs: Sequence[TrialResults], layer: str, threshold: float) -> Figure:
    """Plot one panel for each run, with the first run's critical neurons marked in all."""

    def flatten_by_channel(values: NDArray[Any]) -> NDArray[Any]:
        return values.transpose(2, 0, 1).ravel()

    critical = np.flatnonzero(flatten_by_channel(runs[0].errors[layer].get_critical_mask(threshold)))
    figure = create_figure(0.9 + 1.25 * len(runs))
    panels = figure.subplots(len(runs), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, run in zip(panels, runs, strict=True):
        errors = flatten_by_channel(run.errors[layer].normalized)
        size = float(np.clip(150 / math.sqrt(errors.size), 2, 7))
        axes.plot(
            errors, ".", color=_get_style(run)[0], ms=size, mew=0, alpha=0.7 if errors.size > 500 else 1
        )
        label = "critical" + f" under {runs[0].title}" * (len(runs) > 1)
        axes.plot(critical, errors[critical], ".", color="#d6249f", ms=size + 1, mew=0, label=label)
        axes.axhline(threshold, color=_GREY, lw=0.8, ls="--", label=f"threshold {threshold:g}")
        axes.set(ylabel=run.title if len(runs) > 1 else None, ylim=(-0.05, 1.05), yticks=[0, 0.5, 1])
        remove_box(axes)
    panels[0].set_title(escape_text(f"Normalized error in {layer}"), loc="left", fontsize="medium")
    panels[-1].set(xlabel="neuron, by channel, row and column")
    panels[-1].locator_params(axis="x", integer=True)
    _add_legend(panels[0], 2)
    return figure


def plot_product_errors(multipliers: Sequence[Multiplier]) -> Figure:
    """Plot a histogram and a heat map of each multiplier's errors over all 65,536 operand pairs."""
    plotted = multipliers[:_MAX_MULTIPLIERS]
    values = np.arange(-128, 128)
    figure = create_figure(4.8)
    histograms, heat_maps = figure.subplots(
        2, len(plotted), squeeze=False, gridspec_kw={"height_ratios": [2, 3]}
    )
    for histogram, heat_map, multiplier in zip(histograms, heat_maps, plotted, strict=True):
        errors = (multiplier.table - EXACT.table)[np.ix_(values, values)]
        bin_width = int(np.ptp(errors)) // 128 + 1
        edges = np.arange(errors.min(), errors.max() + bin_width + 1, bin_width) - 0.5
        histogram.stairs(100 * np.histogram(errors, edges)[0] / errors.size, edges, fill=True, color=BLUE)
        title = format_multiplier(multiplier).replace(" + ", "\n+ " if len(plotted) > 1 else " + ")
        histogram.set_title(escape_text(title), fontsize="medium")
        histogram.set(xlabel="product error")
        histogram.locator_params(nbins=4)
        remove_box(histogram)
        scaled = np.abs(errors) / max(int(np.abs(errors).max()), 1)
        image = heat_map.imshow(
            scaled, cmap=ERROR_COLOURS, vmin=0, vmax=1, origin="lower", extent=(-128.5, 127.5) * 2
        )
        heat_map.set(xlabel="weight", xticks=[-128, 0, 127], yticks=[-128, 0, 127])
    histograms[0].set(ylabel="% of operand pairs")
    heat_maps[0].set(ylabel="activation")
    figure.colorbar(image, ax=list(heat_maps), label="normalized error", fraction=0.04)
    return figure


def _get_losses(runs: Sequence[TrialPredictions]) -> tuple[NDArray[np.float64], NDArray[np.float64] | None]:
    """Return the losses in points and, for random faults, the lower and upper margins of their intervals."""
    value, low, high = 100 * np.array([run.loss for run in runs]).T
    return value, np.array([value - low, high - value]) if runs[0].is_random else None


def plot_ranking(layers: Sequence[RankedLayer]) -> Figure:
    figure, axes = create_axes(0.8 + 0.26 * len(layers))
    losses, margins = _get_losses([layer.predictions for layer in layers])
    axes.barh(range(len(layers)), losses, xerr=margins, color=ORANGE, ecolor=DARK)
    axes.set_yticks(range(len(layers)), [escape_text(layer.name) for layer in layers])
    axes.set(xlabel=f"{_LOSS}, with that layer alone compromised", ylim=(len(layers) - 0.4, -0.6))
    remove_box(axes)
    return figure


def plot_hardening(hardening: Hardening) -> Figure:
    figure, axes = create_axes(3.4)
    counts, listed, at_random = zip(*hardening.steps, strict=True)
    total_loss = 100 * listed[0].loss.value
    for runs, label, colour, marker in (
        (listed, "listed neurons", ORANGE, "o"),
        (at_random, "random neurons", _GREY, "s"),
    ):
        losses, margins = _get_losses(runs)
        margins = None if margins is None else margins[::-1]
        axes.errorbar(
            counts, total_loss - losses, margins, color=colour, marker=marker, ms=4, capsize=2, label=label
        )
    axes.axhline(total_loss, color=DARK, lw=0.8, ls="--", label="total loss")
    axes.set(xlabel="neurons protected", ylabel="accuracy recovered (points)")
    axes.locator_params(axis="x", integer=True)
    remove_box(axes)
    _add_legend(axes, 3)
    return figure
