"""The yield of a population of chips."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from axtwin.spiking_network.chips import Chip, ChipSample
from axtwin.spiking_network.network import NeuronFailures
from axtwin.stats.intervals import estimate_proportion
from axtwin.studies.spiking.table import McrTable
from axtwin.studies.spiking.yields import ChipPopulation, compute_hypergeometric_pmf


def test_splits_follow_the_hypergeometric_distribution():
    for failed in (0, 1, 300, 1030, 1060):
        combination_counts = [
            math.comb(36, k) * math.comb(1024, failed - k) if k <= failed else 0 for k in range(37)
        ]
        assert compute_hypergeometric_pmf(failed, 1060, 36) == pytest.approx(
            [Fraction(count, sum(combination_counts)) for count in combination_counts], rel=1e-9
        )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_yield_equals_exhaustive_enumeration_of_failed_neurons(seed):
    """Five inputs and three outputs. The first 30 chips simulate every neuron, and the others a sample."""
    rng = np.random.default_rng(seed)
    mcr = rng.integers(0, 11, (6, 4, 4)) / 10
    table = McrTable(
        [list(range(side)) for side in mcr.shape], np.stack([mcr, mcr - 0.1, mcr + 0.1], 3).clip(0, 1)
    )
    chips = [Chip(index % 2, "", "", rng.integers(9), 8, rng.integers(4), 3) for index in range(30)]
    chips += [Chip(0, "", "", rng.integers(5), 4, rng.integers(5), 4) for _ in range(10)]
    population = ChipPopulation(ChipSample.from_chips("", chips), NeuronFailures(5, 3, 3))
    levels, by_chip = population.compute_yields(table, 0.3, 0.9)

    def enumerate_cases(chip):
        silent = chip.integrate_failures * 8 // chip.integrate_simulated
        for failed, frozen in itertools.product(
            itertools.combinations(range(8), silent),
            itertools.combinations(range(chip.learn_simulated), chip.learn_failures),
        ):
            yield (
                silent - (outputs := sum(neuron < 3 for neuron in failed)),
                outputs,
                sum(neuron < 3 for neuron in frozen),
            )

    def compute_worst_split_yield(cases):
        return np.mean([all(mcr[i, j, k] <= 0.3 for i, j, _ in cases) for *_, k in cases])

    cases_by_chip = [list(enumerate_cases(chip)) for chip in chips]
    values = [np.array([mcr[case] for case in cases]) for cases in cases_by_chip]
    assert by_chip == pytest.approx(
        np.array([(chip_values.mean(), np.mean(chip_values <= 0.3)) for chip_values in values])
    )
    for axis, fractions in enumerate(population.compute_marginals()):
        histograms = [
            np.bincount(np.array(cases)[:, axis], minlength=len(fractions)) / len(cases)
            for cases in cases_by_chip
        ]
        assert fractions == pytest.approx(np.mean(histograms, axis=0))
    for level in levels:
        chip_indices = [index for index, chip in enumerate(chips) if chip.variation == level.variation]
        cumulative = [
            np.mean([np.mean(values[index] <= limit / 1000) for index in chip_indices])
            for limit in range(1001)
        ]
        bounds = [
            estimate_proportion(cumulative[limit] * len(chip_indices), len(chip_indices), 0.9)
            for limit in (200, 400)
        ]
        assert level.distribution == pytest.approx(cumulative)
        assert level.passing == pytest.approx((cumulative[300], bounds[0].low, bounds[1].high))
        assert level.passing_worst_split == pytest.approx(
            np.mean([compute_worst_split_yield(cases_by_chip[index]) for index in chip_indices])
        )
        assert level.mean_mcr == pytest.approx(np.mean([values[index].mean() for index in chip_indices]))
        median = round(1000 * level.quantile(0.5))
        assert cumulative[median] >= 0.5 > cumulative[median - 1]
    even_split_yields = [
        np.mean([mcr[case] <= 0.3 for case in set(cases)]) for cases in cases_by_chip[1:30:2]
    ]
    assert levels[1].passing_even_splits == pytest.approx(np.mean(even_split_yields))
