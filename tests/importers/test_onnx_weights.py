"""ONNX weights in narrow types, in Constant nodes and behind pruning masks."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import axtwin
from tests.support.model_import import create_model_under_test
from tests.support.onnx_models import make_node, run_imported_graph, run_onnx_runtime, save_onnx

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

INPUTS = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
WEIGHTS = np.random.default_rng(1).normal(size=(4, 3)).astype(np.float32)


NARROW_TYPES = "FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ FLOAT4E2M1 INT4 UINT4".split()


@pytest.mark.parametrize("scale_shape", [(), (3,), (2, 3)])
@pytest.mark.parametrize("type_name", NARROW_TYPES)
def test_narrow_weight_types_keep_their_values(type_name, scale_shape, tmp_path):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, type_name))
    codes = (np.abs(WEIGHTS) * 4 if type_name == "UINT4" else WEIGHTS * 3).astype(dtype)
    scale = np.random.default_rng(0).uniform(0.5, 2, scale_shape).astype(np.float32)
    zero_point = np.full(scale_shape, 2 * ("INT" in type_name)).astype(dtype)
    attributes = {"axis": 0, "block_size": 2} if len(scale_shape) == 2 else {"axis": 1}
    nodes = [make_node("DequantizeLinear", "q s z", "w", **attributes), make_node("MatMul", "x w", "y")]
    path = save_onnx(tmp_path / "a.onnx", nodes, [1, 4], 23, q=codes, s=scale, z=zero_point)
    (expected,) = ReferenceEvaluator(onnx.load(path)).run(None, {"x": INPUTS})
    np.testing.assert_allclose(run_imported_graph(path, INPUTS), expected, atol=1e-4)


@pytest.mark.parametrize("type_name", ["FLOAT16", "BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E5M2"])
def test_cast_weights_load_but_are_not_fault_targets(type_name, tmp_path):
    codes = WEIGHTS.astype(helper.tensor_dtype_to_np_dtype(getattr(TensorProto, type_name)))
    nodes = [
        make_node("Cast", "q", "w", to=TensorProto.FLOAT),
        make_node("MatMul", "x w", "a", name="narrow"),
        make_node("MatMul", "a v", "y"),
    ]
    path = save_onnx(tmp_path / "a.onnx", nodes, [1, 4], 21, q=codes, v=WEIGHTS[:3])
    np.testing.assert_allclose(run_imported_graph(path, INPUTS), run_onnx_runtime(path, INPUTS), atol=1e-4)
    with pytest.raises(axtwin.AxtwinError, match=r"weights.* in narrow:"):
        axtwin.inject(path, INPUTS, sample=1, divide=1)


def test_float8_activations_are_rejected(tmp_path):
    nodes = [make_node("MatMul", "x w", "a"), make_node("Cast", "a", "y", to=TensorProto.FLOAT8E5M2)]
    with pytest.raises(axtwin.AxtwinError, match="Cast to float8_e5m2"):
        axtwin.load_network(save_onnx(tmp_path / "a.onnx", nodes, [1, 4], 21, w=WEIGHTS), calibrate=INPUTS)


@pytest.mark.slow
def test_constant_nodes_and_masked_weights_are_fault_targets(tmp_path):
    nodes = [
        make_node("Constant", "", "first", value=onnx.numpy_helper.from_array(WEIGHTS)),
        make_node("Gemm", "x first bias", "a", alpha=2.0),
        make_node("Mul", "dense mask", "second"),
        make_node("MatMul", "a second", "y"),
    ]
    mask = np.float32(WEIGHTS[:3] > 0)
    path = save_onnx(tmp_path / "a.onnx", nodes, [1, 4], 17, dense=WEIGHTS[:3], mask=mask, bias=WEIGHTS[0])
    target = create_model_under_test(path, INPUTS)
    actual = {parameter.name: parameter.values for parameter in target.graph.parameters}
    np.testing.assert_equal(actual, {"first": WEIGHTS, "bias": WEIGHTS[0], "second": WEIGHTS[:3] * mask})
    np.testing.assert_allclose(
        target.compute_outputs(INPUTS[:, None, None]), run_onnx_runtime(path, INPUTS), atol=1e-4
    )
