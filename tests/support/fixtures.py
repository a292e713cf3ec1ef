"""Small substitutes for the files that the docs' examples name."""

import shlex

import numpy as np
import onnx.parser
import torch
from PIL import Image
from safetensors.torch import save_file

import axtwin
from axtwin.zoo.torch_source import build_module
from tests.support.litert_reference import TfliteBuilder, make_dense_options
from tests.support.paths import ROOT

MODEL = """from torch import nn
def build():
    return nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 10))
"""
ONNX = """<ir_version: 8, opset_import: ["" : 17]>
net (float[1, 3, 32, 32] x) => (float[1, 10] y) {
    pooled = MaxPool <kernel_shape = [16, 16], strides = [16, 16]> (x)
    flat = Flatten(pooled)
    y = Gemm <transB = 1> (flat, fc_weight, fc_bias)
}"""


def write_vivado(directory):
    """Write a `vivado` program that runs Tcl scripts against stubs that record each command."""
    directory.mkdir()
    script = shlex.quote(str(ROOT / "tests/vivado/stand_ins.tcl"))
    (program := directory / "vivado").write_text(f'#!/bin/sh\nexec tclsh {script} "$@"\n')
    program.chmod(0o755)
    return program


def write_data(directory, rng):
    for name in ("cifar10", "mnist", "digits", "photos/0", "photos/1"):
        (directory / name).mkdir(parents=True)
    pixels = rng.integers(0, 256, (24, 32, 32, 3), np.uint8)
    labels = np.arange(24, dtype=np.uint8) % 10
    np.savez(directory / "test.npz", x=pixels, y=labels)
    for name, split in (("test_batch.bin", pixels), ("data_batch_1.bin", 255 - pixels)):
        np.column_stack([labels, split.reshape(24, -1)]).tofile(directory / "cifar10" / name)
    sample = axtwin.load_data("sample").first(250)
    for name, values in (
        ("images-idx3", sample.arranged((28, 28, 1))[..., 0]),
        ("labels-idx1", sample.labels),
    ):
        header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
        (directory / f"mnist/t10k-{name}-ubyte").write_bytes(header + values.astype(np.uint8).tobytes())
    for index in range(4):
        Image.fromarray(pixels[index]).save(directory / f"photos/{index % 2}/{index}.png")
        Image.fromarray(sample.arranged((28, 28, 1))[index, ..., 0]).save(directory / f"digits/{index}.png")
    (directory / "list.csv").write_text('Layer,TensorIndex,Bit\nconv1,"(3, 0, 2, 1)",30\n')
    (directory / "chips.csv").write_text("integrate,learn\n3,1\n400,0\n")


def write_networks(directory, rng):
    tflite = TfliteBuilder()
    source = tflite.add_tensor((1, 32, 32, 3), np.int8, 1 / 255, -128)
    output = tflite.add_tensor((1, 10), np.int8, 0.1)
    weights = tflite.add_constant(rng.integers(-127, 128, (10, 3072), np.int8), 1e-3)
    tflite.add_operator("FULLY_CONNECTED", [source, weights, -1], output, make_dense_options())
    for name in ("model", "model_int8", "resnet8_int8"):
        (directory / f"{name}.tflite").write_bytes(tflite.to_bytes())
    model = onnx.parser.parse_model(ONNX)
    for index, (name, shape) in enumerate((("fc.weight", (10, 12)), ("fc.bias", (10,))), 1):
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(rng.standard_normal(shape, np.float32), name)
        )
        model.graph.node[-1].input[index] = name
    onnx.save(model, directory / "model.onnx")
    torch.manual_seed(0)
    (directory / "mymodel.py").write_text(MODEL)
    exec(MODEL, namespace := {})
    torch.save(namespace["build"]().state_dict(), directory / "best.pth")
    for file, name, shape in (("w", "resnet20", (32, 32, 3)), ("lenet_upv", "lenet_upv", (28, 28, 1))):
        save_file(build_module(name, shape, None).state_dict(), directory / f"{file}.safetensors")


def write_all(directory):
    rng = np.random.default_rng(0)
    write_data(directory, rng)
    write_networks(directory, rng)
    write_vivado(directory / "bin")
    (directory / "tables").mkdir()
    for name in ("mine.bin", "mul8u_12N4.bin", "tables/mine.bin"):
        (np.outer(range(256), range(256)) | 1).astype("<u2").tofile(directory / name)
    (directory / "mine.v").write_text(
        "module mine(input signed [7:0] A, B, output signed [15:0] O); assign O = (A & -8'sd2) * B; endmodule"
    )


# Unsigned, with non-zero products for a zero operand, so that a padding cell would change a sum.
ASYMMETRIC_VERILOG = """
module asymmetric(input [7:0] A, B, output [15:0] O);
  assign O = A * (B | 8'd3) + 16'd5;
endmodule
"""
