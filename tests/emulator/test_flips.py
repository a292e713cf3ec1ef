"""The emulator's bit flips: their statistics, and their equality with the golden model."""

import math
from dataclasses import replace

import numpy as np
import pytest

from axtwin import Batch, Faults, NetworkErrors, Plan
from axtwin.emulator import Emulator
from axtwin.emulator.flips import flip_outputs
from axtwin.golden import GoldenBackend
from axtwin.golden.flips import draw_flip_masks
from axtwin.network import Rescale
from tests.support.networks import make_dense_network

SIGMAS = 4.5  # an unbiased generator exceeds this deviation once in 150,000 checks


def draw_emulator_masks(faults, images, elements, first_image=0, layer="conv"):
    """Return flip masks from the emulator, which is fast enough for large samples."""
    return flip_outputs(layer, faults, first_image, np.zeros((images, elements), np.int8)).view(np.uint8)


def assert_binomial_count(actual, trial_count, probability):
    assert np.abs(actual - trial_count * probability).max() < SIGMAS * math.sqrt(
        trial_count * probability * (1 - probability)
    )


@pytest.mark.parametrize("first_image", [0, 2**31 - 2, 2**32 - 5])
@pytest.mark.parametrize("elements", [1, 7, 2049])
def test_emulator_masks_equal_golden(first_image, elements):
    faults = Faults(0.3, bits=[0, 3, 4, 7], seed=2**70, trial=3)
    expected = draw_flip_masks(faults, "conv", first_image, 5, elements)
    np.testing.assert_array_equal(
        draw_emulator_masks(faults, 5, elements, first_image).view(np.int8), expected
    )


@pytest.mark.parametrize("rate", [1e-6, 1e-4, 0.01, 0.1, 0.5])
def test_each_bit_flips_at_the_rate(rate):
    masks = draw_emulator_masks(Faults(rate), 1000, 100_000 if rate < 1e-5 else 4000)
    hits = np.unpackbits(masks[masks > 0][:, None], axis=1).sum(axis=0)
    assert_binomial_count(hits, masks.size, rate)
    assert_binomial_count(hits.sum(), 8 * masks.size, rate)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_bits_of_a_byte_are_independent(rate):
    """Apply Pearson's chi-squared test to the masks with an expected count over 10."""
    masks = draw_emulator_masks(Faults(rate, seed=1), 1000, 4000)
    ones = np.array([mask.bit_count() for mask in range(256)])
    expected = masks.size * rate**ones * (1 - rate) ** (8 - ones)
    terms = ((np.bincount(masks.ravel(), minlength=256) - expected) ** 2 / expected)[expected > 10]
    assert abs(terms.sum() - len(terms)) < SIGMAS * math.sqrt(2 * len(terms))


def test_flips_are_independent_across_neurons_images_trials_seeds_layers_and_targets():
    faults = Faults(0.25)
    shape = (300, 1000)
    all_masks = draw_emulator_masks(faults, 300 + 256, 1000 + 256)
    variants = [all_masks[:300, lag:][:, :1000] for lag in (1, 2, 3, 8, 16, 256)]
    variants += [all_masks[lag:][:300, :1000] for lag in (1, 2, 32, 256)] + [all_masks[1:301, 2:1002]]
    variants += [
        draw_emulator_masks(replace(faults, **change), *shape)
        for change in ({"seed": 1}, {"trial": 1}, {"target": "weights"})
    ]
    variants.append(draw_emulator_masks(faults, *shape, layer="conv2"))
    reference, *variants = (
        np.unpackbits(masks.reshape(-1, 1), axis=1).astype(np.float32)
        for masks in (all_masks[:300, :1000], *variants)
    )
    for variant in variants:
        assert_binomial_count(reference.T @ variant, len(reference), 0.25**2)


@pytest.mark.parametrize("axis", [0, 1], ids=["neuron", "image"])
def test_flip_counts_have_binomial_variance(axis):
    counts = np.unpackbits(draw_emulator_masks(Faults(0.1), 2000, 2000)[..., None], axis=2).sum(
        axis=(axis, 2)
    )
    assert counts.var() / (16_000 * 0.1 * 0.9) == pytest.approx(1, abs=SIGMAS * math.sqrt(2 / 2000))


def test_bit_selection_masks_the_unrestricted_flips():
    np.testing.assert_array_equal(
        draw_emulator_masks(Faults(0.2, bits=[7, 1]), 9, 99), draw_emulator_masks(Faults(0.2), 9, 99) & 0x82
    )


def test_zero_point_term_uses_the_flipped_weights():
    """An input at its zero point represents zero, so no weight can change the output."""
    network = make_dense_network(
        np.full((5, 40), 9), range(5), Rescale.for_single_rounding([1.0] * 5), zero_point=-77
    )
    plan = Plan(network, {0: Faults(0.5, "weights")})
    inputs = np.full((2, 1, 1, 40), -77, np.int8)
    inputs[1, 0, 0, 3] += 1
    weights = np.int8(9) ^ draw_flip_masks(plan.layers["only"].faults, "only", 1, 1, 200).reshape(40, 5)
    expected = [[0, 1, 2, 3, 4], np.clip(weights[3] + np.arange(5), -128, 127).tolist()]
    for backend in (GoldenBackend(network), Emulator(network)):
        assert next(backend.run([Batch(inputs, plan)])).logits.tolist() == expected


@pytest.mark.parametrize("target", ["outputs", "weights"])
def test_faults_of_an_image_are_independent_of_batch_thread_and_run(lenet5, images, target):
    plan = Plan(lenet5, {"conv2": Faults(0.05, target)})
    repeated = images[:1].repeat(40, axis=0)
    expected_errors = NetworkErrors(plan)
    actual_errors = NetworkErrors(plan)
    (expected,) = Emulator(lenet5, threads=1).run([Batch(repeated, plan, expected_errors)])
    assert len(np.unique(expected.logits, axis=0)) == 40

    emulator = Emulator(lenet5, threads=3)
    runs = [[repeated[:7], repeated[7:8]], [repeated[8:]]]
    actual = [
        outputs.logits
        for run in runs
        for outputs in emulator.run(Batch(batch, plan, actual_errors) for batch in run)
    ]
    np.testing.assert_array_equal(np.concatenate(actual), expected.logits)
    assert list(actual_errors) == list(expected_errors)
    (offset_outputs,) = emulator.run([Batch(repeated[:2], plan, first_image=30)])
    np.testing.assert_array_equal(offset_outputs.logits, expected.logits[30:32])
    np.testing.assert_array_equal(
        emulator.tensors(repeated[0], plan, 30)["fc3"].shadow.ravel(), offset_outputs.logits[0]
    )
