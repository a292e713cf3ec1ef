"""Confidence intervals, against cases whose true values are known."""

import math

import numpy as np
import pytest

from axtwin.stats.intervals import estimate_bounded_mean, estimate_paired_difference
from axtwin.studies.search import run
from axtwin.studies.storage import estimation


@pytest.mark.parametrize("count", [10, 40, 150])
def test_upper_bound_of_a_loss_keeps_its_level_by_enumeration(count):
    """Every outcome of the trinomial: images newly wrong, newly right and unchanged."""
    outcomes = [
        (loss_count, gain_count)
        for loss_count in range(count + 1)
        for gain_count in range(count + 1 - loss_count)
    ]
    images = np.arange(count)
    bounds = np.array(
        [
            estimate_paired_difference(
                images < loss_count, images >= count - gain_count, run._TEST_CONFIDENCE
            ).high
            for loss_count, gain_count in outcomes
        ]
    )
    exponents = np.array(
        [(loss_count, gain_count, count - loss_count - gain_count) for loss_count, gain_count in outcomes]
    )
    log_coefficients = math.lgamma(count + 1) - np.vectorize(math.lgamma)(exponents + 1).sum(axis=1)
    for loss in (0.002, 0.01, 0.03, 0.1, 0.3):
        for gain in (1e-9, 0.01, 0.05, 0.2):
            probabilities = np.exp(
                log_coefficients + exponents @ np.log([loss + gain, gain, 1 - loss - 2 * gain])
            )
            assert probabilities[bounds < loss].sum() <= (1 - run._TEST_CONFIDENCE) / 2


@pytest.mark.parametrize("rate", [0.002, 0.013, 0.3])
def test_sequential_interval_covers_at_its_stopping_time(rate):
    miss_count = 0
    for seed in range(40):
        losses = 0.9 * (np.random.default_rng(seed).random(estimation.CHECKPOINTS[-1]) < rate)
        estimates = (
            estimation.estimate_sequential_accuracy(losses[:count], 0.9, 0, 0.9)
            for count in estimation.CHECKPOINTS
        )
        accuracy = next(estimate for estimate in estimates if estimation.is_narrow(estimate, 0.9))
        miss_count += not accuracy.low <= 0.9 * (1 - rate) <= accuracy.high
    assert miss_count <= 4


def test_bounded_mean_without_variance_is_no_tighter_than_the_binomial_bound():
    high = estimate_bounded_mean(np.zeros(1000), 0.99).high
    assert 1 - 0.005 ** (1 / 1000) < high < 0.007
