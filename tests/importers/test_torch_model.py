"""The torch importer and the quantiser, against torch."""

import numpy as np
import pytest
import torch
from torch import nn

import axtwin
from axtwin.datasets import ArrayDataset
from axtwin.importers.torch_model import import_torch
from axtwin.network import Preprocessing
from axtwin.quantisation.quantiser import quantise_graph
from tests.support.random_modules import FunctionModule, compute_float_outputs, make_random_module


class FunctionalStyleModel(nn.Module):
    """Uses functional calls, a view, a shared ReLU, ReLU after pooling, and a final softmax."""

    def __init__(self):
        super().__init__()
        self.features = nn.ModuleList([nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, (2, 3), padding="same")])
        self.relu = nn.ReLU(inplace=True)
        self.head = nn.Linear(8 * 5 * 4, 6)

    def forward(self, x):
        x = self.relu(nn.functional.max_pool2d(self.features[0](x), 2))
        x = self.features[1](self.relu(self.features[1](x)))
        return nn.functional.log_softmax(self.head(x.view(x.size(0), -1)), dim=1)


def make_mobile_model():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=(1, 2), bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU6(),
        nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8),
        nn.MaxPool2d(3, 1, 1),
        nn.Conv2d(8, 12, 1, groups=2),
        nn.ReLU(),
        nn.AvgPool2d(2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(12, 6),
    )


def make_perceptron():
    return nn.Sequential(
        nn.ReLU(), nn.Flatten(), nn.Linear(360, 20), nn.BatchNorm1d(20), nn.ReLU(), nn.Linear(20, 6)
    )


def build_model(factory):
    torch.manual_seed(0)
    model = factory()
    for module in model.modules():
        if hasattr(module, "running_mean"):
            for values in (module.running_mean, module.running_var, module.weight.data, module.bias.data):
                values.uniform_(0.3, 1.5)
    return model


PIXELS = np.random.default_rng(0).integers(0, 256, (200, 12, 10, 3), dtype=np.uint8)


@pytest.mark.parametrize("factory", [FunctionalStyleModel, make_mobile_model, make_perceptron])
def test_float_graph_matches_torch_and_int8_approximates_it(factory):
    model = build_model(factory)
    network = axtwin.load_network(model, calibrate=PIXELS, mean=[0.4, 0.5, 0.6], std=0.25)
    assert model.training, "the caller's model must not be modified"
    floats = network.preprocessing(PIXELS)
    expected = model.eval()(torch.from_numpy(floats).permute(0, 3, 1, 2).contiguous()).detach().numpy()

    def centre_logits(logits):  # log_softmax shifts each image's logits
        return logits - logits.mean(axis=1, keepdims=True)

    *_, logits = import_torch(model, "model", (12, 10, 3)).run(floats)
    np.testing.assert_allclose(centre_logits(logits.reshape(-1, 6)), centre_logits(expected), atol=1e-4)
    result = axtwin.run(network, PIXELS).logits * network.tensors[-1].scale
    assert np.abs(centre_logits(result) - centre_logits(expected)).max() < 0.03 * np.ptp(expected)


def test_layers_are_named_after_modules():
    network = axtwin.load_network(build_model(FunctionalStyleModel), calibrate=PIXELS)
    assert [layer.name for layer in network.layers] == [
        "features.0",
        "max_pool2d",
        "features.1",
        "features.1#2",
        "head",
    ]


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_random_module_matches_torch_in_float_and_int8(seed):
    model, inputs = make_random_module(seed)
    data = ArrayDataset(inputs)
    expected = compute_float_outputs(model, inputs)
    graph = import_torch(model, "model", data.image_shape)
    *_, outputs = graph.run(data.arranged(graph.input_shape))
    np.testing.assert_allclose(outputs.reshape(expected.shape), expected, atol=1e-4)
    network = quantise_graph(graph, data, Preprocessing(divide=1))
    logits = axtwin.run(network, data).logits
    assert np.abs(network.tensors[-1].dequantise(logits) - expected).mean() < 0.01 * np.ptp(expected)
    np.testing.assert_array_equal(logits[:4], axtwin.run(network, data, limit=4, backend="golden").logits)
    weighted = [module for module in model.modules() if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Linear)]
    assert len(network.weighted_layers) == len(weighted), (
        "every weighted module must become a multiplier layer"
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * torch.sigmoid(1.7 * x),
        lambda x: torch.where(x > 0, x, x.exp() - 1),
        lambda x: torch.max(x, x / 10),
        lambda x: x / (1 + x.abs()),
    ],
)
def test_pointwise_expression_becomes_one_lookup_table(function):
    network = axtwin.load_network(
        nn.Sequential(nn.Conv2d(3, 4, 3), FunctionModule(function)), calibrate=PIXELS
    )
    source, table = network.measured_layers
    expected = compute_float_outputs(function, source.output.dequantise(np.arange(-128, 128)))
    assert np.abs(table.tables[0] - table.output.quantise(expected).astype(int)).max() <= 1


@pytest.mark.parametrize(
    ("layer", "sample_shape"),
    [
        (nn.Linear(24, 4), (24,)),
        (nn.Linear(24, 4), (4, 6)),
        (nn.Conv1d(1, 4, 3), (24,)),
        (nn.Conv1d(5, 4, 3), (5, 5)),
        (nn.Conv1d(3, 4, 3), (9, 3)),
    ],
)
def test_vector_and_signal_input_layouts_are_detected(layer, sample_shape):
    inputs = np.float32(np.random.default_rng(0).normal(size=(50, *sample_shape)))
    model_inputs = (
        inputs.transpose(0, 2, 1)
        if sample_shape == (9, 3)
        else inputs.reshape(50, *layer.weight.shape[1:-1], -1)
    )
    expected = compute_float_outputs(layer, model_inputs).reshape(50, -1)
    network = axtwin.load_network(layer, calibrate=inputs, divide=1)
    assert np.abs(
        network.tensors[-1].dequantise(axtwin.run(network, inputs).logits) - expected
    ).max() < 0.02 * np.ptp(expected)


def test_error_lists_all_unsupported_operators():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Softmax(1), nn.ConvTranspose2d(4, 4, 2), nn.GroupNorm(2, 4))
    with pytest.raises(axtwin.AxtwinError, match=r"softmax before the end.*conv_transpose2d.*group_norm"):
        axtwin.load_network(model, calibrate=PIXELS)


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (FunctionModule(lambda x: x @ x.mT), "matmul other than"),
        (FunctionModule(lambda x: torch.maximum(x, x.flip(1))), "maximum of two activations"),
        (FunctionModule(lambda x: nn.functional.conv2d(x, x)), "conv2d with a parameter"),
        (FunctionModule(lambda x: (x, x + 1)), "2 outputs"),
        (FunctionModule(lambda x: x + torch.rand_like(x)), "rand_like"),
        (nn.BatchNorm2d(3, track_running_stats=False), "batch_norm"),
        (nn.Softmax(1), "an axis other than the class axis"),
        (nn.Conv2d(5, 4, 3), "rejects an input of shape 12×10×3"),
    ],
)
def test_unsupported_operator_form_is_rejected(layer, cause):
    with pytest.raises(axtwin.AxtwinError, match=cause):
        axtwin.load_network(layer, calibrate=PIXELS)
