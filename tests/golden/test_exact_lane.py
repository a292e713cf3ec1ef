"""The golden lane's matrix-product form."""

import numpy as np
import pytest

import axtwin
from axtwin.golden import run_lane
from axtwin.golden.exact import iterate_tensors
from axtwin.verification.random_graphs import make_random_graph
from axtwin.verification.random_networks import make_random_images


@pytest.mark.parametrize("seed", range(20))
def test_matrix_products_equal_the_golden_lane(seed):
    rng = np.random.default_rng(seed)
    network = make_random_graph(rng)
    images = make_random_images(rng, network, 3)
    expected_tensors = run_lane(images, axtwin.Plan(network))
    for actual, expected in zip(iterate_tensors(network, images), expected_tensors, strict=True):
        np.testing.assert_array_equal(actual, expected)
