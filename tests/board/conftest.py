"""Fixtures for the tests that run in the PYNQ-like environment of `make test-board`."""

import numpy as np
import pytest

from axtwin.verification.random_networks import make_random_jobs, make_random_network
from tests.support.simulated_board import make_simulated_board


@pytest.fixture
def board():
    return make_simulated_board()


@pytest.fixture
def jobs():
    rng = np.random.default_rng(5)
    network = make_random_network(rng, max_size=5, max_channels=6, kinds=["convolution", "max pool", "dense"])
    return make_random_jobs(rng, network, batch_count=8, plan_count=3)


@pytest.fixture
def network(jobs):
    return jobs[0][1].network
