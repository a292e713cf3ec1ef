"""Pareto fronts."""

import itertools

import numpy as np
import pytest

from axtwin.stats.pareto import compute_additive_front


@pytest.mark.parametrize("seed", range(5))
def test_additive_front_matches_exhaustive_search(seed):
    costs = list(np.random.default_rng(seed).integers(0, 20, (4, 5, 2)).astype(float))
    totals = {tuple(sum(selection)) for selection in itertools.product(*costs)}
    expected = sorted(a for a in totals if not any(b != a and b[0] <= a[0] and b[1] <= a[1] for b in totals))
    choices, actual = compute_additive_front(costs)
    assert list(map(tuple, actual)) == expected
    np.testing.assert_array_equal(
        sum(layer[selection] for layer, selection in zip(costs, choices.T, strict=True)), actual
    )
