"""A batch must be consistent with its plan and its backend."""

import numpy as np
import pytest

from axtwin import AxtwinError, Batch, NetworkErrors, Plan
from axtwin.emulator import Emulator
from axtwin.verification.random_networks import make_random_network


def test_batch_rejects_errors_of_another_plan(lenet5, images):
    with pytest.raises(AxtwinError, match="cannot mix"):
        Batch(images[:1], Plan(lenet5), NetworkErrors(Plan.uniform(lenet5, "1L2N")))


def test_backend_rejects_a_plan_for_another_network(lenet5, images):
    other_network = make_random_network(np.random.default_rng(5))
    with pytest.raises(AxtwinError, match="another network"):
        list(Emulator(other_network).run([Batch(images, Plan(lenet5))]))
