"""Studies' estimates and headlines, against cases whose true values are known."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import axtwin
from tests.support.reference_faults import simulate_full_disk

pytestmark = pytest.mark.xdist_group("campaigns")


def make_linear(weights, bias=None):
    model = nn.Linear(len(weights[0]), len(weights), bias=bias is not None).requires_grad_(False)
    model.weight.copy_(torch.tensor(weights))
    if bias is not None:
        model.bias.copy_(torch.tensor(bias))
    return model


def run_fragile_crossbar(**options):
    """One stuck cell, at a rate of 0.013, loses every image."""
    data = (np.ones((40, 1)), [1] * 40)
    return axtwin.crossbar(make_linear([[0.0], [1.0]]), data, stuck_high_resistance=0.013, **options)


@pytest.mark.slow
def test_default_trials_find_a_rare_failure_and_resume(tmp_path, monkeypatch):
    study = run_fragile_crossbar()
    result = study.result()
    assert study.get_predictions(result).min() == 1  # the ten trials on all the images missed it
    assert result.accuracy.low <= 0.987 <= result.accuracy.high
    assert (result.accuracy.value, result.least) == (pytest.approx(0.987, abs=0.005), 0)
    assert result.accuracy.high - result.accuracy.low < 0.015
    simulate_full_disk(monkeypatch, 20)
    with pytest.raises(axtwin.AxtwinError, match="No space"):
        run_fragile_crossbar(output=tmp_path)
    assert run_fragile_crossbar(output=tmp_path).table == study.table
    assert axtwin.load_study(tmp_path).summary() == study.summary()
    with pytest.raises(axtwin.AxtwinError, match="differs in its stopping rule"):
        run_fragile_crossbar(output=tmp_path, trials=10)


@pytest.mark.slow
def test_subset_trials_agree_with_full_trials():
    options = {"ber": 1e-5, "protect": "none", "limit": 100}
    sequential = axtwin.memory("lenet5", "sample", **options).result()
    full = axtwin.memory("lenet5", "sample", trials=500, seed=1, **options).result()
    difference = sequential.accuracy.value - full.accuracy.value
    assert abs(difference) < 3 * math.hypot(sequential.standard_error, full.standard_error) < 0.05


def test_nan_is_critical_and_the_published_count_is_recoverable():
    """Bit 30 turns 1.5 into NaN, in the output that argmax would then still pick."""
    data = (np.ones((3, 1)), [0, 0, 1])
    campaign = axtwin.inject(make_linear([[1.5], [1.0]]), data, [("weight", 0, 30)])
    counts = {
        name: campaign[name].item()
        for name in ("critical", "non_critical", "correct", "nan_non_critical", "nan_correct")
    }
    assert counts == {"critical": 3, "non_critical": 0, "correct": 0, "nan_non_critical": 3, "nan_correct": 2}
    assert campaign.confusion()["all faults"].tolist() == [[0, -1, 2], [1, -1, 1]]
    assert "NaN" in campaign.plot_confusion().axes[1].get_xlabel()


def test_one_output_is_a_binary_classifier_in_every_study():
    model = nn.Sequential(make_linear([[3.0, -3.0]]), nn.Sigmoid())
    inputs = np.random.default_rng(0).random((40, 2)).round(1)
    inputs = inputs[inputs[:, 0] != inputs[:, 1]]
    data = (inputs, inputs[:, 0] > inputs[:, 1])
    campaign = axtwin.inject(model, data, [("0.weight", 0, 31)])
    assert (campaign.golden_accuracy, campaign["critical"].item()) == (1, data[1].sum())
    assert axtwin.memory(model, data, 0.3, "none", trials=20).accuracy < 0.8
    network = axtwin.load_network(model, calibrate=inputs)
    assert axtwin.inject(network, data, sample=1).golden_accuracy == 1
    assert axtwin.assess(network, data, fault_rate=0.5, proxies=False).accuracy == pytest.approx(
        0.5, abs=0.15
    )
    assert axtwin.sweep(network, data, "mask:0000000000000000").rows[0].correct == np.sum(~data[1])


def test_inject_headline_separates_roles_and_ignores_a_bit_seen_once(lenet5):
    faults = [("fc3.weight", element, 7) for element in range(300)]
    faults += [("fc3.weight", element, 0) for element in range(300)]
    faults += [("fc3.bias", element, bit) for element in range(10) for bit in (28, 29)] + [
        ("fc3.bias", 3, 30)
    ]
    campaign = axtwin.inject(lenet5, "sample", faults, limit=30)
    critical = campaign["critical"]
    text = " ".join(str(campaign).split())
    assert f"biases take 3.4% of the faults, and cause {critical[600:].sum() / critical.sum():.2%}" in text
    assert "do not show that any bit of the biases is worse" in text
    assert [row["name"] for row in campaign.summary()["by_role"]] == ["weight", "bias"]


def test_search_says_how_many_images_it_needs(lenet5):
    result = axtwin.search(lenet5, "sample", 0.01, ["1KV8"], limit=200)
    assert result.plan.layers == {}
    assert f"at least {result.images_needed:,} images, and it has 200" in " ".join(str(result).split())
    # A multiplier that changes nothing passes with that many images, and not with fewer.
    cheap = axtwin.load_multiplier("mul8s_1KV6", power_mw=0.1)
    image_count = axtwin.search(lenet5, "sample", 0.05, [cheap], limit=20).images_needed
    savings = [
        axtwin.search(lenet5, "sample", 0.05, [cheap], limit=count).best.energy_saving
        for count in (image_count - 1, image_count)
    ]
    assert savings == [0, pytest.approx(1 - 0.1 / 0.425)]
