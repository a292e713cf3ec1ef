"""Digests and seeded draws that checkpoints depend on.

The literals were produced by commit 892c082. If one changes, an interrupted study no longer resumes, or
resumes with different faults.
"""

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from axtwin import PROTECTIONS
from axtwin.faults.crossbar.config import CrossbarConfig
from axtwin.faults.crossbar.store import CrossbarSetting, CrossbarStore
from axtwin.faults.memory.store import MemoryStore
from axtwin.faults.models.lists import FaultPopulation, build_rate_sweep
from axtwin.faults.models.parameters import StoredParameter
from tests.support.reference_faults import create_model_under_test

pytestmark = pytest.mark.xdist_group("campaigns")

INPUTS = np.linspace(-1, 1, 96, dtype=np.float32).reshape(3, 2, 4, 4)
PARAMETER = StoredParameter("fc.weight", "fc", "weight", np.arange(100, dtype=np.float32))


class ResidualModule(nn.Module):
    """Calls torch directly, since the arguments that `nn` layers pass depend on torch's version."""

    def __init__(self):
        super().__init__()
        self.filters = nn.Parameter(torch.arange(36.0).reshape(2, 2, 3, 3) / 64 - 0.25)
        self.matrix = nn.Parameter(torch.arange(96.0).reshape(3, 32) / 128)

    def forward(self, images):
        features = torch.relu(torch.conv2d(images, self.filters, None, 1, 1) + images)
        return nn.functional.linear(features.mul_(torch.full((1,), 0.5)).flatten(1), weight=self.matrix)


def write_onnx_model(path):
    constants = {
        "filters": np.arange(24, dtype=np.float32).reshape(3, 2, 2, 2) / 16,
        "bias": np.float32([1, -2, 3]),
        "limit": np.float32(6),
    }
    nodes = [
        helper.make_node("Conv", ["images", "filters", "bias"], ["sums"], "conv"),
        helper.make_node("Relu", ["sums"], ["rectified"], "relu"),
        helper.make_node("GlobalAveragePool", ["rectified"], ["means"], "pool"),
        helper.make_node("Clip", ["means", "", "limit"], ["logits"], "clip"),
    ]
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 2, 4, 4])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 3, 1, 1])],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    path.write_bytes(model.SerializeToString())
    return path


@pytest.fixture
def onnx_model(tmp_path):
    return create_model_under_test(write_onnx_model(tmp_path / "a.onnx"), INPUTS)


def test_torch_module_digest():
    """It hashes the recorded calls, with each tensor argument written as `Slot(position=N)`."""
    model = create_model_under_test(ResidualModule(), INPUTS)
    assert model.graph.signature.startswith(b"[('conv2d', (0, 1), ((Slot(position=0), Slot(position=1), None")
    assert model.digest == "a7a284986df63776b8ed73cfc080fdb01eef6a0d6ad3741d82d274a8dd44a664"


def test_onnx_file_digest(onnx_model):
    assert onnx_model.digest == "d20022c4fb35fdf3176cd0ed479479c9a6f17b6cad0e25938832dbda2377c930"


def test_int8_network_digest(lenet5, images):
    model = create_model_under_test(lenet5, images[:3])
    assert model.digest == "1c90af6b5d37fdd4fc65f9240f56159d2140baadcfaf00ced7bb91dd06eba16c"


def test_bit_fault_sample_and_column_order():
    faults = FaultPopulation([PARAMETER], [0], models="all").sample_faults([([0], 3)], 7)
    assert [(name, column.tolist()) for name, column in faults.get_columns().items()] == [
        ("tensor", [0, 0, 0]),
        ("model", [4, 6, 6]),
        ("element", [62, 68, 94]),
        ("bit", [16, 13, 15]),
    ]


def test_mass_fault_draw_and_column_order():
    faults = build_rate_sweep([PARAMETER], [0], [0.04], "stuck-at-both", [1], 0.5, 1, 7)
    assert list(faults.get_columns()) == ["tensor", "model", "rate", "elements", "factor", "trial", "seed"]
    np.testing.assert_array_equal(faults.sample_elements(0, PARAMETER), [[56, 99, 32, 5], [99, 99, 0, 0]])


def test_memory_error_draw(onnx_model):
    loaded, _ = onnx_model.load_store(MemoryStore(PROTECTIONS["secded"], (0, 1)))
    assert [errors.tolist() for errors in loaded.iter_bit_errors(0.004, 7, 2)] == [[346, 689, 712, 880]]


def test_crossbar_draws(onnx_model):
    loaded, _ = onnx_model.load_store(CrossbarStore(CrossbarConfig(), (0, 1), by_count=False))
    ((tensor, cells),) = loaded.sample_stuck_cells(CrossbarSetting(0.04, 0.04, "conv"), 7, 2).items()
    assert tensor == 0
    np.testing.assert_array_equal(
        cells, [[2, 3, 4, 5, 5, 10, 17], [0, 1, 0, 0, 1, 0, 1], [0, 0, 1, 1, 1, 1, 1]]
    )
    assert loaded.sample_variation(1, 0.1, 7, 2)[0].tolist() == pytest.approx(
        [0.9928569, 1.1458408, 0.9930011]
    )
