"""A crossbar study's text, tables and page."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from axtwin.report.html import Page
from axtwin.report.text import format_count, format_percent, format_terminal_report
from axtwin.studies.storage import report as shared

if TYPE_CHECKING:
    from axtwin.studies.crossbar.result import CrossbarStudy

_MEDIUM = "on ReRAM crossbars"


def format_amount(study: CrossbarStudy, amount: float) -> str:
    """Format a count or a fraction of stuck cells."""
    return f"{amount:,.0f}" if study.record.design.by_count else f"{100 * amount:.6g}%"


def _compare_settings(study: CrossbarStudy) -> list[str]:
    results = {result.setting[:2]: result for result in study.by_layer[None]}
    pairs = [
        (row, results[0, low])
        for (low, high), row in results.items()
        if low and not high and (0, low) in results
    ]
    if pairs:
        # Report the rate at which the two kinds of stuck cell differ most.
        pair = max(pairs, key=lambda pair: abs(pair[0].accuracy.value - pair[1].accuracy.value))
        low, high = (
            f"{format_percent(row.accuracy.value, 2)} ({shared.format_interval(row)})" for row in pair
        )
        paragraphs = [
            f"With {format_amount(study, pair[0].setting[0])} of the cells stuck at low resistance, "
            f"{shared.get_metric_name(study)} is {low}. With as many at high resistance, it is {high}."
        ]
    else:
        paragraphs = [
            shared.describe_result(study, min(results.values(), key=lambda row: row.accuracy.value))
        ]
    # Averaging the bounds of the settings' intervals is conservative.
    means = {
        layer: np.mean([row.accuracy for row in rows], axis=0).tolist()
        for layer, rows in study.by_layer.items()
        if layer is not None
    }
    if len(means) > 1:
        worst, best = (select(means, key=means.__getitem__) for select in (min, max))
        lowest, highest = (
            "{} ({} to {})".format(*(format_percent(value, 2) for value in means[layer]))
            for layer in (worst, best)
        )
        paragraphs.append(
            f"With faults in one layer, the mean over the settings is lowest for {worst}, {lowest}, and "
            f"highest for {best}, {highest}."
            + " The intervals overlap."
            * (means[worst][2] >= means[best][1])
        )
    return paragraphs


def _describe_findings(study: CrossbarStudy) -> list[str]:
    accuracy = format_percent(study.results[0].accuracy.value, 2)
    note = f"On crossbars with no faults, {shared.get_metric_name(study)} is {accuracy}."
    return shared.describe_findings(
        study, lambda: _compare_settings(study), note * (0 not in study.record.requested_indices)
    )


def _describe_design(study: CrossbarStudy) -> str:
    design = study.record.design
    counts = study.record.statistics
    dac, adc = (f"{bits} bits" if bits else "ideal" for bits in (design.dac_bits, design.adc_bits))
    return (
        f"{format_count(counts.layer_count, 'layer')} on {format_count(counts.tile_count, 'tile')} of "
        f"{design.tile[0]}×{design.tile[1]}, with {counts.cell_count:,} cells in use, of which "
        f"{counts.selected_cell_count:,} can be stuck; {1e6 * design.conductance[0]:g} to "
        f"{1e6 * design.conductance[1]:g} µS in {design.levels or 'unlimited'} levels; inputs within "
        f"±{design.voltage:g} V; DAC {dac}; ADC {adc}"
    ) + (f", clipping at {design.adc_range:g} A" if design.adc_range else "")


def format_text(study: CrossbarStudy) -> str:
    results = study.results if len(study.results) <= shared.MAX_TERMINAL_ROWS else study.by_layer[None]
    tables = [shared.format_result_table(study, results)]
    return format_terminal_report(shared.format_heading(study, _MEDIUM), tables, _describe_findings(study))


def build_page(study: CrossbarStudy) -> Page:
    context = {
        "study": study,
        "findings": _describe_findings(study),
        "design": _describe_design(study),
        "result_table": shared.format_result_table(study, study.results, has_counters=True),
    }
    return Page("studies/crossbar/report.html", shared.format_heading(study, _MEDIUM), context)
