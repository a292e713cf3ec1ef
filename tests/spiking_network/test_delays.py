"""The illustrative delay model."""

import math
from statistics import NormalDist

import numpy as np

from axtwin.spiking_network.chips import ChipSample
from axtwin.spiking_network.delays import simulate_chips
from axtwin.spiking_network.network import SpikingNetwork
from axtwin.spiking_network.patterns import load_patterns

NETWORK = SpikingNetwork(load_patterns(None))


def test_seeded_record_is_stable():
    """The record is stored in campaign.json, so its keys, their order and its values must never change."""
    expected = {
        "source": "the built-in delay model",
        "is_illustrative": True,
        "levels": [0.2],
        "independent": [3.0],
        "names": ["0", "1", "2"],
        "counts": [[0, 0, 1060, 0, 36], [0, 56, 1060, 2, 36], [0, 0, 1060, 0, 36]],
    }
    assert list(simulate_chips(NETWORK, 7, 0.2, 3).to_record().items()) == list(expected.items())
    assert ChipSample.from_record(expected).to_record() == expected


def test_delay_model_follows_the_alpha_power_law_with_correlated_failures():
    chips = simulate_chips(NETWORK, 0, [0.1, 0], 4000)
    assert chips.is_illustrative
    assert not chips.counts[:4000, [1, 3]].any()
    process, supply, temperature, local = 0.1 * np.random.default_rng(1).standard_normal((4, 10**6))
    volts = 1 + supply / 2
    kelvin = 300 + 100 * temperature
    threshold = 0.4 * (1 + process + local)
    delays = (kelvin / 300) ** 1.5 * volts / ((volts - threshold) / 0.6) ** 1.3
    for path, column in ((0.75, 1), (0.8, 3)):
        fractions = chips.counts[4000:, column] / chips.counts[4000:, column + 1]
        probability = np.mean(path * delays > 1)
        tolerance = NormalDist().inv_cdf(0.9995) * fractions.std() / math.sqrt(4000)
        assert abs(fractions.mean() - probability) < tolerance
        assert fractions.var() > 3 * probability * (1 - probability) / chips.counts[0, column + 1]
