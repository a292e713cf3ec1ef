"""The agreement of a quantised network with its float model."""

import numpy as np
import pytest
import torch
from torch import nn

import axtwin
from tests.support.onnx_models import make_node, run_onnx_runtime, save_onnx

INPUTS = np.random.default_rng(0).random((120, 4), np.float32)


def write_model(directory, outlier_index):
    """Three dense layers. One gives an unused channel 300 times the range of the others."""
    matrices = [np.eye(4, dtype=np.float32) for _ in range(3)]
    matrices[outlier_index][3, 3] = 300
    matrices[outlier_index + 1][3, 3] = 0
    nodes = [
        make_node("MatMul", f"{source} w{index}", output, name=f"dense{index}")
        for index, (source, output) in enumerate(["xa", "ab", "by"])
    ]
    constants = {f"w{index}": matrix for index, matrix in enumerate(matrices)}
    return save_onnx(directory / "a.onnx", nodes, [1, 4], 17, **constants)


@pytest.mark.parametrize("outlier_index", [0, 1])
def test_refusal_names_the_layer_that_lost_the_precision(outlier_index, tmp_path):
    with pytest.raises(axtwin.AxtwinError, match=f"agree.*'dense{outlier_index}'.*`min_agreement`"):
        axtwin.load_network(write_model(tmp_path, outlier_index), calibrate=INPUTS, divide=1)


def test_agreement_equals_the_fraction_from_onnx_runtime(tmp_path):
    path = write_model(tmp_path, 0)
    network = axtwin.load_network(path, calibrate=INPUTS, divide=1, min_agreement=0)
    expected = np.mean(axtwin.run(network, INPUTS).predictions == run_onnx_runtime(path, INPUTS).argmax(1))
    axtwin.save_network(network, tmp_path / "a.axt")
    loaded = axtwin.load_network(tmp_path / "a.axt")
    assert (loaded.summary()["float_agreement"], loaded.agreement_image_count) == (expected, 120)
    assert f"{expected:.1%} of 120" in repr(loaded)
    with pytest.raises(axtwin.AxtwinError, match="agree"):
        axtwin.load_network(tmp_path / "a.axt", min_agreement=0.9)
    with pytest.raises(axtwin.AxtwinError, match=r"must be in \[0, 1\], got 70"):
        axtwin.load_network(path, calibrate=INPUTS, min_agreement=70)


def test_refusal_after_training_keeps_the_weights(tmp_path):
    inputs = INPUTS.copy()
    inputs[0, 0] = 1e4
    torch.manual_seed(0)
    training = axtwin.train(
        nn.Linear(4, 4), (inputs, INPUTS.argmax(1)), epochs=9, learning_rate=0.5, divide=1
    )
    with pytest.raises(axtwin.AxtwinError, match=r"agree.*the input.*a\.float\.safetensors"):
        training.save(tmp_path / "a.axt")
    assert [path.name for path in tmp_path.iterdir()] == ["a.float.safetensors"]
