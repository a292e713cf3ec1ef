"""The confidence intervals of a campaign's outcome rates."""

import numpy as np
import pytest

from axtwin.studies.inject.rates import estimate_group_rates


def test_interval_is_wilson_and_has_zero_width_when_exhaustive():
    is_critical = np.arange(263) < 81
    # Newcombe (1998), Table I, method 4.
    assert estimate_group_rates(np.zeros(263, int), is_critical * 1.0, None, 0.95)[0] == pytest.approx(
        (81 / 263, 0.2535, 0.3682), abs=1e-4
    )
    assert set(estimate_group_rates(np.zeros(263, int), is_critical * 1.0, np.ones(263), 0.95)[0]) == {
        81 / 263
    }


@pytest.mark.parametrize("sample_sizes", [(60, 60), (20, 400), (900, 30)])
def test_stratified_intervals_reach_nominal_coverage(sample_sizes):
    rng = np.random.default_rng(0)
    layers = [0.9 * (rng.random(size) < rate) for size, rate in ((1000, 0.3), (20_000, 0.02))]
    weights = np.repeat([1000 / sample_sizes[0], 20_000 / sample_sizes[1]], sample_sizes)
    true_rate = np.concatenate(layers).mean()
    samples = (
        np.concatenate(
            [rng.choice(*sample, replace=False) for sample in zip(layers, sample_sizes, strict=True)]
        )
        for _ in range(400)
    )
    value, low, high = np.array(
        [estimate_group_rates(np.zeros(len(sample), int), sample, weights, 0.95)[0] for sample in samples]
    ).T
    assert np.mean((low <= true_rate) & (true_rate <= high)) >= 0.95
    assert value.mean() == pytest.approx(true_rate, rel=0.1)
