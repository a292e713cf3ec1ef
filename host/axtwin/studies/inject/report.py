"""A campaign's text, tables, page and CSV files."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from axtwin.faults.engine.outcomes import OUTCOMES
from axtwin.report.csv_files import encode_confusion_csv, encode_csv
from axtwin.report.html import Page
from axtwin.report.text import (
    Table,
    format_count,
    format_percent,
    format_percent_estimate,
    format_terminal_report,
)
from axtwin.stats.intervals import Estimate
from axtwin.studies.inject.masking import MaskingPoint
from axtwin.studies.inject.rates import AccuracyStatistics, OutcomeRates

if TYPE_CHECKING:
    from axtwin.studies.inject.result import Campaign

METRIC_NAMES = {"max_difference": "Max Difference", "psnr": "PSNR", "ssim": "SSIM"}
OUTCOME_NAMES = [outcome.replace("_", "-") for outcome in OUTCOMES]
SWEEP_COLUMNS = ("tensor", "model", "factor", "rate")
_ACCURACY_COLUMNS = AccuracyStatistics._fields[1:]
_ROLE_NAMES = {"weight": "weights", "bias": "biases", "other": "other parameters"}


def format_fault_model(model: str, factor: float) -> str:
    details = {"stuck-at-value": f", {factor:g}× added", "stuck-at-both": f", {factor:.0%} largest"}
    return model + details.get(model, "")


def _format_heading(campaign: Campaign) -> str:
    record = campaign.record
    return (
        f"{record.network_name} in {record.arithmetic}: {format_count(campaign.faults, 'fault')} on "
        f"{format_count(campaign.images, 'image')} of {record.data_name}"
    )


def _is_stratified(campaign: Campaign) -> bool:
    return len(set((campaign.record.sampling_weights or {}).values())) > 1


def _describe_design(campaign: Campaign) -> str:
    record = campaign.record
    level = f"{100 * record.confidence:g}%"
    if campaign.is_sweep:
        return (
            "Each fault affects many elements of one tensor. Overall rates average the whole sweep; "
            f"intervals are {level}."
        )
    if record.design == "list":
        return f"The faults are a given list. The {level} intervals hold only if it is a random sample."
    if campaign.faults == record.population_size:
        return (
            "Every fault of the selected tensors, bits and models ran, so the rates have no sampling error."
        )
    strata = ", stratified by layer and weighted by layer size" * _is_stratified(campaign)
    size = record.population_size
    return f"The faults were drawn without replacement from {size:,}{strata}; intervals are {level}."


def _describe_worst(by: str, groups: Sequence[OutcomeRates]) -> str:
    """Name the group whose critical rate has the highest lower bound, so that one outlier cannot lead."""
    worst = max(groups, key=lambda group: (group.critical.low, group.critical.value))
    overlap_count = sum(group.critical.high >= worst.critical.low for group in groups) - 1
    if overlap_count == len(groups) - 1:
        return f"These faults do not show that any {by} is worse than another."
    rate = format_percent_estimate(worst.critical)
    evidence = f"{worst.name}, at {rate} over {format_count(worst.faults, 'fault')}"
    if overlap_count:
        return (
            f"The {by} with the highest lower bound on its critical rate is {evidence}; its interval "
            f"overlaps {format_count(overlap_count, 'other')}."
        )
    return f"The {by} with the highest critical rate is {evidence}."


def _describe_roles(campaign: Campaign) -> str:
    rates = {group.name: group.critical for group in campaign.rates("role")}
    if len(rates) < 2:
        return ""
    fractions = campaign.role_fractions
    clauses = (f"{format_percent_estimate(rate)} in {_ROLE_NAMES[role]}" for role, rate in rates.items())
    text = f"A fault's critical rate is {', and '.join(clauses)}."
    worst = max(rates, key=lambda role: rates[role].low)
    other_roles = [role for role in rates if role != worst]
    if any(rates[role].high >= rates[worst].low for role in other_roles):
        return text + " The intervals overlap, so they cannot be ranked."

    def compute_contribution(worst_index: int, other_index: int) -> float:
        worst_total = fractions[worst] * rates[worst][worst_index]
        other_total = sum(fractions[role] * rates[role][other_index] for role in other_roles)
        return worst_total / (worst_total + other_total)

    contribution = Estimate(
        compute_contribution(0, 0), compute_contribution(1, 2), compute_contribution(2, 1)
    )
    return (
        f"{text} The {_ROLE_NAMES[worst]} take {format_percent(fractions[worst], 1)} of the faults, and "
        f"cause {format_percent_estimate(contribution)} of the changed predictions."
    )


def _describe_findings(campaign: Campaign) -> list[str]:
    (overall,) = campaign.rates()
    paragraphs = [
        f"A fault changes the prediction in {format_percent_estimate(overall.critical)} of its images, and "
        f"leaves every output unchanged in {format_percent_estimate(overall.masked)}. "
        + _describe_design(campaign)
    ]
    if validation := campaign.prediction:
        paragraphs.append(
            f"{campaign.sum_column('predicted'):,} faults did not run in full: their outcomes are predicted "
            f"from {METRIC_NAMES[validation.metric]}, and the intervals exclude that error. On "
            f"{validation.pairs:,} validation pairs of a fault and an image, the error rate is "
            f"{format_percent(validation.error_rate, 2)}; for critical pairs, recall is "
            f"{format_percent(validation.critical_recall)} and precision is "
            f"{format_percent(validation.critical_precision)}."
        )
    if overall.critical.value:
        comparisons = {"layer": campaign.rates("layer")}
        for role in () if campaign.is_sweep else campaign.role_fractions:
            comparisons[f"bit of the {_ROLE_NAMES[role]}"] = campaign.get_bit_rates(role)
        sentences = (_describe_worst(by, groups) for by, groups in comparisons.items() if len(groups) > 1)
        paragraphs += [_describe_roles(campaign), " ".join(sentences)]
    if campaign.golden_accuracy is not None:
        (accuracy,) = campaign.compute_accuracies()
        paragraphs.append(
            f"Accuracy is {format_percent(campaign.golden_accuracy, 2)} without a fault, "
            f"{format_percent_estimate(campaign.mean_accuracy)} on average with one, and "
            f"{format_percent(accuracy.least, 2)} at worst. Of the faults, "
            f"{format_percent(accuracy.worsen, 1)} lower it, {format_percent(accuracy.keep, 1)} leave it "
            f"unchanged and {format_percent(accuracy.improve, 1)} raise it."
        )
    if nan_count := campaign.sum_column("nan_outputs"):
        convention = "the first NaN as the prediction, as argmax and published fault lists do,"
        rule = f"This campaign takes {convention} which makes"
        if campaign.counts_nan_as_wrong:
            rule = f"All are critical. Taking {convention} would make"
        paragraphs.append(
            f"{nan_count:,} pairs of a fault and an image give NaN. {rule} "
            f"{campaign.sum_column('nan_non_critical'):,} of them non-critical."
        )
    return [*filter(None, paragraphs), *campaign.describe_agreement()]


def _describe_extreme(campaign: Campaign, name: str) -> str:
    index = campaign.totals.extremes[name].row
    (row,) = campaign.table.slice(index, 1).to_pylist()
    if campaign.is_sweep:
        model = format_fault_model(row["model"], row["factor"])
        return f"row {index:,}, {model} in {format_count(row['elements'], 'element')} of {row['tensor']}"
    return (
        f"row {index:,}, a {row['model']} at bit {row['bit']} of element {row['element']} of "
        f"{row['tensor']}, from {row['golden_value']:.6g} to {row['faulty_value']:.6g}"
    )


def _format_rate_table(campaign: Campaign, by: str, role: str | None = None) -> Table:
    groups = campaign.rates(by) if role is None else campaign.get_bit_rates(role)
    rows = ([str(name), f"{count:,}", *map(format_percent_estimate, rates)] for name, count, *rates in groups)
    return [[by, "faults", *OUTCOME_NAMES], *rows]


def format_text(campaign: Campaign) -> str:
    tables = [_format_rate_table(campaign, by) for by in ("role", "layer")]
    return format_terminal_report(_format_heading(campaign), tables, _describe_findings(campaign))


def build_page(campaign: Campaign) -> Page:
    accuracy_rows = (
        [name, f"{count:,}", *(format_percent(value, 2) for value in values)]
        for name, count, *values in campaign.compute_accuracies("tensor")
    )
    separation_rows = (
        [METRIC_NAMES[metric], *("n/a" if area is None else f"{area:.4f}" for area in areas)]
        for metric, *areas in campaign.separations
    )
    context = {
        "campaign": campaign,
        "findings": _describe_findings(campaign),
        "is_stratified": _is_stratified(campaign),
        "extremes": {name: _describe_extreme(campaign, name) for name in ("worst", "best")},
        "format_rate_table": partial(_format_rate_table, campaign),
        "accuracy_table": [["tensor", *_ACCURACY_COLUMNS], *accuracy_rows],
        "separation_table": [
            ["metric", "masked from the others", "critical from non-critical"],
            *separation_rows,
        ],
    }
    return Page("studies/inject/report.html", _format_heading(campaign), context)


def encode_files(campaign: Campaign) -> dict[str, bytes]:
    groupings = {by: campaign.rates(by) for by in campaign.grouping_columns}
    for role in () if campaign.is_sweep else campaign.role_fractions:
        groupings[f"{role} bit"] = campaign.get_bit_rates(role)
    rate_columns = (f"{outcome}{suffix}" for outcome in OUTCOMES for suffix in ("", "_low", "_high"))
    rate_rows = (
        (by, *group[:2], *itertools.chain(*group[2:])) for by, groups in groupings.items() for group in groups
    )
    contents = {
        "rates.csv": encode_csv(["by", "name", "faults", *rate_columns], rate_rows),
        "accuracy.csv": encode_csv(["tensor", *_ACCURACY_COLUMNS], campaign.compute_accuracies("tensor")),
        "confusion.csv": encode_confusion_csv(campaign.confusion()),
        "deaths.csv": encode_csv(MaskingPoint._fields, campaign.masking_points),
    }
    if campaign.is_sweep:
        rows = ((*group.name, *group[1:]) for group in campaign.compute_accuracies(*SWEEP_COLUMNS))
        contents["sweep.csv"] = encode_csv([*SWEEP_COLUMNS, *_ACCURACY_COLUMNS], rows)
    return contents
