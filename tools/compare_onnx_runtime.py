"""Print the differences between axtwin's and ONNX Runtime's logits on quantised models.

Usage: python -m tools.compare_onnx_runtime DATA_DIRECTORY
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from tabulate import tabulate

import axtwin
from axtwin.network import Preprocessing

IMAGE_COUNT = 1000
CALIBRATION_IMAGE_COUNT = 100
MODELS = [
    ("mnist-12-int8.onnx", "mnist", Preprocessing(1)),
    ("lenet5_28x28.onnx", "mnist", Preprocessing()),
    ("resnet20.onnx", "cifar10", Preprocessing(255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))),
]


class CalibrationReader:
    def __init__(self, input_name: str, inputs: Any):
        self._feeds = ({input_name: image[None]} for image in inputs)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def open_session(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # By default its int8 sums saturate on x86 processors without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options)


def compare_model(path: Path, data: axtwin.Dataset, preprocessing: Preprocessing) -> dict[str, Any]:
    """Return one table row. ONNX Runtime first quantises a float model to QDQ form."""
    inputs = preprocessing(data.arranged(data.image_shape)).transpose(0, 3, 1, 2)
    input_name = open_session(path).get_inputs()[0].name
    with tempfile.TemporaryDirectory() as directory:
        if not any(node.op_type == "QuantizeLinear" for node in onnx.load(path).graph.node):
            float_path = path
            path = Path(directory, path.name)
            reader = CalibrationReader(input_name, inputs[:CALIBRATION_IMAGE_COUNT])
            quantization.quantize_static(
                float_path, path, reader, activation_type=quantization.QuantType.QUInt8
            )
        session = open_session(path)
        network = axtwin.load_network(path, divide=1)
    expected = np.concatenate([session.run(None, {input_name: image[None]})[0] for image in inputs])
    result = axtwin.run(network, inputs)
    differences = np.abs(result.logits.astype(int) - network.tensors[-1].quantise(expected))
    return {
        "model": path.name,
        "weighted layers": len(network.weighted_layers),
        "equal logits": np.mean(differences == 0),
        "mean steps": differences.mean(),
        "max steps": differences.max(),
        "equal predictions": np.mean(result.predictions == expected.argmax(axis=1)),
    }


if __name__ == "__main__":
    data_directory = Path(sys.argv[1])
    rows = [
        compare_model(
            data_directory / "networks" / file_name,
            axtwin.load_data(data_directory / data_name).first(IMAGE_COUNT),
            preprocessing,
        )
        for file_name, data_name, preprocessing in MODELS
    ]
    print(tabulate(rows, "keys", "github", floatfmt=".3f"))
