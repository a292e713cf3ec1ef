"""Plans: output truncation, energy saving and conflicting options."""

from dataclasses import fields

import numpy as np
import pytest

import axtwin
from axtwin import AxtwinError, Plan
from axtwin.network import Rescale
from tests.support.networks import make_dense_network


def test_truncation_keeps_the_most_significant_bits():
    network = make_dense_network([[1]], [0], Rescale.for_single_rounding([1.0]))
    result = axtwin.run(
        network, np.int8([[-128], [-33], [-1], [0], [31], [32], [127]]), bits=3, backend="golden"
    )
    assert result.logits.ravel().tolist() == [-128, -64, -32, 0, 0, 32, 96]


def test_energy_saving_is_weighted_by_macs(lenet5):
    assert Plan.uniform(lenet5, "mul8s_1L2L").energy_saving == pytest.approx(1 - 0.200 / 0.425)
    assert Plan(lenet5, {"conv2": "mul8s_1L12"}).energy_saving == pytest.approx(
        240_000 / 416_520 * (1 - 0.052 / 0.425)
    )
    assert Plan(lenet5, {0: lambda a, w: a * w + 1}).energy_saving is None


def test_fault_options_cover_every_field():
    assert list(axtwin.Faults.OPTIONS.values()) == [field.name for field in fields(axtwin.Faults)]


def test_plan_rejects_other_arithmetic_options_and_other_weights(lenet5):
    plan = axtwin.compensate(Plan.uniform(lenet5, "mul8s_1L2N"), "sample")
    with pytest.raises(AxtwinError, match="give it alone"):
        axtwin.run(plan.network, "sample", "mul8s_1KVA", plan=plan)
    with pytest.raises(AxtwinError, match="other weights"):
        axtwin.run(lenet5, "sample", plan=plan)
