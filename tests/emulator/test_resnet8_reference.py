"""ResNet-8 against the results of an independent integer model."""

import csv

import numpy as np
import pytest

import axtwin
from axtwin import MULTIPLIERS


@pytest.mark.slow
def test_logits_match_reference_for_every_multiplier(shared):
    resnet8 = axtwin.load_network(shared / "networks/resnet8_int8.tflite")
    logits = np.load(shared / "expected/resnet8_logits_first_100.npz")
    data = axtwin.load_data(shared / "cifar10")
    for name in MULTIPLIERS:
        np.testing.assert_array_equal(axtwin.run(resnet8, data, name, limit=100).logits, logits[name], name)


@pytest.mark.long
@pytest.mark.parametrize("name", MULTIPLIERS)
def test_correct_count_matches_reference(shared, name):
    resnet8 = axtwin.load_network(shared / "networks/resnet8_int8.tflite")
    with (shared / "expected/resnet8_accuracy.csv").open() as file:
        expected = {row["multiplier"]: int(row["correct"]) for row in csv.DictReader(file)}
    assert list(expected) == list(MULTIPLIERS)
    assert axtwin.run(resnet8, shared / "cifar10", name).correct == expected[name]
