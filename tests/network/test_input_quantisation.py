"""The lookup-table path of `Network.quantise_input`."""

from dataclasses import replace

import numpy as np
import pytest

import axtwin
from axtwin import AxtwinError
from tests.support.paths import ROOT


@pytest.mark.parametrize("mean", [(0.3,), (0.1, 0.5, 0.9)])
@pytest.mark.parametrize("channels_first", [False, True])
def test_uint8_lookup_equals_float_quantisation(mean, channels_first):
    network = axtwin.load_network(ROOT / "tests/stored/every_layer_v1.axt")
    network = replace(network, preprocessing=network.preprocessing.with_overrides(mean=mean))
    pixels = np.random.default_rng(0).integers(0, 256, (1200, *network.input.shape), dtype=np.uint8)
    if channels_first:
        pixels = pixels.transpose(0, 3, 1, 2).copy().transpose(0, 2, 3, 1)
    expected = network.input.quantise(network.preprocessing(pixels))
    np.testing.assert_array_equal(network.quantise_input(pixels), expected)
    with pytest.raises(AxtwinError, match="takes images of 10×9×3"):
        network.quantise_input(pixels[..., :2])
