"""Fidelity metrics and the counted layer."""

import math

import numpy as np
import pytest

import axtwin
from axtwin import Faults, Plan
from axtwin.golden import GoldenBackend
from axtwin.network import LayerErrors
from axtwin.studies.assess.fidelity import InjectionReference, find_counted_layer


def test_rank_correlation_is_spearmans():
    """The example of IQ and television hours in Wikipedia's article, and ties worked by hand."""

    def compute_fidelity(reference, candidate):
        errors = [
            LayerErrors("layer", 1, *[np.reshape(totals, (1, 1, -1))] * 4)
            for totals in (reference, candidate)
        ]
        return InjectionReference(errors[0], 0.7).compute_fidelity(errors[1])

    iq = [106, 100, 86, 101, 99, 103, 97, 113, 112, 110]
    hours = [7, 27, 2, 50, 28, 29, 20, 12, 6, 17]
    assert compute_fidelity(iq, hours) == (0.1, 1, pytest.approx(-29 / 165))
    assert compute_fidelity([0, 0, 5, 9], [1, 2, 3, 4]) == (1, 0.5, pytest.approx(4.5 / math.sqrt(4.5 * 5)))
    assert compute_fidelity([0, 0], [0, 1]) == (None, 0, None)


@pytest.mark.slow
def test_counted_layer_is_the_next_reachable_weighted_layer(lenet5, shared):
    assert [find_counted_layer(Plan.uniform(lenet5, layers=layers)).name for layers in (0, 1, 4, [0, 2])] == [
        "conv2",
        "fc1",
        "fc3",
        "fc2",
    ]
    resnet = axtwin.load_network(shared / "networks/resnet8_int8.tflite")
    for layer in resnet.weighted_layers[:-1]:
        plan = Plan.uniform(resnet, layers=layer.name, faults=Faults(0.5))
        lanes = GoldenBackend(resnet).tensors(np.zeros(resnet.input.shape, np.int8), plan)
        reached = [candidate for candidate in resnet.weighted_layers if lanes[candidate.name].error.any()]
        assert reached[:2] == [layer, find_counted_layer(plan)]
