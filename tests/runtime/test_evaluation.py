"""Evaluation of plans that share leading layers."""

import numpy as np

import axtwin
from axtwin import MULTIPLIERS, Plan
from axtwin.datasets import ArrayDataset
from axtwin.golden import run_lane
from axtwin.runtime.backends import BackendConfig
from axtwin.runtime.evaluation import PlanEvaluator
from axtwin.verification.random_networks import make_random_images, make_random_plan
from tests.support.paths import ROOT

SAMPLE = axtwin.load_data("sample")


def test_prefix_caching_is_bit_exact():
    network = axtwin.load_network(ROOT / "tests/stored/every_layer_v1.axt")
    rng = np.random.default_rng(0)
    images = make_random_images(rng, network, 3)
    base = make_random_plan(rng, network)
    plans = [
        Plan(network, base.layers | {layer.name: axtwin.Arithmetic(bits=4)})
        for layer in rng.choice(network.weighted_layers, 25)
    ]
    evaluator = PlanEvaluator(network, ArrayDataset(images), BackendConfig())
    for plan, logits in zip(plans, evaluator.iter_logits(plans), strict=True):
        np.testing.assert_array_equal(logits, run_lane(images, plan)[-1].reshape(3, -1))
    indices = rng.permutation(len(network.tensors))
    expected = run_lane(images, Plan(network))
    for index, tensor in zip(indices, evaluator.iter_golden_tensors(indices), strict=True):
        np.testing.assert_array_equal(tensor, expected[index])


def test_common_prefix_runs_once(lenet5, monkeypatch):
    opened = []
    open_backend = BackendConfig.open
    monkeypatch.setattr(
        BackendConfig,
        "open",
        lambda self, network: opened.extend(network.layers) or open_backend(self, network),
    )
    list(
        PlanEvaluator(lenet5, SAMPLE.first(9), BackendConfig()).iter_logits(
            [Plan(lenet5, {"fc2": name}) for name in MULTIPLIERS]
        )
    )
    assert [[layer.name for layer in opened].count(name) for name in ("conv1", "fc1")] == [1, 1]
