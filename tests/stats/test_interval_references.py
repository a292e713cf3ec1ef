"""Confidence intervals, against published values and simulated coverage."""

import math

import numpy as np
import pytest

from axtwin.stats import intervals


@pytest.mark.parametrize(
    ("count", "total", "bounds"),
    [
        (81, 263, (0.2535, 0.3682)),
        (15, 148, (0.0598, 0.1644)),
        (0, 20, (0, 0.2005)),
        (1, 29, (0.0018, 0.1963)),
    ],
)
def test_proportion_interval_matches_newcombe(count, total, bounds):
    """Newcombe 1998, "Two-sided confidence intervals for the single proportion", method 4."""
    assert intervals.estimate_proportion(count, total).interval == pytest.approx(bounds, abs=6e-5)


@pytest.mark.parametrize(
    ("trials", "factor"), [(2, 12.706), (5, 2.776), (6, 2.571), (11, 2.228), (101, 1.984)]
)
def test_mean_rate_interval_matches_student_table(trials, factor):
    rates = 0.5 + np.arange(trials) / 1e4
    estimate = intervals.estimate_mean_rate(rates)
    assert (estimate.high - estimate.value) / rates.std(ddof=1) * math.sqrt(trials) == pytest.approx(
        factor, abs=1e-3
    )


@pytest.mark.parametrize(("flip_probability", "trials"), [(0.0005, 1), (0.01, 5), (0.3, 1), (1, 5)])
def test_loss_interval_has_95_percent_coverage(flip_probability, trials):
    rng = np.random.default_rng(0)
    golden_correct = np.arange(300) < 260
    flip_probabilities = flip_probability * rng.random(300)
    true_loss = np.where(golden_correct, flip_probabilities, -flip_probabilities).mean()
    estimates = [
        intervals.estimate_accuracy_loss(
            golden_correct, golden_correct ^ (rng.random((trials, 300)) < flip_probabilities)
        )
        for _ in range(1000)
    ]
    assert np.mean([estimate.low <= true_loss <= estimate.high for estimate in estimates]) >= 0.95
    assert (
        np.mean([estimate.high - estimate.low for estimate in estimates])
        < 7 * np.std([estimate.value for estimate in estimates]) + 0.03 / trials
    )


@pytest.mark.parametrize("trials", [1, 20])
def test_population_interval_covers_image_sampling(trials):
    """The golden lane misclassifies 10% of the images, and faults always flip 5% of the others."""
    rng = np.random.default_rng(0)
    is_covered = []
    for _ in range(1000):
        golden_correct = rng.random(400) < 0.9
        is_vulnerable = rng.random(400) < 0.05
        estimate = intervals.estimate_population_loss(
            golden_correct, np.tile(golden_correct & ~is_vulnerable, (trials, 1))
        )
        is_covered.append(estimate.low <= 0.9 * 0.05 <= estimate.high)
    assert 0.92 < np.mean(is_covered) < 0.995
