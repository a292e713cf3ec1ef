"""Quantised networks against their float weights."""

import numpy as np
import torch
from torch import nn

import axtwin
from axtwin.zoo.loader import BUNDLED_DIRECTORY
from axtwin.zoo.torch_source import build_module
from axtwin.zoo.weights import read_weights

PIXELS = np.random.default_rng(0).integers(0, 256, (200, 12, 10, 3), dtype=np.uint8)


def test_zero_weight_channel_keeps_its_bias():
    model = nn.Sequential(nn.Flatten(), nn.Linear(360, 3))
    model[1].weight.data[:2] = torch.tensor([[0.0], [1e-12]])
    model[1].bias.data[:] = torch.tensor([2.0, -3.0, 0.0])
    network = axtwin.load_network(model, calibrate=PIXELS)
    output = network.tensors[-1]
    logits = (axtwin.run(network, PIXELS).logits.astype(int) - output.zero_point) * output.scale
    np.testing.assert_allclose(logits[:, :2], [[2, -3]] * len(PIXELS), atol=output.scale)


def test_bundled_int8_network_agrees_with_its_float_weights(lenet5):
    sample = axtwin.load_data("sample")
    model = build_module("lenet5", lenet5.input.shape, read_weights(BUNDLED_DIRECTORY / "lenet5.safetensors"))
    float_predictions = model(torch.from_numpy(sample.images / np.float32(255))[:, None]).argmax(1).numpy()
    result = axtwin.run(lenet5, sample)
    assert result.images == 1000
    assert result.accuracy >= 0.89
    assert np.mean(result.predictions == float_predictions) >= 0.985
