"""The heading, findings and table of a sweep."""

from __future__ import annotations

from typing import TYPE_CHECKING

from axtwin.report.setup_text import describe_setup
from axtwin.report.text import Table, format_count, format_percent, format_points, format_points_estimate

if TYPE_CHECKING:
    from axtwin.studies.sweep.result import Sweep

_SMALL_LOSS = 0.01


def format_heading(sweep: Sweep) -> str:
    multipliers = format_count(len({row.multiplier for row in sweep.rows}), "multiplier")
    images = format_count(sweep.golden.images, "image")
    return f"{sweep.record.network.name} with {multipliers}: {images} of {sweep.record.data_name}"


def describe_findings(sweep: Sweep) -> list[str]:
    accepted_rows = [
        row for row in sweep.rows if row.layer is None and row.energy_saving and row.loss_high <= _SMALL_LOSS
    ]
    paragraphs = [f"The golden accuracy is {sweep.golden.format_accuracy()}."]
    if best := max(accepted_rows, key=lambda row: row.energy_saving or 0, default=None):
        paragraphs.append(
            f"Of those that lose at most a point with 95% confidence, {best.multiplier}"
            f"{f' cut to {best.bits} bits' * (best.bits < 8)} saves the most: "
            f"{format_percent(best.energy_saving, 1)} of the multipliers' energy, for "
            f"{format_points_estimate((best.accuracy_loss, best.loss_low, best.loss_high))}. A search "
            "selects a multiplier for each layer."
        )
    elif any(row.energy_saving for row in sweep.rows):
        paragraphs.append(
            "These images show no multiplier that saves energy and loses at most a point with 95% confidence."
        )
    return paragraphs + describe_setup(sweep.record.network, sweep.multipliers)


def tabulate_rows(sweep: Sweep) -> Table:
    metrics = ["accuracy", "loss (points)", "95% interval", "energy saved", "seconds"]
    return [["multiplier", "layer", "bits", *metrics]] + [
        [
            row.multiplier + " (compensated)" * row.compensated,
            row.layer or "all",
            str(row.bits),
            format_percent(row.accuracy, 2),
            format_points(row.accuracy_loss),
            f"{format_points(row.loss_low)} to {format_points(row.loss_high)}",
            format_percent(row.energy_saving, 1),
            f"{row.seconds:.2f}",
        ]
        for row in sweep.rows
    ]
