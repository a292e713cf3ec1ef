"""The float32 convolution step against torch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from axtwin.faults.graph.convolution import FloatConvolutionStep
from axtwin.network import Window
from axtwin.verification.random_networks import draw_integer

pytestmark = pytest.mark.xdist_group("campaigns")


@pytest.mark.parametrize("seed", range(24))
def test_kernel_matches_torch(seed):
    rng = np.random.default_rng(seed)
    size, stride, dilation = (
        (draw_integer(rng, 1, maximum), draw_integer(rng, 1, maximum)) for maximum in (4, 3, 2)
    )
    padding = rng.integers(0, 3, 4).tolist()
    input_channels, output_channels = rng.choice([1, 3, 16, 21, 64, 70, 130], 2).tolist()
    source, weights, bias = (
        torch.from_numpy(rng.standard_normal(shape, np.float32))
        for shape in ((5, input_channels, 9, 8), (output_channels, input_channels, *size), output_channels)
    )
    step = FloatConvolutionStep(name="", window=Window(size, stride, dilation, tuple(padding)))
    actual = step.run(source.relu_(), weights, bias)
    expected = functional.conv2d(
        functional.pad(source, [*padding[2:], *padding[:2]]), weights, bias, stride, 0, dilation
    )
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)
    assert torch.equal(step.run(source[3:], weights[-1:], bias[-1:]), actual[3:, -1:])
