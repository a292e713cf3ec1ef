"""A memory study's text, tables and page."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from axtwin.report.html import Page
from axtwin.report.text import Table, format_count, format_percent, format_terminal_report
from axtwin.studies.storage import report as shared
from axtwin.studies.storage.result import SettingResult

if TYPE_CHECKING:
    from axtwin.studies.memory.result import MemoryStudy

_MEDIUM = "in a memory with bit errors"
_RETAINED_FRACTION = 0.99  # of the golden accuracy


def format_rate(ber: float) -> str:
    """Format a rate as in 1e-5."""
    digits, power = f"{ber:.5e}".split("e")
    return f"{float(digits):g}e{int(power)}" if ber else "0"


def _take_tolerated(study: MemoryStudy, results: Sequence[SettingResult], bound: str) -> list[SettingResult]:
    """Return the leading results whose accuracy's `bound` ("value" or "low") retains `_RETAINED_FRACTION`."""
    threshold = _RETAINED_FRACTION * study.baseline
    return list(itertools.takewhile(lambda result: getattr(result.accuracy, bound) >= threshold, results))


def _compare_protections(study: MemoryStudy) -> list[str]:
    def format_limits(bound: str) -> str:
        limits = "; ".join(
            f"{name} {format_rate(tolerated[-1].setting.ber)}"
            for name, curve in study.curves.items()
            if (tolerated := _take_tolerated(study, curve[1:], bound))
        )
        return f"up to these bit error rates: {limits}" if limits else "at no tested rate"

    paragraphs = []
    if not all(result.is_fault_free for result in study.requested_results):
        paragraphs.append(
            f"By the intervals, {_RETAINED_FRACTION:.0%} of the golden accuracy is retained "
            f"{format_limits('low')}. By the trials' means alone, which can miss a rare failure, it is "
            f"retained {format_limits('value')}. In the table, ≥ marks an interval's lower bound."
        )
    if tolerated := _take_tolerated(study, study.mantissa, "value"):
        paragraphs.append(
            f"Removing {tolerated[-1].setting.removed_bits} of the mantissa's 23 bits retains "
            f"{_RETAINED_FRACTION:.0%} of the golden accuracy."
        )
    return paragraphs


def _describe_findings(study: MemoryStudy) -> list[str]:
    sentences = []
    for name, (fault_free, *_) in study.curves.items():
        if fault_free.accuracy.value != study.baseline and fault_free not in study.requested_results:
            sentences.append(f"With no errors, {name} gives {format_percent(fault_free.accuracy.value, 2)}.")
        if count := study.record.statistics.costs[name].out_of_range_count:
            sentences.append(f"{name} alters {format_count(count, 'value')} outside its range.")
    return shared.describe_findings(study, lambda: _compare_protections(study), " ".join(sentences))


def _format_protection_table(study: MemoryStudy) -> Table:
    """Tabulate each protection's cost, then its normalized accuracy and lower bound at each rate."""

    def format_cell(result: SettingResult) -> str:
        if result.is_fault_free or not study.baseline:
            return shared.format_normalized(result)
        low = math.floor(1000 * min(result.accuracy.low / study.baseline, 1)) / 1000
        return f"{shared.format_normalized(result)} ≥{low:.3f}"

    costs = study.record.statistics.costs.values()
    return [
        ["", *study.curves],
        ["bits for each 32", *(str(cost.bits_per_word) for cost in costs)],
        ["extra storage", *(format_percent(cost.overhead, 1) for cost in costs)],
        [
            "single errors missed",
            *(format_percent(cost.missed_single_errors / cost.total_bits, 2) for cost in costs),
        ],
        ["KiB stored", *(f"{cost.total_bits / 2**13:,.1f}" for cost in costs)],
        *(
            [f"normalized at {format_rate(results[0].setting.ber)}", *map(format_cell, results)]
            for results in zip(*study.curves.values(), strict=True)
        ),
    ]


def _format_exponent_table(study: MemoryStudy) -> Table:
    table = [["exponent prefix", *study.exponents], *([f"{prefix:03b}"] for prefix in range(8))]
    for counts in study.exponents.values():
        for row, count in zip(table[1:], counts.reshape(8, -1).sum(axis=1), strict=True):
            row.append(f"{count:,} ({format_percent(count / max(counts.sum(), 1), 2)})")
    return table


def format_text(study: MemoryStudy) -> str:
    tables = [_format_protection_table(study)] if study.curves else []
    if not tables or 1 < len(study.requested_results) <= shared.MAX_TERMINAL_ROWS:
        tables.append(shared.format_result_table(study, study.requested_results))
    return format_terminal_report(shared.format_heading(study, _MEDIUM), tables, _describe_findings(study))


def build_page(study: MemoryStudy) -> Page:
    context = {
        "study": study,
        "findings": _describe_findings(study),
        "protection_table": _format_protection_table(study),
        "exponent_table": _format_exponent_table(study),
        "result_table": shared.format_result_table(study, study.results, has_counters=True),
    }
    return Page("studies/memory/report.html", shared.format_heading(study, _MEDIUM), context)
