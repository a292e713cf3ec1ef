"""Build, export and run small ONNX models."""

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

from axtwin.datasets import ArrayDataset
from axtwin.importers.onnx_model import import_onnx
from tests.support import random_modules

# The exporters cannot write uneven adaptive pooling.
EXPORTABLE_BLOCKS = [
    block for block in random_modules.BLOCKS if block is not random_modules.make_adaptive_pool
]


def run_onnx_runtime(path, inputs, batch=1):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    # By default ONNX Runtime's int8 sums saturate on x86 processors without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    name = session.get_inputs()[0].name
    return np.concatenate(
        [
            session.run(None, {name: batch_inputs})[0]
            for batch_inputs in np.split(inputs, len(inputs) // batch)
        ]
    )


def run_imported_graph(path, inputs):
    data = ArrayDataset(inputs)
    graph = import_onnx(path, data.image_shape)
    *_, outputs = graph.run(data.arranged(graph.input_shape).astype(np.float32))
    return outputs.reshape(len(inputs), -1)


def export_onnx(model, inputs, path, batch=1, **options):
    torch.onnx.export(
        model, (torch.from_numpy(inputs[:batch]),), path, input_names=["x"], verbose=False, **options
    )
    return path


class OnnxCalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.inputs = iter(inputs)

    def get_next(self):
        return next(({"x": values[None]} for values in self.inputs), None)


def save_onnx(path, nodes, shape, opset, dtype=TensorProto.FLOAT, **constants):
    tensors = [numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items()]
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("x", dtype, shape)],
        [helper.make_empty_tensor_value_info("y")],
        tensors,
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path)
    return path


def make_node(kind, inputs, output, **attributes):
    return helper.make_node(kind, inputs.split(), [output], **attributes)
