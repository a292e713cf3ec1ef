"""Detecting pixel data, and the default preprocessing that depends on it."""

from dataclasses import replace

import numpy as np
import pytest

import axtwin
from axtwin import AxtwinError, load_data
from axtwin.network import Tensor
from axtwin.network.preprocessing import can_be_pixels

SAMPLE = load_data("sample")
PIXELS = SAMPLE.images[:60].reshape(-1, 28, 28)
LABELS = SAMPLE.labels[:60]
RANDOM = np.random.default_rng(0).random((4, 8, 8))


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.round(255 * RANDOM), True),
        (270 * RANDOM - 10, True),
        (np.round(16 * RANDOM), True),
        (RANDOM, False),
        (np.round(RANDOM), False),
        (5 * RANDOM, False),
        (255 * RANDOM - 120, False),
        ((4000 * RANDOM).astype(np.int16), False),
        (100 * RANDOM.reshape(4, -1), False),
    ],
)
def test_can_be_pixels_classifies_value_ranges(values, expected):
    assert can_be_pixels(values) == expected


@pytest.mark.slow
def test_unit_floats_equal_pixels_unless_divide_is_given(lenet5):
    expected = axtwin.run(lenet5, PIXELS).logits
    np.testing.assert_array_equal(axtwin.run(lenet5, PIXELS / 255).logits, expected)
    np.testing.assert_array_equal(
        lenet5.quantise_input(PIXELS[..., None] / 255), lenet5.quantise_input(PIXELS[..., None])
    )
    axtwin.save_network(axtwin.load_network(lenet5, divide=255), "divided.axt")
    divided_twice = lenet5.input.quantise(PIXELS[..., None] / 255 / 255)
    np.testing.assert_array_equal(
        axtwin.run("divided.axt", PIXELS / 255).logits, axtwin.run(lenet5, divided_twice).logits
    )
    campaigns = [axtwin.inject("lenet5", (images, LABELS), sample=1) for images in (PIXELS, PIXELS / 255)]
    assert campaigns[0].record.golden_predictions == campaigns[1].record.golden_predictions
    assert [campaign.record.preprocessing.divide for campaign in campaigns] == [255, 1]


def test_model_quantised_for_raw_pixels_is_not_divided(shared):
    path = shared / "networks/mnist-12-int8.onnx"
    digits = load_data(shared / "mnist").first(300)
    assert axtwin.run(path, digits).accuracy > 0.97
    with pytest.raises(AxtwinError, match="quantised for 0 to 255"):
        axtwin.run(path, digits.images / 255)


def test_default_preprocessing_outside_the_input_range_is_rejected(lenet5):
    centred = replace(lenet5, input=Tensor(lenet5.input.shape, 2 / 255, -1))
    with pytest.raises(AxtwinError, match=r"`mean=0\.5` `std=0\.5`"):
        axtwin.run(centred, PIXELS)
    assert axtwin.run(centred, PIXELS, mean=0.5, std=0.5).warnings == ()
    assert len(axtwin.run(centred, PIXELS, divide=255).warnings) == 1
    with pytest.raises(AxtwinError, match="quantised for 0 to 1"):
        axtwin.run(lenet5, (PIXELS / 255 - 0.3) / 0.35)


@pytest.mark.slow
def test_float_model_trained_on_raw_pixels_is_rejected_by_default(shared):
    model = shared / "networks/mlperf_resnet8_float.tflite"
    data = load_data(shared / "cifar10").first(60)
    with pytest.raises(AxtwinError, match="with `divide=1`"):
        axtwin.load_network(model, calibrate=data)
    with pytest.raises(AxtwinError, match="with `divide=1`"):
        axtwin.inject(model, data, sample=1)
    assert axtwin.inject(model, data, sample=1, divide=255).golden_accuracy < 0.3
