"""Plots of a crossbar study."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from axtwin.common.lazy_types import Figure
from axtwin.report.plots import BLUE, DARK, GREY, ORANGE, create_axes, create_figure, label_rows
from axtwin.studies.crossbar.report import format_amount
from axtwin.studies.storage.plots import draw_curve, set_log_scale
from axtwin.studies.storage.report import get_metric_name
from axtwin.studies.storage.result import SettingResult

if TYPE_CHECKING:
    from axtwin.studies.crossbar.result import CrossbarStudy


def _format_pairs(study: CrossbarStudy, results: Sequence[SettingResult]) -> list[str]:
    return [" + ".join(format_amount(study, amount) for amount in result.setting[:2]) for result in results]


def plot_stuck_cells(study: CrossbarStudy, results: Sequence[SettingResult]) -> Figure:
    """Plot each kind of stuck cell alone against its rate, and mixed settings in a second panel."""
    curves = [
        sorted(row for row in results if row.setting[kind] and not row.setting[1 - kind]) for kind in (0, 1)
    ]
    mixed = [row for row in results if all(row.setting[:2]) or not any(row.setting[:2])]
    by_count = study.record.design.by_count
    amounts = [[(1 if by_count else 100) * sum(row.setting[:2]) for row in curve] for curve in curves]
    figure = create_figure(3.9)
    panels = figure.subplots(1, any(curves) + bool(mixed), sharey=True, squeeze=False)[0]
    for kind, (level, colour, marker) in enumerate((("low", ORANGE, "o"), ("high", BLUE, "s"))):
        if curves[kind]:
            label = f"stuck at {level} resistance"
            draw_curve(panels[0], amounts[kind], curves[kind], 100, color=colour, marker=marker, label=label)
    if any(curves):
        set_log_scale(panels[0], amounts[0] + amounts[1])
        panels[0].set(xlabel="stuck cells" + " (%)" * (not by_count))
        panels[0].xaxis.set_major_formatter("{x:g}")
    if mixed:
        positions = range(len(mixed))
        draw_curve(panels[-1], positions, mixed, 100, color=DARK, marker="o", ls="", label="both")
        panels[-1].set_xticks(
            positions, _format_pairs(study, mixed), rotation=40, ha="right", fontsize="small"
        )
        panels[-1].set(xlabel="cells at low + at high resistance")
    for axes in panels:
        line = axes.axhline(100 * study.results[0].accuracy.value, color=GREY, ls="--", lw=1, zorder=0)
    line.set_label("no faults")
    panels[0].set(ylabel=f"{get_metric_name(study)} (%)", ylim=(0, 103))
    figure.legend(loc="outside upper right", ncol=4, frameon=False, fontsize="small")
    return figure


def plot_layers(study: CrossbarStudy) -> Figure:
    groups = {layer: [row for row in rows if any(row.setting[:2])] for layer, rows in study.by_layer.items()}
    figure, axes = create_axes(1.7 + 0.2 * len(groups))
    values = [[100 * result.accuracy.value for result in results] for results in groups.values()]
    image = axes.imshow(values, cmap="magma", vmin=0, vmax=100, aspect="auto", interpolation="nearest")
    label_rows(axes, ["all selected layers" if layer is None else layer for layer in groups])
    names = _format_pairs(study, groups[None])
    axes.set_xticks(range(len(names)), names, rotation=90 * (len(names) > 6), fontsize="x-small")
    axes.set(xlabel="cells stuck at low + at high resistance")
    figure.colorbar(image, label=f"mean {get_metric_name(study)} (%)", fraction=0.03, aspect=30)
    return figure
