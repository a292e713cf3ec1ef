"""Report text and tables that `memory` and `crossbar` share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from axtwin.report.text import Table, format_count, format_percent
from axtwin.studies.storage.result import SettingResult, StorageStudy

MAX_TERMINAL_ROWS = 30


def get_metric_name(study: StorageStudy) -> str:
    return "agreement with the golden run" if study.golden_accuracy is None else "accuracy"


def format_heading(study: StorageStudy, medium: str) -> str:
    record = study.record
    images = format_count(study.images, "image")
    return f"{record.network_name} in {record.arithmetic} {medium}: {images} of {record.data_name}"


def format_normalized(result: SettingResult) -> str:
    return "n/a" if result.normalized_accuracy is None else f"{result.normalized_accuracy:.4f}"


def format_interval(result: SettingResult) -> str:
    """Format the accuracy's interval, rounded outwards."""
    low, high = (round(1e4 * bound, 6) for bound in result.accuracy.interval)
    return (
        "exact" if result.is_fault_free else f"{math.floor(low) / 100:.2f}% to {math.ceil(high) / 100:.2f}%"
    )


def _format_mean(result: SettingResult) -> str:
    error = None if result.is_fault_free else result.standard_error
    return format_percent(result.accuracy.value, 2) + ("" if error is None else f" ± {100 * error:.2f}")


def describe_result(study: StorageStudy, result: SettingResult) -> str:
    text = f"With {study.format_setting(result.setting)}: {get_metric_name(study)} is {_format_mean(result)}"
    if study.golden_accuracy is not None:
        text += f", and normalized accuracy {format_normalized(result)}"
    if not result.is_fault_free:
        text += (
            f". Trials range from {format_percent(result.least, 2)} to {format_percent(result.greatest, 2)}, "
            f"and the mean's interval is {format_interval(result)}"
        )
    return text + "."


def describe_findings(
    study: StorageStudy, compare_settings: Callable[[], list[str]], fault_free_note: str
) -> list[str]:
    """Return paragraphs, the most important first. `compare_settings` is used if there are several."""
    results = study.requested_results
    paragraphs = [describe_result(study, results[0])] if len(results) == 1 else compare_settings()
    golden = f"The golden accuracy is {format_percent(study.baseline, 2)}. "
    paragraphs.append((golden * (study.golden_accuracy is not None) + fault_free_note).strip())
    counts = sorted({result.trials for result in results if not result.is_fault_free})
    level = f"{100 * study.record.confidence:g}%"
    if counts and study.record.is_sequential:
        count_range = " to ".join(f"{count:,}" for count in dict.fromkeys([counts[0], counts[-1]]))
        paragraphs.append(
            f"Each result with faults is the mean of {count_range} trials, and ± is its standard error. The "
            f"first {study.record.full_trial_count} ran on all the images. The others each ran on a random "
            f"subset, until the {level} interval was narrow; it allows for failures that no trial "
            "encountered."
        )
    elif counts:
        paragraphs.append(
            f"Each result with faults is the mean of {format_count(counts[0], 'trial')}, and ± is its "
            f"standard error. One fault can make a whole trial fail, so the {level} intervals also allow for "
            "failures too rare to appear in these trials. Without --trials, a study continues until they are "
            "narrow."
        )
    if any(result.counts["nan_outputs"] for result in results):
        rule = "counts as wrong" if study.counts_nan_as_wrong else "has its first NaN as the prediction"
        paragraphs.append(f"Some trials give NaN. An output with a NaN {rule}.")
    return [*filter(None, paragraphs), *study.describe_agreement()]


def format_result_table(
    study: StorageStudy, results: Sequence[SettingResult], has_counters: bool = False
) -> Table:
    counter_names = study.record.counter_names if has_counters else ()
    rows = (
        [
            study.format_setting(result.setting),
            _format_mean(result),
            format_normalized(result),
            format_percent(result.least, 2),
            format_interval(result),
            *(f"{result.counts[name]:,.1f}" for name in counter_names),
        ]
        for result in results
    )
    metric = "agreement" if study.golden_accuracy is None else "accuracy"
    header = ["", metric, "normalized", "least", "interval"]
    return [header + [name.replace("_", " ") for name in counter_names], *rows]
