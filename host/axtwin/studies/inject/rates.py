"""Grouping the rows of faults.parquet, and each group's outcome rates and accuracies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from axtwin.common.errors import make_choice_error
from axtwin.stats.intervals import Estimate, estimate_net_change, estimate_proportion
from axtwin.studies.inject.record import ROLES, CampaignRecord


class OutcomeRates(NamedTuple):
    """Each outcome's fraction of a group's pairs of a fault and an image. The fields are JSON keys."""

    name: Any
    faults: int
    masked: Estimate
    non_critical: Estimate
    critical: Estimate


class AccuracyStatistics(NamedTuple):
    """The accuracy under each fault of a group. The fields are JSON keys and CSV columns."""

    name: Any
    faults: int
    least: float
    mean: float
    greatest: float
    worsen: float  # this and the next two are fractions of the faults
    keep: float
    improve: float


def decode_dictionary(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.string()) if pa.types.is_dictionary(column.type) else column


def read_column(table: pa.Table, column: str) -> NDArray[Any]:
    if column not in table.column_names:
        raise make_choice_error("column", column, table.column_names)
    return np.asarray(decode_dictionary(table[column]).to_numpy())


def group_rows(table: pa.Table, record: CampaignRecord, by: Sequence[str]) -> tuple[NDArray[Any], list[Any]]:
    """Return each row's group index, and the groups' names."""
    groups = np.zeros(len(table), np.intp)
    names = [tuple[Any, ...]()]
    for column in by:
        if column in ("tensor", "layer", "model"):
            dictionary_array = table[column].combine_chunks()
            codes = dictionary_array.indices.to_numpy()
            values = dictionary_array.dictionary.to_pylist()
        elif column == "role":
            tensor_codes, tensor_names = group_rows(table, record, ["tensor"])
            role_codes = {tensor.name: ROLES.index(tensor.role_group) for tensor in record.tensors}
            codes = np.take([role_codes[name] for name in tensor_names], tensor_codes)
            values = list(ROLES)
        else:
            values = np.unique(read_column(table, column)).tolist()
            codes = np.searchsorted(values, read_column(table, column))
        groups = groups * len(values) + codes
        names = [(*name, value) for name in names for value in values]
    return groups, [name[0] if len(name) == 1 else name or "all" for name in names]


def estimate_group_rates(
    groups: NDArray[Any], rates: NDArray[np.float64], weights: NDArray[np.float64] | None, confidence: float
) -> dict[int, Estimate]:
    """Estimate each group's mean rate. `weights` are inverse sampling fractions in a finite population.

    A fault's images are not independent, so the sampling unit is the fault. A rate's variance is at most that
    of a Bernoulli variable with the same mean, so Wilson's interval is conservative. Unequal weights reduce
    the effective sample size (Kish), more so where they coincide with unusual rates (Korn and Graubard).
    """
    counts = np.bincount(groups)
    totals = counts if weights is None else np.bincount(groups, weights)
    means = np.bincount(groups, rates if weights is None else rates * weights) / np.maximum(totals, 1)
    variance_factors = counts.astype(float)
    observed_variances = np.zeros(len(counts))
    if weights is not None:
        fault_factors = weights * (weights - 1)  # zero for a fault whose inclusion probability is 1
        variance_factors = np.bincount(groups, fault_factors)
        if variance_factors.any():
            observed_variances = np.bincount(groups, fault_factors * (rates - means[groups]) ** 2)
    results = {}
    for group in np.flatnonzero(counts).tolist():
        mean = min(float(means[group]), 1.0)
        if not variance_factors[group]:
            results[group] = Estimate(mean, mean, mean)
            continue
        observed_factor = observed_variances[group] / (mean * (1 - mean)) if 0 < mean < 1 else 0
        sample_size = float(totals[group] ** 2 / max(variance_factors[group], observed_factor))
        results[group] = estimate_proportion(mean * sample_size, sample_size, confidence)._replace(value=mean)
    return results


def estimate_mean_accuracy(mean: float, changes: NDArray[Any], weights: Any, confidence: float) -> Estimate:
    """Return `mean` with its interval. `changes` has each fault's accuracy minus the golden accuracy."""
    groups = np.zeros(len(changes), np.intp)
    gain, loss = (
        estimate_group_rates(groups, np.maximum(sign * changes, 0), weights, confidence)[0]
        for sign in (1, -1)
    )
    _, low, high = estimate_net_change(mean, gain, loss)
    return Estimate(mean, max(low, 0.0), min(high, 1.0))


def compute_group_accuracies(
    groups: NDArray[Any], correct: NDArray[Any], weights: Any, golden_correct: int, image_count: int
) -> dict[int, tuple[Any, ...]]:
    """Return each group's fields of `AccuracyStatistics`, without the name. `weights` may be None."""
    counts = np.bincount(groups)
    weights = np.ones(len(groups)) if weights is None else weights
    minima = np.full(len(counts), image_count, correct.dtype)
    maxima = np.zeros(len(counts), correct.dtype)
    np.minimum.at(minima, groups, correct)
    np.maximum.at(maxima, groups, correct)
    totals = np.maximum(np.bincount(groups, weights), 1)
    means, *fractions = (
        np.bincount(groups, weights * values) / totals
        for values in (correct, correct < golden_correct, correct == golden_correct, correct > golden_correct)
    )
    rows = np.array([minima / image_count, means / image_count, maxima / image_count, *fractions]).T
    return {group: (int(counts[group]), *rows[group].tolist()) for group in np.flatnonzero(counts).tolist()}
