"""Sampling of the positions of random errors."""

import math

import numpy as np
import pytest

from axtwin.faults.models import random_errors


@pytest.mark.parametrize("rate", [0.003, 0.2, 0.9])
def test_indices_are_selected_independently_at_the_rate(rate):
    rng = np.random.default_rng(4)
    error_counts = np.zeros((4000, 50))
    for row in error_counts:
        np.add.at(row, random_errors.sample_error_indices(rng, 50, rate), 1)
    assert error_counts.max() == 1
    assert np.abs(error_counts.mean(axis=0) - rate).max() < 4.5 * math.sqrt(rate * (1 - rate) / 4000)
    assert error_counts.sum(axis=1).var() == pytest.approx(50 * rate * (1 - rate), rel=0.15)


def test_sampling_handles_huge_sizes_and_extreme_rates():
    rng = np.random.default_rng(5)
    assert len(random_errors.sample_error_indices(rng, 10**15, 1e-10)) == pytest.approx(10**5, abs=1500)
    assert [len(random_errors.sample_error_indices(rng, 9, rate)) for rate in (0, 5e-324, 1e-30, 1)] == [
        0,
        0,
        0,
        9,
    ]
