"""Protected neurons in the emulator."""

import numpy as np
import pytest

import axtwin
from axtwin import Batch
from axtwin.verification.random_graphs import make_random_graph
from axtwin.verification.random_networks import make_random_images, make_random_plan


@pytest.mark.parametrize("seed", range(6))
def test_protected_neurons_match_golden(seed):
    rng = np.random.default_rng(seed)
    network = make_random_graph(rng, max_size=6, max_channels=6)
    protected = {
        layer.name: np.flatnonzero(rng.random(layer.output.size) < 0.3) for layer in network.measured_layers
    }
    batches = [
        Batch(make_random_images(rng, network, 5), make_random_plan(rng, network), protected=protected)
    ]
    actual, expected = (
        next(axtwin.open_backend(network, name).run(batches)) for name in ("emulator", "golden")
    )
    np.testing.assert_array_equal(actual.logits, expected.logits)
