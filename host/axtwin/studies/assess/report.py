"""The findings, tables, files and HTML page of an assessment."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from axtwin.common.atomic_write import FileContents
from axtwin.report.csv_files import encode_confusion_csv
from axtwin.report.html import Page
from axtwin.report.setup_text import describe_setup
from axtwin.report.text import (
    Table,
    format_count,
    format_percent,
    format_points,
    format_points_estimate,
    format_table,
    wrap_paragraph,
)
from axtwin.studies.assess.neuron_tables import encode_neuron_csv

if TYPE_CHECKING:
    from axtwin.multipliers import Multiplier
    from axtwin.studies.assess.fidelity import Fidelity
    from axtwin.studies.assess.hardening import Hardening
    from axtwin.studies.assess.proxies import ProxyComparison, ProxyRun
    from axtwin.studies.assess.result import Assessment
    from axtwin.studies.assess.trials import TrialPredictions, TrialResults

_MIN_OVERLAP = 0.8  # the recall and precision from which two sets of critical neurons agree
_MAX_ACCURACY_GAP = 0.02


def _format_loss(predictions: TrialPredictions) -> str:
    value, low, high = map(format_points, predictions.loss)
    return f"{value} ({low} to {high})" if predictions.is_random else value


def _format_fidelity(fidelity: Fidelity) -> list[str]:
    correlation = "n/a" if fidelity.rank_correlation is None else f"{fidelity.rank_correlation:.2f}"
    return [format_percent(fidelity.recall), format_percent(fidelity.precision), correlation]


def format_multiplier(multiplier: Multiplier) -> str:
    return str(multiplier).removeprefix("exact + ")


def _format_arithmetic(run: ProxyRun) -> str:
    return "the same injection" if run.outcome.is_random else format_multiplier(run.multiplier)


def describe_findings(assessment: Assessment) -> list[str]:
    """Return the paragraphs of the findings, the most important first."""
    paragraphs = [
        _describe_effect(assessment),
        _describe_ranking(assessment),
        _describe_critical_neurons(assessment),
        _describe_proxy(assessment),
        _describe_hardening(assessment),
    ]
    multipliers = (multiplier for run in assessment.runs for multiplier in run.plan.multipliers)
    return [*filter(None, paragraphs), *describe_setup(assessment.outcome.plan.network, multipliers)]


def _describe_effect(assessment: Assessment) -> str:
    outcome = assessment.outcome
    golden = assessment.golden
    text = f"With {outcome.plan}, "
    loss = outcome.loss.value
    if golden.accuracy is not None:
        before = format_percent(golden.accuracy, 2)
        after = format_percent(outcome.accuracy, 2)
        change = (
            f"{'falls' if loss > 0 else 'rises'} from {before} to {after}" if loss else f"stays at {before}"
        )
        text += f"the accuracy of {outcome.plan.network.name} {change}"
        scope = "" if outcome.is_random else "on other such images, "
        estimate = outcome.loss if outcome.is_random else outcome.population_loss
        low, high = map(format_points, estimate.interval)
        text += f" ({scope}a loss of {low} to {high} points, with 95% confidence), and "
    changed, low, high = (format_percent(fraction, 2) for fraction in outcome.changed)
    text += f"the prediction changes for {changed} of the {golden.images:,} images"
    return f"{text} ({low} to {high})." if outcome.is_random else f"{text}."


def _describe_ranking(assessment: Assessment) -> str | None:
    if len(assessment.ranking) < 2:
        return None
    worst, *other_layers = assessment.ranking
    lower_bound = worst.predictions.population_loss.low
    tied_names = [
        layer.name for layer in other_layers if layer.predictions.population_loss.high >= lower_bound
    ]
    text = (
        f"Of the {len(assessment.ranking)} layers, compromised one at a time, {worst.name} causes the "
        f"largest loss, {format_points_estimate(worst.predictions.population_loss)}"
    )
    if tied_names:
        tied_text = tied_names[0] if len(tied_names) == 1 else f"{len(tied_names)} others"
        return f"{text}, but its interval overlaps that of {tied_text}, so more images are needed."
    last = other_layers[-1]
    return (
        f"{text}, and {last.name} the smallest, {format_points_estimate(last.predictions.population_loss)}."
    )


def _describe_critical_neurons(assessment: Assessment) -> str:
    errors = assessment.errors[assessment.counted_layer]
    count = int(errors.get_critical_mask(assessment.threshold).sum())
    if not errors.total.any():
        return f"No error reached {errors.name}, where critical neurons are counted."
    verb = "is" if count == 1 else "are"
    text = f"In {errors.name}, {count:,} of the {errors.total.size:,} neurons {verb} critical."
    if assessment.comparison is None or not count:
        return text
    second_seed = assessment.comparison.second_seed
    text += f" An injection with another seed finds {format_percent(second_seed.fidelity.recall)} of them"
    if _matches_critical_neurons(second_seed):
        return f"{text}."
    return f"{text}: sampling noise affects that list, so use more images or trials."


def _matches_critical_neurons(run: ProxyRun) -> bool:
    return min(run.fidelity.recall or 0, run.fidelity.precision or 0) >= _MIN_OVERLAP


def _describe_proxy(assessment: Assessment) -> str | None:
    if assessment.comparison is None or (proxy := assessment.proxy) is None:
        return None
    text = f"The best approximate proxy, {_format_arithmetic(proxy)}, "
    gap = proxy.accuracy_gap
    if not proxy.matches_rate:
        text += "does not match the flip rate. It "
    if proxy.fidelity.recall is not None:
        count = proxy.outcome.errors[proxy.counted_layer].get_critical_mask(assessment.threshold).sum()
        recall = format_percent(proxy.fidelity.recall)
        text += f"finds {recall} of those neurons among its {count:,} critical ones, and "
    text += (
        f"{'under' if gap > 0 else 'over'}states the loss by {format_points(abs(gap))} points"
        if gap
        else "gives the same loss"
    )
    low, high = map(format_points, proxy.accuracy_gap_interval)
    text += f" (its accuracy minus the injection's is {low} to {high})"
    if not all(map(_matches_critical_neurons, (proxy, assessment.comparison.second_seed))):
        return f"{text}. Do not use it to choose neurons to harden."
    return f"{text}." + " Do not use it for accuracy." * (abs(gap) > _MAX_ACCURACY_GAP)


def _describe_hardening(assessment: Assessment) -> str | None:
    if (hardening := assessment.hardening) is None:
        return None
    if not hardening.neurons:
        return "There were no neurons to harden."
    count, listed, at_random = hardening.steps[-1]
    gains = [format_points_estimate(hardening.estimate_gain(run)) for run in (listed, at_random)]
    return (
        f"Protecting {format_count(count, 'listed neuron')} recovers {gains[0]} of the "
        f"{format_points(assessment.outcome.loss.value)} lost. Protecting the same number of random neurons "
        f"in the same layers recovers {gains[1]}."
    )


def tabulate_fidelity(injection: TrialResults, comparison: ProxyComparison) -> Table:
    def format_rates(run: TrialResults) -> list[str]:
        return [format_percent(run.errors.compromised_flip_rate, 2), format_percent(run.accuracy, 2)]

    metrics = ["gap (points)", "recall", "precision", "rank correlation"]
    rows = [
        [
            run.title + " (best)" * (run is comparison.proxy),
            _format_arithmetic(run),
            *format_rates(run.outcome),
            format_points(run.accuracy_gap, "+"),
            *_format_fidelity(run.fidelity),
        ]
        for run in comparison.runs
    ]
    header = ["run", "arithmetic", "flip rate", "accuracy", *metrics]
    return [header, [injection.title, "", *format_rates(injection), *[""] * len(metrics)], *rows]


def tabulate_ranking(assessment: Assessment) -> Table:
    return [["compromised layer", "loss (points)", "accuracy", "changed predictions"]] + [
        [
            layer.name,
            _format_loss(layer.predictions),
            format_percent(layer.predictions.accuracy, 2),
            format_percent(layer.predictions.changed.value, 2),
        ]
        for layer in assessment.ranking
    ]


def tabulate_layer_fidelity(comparison: ProxyComparison) -> Table:
    return [["layer", *(run.title for run in comparison.runs)]] + [
        [name, *(", ".join(_format_fidelity(run.layers[name])) for run in comparison.runs)]
        for name in comparison.second_seed.layers
    ]


def tabulate_hardening(hardening: Hardening) -> Table:
    return [["protected", "accuracy", "remaining loss (points)", "recovered", "recovered at random"]] + [
        [
            f"{count:,}",
            format_percent(listed.accuracy, 2),
            _format_loss(listed),
            format_points(hardening.compute_recovered_accuracy(listed)),
            format_points(hardening.compute_recovered_accuracy(at_random)),
        ]
        for count, listed, at_random in hardening.steps
    ]


def tabulate_layers(assessment: Assessment) -> Table:
    return [["layer", "neurons", "bit-flip rate", "mean error", "largest error", "critical neurons"]] + [
        [
            row.name,
            f"{row.neurons:,}",
            format_percent(row.bit_flip_rate, 2),
            f"{row.mean_error:.2f}",
            str(row.largest_error),
            f"{row.critical_neurons:,}",
        ]
        for row in assessment.reachable_layers
    ]


def format_report(assessment: Assessment) -> str:
    shadow = assessment.shadow
    trials = f", {format_count(assessment.trials, 'trial')}" * assessment.outcome.is_random
    sections = [f"{shadow.format_heading()}\nbackend: {shadow.format_backend()}{trials}"]
    sections += map(wrap_paragraph, describe_findings(assessment))
    sections += [format_table(tabulate_ranking(assessment))] if assessment.ranking else []
    sections.append(format_table(tabulate_layers(assessment)))
    if assessment.comparison:
        sections.append(format_table(tabulate_fidelity(assessment.outcome, assessment.comparison), 2))
    sections += [format_table(tabulate_hardening(assessment.hardening), 0)] if assessment.hardening else []
    return "\n\n".join(sections)


def encode_assessment_files(assessment: Assessment) -> FileContents:
    runs = assessment.comparison.runs if assessment.comparison else []
    encode_neurons = partial(
        encode_neuron_csv, assessment.errors, {run.title: run.outcome.errors for run in runs}
    )
    return {
        "neurons.csv": encode_neurons(lambda errors: np.arange(errors.total.size)),
        "critical_neurons.csv": encode_neurons(
            lambda errors: errors.rank_critical_neurons(assessment.threshold)
        ),
        "confusion.csv": encode_confusion_csv(assessment.count_confusion()),
        **assessment.record.files,
    }


def create_page(assessment: Assessment, on_rtl: Assessment | None = None) -> Page:
    """Return the report. `on_rtl` is an RTL run that was verified against the emulator."""
    comparison = assessment.comparison
    context = {
        "assessment": assessment,
        "on_rtl": on_rtl,
        "findings": describe_findings(assessment),
        "ranking_table": tabulate_ranking(assessment),
        "layer_table": tabulate_layers(assessment),
        "hardening_table": assessment.hardening and tabulate_hardening(assessment.hardening),
        "fidelity_table": comparison and tabulate_fidelity(assessment.outcome, comparison),
        "layer_fidelity_table": comparison and tabulate_layer_fidelity(comparison),
        "colour_scale": np.linspace(0, 1, 256)[None],
    }
    return Page("studies/assess/report.html", assessment.shadow.format_heading(), context)
