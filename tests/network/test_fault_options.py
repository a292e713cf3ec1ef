"""Validation and storage of `Faults`."""

import math

import pytest

import axtwin
from axtwin import AxtwinError, Batch, Faults, Plan


def test_plan_file_round_trips_faults(lenet5, tmp_path):
    mixed = axtwin.Arithmetic(axtwin.load_multiplier("1KX5"), 6, Faults(1e-6, " Weights", [7], 4, 2))
    plan = Plan(lenet5, {"conv1": Faults(0.5), "fc1": mixed})
    axtwin.save_plan(plan, tmp_path / "plan.json")
    assert axtwin.load_plan(tmp_path / "plan.json", lenet5) == plan
    reseeded = axtwin.run(lenet5, "sample", plan=tmp_path / "plan.json", seed=9, limit=1).plan
    assert [arithmetic.faults.seed for arithmetic in reseeded.layers.values()] == [9, 9]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *(({"rate": rate}, r"in \[1e-6, 0.5\]") for rate in (0, 9e-7, 0.51, 10, math.nan)),
        *(({"bits": bits}, "from 0 to 7") for bits in ([], [8], [-1], 0x80, "7")),
        ({"target": "weight"}, "Did you mean weights"),
        ({"seed": -1}, "negative"),
    ],
)
def test_invalid_faults_are_rejected(options, cause):
    with pytest.raises(AxtwinError, match=cause):
        Faults(**{"rate": 0.1} | options)


def test_image_indices_outside_32_bits_are_rejected(lenet5, images):
    for first in (-1, 2**32 - 1):
        with pytest.raises(AxtwinError, match="numbered from 0"):
            Batch(images[:2], Plan(lenet5), first_image=first)
