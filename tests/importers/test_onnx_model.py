"""Imported ONNX models against ONNX Runtime."""

from functools import partial

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnxruntime import quantization

import axtwin
from tests.support import random_modules
from tests.support.onnx_models import (
    EXPORTABLE_BLOCKS,
    OnnxCalibrationReader,
    export_onnx,
    make_node,
    run_imported_graph,
    run_onnx_runtime,
    save_onnx,
)
from tests.support.random_modules import make_random_module

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning"
)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.slow
def test_random_float_graph_matches_onnx_runtime(seed, tmp_path):
    model, inputs = make_random_module(seed, EXPORTABLE_BLOCKS)
    batch, dynamic_axes = (4, None) if seed % 3 == 0 else (1, {"x": {0: "images"}} if seed % 3 == 1 else None)
    path = export_onnx(
        model,
        inputs,
        tmp_path / "a.onnx",
        batch,
        dynamo=False,
        opset_version=(13, 14, 17, 20)[seed % 4],
        dynamic_axes=dynamic_axes,
    )
    np.testing.assert_allclose(
        run_imported_graph(path, inputs), run_onnx_runtime(path, inputs, batch), atol=1e-4
    )


@pytest.mark.slow
def test_dynamo_export_with_external_data(tmp_path):
    model, inputs = make_random_module(3, EXPORTABLE_BLOCKS)
    path = export_onnx(model, inputs, tmp_path / "a.onnx", dynamo=True, external_data=True)
    np.testing.assert_allclose(run_imported_graph(path, inputs), run_onnx_runtime(path, inputs), atol=1e-4)
    (tmp_path / "a.onnx.data").unlink()
    with pytest.raises(axtwin.AxtwinError, match=r"a\.onnx\.data"):
        axtwin.load_network(path, calibrate=inputs)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_random_quantised_graph_keeps_its_scales(seed, form, tmp_path):
    # The runtime's quantised average pool miscounts the last window of ceil_mode.
    blocks = [
        partial(block, ceil_modes=[False]) if block is random_modules.make_pool else block
        for block in EXPORTABLE_BLOCKS
    ]
    model, inputs = make_random_module(seed, blocks)
    signed = quantization.QuantType.QInt8
    unsigned = quantization.QuantType.QUInt8
    activations, weights = [(signed, signed), (unsigned, signed), (unsigned, unsigned)][seed % 3]
    source = export_onnx(model, inputs, tmp_path / "float.onnx", dynamo=False)
    path = tmp_path / "a.onnx"
    quantization.quantize_static(
        source,
        path,
        OnnxCalibrationReader(inputs),
        getattr(quantization.QuantFormat, form),
        per_channel=seed % 2 == 0 and weights == signed,
        activation_type=activations,
        weight_type=weights,
        reduce_range=True,  # without VNNI, the runtime has no exact QOperator kernels for full int8 by int8
    )
    # The runtime leaves some operators in float, and those have no scale to keep.
    network = axtwin.load_network(path, calibrate=inputs, divide=1)
    scales = [
        numpy_helper.to_array(tensor)
        for tensor in onnx.load(path).graph.initializer
        if tensor.name.endswith("scale")
    ]
    assert {layer.output.scale for layer in network.weighted_layers} <= set(
        np.concatenate([scale.ravel() for scale in scales]).tolist()
    )
    output = network.tensors[-1]
    errors = (
        output.dequantise(axtwin.run(network, inputs).logits) - run_onnx_runtime(path, inputs)
    ) / output.scale
    assert np.abs(errors).mean() < 1


RNG = np.random.default_rng(0)
WEIGHTS = {"w": np.float32(RNG.normal(size=(4, 3, 2, 3))), "d": np.float32(RNG.normal(size=(4, 5)))}


@pytest.mark.parametrize("opset", [7, 9])
def test_old_opset_with_channels_last_and_dynamic_size(opset, tmp_path):
    nodes = [
        make_node("Transpose", "x", "a", perm=[0, 3, 1, 2]),
        make_node("Pad", "a", "b", pads=[0, 0, 1, 0, 0, 0, 0, 2]),
        make_node("Conv", "b w", "c", auto_pad="SAME_LOWER", strides=[2, 1]),
        make_node("Clip", "c", "e", min=0.0, max=6.0),
        make_node("Slice", "e", "f", axes=[3], starts=[1], ends=[-1]),
        make_node("GlobalAveragePool", "f", "g"),
        make_node("Squeeze", "g", "h", axes=[2, 3]),
        make_node("MatMul", "h d", "y"),
    ]
    path = save_onnx(tmp_path / "a.onnx", nodes, ["n", "h", "w", 3], opset, **WEIGHTS)
    inputs = np.float32(np.random.default_rng(0).normal(size=(8, 9, 7, 3)))
    np.testing.assert_allclose(run_imported_graph(path, inputs), run_onnx_runtime(path, inputs), atol=1e-4)
    network = axtwin.load_network(path, calibrate=inputs)
    assert (network.input.shape, network.layers[0].kind) == ((9, 7, 3), "convolution")
    with pytest.raises(axtwin.AxtwinError, match="`input_shape`"):
        axtwin.load_network(path)


def test_integer_input_uses_its_consumer_scale(tmp_path):
    nodes = [
        make_node("QLinearConv", "x s z w ws wz os oz", "a"),
        make_node("MaxPool", "a", "y", kernel_shape=[2, 2]),
    ]
    scales = {"s": np.float32(0.02), "ws": np.float32(0.01), "os": np.float32(0.1)}
    zero_points = {"z": np.uint8(100), "wz": np.uint8(131), "oz": np.uint8(120)}
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 256, (4, 3, 2, 3), dtype=np.uint8)
    path = save_onnx(
        tmp_path / "a.onnx", nodes, [1, 3, 6, 7], 12, TensorProto.UINT8, w=weights, **scales, **zero_points
    )
    inputs = rng.integers(0, 256, (8, 3, 6, 7), dtype=np.uint8)
    result = axtwin.run(axtwin.load_network(path, divide=50, mean=2), inputs)
    differences = result.logits.astype(int) + 128 - run_onnx_runtime(path, inputs).reshape(8, -1)
    assert np.abs(differences).max() <= 1
    assert np.mean(differences != 0) < 0.01


def test_error_lists_all_unsupported_operators(tmp_path):
    nodes = [
        make_node("MatMul", "x x", "a"),
        make_node("LRN", "a", "b", size=3),
        make_node("Relu", "b", "c"),
        make_node("Einsum", "c", "y", equation="i->i"),
    ]
    with pytest.raises(axtwin.AxtwinError, match=r": MatMul other than .*; LRN; Einsum$"):
        axtwin.load_network(save_onnx(tmp_path / "a.onnx", nodes, [1, 3, 4, 4], 13))


def test_external_data_outside_model_directory_is_rejected(tmp_path):
    (tmp_path / "inside").mkdir()
    (tmp_path / "secret").write_bytes(WEIGHTS["d"].tobytes())
    model = onnx.load(
        path := save_onnx(
            tmp_path / "inside/a.onnx", [make_node("MatMul", "x d", "y")], [1, 4], 13, d=WEIGHTS["d"]
        )
    )
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../secret")
    model.graph.initializer[0].ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(axtwin.AxtwinError, match="secret"):
        axtwin.load_network(path, calibrate=np.ones((2, 4)))


@pytest.mark.slow
def test_third_party_int8_network_matches_onnx_runtime(shared):
    path = shared / "networks/mnist-12-int8.onnx"
    data = axtwin.load_data(shared / "mnist")
    result = axtwin.run(axtwin.load_network(path, divide=1), data)
    expected = run_onnx_runtime(path, np.float32(data.images[:, None])).argmax(1)
    assert result.accuracy == pytest.approx(np.mean(expected == data.labels), abs=0.003)
    assert np.mean(result.predictions == expected) > 0.999
