"""Formatting numbers and tables for reports."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from tabulate import tabulate

from axtwin.stats.intervals import Estimate

Table = list[list[str]]  # the first row is the header


def _format_hundredths(fraction: float, digits: int) -> str:
    """Format 100 × `fraction`, with more than `digits` decimals if it would round to 0 or 100."""
    while 0 < abs(fraction) < 1 and abs(round(100 * fraction, digits)) in (0, 100):
        digits += 1
    return f"{100 * fraction:.{digits}f}"


def format_percent(fraction: float | None, digits: int = 0) -> str:
    return "n/a" if fraction is None else _format_hundredths(fraction, digits) + "%"


def format_points(fraction: float, sign: str = "") -> str:
    return sign * (fraction > 0) + _format_hundredths(round(fraction, 12) + 0.0, 2)


def format_points_estimate(estimate: Sequence[float]) -> str:
    """Format a value, and the low and high ends of its interval, as percentage points."""
    return "{} points ({} to {})".format(*map(format_points, estimate))


def format_count(count: float, noun: str) -> str:
    return f"{count:,.12g} {noun}{'s' * (count != 1)}"


def format_table(rows: Table, texts: int = 1) -> str:
    """Align the first `texts` columns left, and the others right."""
    alignments = ["left"] * texts + ["right"] * (len(rows[0]) - texts)
    return tabulate(rows, "firstrow", disable_numparse=True, colalign=alignments)


def wrap_paragraph(paragraph: str) -> str:
    return textwrap.fill(paragraph, 100, break_long_words=False, break_on_hyphens=False)


def format_terminal_report(
    title: str, tables: Sequence[Table], paragraphs: Sequence[str], texts: int = 1
) -> str:
    return "\n\n".join(
        [title, *(format_table(table, texts) for table in tables), *map(wrap_paragraph, paragraphs)]
    )


def format_percent_estimate(estimate: Estimate) -> str:
    value, low, high = (format_percent(bound, 2) for bound in estimate)
    return value if estimate.low == estimate.high else f"{value} ({low[:-1]} to {high[:-1]})"
