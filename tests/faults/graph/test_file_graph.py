"""Faults in float ONNX and TFLite files, against ONNX Runtime and LiteRT on files with the word changed."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import numpy_helper

import axtwin
from tests.support import litert_reference
from tests.support.onnx_models import EXPORTABLE_BLOCKS, export_onnx, run_onnx_runtime
from tests.support.random_modules import make_random_module
from tests.support.reference_faults import (
    assert_outputs_close,
    compute_engine_outputs,
    copy_with_fault,
    create_model_under_test,
    sample_faults,
)

pytestmark = [
    pytest.mark.xdist_group("campaigns"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning"),
]

# Faults in these bits keep the values finite. The runtimes disagree on NaN in a ReLU or a pool.
FINITE_BITS = [*range(2, 27), 31]


def assert_matches_onnx_runtime(path, inputs):
    model_under_test = create_model_under_test(path, inputs)
    model = onnx.load(path)
    stored = {parameter.name: parameter.values for parameter in model_under_test.graph.parameters}
    faults = sample_faults(np.random.default_rng(0), stored, 3, FINITE_BITS)
    expected = []
    for name, *fault in faults:
        (tensor,) = (initializer for initializer in model.graph.initializer if initializer.name == name)
        original = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(copy_with_fault(original, *fault), name))
        expected.append(run_onnx_runtime(model.SerializeToString(), inputs))
        tensor.CopyFrom(numpy_helper.from_array(original, name))
    assert_outputs_close(
        compute_engine_outputs(model_under_test, inputs, faults),
        (run_onnx_runtime(path, inputs), np.array(expected)),
    )
    return model_under_test.graph


@pytest.mark.parametrize("seed", range(10))
def test_random_onnx_graphs_match_onnx_runtime(seed, tmp_path):
    model, inputs = make_random_module(seed, EXPORTABLE_BLOCKS)
    path = export_onnx(model, inputs, tmp_path / "a.onnx", dynamo=False, do_constant_folding=bool(seed % 2))
    graph = assert_matches_onnx_runtime(path, inputs[:4])
    assert graph.notes == []
    weighted = [
        node for node in onnx.load(path).graph.node if node.op_type in ("Conv", "Gemm", "BatchNormalization")
    ]
    assert {node.name for node in weighted} <= {parameter.layer for parameter in graph.parameters}


@pytest.mark.parametrize(("name", "parameter_count"), [("mnist-12", 5994), ("lenet5_28x28", 63_658)])
def test_third_party_onnx_files_match_onnx_runtime(shared, name, parameter_count):
    pixels = axtwin.load_data(shared / "mnist").first(3).arranged((28, 28, 1))
    inputs = pixels.reshape(-1, 1, 28, 28) / np.float32(255)
    graph = assert_matches_onnx_runtime(shared / f"networks/{name}.onnx", inputs)
    assert sum(parameter.values.size for parameter in graph.parameters) == parameter_count


def test_third_party_float_tflite_file_matches_litert(shared):
    path = shared / "networks/mlperf_resnet8_float.tflite"
    inputs = axtwin.load_data(shared / "cifar10").first(2).arranged((32, 32, 3)).astype(np.float32)
    model_under_test = create_model_under_test(path, inputs)
    content = path.read_bytes()
    stored = {parameter.name: parameter.values for parameter in model_under_test.graph.parameters}
    faults = sample_faults(np.random.default_rng(0), stored, 1, range(20, 25))
    expected = []
    for name, *fault in faults:
        assert content.count(stored[name].tobytes()) == 1
        faulty_content = content.replace(
            stored[name].tobytes(), copy_with_fault(stored[name], *fault).tobytes()
        )
        expected.append(litert_reference.compute_logits(faulty_content, inputs[:, None]))
    assert_outputs_close(
        compute_engine_outputs(model_under_test, inputs, faults),
        (litert_reference.compute_logits(content, inputs[:, None]), np.array(expected)),
    )
    operators = schema.ModelT.InitFromPackedBuf(content, 0).subgraphs[0].operators
    assert len(stored) == 2 * sum(len(operator.inputs) == 3 for operator in operators)


@pytest.mark.parametrize("name", ["resnet8_int8.tflite", "mnist-12-int8.onnx"])
def test_quantised_file_is_injected_as_int8(shared, name):
    data = shared / ("cifar10" if "resnet" in name else "mnist")
    campaign = axtwin.inject(shared / "networks" / name, data, sample=20, limit=10, layers="*.weight")
    assert campaign.summary()["arithmetic"] == "int8"
    assert campaign["bit"].max() <= 7
    assert campaign.golden_accuracy == axtwin.run(shared / "networks" / name, data, limit=10).accuracy
