"""A spiking study's text, tables, page and CSV files."""

from __future__ import annotations

from typing import TYPE_CHECKING

from axtwin.report.csv_files import encode_csv, encode_summaries_csv
from axtwin.report.html import Page
from axtwin.report.text import (
    Table,
    format_count,
    format_percent,
    format_percent_estimate,
    format_terminal_report,
)
from axtwin.studies.spiking.table import AXIS_NAMES, TABLE_COLUMNS
from axtwin.studies.spiking.yields import MCR_BIN_COUNT

if TYPE_CHECKING:
    from axtwin.studies.spiking.result import SpikingStudy

AXIS_LABELS = {name: name.replace("_", " ") for name in AXIS_NAMES}
_MAX_LISTED_PATTERNS = 6


def format_level(level: float | str) -> str:
    return (level or "all") if isinstance(level, str) else f"{level:g}"


def _format_heading(study: SpikingStudy) -> str:
    height, width = study.record.pattern_size
    patterns = study.network.patterns
    is_alphabet = patterns.source == "letters" and len(patterns) == 26
    inputs = "26 letters" if is_alphabet else f"{format_count(len(patterns), 'pattern')} of {patterns.source}"
    outputs = format_count(study.network.outputs, "output")
    return f"A spiking network of {height}×{width} inputs and {outputs} on {inputs}"


def _describe_failures(study: SpikingStudy) -> str:
    labels = (label.removesuffix("s") for label in AXIS_LABELS.values())
    items = [format_count(count, label) for label, count in zip(labels, study.failures, strict=True) if count]
    text = " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
    return ("With " if study.network.epochs else "Untrained, with ") + (text or "no failed neuron")


def _describe_findings(study: SpikingStudy) -> list[str]:
    limit = f"{100 * study.record.max_mcr:g}%"
    paragraphs = []
    if study.record.chips:
        last = study.yields[-1]
        source = study.chips.source + " (illustrative)" * study.chips.is_illustrative
        source += f" at variation {format_level(last.variation)}" * (last.variation != "")
        paragraphs.append(
            f"Of {format_count(last.chips, 'chip')} from {source}, {format_percent_estimate(last.passing)} "
            f"have an MCR of at most {limit}."
        )
    pattern_count = len(study.network.patterns)
    missed_counts = pattern_count * study.mcr_by_trial
    text = (
        f"{_describe_failures(study)}, the MCR is {format_percent_estimate(study.estimate)}: on average it "
        f"misses {study.mcr * pattern_count:.3g} of {format_count(pattern_count, 'pattern')}, over "
        f"{format_count(study.trials, 'trial')}."
    )
    if missed_counts.min() < missed_counts.max():
        text += f" Single trials miss {missed_counts.min():.0f} to {missed_counts.max():.0f}."
    miss_rates = study.missed
    if 0 < study.mcr < 0.5:
        names = sorted(filter(miss_rates.get, miss_rates), key=lambda name: -miss_rates[name])
        text += f" Most often missed: {', '.join(names[:_MAX_LISTED_PATTERNS])}."
    paragraphs.append(text)
    if study.record.grid:
        text = f"MCR exceeds {limit} even without failures."
        if maxima := study.mcr_table.find_tolerated_failures(study.record.max_mcr):
            items = (f"{count:,} {label}" for label, count in zip(AXIS_LABELS.values(), maxima, strict=True))
            text = f"MCR stays within {limit} with up to about {', or '.join(items)}."
        paragraphs.append(f"From {study.mcr_table}: {text}")
    level = f"{100 * study.record.confidence:g}%"
    return [*paragraphs, f"Intervals are {level}. The network is a reconstruction, simulated in software."]


def _format_yield_table(study: SpikingStudy) -> Table:
    table = [
        ["variation", "chips", "yield", "even splits", "worst split", "mean MCR", "median", "99th centile"]
    ]
    for level in study.yields:
        fractions = (
            level.passing_even_splits,
            level.passing_worst_split,
            level.mean_mcr,
            *map(level.quantile, (0.5, 0.99)),
        )
        cells = [format_level(level.variation), f"{level.chips:,}", format_percent_estimate(level.passing)]
        table.append(cells + [format_percent(fraction, 1) for fraction in fractions])
    return table


def format_text(study: SpikingStudy) -> str:
    tables = [_format_yield_table(study)] if study.record.chips else []
    return format_terminal_report(_format_heading(study), tables, _describe_findings(study))


def build_page(study: SpikingStudy) -> Page:
    context = {
        "study": study,
        "findings": _describe_findings(study),
        "failures": _describe_failures(study),
        "yield_table": study.record.chips and _format_yield_table(study),
    }
    return Page("studies/spiking/report.html", _format_heading(study), context)


def encode_files(study: SpikingStudy) -> dict[str, bytes]:
    contents = {}
    if study.record.grid:
        contents["table.csv"] = encode_csv(TABLE_COLUMNS, study.mcr_table.list_rows())
    if study.record.chips:
        chips = study.chips
        distribution_rows = (
            (level.variation, index / MCR_BIN_COUNT, fraction)
            for level in study.yields
            for index, fraction in enumerate(level.distribution.tolist())
        )
        chip_rows = zip(chips.names, chips.counts.tolist(), study.by_chip.tolist(), strict=True)
        contents["yield.csv"] = encode_summaries_csv([level.summary() for level in study.yields], "yield")
        contents["distribution.csv"] = encode_csv(
            ["variation", "mcr", "chips_at_or_below"], distribution_rows
        )
        contents["chips.csv"] = encode_csv(
            ["variation", "chip", "integrate", "integrate_of", "learn", "learn_of", "mcr", "passing"],
            ((chips.levels[level], name, *counts, *metrics) for name, (level, *counts), metrics in chip_rows),
        )
    return contents
