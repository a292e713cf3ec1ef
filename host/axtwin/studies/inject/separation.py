"""How well a metric of the faulty layer's output separates the outcomes, and predicting them from it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.faults.engine.outcomes import (
    BIN_COUNT,
    CRITICAL,
    MASKED,
    METRICS,
    NON_CRITICAL,
    OUTCOMES,
    OutcomePredictor,
    compute_bin_starts,
    convert_to_metric_units,
)


class Separation(NamedTuple):
    """Areas under the ROC curve: 0.5 is chance and 1 is perfect. None if an outcome never occurred."""

    metric: str
    masked_from_others: float | None
    critical_from_non_critical: float | None


class PredictorValidation(NamedTuple):
    """The predictor's errors on faults that ran in full and were not used to fit its thresholds."""

    metric: str
    non_critical_from: float | None  # a threshold in the metric's units; None if unreachable or infinite
    critical_from: float | None
    pairs: int
    error_rate: float | None
    critical_recall: float | None
    critical_precision: float | None
    confusion: list[list[int]]  # [true outcome, predicted outcome]


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def _compute_roc_area(negatives: NDArray[np.int64], positives: NDArray[np.int64]) -> float | None:
    concordant_count = float(positives @ (negatives.cumsum() - negatives / 2))
    return _divide_or_none(concordant_count, float(negatives.sum()) * float(positives.sum()))


def compute_separations(histograms: NDArray[np.int64]) -> list[Separation]:
    return [
        Separation(
            metric,
            _compute_roc_area(counts[MASKED], counts[NON_CRITICAL:].sum(axis=0)),
            _compute_roc_area(counts[NON_CRITICAL], counts[CRITICAL]),
        )
        for metric, counts in zip(METRICS, histograms, strict=True)
    ]


def fit_predictor(histograms: NDArray[np.int64], metric: int) -> OutcomePredictor:
    """Fit thresholds that preserve each outcome's fraction; a mixed bin goes to the more severe outcome.

    Thresholds that minimised the error rate would hide the rare critical pairs.
    """
    counts = histograms[metric]
    cumulative_counts = np.concatenate([[0], counts.sum(axis=0).cumsum()])
    thresholds = (
        max(1, int(np.searchsorted(cumulative_counts, counts[:outcome].sum(), "right")) - 1)
        for outcome in (NON_CRITICAL, CRITICAL)
    )
    return OutcomePredictor(metric, *thresholds)


def validate_predictor(predictor: OutcomePredictor, histograms: NDArray[np.int64]) -> PredictorValidation:
    metric = METRICS[predictor.metric]
    bin_outcomes = np.eye(len(OUTCOMES), dtype=np.int64)[predictor(np.arange(BIN_COUNT))]
    confusion = histograms[predictor.metric] @ bin_outcomes
    starts = convert_to_metric_units(metric, np.append(compute_bin_starts(metric), np.nan))[
        list(predictor[1:])
    ]
    non_critical_from, critical_from = (float(start) if np.isfinite(start) else None for start in starts)
    pair_count = int(confusion.sum())
    return PredictorValidation(
        metric,
        non_critical_from,
        critical_from,
        pair_count,
        _divide_or_none(pair_count - confusion.trace(), pair_count),
        _divide_or_none(confusion[CRITICAL, CRITICAL], confusion[CRITICAL].sum()),
        _divide_or_none(confusion[CRITICAL, CRITICAL], confusion[:, CRITICAL].sum()),
        confusion.tolist(),
    )
