"""Final sigmoids and single outputs, against LiteRT, ONNX Runtime and torch."""

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization
from torch import nn

import axtwin
from axtwin.golden import run_lane
from axtwin.network import Lookup, Network, Tensor
from axtwin.network.decision import predict_classes
from axtwin.network.file import encode_identity
from tests.support import litert_reference
from tests.support.model_import import create_model_under_test
from tests.support.onnx_models import OnnxCalibrationReader, make_node, run_onnx_runtime, save_onnx
from tests.support.random_modules import FunctionModule

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

INPUTS = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
WEIGHTS = np.float32([[3], [-2], [1], [4]])
LOGITS = INPUTS @ WEIGHTS
CLASSES = (LOGITS[:, 0] > 0).astype(int)


def compute_logits(network, inputs=INPUTS):
    return run_lane(network.input.quantise(inputs[:, None, None]), axtwin.Plan(network))[-1][:, 0, 0]


def assert_predicts_classes(network):
    """Check the predictions, except for images within rounding error of the threshold."""
    is_clear = np.abs(LOGITS[:, 0]) > 0.5
    logits = compute_logits(network)
    assert (network.classes, logits.shape) == (2, (len(INPUTS), 1))
    np.testing.assert_array_equal(network.predict(logits)[is_clear], CLASSES[is_clear])


def run_fault_graph(source):
    target = create_model_under_test(source, INPUTS)
    return target.graph, target.compute_outputs(INPUTS[:, None, None])


def build_module(activation):
    model = nn.Sequential(nn.Linear(4, 1, bias=False), FunctionModule(activation))
    model[0].weight.data = torch.tensor(WEIGHTS.T)
    return model


@pytest.mark.parametrize(
    ("activation", "is_dropped"),
    [
        (torch.sigmoid, True),
        (lambda x: x.sigmoid_().flatten(), True),
        (lambda x: torch.special.expit(x)[:, 0].log(), True),
        (nn.functional.logsigmoid, True),
        (lambda x: 1 / (1 + torch.exp(-x)), False),
        (nn.functional.hardsigmoid, False),
        (lambda x: -nn.functional.softplus(-x), False),
        (torch.tanh, False),
    ],
)
def test_torch_module_with_one_output(activation, is_dropped):
    model = build_module(activation)
    network = axtwin.load_network(model, calibrate=INPUTS, divide=1)
    assert_predicts_classes(network)
    graph, outputs = run_fault_graph(model)
    np.testing.assert_array_equal(predict_classes(outputs, graph.threshold), CLASSES)
    assert not graph.is_opaque
    if is_dropped:
        assert [layer.kind for layer in network.layers] == ["dense"]
        np.testing.assert_allclose(outputs, LOGITS, atol=1e-5)


def test_opaque_modules_have_a_threshold():
    graph, outputs = run_fault_graph(build_module(lambda x: x.sigmoid() if x.abs().max() < 1e9 else x))
    assert (graph.is_opaque, graph.threshold) == (True, 0)
    np.testing.assert_allclose(outputs, LOGITS, atol=1e-5)
    graph, outputs = run_fault_graph(
        build_module(lambda x: 1 / (1 + (-x).exp()) if x.abs().max() < 1e9 else x.sigmoid())
    )
    assert graph.is_opaque
    np.testing.assert_array_equal(predict_classes(outputs, graph.threshold), CLASSES)


def test_logit_in_unit_interval_keeps_threshold_zero():
    model = nn.Linear(4, 1)
    model.weight.data.fill_(0.001)
    model.bias.data.fill_(0.3)
    assert run_fault_graph(model)[0].threshold == 0


def test_output_without_a_threshold_is_rejected():
    model = build_module(nn.functional.softplus)
    with pytest.raises(axtwin.AxtwinError, match="decision threshold"):
        axtwin.load_network(model, calibrate=INPUTS, divide=1)
    with pytest.raises(axtwin.AxtwinError, match="decision threshold"):
        run_fault_graph(model)


@pytest.mark.parametrize("calibration_class", [0, 1])
def test_calibration_on_one_class_keeps_both(calibration_class, tmp_path):
    path = save_onnx(tmp_path / "a.onnx", [make_node("MatMul", "x w", "y")], [1, 4], 17, w=WEIGHTS)
    assert_predicts_classes(
        axtwin.load_network(path, calibrate=INPUTS[calibration_class == CLASSES], divide=1)
    )


@pytest.mark.parametrize("form", ["float", "QDQ", "QOperator"])
def test_onnx_sigmoid_is_dropped(form, tmp_path):
    nodes = [
        make_node("MatMul", "x w", "z"),
        make_node("Sigmoid", "z", "p"),
        make_node("Reshape", "p flat", "y"),
    ]
    path = save_onnx(tmp_path / "float.onnx", nodes, [1, 4], 17, w=WEIGHTS, flat=np.int64([-1]))
    model = onnx.load(path)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(model, path)
    if form == "float":
        network = axtwin.load_network(path, calibrate=INPUTS, divide=1)
        np.testing.assert_allclose(run_fault_graph(path)[1], LOGITS, atol=1e-5)
    else:
        path = tmp_path / "int8.onnx"
        quantization.quantize_static(
            model,
            path,
            OnnxCalibrationReader(INPUTS),
            getattr(quantization.QuantFormat, form),
            activation_type=quantization.QuantType.QUInt8,
        )
        network = axtwin.load_network(path, divide=1)
        assert network.float_agreement is None
    assert [layer.kind for layer in network.layers] == ["dense"]
    logits = compute_logits(network)
    is_clear = logits[:, 0] != network.threshold  # the runtime rounds a probability of 0.5 up
    expected = run_onnx_runtime(path, INPUTS) > 0.5
    assert is_clear.mean() > 0.9
    np.testing.assert_array_equal(network.predict(logits)[is_clear], expected[is_clear])


def test_int8_tflite_logistic_is_dropped(tmp_path):
    model = litert_reference.TfliteBuilder()
    source = model.add_tensor((1, 4), np.int8, 0.03, 5)
    weights = model.add_constant(np.int8(WEIGHTS.T * 25), 0.04)
    logits = model.add_operator(
        "FULLY_CONNECTED",
        [source, weights, -1],
        model.add_tensor((1, 1), np.int8, 0.15, -20),
        litert_reference.make_dense_options(),
    )
    codes = Tensor((1, 1, 4), float(np.float32(0.03)), 5).quantise(INPUTS)
    expected_logits = litert_reference.compute_logits(model.to_bytes(), codes)
    probability = model.add_operator("LOGISTIC", [logits], model.add_tensor((1, 1), np.int8, 1 / 256, -128))
    flat = model.add_operator(
        "RESHAPE",
        [probability, model.add_constant(np.int32([1]))],
        model.add_tensor((1,), np.int8, 1 / 256, -128),
    )
    model.add_operator("DEQUANTIZE", [flat], model.add_tensor((1,), np.float32))
    (tmp_path / "a.tflite").write_bytes(model.to_bytes())
    network = axtwin.load_network(tmp_path / "a.tflite")
    np.testing.assert_array_equal(compute_logits(network), expected_logits)
    expected_classes = litert_reference.compute_logits(model.to_bytes(), codes)[:, 0] > 0.5
    np.testing.assert_array_equal(network.predict(expected_logits), expected_classes)


def test_version_1_file_with_a_sigmoid_table_has_threshold_one_half(tmp_path):
    linear = axtwin.load_network(build_module(torch.sigmoid), calibrate=INPUTS, divide=1)
    output = Tensor((1, 1, 1), 1 / 255, -128)
    probabilities = torch.tensor(linear.tensors[-1].dequantise([np.arange(-128, 128)])).sigmoid()
    table = Lookup(name="sigmoid", inputs=(1,), output=output, tables=output.quantise(probabilities.numpy()))
    (tmp_path / "a.axt").write_bytes(encode_identity(Network("old", linear.input, (*linear.layers, table))))
    assert_predicts_classes(axtwin.load_network(tmp_path / "a.axt"))


def test_tie_predicts_the_lowest_class(lenet5):
    assert lenet5.predict(np.int8([[0, 7, 7, 0, 0, 0, 0, 0, 0, 0]])).tolist() == [1]


@pytest.mark.parametrize(
    ("output_count", "activation"),
    [(1, nn.Identity()), (1, nn.Sigmoid()), (1, nn.LogSigmoid()), (2, nn.Softmax(1)), (2, nn.Sigmoid())],
)
@pytest.mark.slow
def test_training_minimises_the_cross_entropy_of_the_logits(output_count, activation):
    torch.manual_seed(0)
    linear = nn.Linear(4, output_count)
    options = {"epochs": 4, "learning_rate": 0.2, "divide": 1}
    training = axtwin.train(nn.Sequential(linear, activation), (INPUTS, CLASSES), **options)
    assert training.history == axtwin.train(linear, (INPUTS, CLASSES), **options).history
    assert training.history[-1]["accuracy"] > 0.93


@pytest.mark.slow
def test_training_with_a_sigmoid_expression():
    model = nn.Sequential(nn.Linear(4, 1), FunctionModule(lambda x: 1 / (1 + torch.exp(-x))))
    training = axtwin.train(model, (INPUTS, CLASSES), epochs=4, learning_rate=0.2, divide=1)
    probabilities = training.model(torch.tensor(INPUTS))[:, 0]
    loss = nn.functional.binary_cross_entropy(probabilities, torch.tensor(CLASSES).float())
    assert training.history[-1]["loss"] == pytest.approx(loss.item(), abs=0.02)
    assert loss < 0.25
