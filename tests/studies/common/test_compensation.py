"""Compensation of weights and biases."""

from dataclasses import replace

import numpy as np
import pytest

import axtwin
from axtwin import MULTIPLIERS, Plan
from axtwin.cli import main
from axtwin.golden import run_lane
from axtwin.runtime.backends import BackendConfig
from axtwin.studies.common.corrections import LayerCorrector
from axtwin.verification.random_networks import make_random_images, make_random_network
from tests.support.networks import add_weight_zero_points

SAMPLE = axtwin.load_data("sample")
FITTING_IMAGES = SAMPLE.select(slice(500))
HELD_OUT_IMAGES = SAMPLE.select(slice(500, None))


@pytest.mark.parametrize("seed", range(8))
def test_correction_reduces_layer_error_on_held_out_images(seed):
    rng = np.random.default_rng(seed)
    network = add_weight_zero_points(
        rng, make_random_network(rng, kinds=[["convolution", "grouped", "depthwise", "dense"][seed % 4]])
    )
    multiplier = MULTIPLIERS["mul8s_1L2N"]
    (layer,) = network.layers
    images = make_random_images(rng, network, 50)
    corrected = LayerCorrector(
        layer, network.input, make_random_images(rng, network, 1000), BackendConfig()
    ).fit_correction(multiplier)
    golden = run_lane(images, Plan(network))[-1].astype(int)
    before, after = (
        np.mean(
            (run_lane(images, Plan.uniform(replace(network, layers=(candidate,)), multiplier))[-1] - golden)
            ** 2
        )
        for candidate in (layer, corrected)
    )
    assert after < 0.9 * before


@pytest.mark.slow
@pytest.mark.xdist_group("rtl8")
def test_compensation_recovers_accuracy_and_runs_on_rtl(lenet5, tmp_path):
    np.savez(tmp_path / "fit.npz", x=FITTING_IMAGES.images, y=FITTING_IMAGES.labels)
    assert (
        main(f"compile lenet5 --multiplier 1l2n --compensate {tmp_path}/fit.npz -o {tmp_path}/a.axt".split())
        == 0
    )
    result = axtwin.run(lenet5, HELD_OUT_IMAGES, "1l2n", compensate=FITTING_IMAGES)
    assert result.compensated
    assert (
        axtwin.run(lenet5, HELD_OUT_IMAGES, "1l2n").accuracy + 0.05
        < result.accuracy
        > axtwin.run(lenet5, HELD_OUT_IMAGES).accuracy - 0.03
    )
    np.testing.assert_array_equal(
        axtwin.run(tmp_path / "a.axt", HELD_OUT_IMAGES, "1l2n", limit=4, backend="rtl").logits,
        result.logits[:4],
    )


def test_insignificant_compensation_is_discarded(lenet5):
    plan = Plan.uniform(lenet5, "mul8s_1KV8")
    assert axtwin.compensate(plan, FITTING_IMAGES) is plan


@pytest.mark.long
def test_compensated_resnet8_keeps_accuracy_with_1l2l(shared):
    resnet8 = axtwin.load_network(shared / "networks/resnet8_int8.tflite")
    assert (
        axtwin.run(resnet8, shared / "cifar10", "mul8s_1L2L", compensate=shared / "cifar10").accuracy >= 0.81
    )


@pytest.mark.long
def test_compensation_does_not_reduce_accuracy(shared):
    resnet8 = axtwin.load_network(shared / "networks/resnet8_int8.tflite")
    uncompensated, compensated = (
        axtwin.sweep(resnet8, shared / "cifar10", compensate=data).rows for data in (None, shared / "cifar10")
    )
    assert (
        min(
            after.accuracy - before.accuracy for before, after in zip(uncompensated, compensated, strict=True)
        )
        >= -0.005
    )
