"""Small files that request excessive resources. Each runs in a command with memory and CPU limits."""

import gzip
import os
import resource
import subprocess
import sys
import zipfile

import numpy as np
import onnx.parser
import pytest

from tests.support.fuzzing import ONNX
from tests.support.litert_reference import TfliteBuilder

MAX_CPU_SECONDS = 20
MAX_MEMORY_BYTES = 2**30
CLASSIFY = "run lenet5 --backend golden --data"
IMPORT = "inspect --calibrate x.npy"


def run_limited_command(line, directory):
    def set_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))

    np.save(directory / "x.npy", np.arange(72, dtype=np.uint8).reshape(2, 6, 6))
    return subprocess.run(
        [sys.executable, "-m", "axtwin.cli", *line.split()],
        cwd=directory,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # each thread allocates buffers
        preexec_fn=set_limits,
        capture_output=True,
        text=True,
    )


def make_oversized_zip_writer(name, size):
    """Return a writer of a zip whose central directory declares `size` bytes for the member `name`."""

    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(name, b"")
            archive.getinfo(name).file_size = size

    return write


def make_sparse_writer(size):
    return lambda path: (path.touch(), os.truncate(path, size))


def make_onnx_writer(old, new):
    assert old in ONNX
    return lambda path: onnx.save(onnx.parser.parse_model(ONNX.replace(old, new)), path)


def make_chain_writer(operator, length):
    steps = "".join(f"x{index + 1} = {operator.replace('#', f'x{index}')}\n" for index in range(length))
    return make_onnx_writer("padded = Pad(x, pads)", f"x0 = Relu(x)\n{steps}padded = Pad(x{length}, pads)")


def format_constant(*values):
    return f"Constant <value = int64[{len(values)}] {{{str(values)[1:-1]}}}> ()"


def write_tile_model(path):
    model = TfliteBuilder()
    source = model.add_tensor((1, 6, 6, 1), np.float32)
    multiples = model.add_constant(np.int32([1, 9000, 9000, 1]))
    model.add_operator("TILE", [source, multiples], model.add_tensor((1, 6, 6, 1), np.float32))
    path.write_bytes(model.to_bytes())


def encode_idx_header(*shape):
    return b"\0\0\x08\x03" + np.array(shape, ">u4").tobytes()


REJECTED_FILES = {
    "unpacks.axt": ("inspect", make_oversized_zip_writer("array0.npy", 2**40), "more than 2 GiB"),
    "header.axt": ("inspect", make_oversized_zip_writer("header.npy", 2**30), "larger than 16 MiB"),
    "unpacks.npz": (CLASSIFY, make_oversized_zip_writer("x.npy", 2**40), "over 32 GiB"),
    "large-idx3.gz": (CLASSIFY, gzip.compress(encode_idx_header(2**31, 28, 28)), "larger than 2 GiB"),
    "endless-idx3.gz": (
        CLASSIFY,
        gzip.compress(encode_idx_header(1, 28, 28)) + gzip.compress(bytes(2**24)) * 200,
        "more follow",
    ),
    "wide.pgm": (CLASSIFY, b"P5 60000 60000 255\n", "decompression bomb"),
    "deep.json": ("inspect lenet5 --plan", b"[" * 2**21, "recursion|overflow"),
    "large.json": ("inspect lenet5 --board", make_sparse_writer(2**32), "larger than 4 MiB"),
    "large.csv": (
        "assess lenet5 --data sample --bits 4 -o out --harden",
        make_sparse_writer(2**32),
        "larger than 512 MiB",
    ),
    "line.csv": (
        "assess lenet5 --data sample --bits 4 -o out --harden",
        make_sparse_writer(2**29),
        "a line of",
    ),
    "large.txt": ("multipliers", make_sparse_writer(2**32), "larger than 16 MiB"),
    "cells.txt": ("multipliers", b"1\n" * 2**23, "more than 262,144 values"),
    "comments.h": ("multipliers", b"/* " * 2**22, "no complete C array"),
    "arrays.h": ("multipliers", b"={" * 2**22, "no complete C array"),
    "long.c": ("multipliers", b"int f(int A, int B) {" + b"A = B;" * 2**20, "KiB of code"),
    "deep.c": (
        "multipliers",
        b"int f(int A, int B) { return " + b"~" * 2**17 + b"A; }",
        "recursion|overflow",
    ),
    "variables.c": (
        "multipliers",
        b"int f(int A, int B) {" + b"".join(b"long v%d = A;" % index for index in range(9000)) + b"}",
        "1,500 variables",
    ),
    "pad.onnx": (
        IMPORT,
        make_onnx_writer("{0, 0, 1, 1,", "{0, 0, 2147483648, 1,"),
        "Pad with a result of more",
    ),
    "stride.onnx": (
        IMPORT,
        make_onnx_writer("strides = [2, 2]", "strides = [99999, 99999], pads = [0, 0, 99999, 99999]"),
        "spans more than",
    ),
    "tile.onnx": (
        IMPORT,
        make_onnx_writer(
            "padded = Pad(x, pads)", f"n0 = {format_constant(1, 1, 9999, 9999)} padded = Tile(x, n0)"
        ),
        "Tile with a result of more",
    ),
    "constant.onnx": (
        IMPORT,
        make_onnx_writer(
            "padded = Pad(x, pads)",
            f"n0 = {format_constant(99999, 99999)} z = ConstantOfShape(n0) padded = Add(x, z)",
        ),
        "ConstantOfShape with a result of more",
    ),
    "deep.onnx": (IMPORT, make_chain_writer("Relu(#)", 20_000), "more than 20,000 operators"),
    "concat.onnx": (
        IMPORT,
        make_onnx_writer("pads = [1, 1, 0, 0]", "pads = [1, 1, 0, 128]"),
        "differ in shape",
    ),
    "type.onnx": (
        IMPORT,
        make_onnx_writer("float[1, 1, 6, 6] x", "seq(float[1]) x"),
        "free|damaged|do not fit",
    ),
    "tile.tflite": (IMPORT, write_tile_model, "TILE with a result of more"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REJECTED_FILES)
def test_file_exceeding_a_limit_is_rejected_within_resource_limits(name, tmp_path):
    line, content, causes = REJECTED_FILES[name]
    content(tmp_path / name) if callable(content) else (tmp_path / name).write_bytes(content)
    result = run_limited_command(f"{line} {name}", tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert any(cause in result.stderr for cause in causes.split("|")), result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operator", "length"), [("Mul(#, #)", 60), ("MaxPool <kernel_shape = [1, 1]> (#)", 300)]
)
def test_deep_network_imports_within_resource_limits(operator, length, tmp_path):
    make_chain_writer(operator, length)(tmp_path / "deep.onnx")
    result = run_limited_command(f"{IMPORT} deep.onnx", tmp_path)
    assert result.returncode == 0, result.stderr
