"""From each chip's failure counts, over every split between the two layers, to MCR and yield."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.spiking_network.chips import ChipSample, VariationLevel
from axtwin.spiking_network.network import NeuronFailures
from axtwin.stats.intervals import Estimate, estimate_proportion
from axtwin.studies.spiking.table import MCR_TOLERANCE, McrTable

Floats = NDArray[np.float64]

MCR_BIN_COUNT = 1000


class Yield(NamedTuple):
    """The yield of the chips at one level of variation.

    Attributes
    ----------
    variation : float or str
    chips : int
    passing : Estimate
        The yield. Its interval covers the sampling of chips and the variance of the table's runs.
    passing_even_splits : float
        The yield if every split of a chip's silent neurons between the layers were equally likely.
    passing_worst_split : float
        The yield if each chip had its worst split.
    mean_mcr : float
    distribution : numpy.ndarray
        The fraction of chips with an MCR of at most 0, 0.001, …, 1.
    """

    variation: VariationLevel
    chips: int
    passing: Estimate
    passing_even_splits: float
    passing_worst_split: float
    mean_mcr: float
    distribution: Floats

    def quantile(self, fraction: float) -> float:
        """Return the MCR that this ``fraction`` of the chips does not exceed."""
        return int(np.searchsorted(self.distribution, fraction - MCR_TOLERANCE)) / MCR_BIN_COUNT

    def summary(self) -> dict[str, Any]:
        """Return the level's entry in ``summary.json``."""
        return {
            "variation": None if self.variation == "" else self.variation,
            "chips": self.chips,
            "yield": self.passing.value,
            "interval": self.passing.interval,
            "yield_even_splits": self.passing_even_splits,
            "yield_worst_split": self.passing_worst_split,
            "mean_mcr": self.mean_mcr,
            "median_mcr": self.quantile(0.5),
            "mcr_99th_percentile": self.quantile(0.99),
        }


class _ChipGroup(NamedTuple):
    """The kinds of chip that have the same number of silent neurons."""

    kinds: NDArray[np.intp]
    silent_count: int
    silent_outputs: NDArray[np.intp]  # for each split
    split_probabilities: Floats
    frozen_probabilities: Floats  # [kind, frozen outputs]


@lru_cache(4096)
def compute_hypergeometric_pmf(failed_count: int, neuron_count: int, sample_size: int) -> Floats:
    """Return the hypergeometric probabilities of 0, 1, … failed neurons in a sample of `sample_size`."""

    def compute_log_binomial(n: int, k: int) -> float:
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1) if 0 <= k <= n else -math.inf

    log_counts = np.array(
        [
            compute_log_binomial(failed_count, k)
            + compute_log_binomial(neuron_count - failed_count, sample_size - k)
            for k in range(sample_size + 1)
        ]
    )
    weights = np.exp(log_counts - log_counts.max())
    return np.asarray(weights / weights.sum())


class ChipPopulation:
    """Chips with equal failure counts form one kind, so the work does not grow with the number of chips."""

    def __init__(self, chips: ChipSample, max_failures: NeuronFailures):
        self._chips = chips
        self._max_failures = max_failures
        inputs, outputs, _ = max_failures
        levels, silent, silent_totals, frozen, frozen_totals = chips.counts.T
        # A fraction of the simulated neurons represents the same fraction of the chip's.
        silent = np.rint(silent * (inputs + outputs) / silent_totals)
        frozen = np.rint(frozen * np.maximum(outputs / frozen_totals, 1))
        rows = np.stack([silent, levels, frozen, np.maximum(frozen_totals, outputs)], axis=1).astype(np.int64)
        self._kinds, inverse, self._chip_counts = np.unique(
            rows, axis=0, return_inverse=True, return_counts=True
        )
        self._kind_by_chip = inverse.ravel()

    def _iter_groups(self) -> Iterator[_ChipGroup]:
        inputs, outputs, _ = self._max_failures
        for kinds in np.split(np.arange(len(self._kinds)), np.flatnonzero(np.diff(self._kinds[:, 0])) + 1):
            silent = int(self._kinds[kinds[0], 0])
            splits = np.arange(max(0, silent - inputs), min(silent, outputs) + 1)
            frozen = np.array(
                [compute_hypergeometric_pmf(*counts, outputs) for counts in self._kinds[kinds, 2:].tolist()]
            )
            split_probabilities = compute_hypergeometric_pmf(silent, inputs + outputs, outputs)[splits]
            yield _ChipGroup(kinds, silent, splits, split_probabilities, frozen)

    def compute_marginals(self) -> list[Floats]:
        """Return the distribution of the chips along each of the table's axes."""
        inputs, outputs, frozen = (np.zeros(maximum + 1) for maximum in self._max_failures)
        for group in self._iter_groups():
            weights = self._chip_counts[group.kinds] / len(self._kind_by_chip)
            inputs[group.silent_count - group.silent_outputs] += weights.sum() * group.split_probabilities
            outputs[group.silent_outputs] += weights.sum() * group.split_probabilities
            frozen += weights @ group.frozen_probabilities
        return [inputs, outputs, frozen]

    def compute_yields(
        self, table: McrTable, max_mcr: float, confidence: float
    ) -> tuple[list[Yield], Floats]:
        """Return each level's yield, and each chip's expected MCR and probability of passing."""
        levels = self._kinds[:, 1]
        metrics = np.empty((len(levels), 6))
        histograms = np.zeros((len(self._chips.levels), MCR_BIN_COUNT + 1))
        for kinds, silent, splits, split_probabilities, frozen_probabilities in self._iter_groups():
            frozen = np.flatnonzero(frozen_probabilities.any(axis=0))
            frozen_probabilities = frozen_probabilities[:, frozen]
            mcr, low, high = np.moveaxis(
                table.interpolate(silent - splits[:, None], splits[:, None], frozen), 2, 0
            )
            passes, *pass_bounds = (values <= max_mcr + MCR_TOLERANCE for values in (mcr, high, low))
            means = [split_probabilities @ values for values in (mcr, passes, *pass_bounds)]
            metrics[kinds] = frozen_probabilities @ np.stack(
                [*means, passes.mean(axis=0), passes.all(axis=0)], 1
            )
            bins = np.ceil((mcr - MCR_TOLERANCE) * MCR_BIN_COUNT).astype(int).ravel()
            for level in np.unique(levels[kinds]):
                frozen_weights = (self._chip_counts[kinds] * (levels[kinds] == level)) @ frozen_probabilities
                weights = np.outer(split_probabilities, frozen_weights).ravel()
                histograms[level] += np.bincount(bins, weights, MCR_BIN_COUNT + 1)

        metrics = metrics.clip(0, 1).round(12)
        yields = []
        for level, (name, sample_size) in enumerate(
            zip(self._chips.levels, self._chips.independent, strict=True)
        ):
            counts = self._chip_counts * (levels == level)
            mean, passing, minimum, maximum, even, worst = (counts @ metrics / counts.sum()).tolist()
            lower, upper = (
                estimate_proportion(bound * sample_size, sample_size, confidence)
                for bound in (minimum, maximum)
            )
            estimate = Estimate(passing, lower.low, upper.high)
            distribution = (histograms[level].cumsum() / counts.sum()).round(12)
            yields.append(Yield(name, int(counts.sum()), estimate, even, worst, mean, distribution))
        return yields, metrics[self._kind_by_chip, :2]
