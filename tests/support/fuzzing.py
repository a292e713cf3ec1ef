"""A mutation fuzzer for the file readers. `make fuzz` runs `python -m tests.support.fuzzing SECONDS`.

Each reader must return or raise `AxtwinError` within the time and memory limits. A network that loads must
also give equal outputs on the golden model and the emulator. Each case runs in its own process, so that a
crash is reported as a failure too.
"""

import gzip
import io
import itertools
import json
import logging
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import numpy as np
import onnx.parser
from PIL import Image

import axtwin
from axtwin.faults.models.list_files import read_faults
from axtwin.faults.models.parameters import ParameterResolver, StoredParameter
from axtwin.spec.overlay import read_manifest
from axtwin.spiking_network.chips import read_counts
from axtwin.spiking_network.network import SpikingNetwork
from axtwin.spiking_network.patterns import load_patterns
from axtwin.spiking_network.traces import read_traces
from axtwin.studies.assess.neuron_lists import read_neurons
from tests.support.paths import ROOT

STORED = ROOT / "tests/stored"
SHARED = ROOT.parent / "shared/data/networks"
TIMEOUT_SECONDS = 10  # per case
MAX_MEMORY_MIB = 1024  # per case, above the size of the process when it forks
BOUNDARY_INTEGERS = [0, 1, -1, 2, 3, 127, 128, 255, 256, 65536, 10**7, 2**31 - 1, 2**31, 2**32, 2**63, 10**30]
JSON_VALUES = [
    *BOUNDARY_INTEGERS,
    0.5,
    1.0,
    1e-40,
    1e300,
    float("nan"),
    float("inf"),
    None,
    True,
    "",
    "x",
    "1",
    [],
    {},
]
TOKENS = [
    b'"',
    b",",
    b";",
    b"\n",
    b"\r",
    b"\0",
    b"(",
    b"{",
    b"/*",
    b"-",
    b"e999",
    b"nan",
    b"\xff",
    b"%",
    b"\xc2\xb2",
]
ONNX = """
<ir_version: 8, opset_import: ["" : 17]>
net (float[1, 1, 6, 6] x) => (float[1, 2] y)
<float[2, 1, 2, 2] w = {1, -2, 3, 4, 5, 6, -7, 8}, float[2] b = {1, 2}, float[2, 2] d = {1, 2, 3, -4},
 int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}, int64[2] shape = {1, -1}> {
    padded = Pad(x, pads)
    c = Conv <strides = [1, 1], dilations = [1, 1], pads = [1, 0, 0, 1], group = 1> (padded, w, b)
    n = BatchNormalization(c, b, b, b, b)
    s = Sigmoid(n)
    m = Mul(n, s)
    p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (m)
    a = AveragePool <kernel_shape = [2, 2], pads = [1, 1, 0, 0]> (p)
    j = Concat <axis = 2> (a, p)
    g = GlobalAveragePool(j)
    f = Reshape(g, shape)
    y = Gemm <transB = 1> (f, d, b)
}
"""
C_MODEL = b"""uint16_t mul(int8_t A, int8_t B) { /* truncating */
  int16_t p = (A & 0xFC) * B; uint8_t low = p & 3u; p ^= low >> 1; p += (int8_t)A >> 7 & 0;
  return (int8_t)(A & ~3) * B + (p & 1); }
"""
TRACES = """chip,neuron,time,clock,integrate_q0,learn_q0
typical,,0,1.2,0,0
typical,,1e-9,0,1.2,0
typical,,2e-9,1.2,1.2,0
typical,,3e-9,0,0,1.2
die1,7,0,1.1,0,0
die1,7,1e-9,0,0.2,x
die1,7,2e-9,1.1,0,0
die1,7,3e-9,0,0,1.1
"""


def mutate_bytes(content, rng):
    """Apply a few random mutations, mostly in ASCII regions, which hold structure and not weights."""
    data = bytearray(content)
    is_ascii = np.frombuffer(content, np.uint8) < 128
    text_offsets = np.flatnonzero(np.convolve(is_ascii, np.ones(8), "same") == 8)
    for _ in range(rng.choice([1, 1, 2, 4])):
        offset = rng.choice(
            [
                rng.randrange(len(content)),
                rng.randrange(min(200, len(content))),
                *rng.choices(text_offsets, k=4),
            ]
        )
        number = rng.choice(BOUNDARY_INTEGERS)
        length = rng.choice([1, 2, 4, 16])
        match rng.randrange(8):
            case 0 | 1:
                data[offset : offset + 1] = [content[offset] ^ 1 << rng.randrange(8)]
            case 2 | 3:
                data[offset : offset + 1] = [number % 256]
            case 4:
                data[offset : offset + 4] = (number % 2**32).to_bytes(4, rng.choice(["little", "big"]))
            case 5:
                data[offset:offset] = rng.choice([str(number).encode(), *TOKENS])
            case 6:
                data[offset:offset] = data[offset : offset + length] * rng.choice([1, 3000])
            case _:
                del data[offset : offset + length if rng.random() < 0.8 else None]
    return bytes(data)


def mutate_tree(tree, rng):
    """Return `tree` as JSON with one value replaced, deleted or copied from another key."""

    def iter_slots(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from iter_slots(node[key])

    slots = list(iter_slots(tree))
    (node, key) = rng.choice(slots)
    (other, other_key) = rng.choice(slots)
    if rng.random() < 0.1:
        del node[key]
    else:
        node[key] = rng.choice([*JSON_VALUES, *[json.loads(json.dumps(other[other_key]))] * 8])
    return json.dumps(tree).encode()


def mutate_json(content, rng):
    return mutate_tree(json.loads(content), rng) if rng.random() < 0.8 else mutate_bytes(content, rng)


def mutate_network(content, rng):
    arrays = dict(np.load(io.BytesIO(content)))
    file = io.BytesIO()
    if rng.random() < 0.85:
        arrays["header"] = np.frombuffer(mutate_tree(json.loads(arrays["header"].tobytes()), rng), np.uint8)
    else:
        array = arrays[name := rng.choice(list(arrays))]
        arrays[name] = rng.choice(
            [
                array.T,
                array[:0],
                array[None],
                array * 0,
                ~array,
                array.astype(float),
                array.view(">" + array.dtype.str[1:]),
            ]
        )
    np.savez(file, **arrays)
    return file.getvalue()


def mutate_onnx(content, rng):
    model = onnx.load_from_string(content)
    lists = [entry.ints for node in model.graph.node for entry in node.attribute if entry.ints]
    lists += [
        values for entry in model.graph.initializer for values in (entry.dims, entry.int64_data) if values
    ]
    if rng.random() < 0.5:
        return mutate_bytes(content, rng)
    if rng.random() < 0.2:
        rng.choice(model.graph.input[0].type.tensor_type.shape.dim).dim_value = rng.choice(
            BOUNDARY_INTEGERS[:-2]
        )
    else:
        values = rng.choice(lists)
        values[rng.randrange(len(values))] = rng.choice(BOUNDARY_INTEGERS[:-2])
    return model.SerializeToString()


def run_network(path):
    pixels = np.arange(72, dtype=np.uint8).reshape(2, 6, 6, 1)
    network = axtwin.load_network(
        path, calibrate=pixels if path.name == "float.onnx" else None, min_agreement=0
    )
    if network.macs < 10**7 and network.neurons < 10**6:
        images = np.random.default_rng(0).integers(-128, 128, (1, *network.input.shape), np.int8)
        logits = (
            axtwin.run(network, images, "1KX5", backend=backend).logits for backend in ("golden", "emulator")
        )
        np.testing.assert_array_equal(*logits)
        json.dumps(axtwin.predict(network, limit=1).summary())


def build_cases():
    """Return (valid content, mutator, reader) by file name."""
    lenet5 = axtwin.load_network("lenet5")
    pixels = np.zeros((2, 28, 28), np.uint8)
    weights = [StoredParameter("conv.weight", "conv", "weight", np.zeros((4, 1, 3, 3), np.float32))]
    spiking = SpikingNetwork(load_patterns(None, 16))
    table = axtwin.MULTIPLIERS["mul8s_1L2N"].table.astype(np.int16)
    rows = [",".join(map(str, row)) for row in table.tolist()]
    idx = b"\0\0\x08\x03" + np.array(pixels.shape, ">u4").tobytes() + pixels.tobytes()

    def save_to_bytes(save):
        save(file := io.BytesIO())
        return file.getvalue()

    def classify(path):
        axtwin.run(lenet5, path, backend="golden", limit=2)

    def read_stored(name):
        return (STORED / name).read_bytes()

    def run_plan(path):
        axtwin.run(lenet5, pixels, plan=path)

    binary_cases = {
        "t10k-images-idx3-ubyte": (idx, classify),
        "t10k-images-idx3-ubyte.gz": (gzip.compress(idx, mtime=0), classify),
        "a.npy": (save_to_bytes(lambda file: np.save(file, pixels)), classify),
        "a.npz": (save_to_bytes(lambda file: np.savez(file, x=pixels, y=[1, 2])), classify),
        "a.bin": (bytes(2 * 3073), lambda path: axtwin.load_data(path).arranged((32, 32, 3))),
        "a.bmp": (save_to_bytes(lambda file: Image.fromarray(pixels[0]).save(file, "bmp")), classify),
        "m.txt": ("\n".join(rows).encode(), axtwin.load_multiplier),
        "m.h": (f"int16_t lut[256][256] = {{{','.join(rows)}}};".encode(), axtwin.load_multiplier),
        "m.npy": (save_to_bytes(lambda file: np.save(file, table)), axtwin.load_multiplier),
        "m.c": (C_MODEL, axtwin.load_multiplier),
        "faults.csv": (
            b'Layer,TensorIndex,Bit,Model\nconv,"(3, 0, 2, 1)",30,\n0,17,2,double-stuck-at-1\n',
            lambda path: read_faults(path, ParameterResolver(weights, ["conv"])).compute_words(weights),
        ),
        "neurons.csv": (
            b"layer,row,column,channel\nconv2,1,2,3\nfc1,,,7\n",
            lambda path: read_neurons(path, lenet5),
        ),
        "counts.csv": (
            b"chip,variation,integrate,learn,neurons\na,0.1,3,1,20\nb,5%,0,0,20\n",
            lambda path: read_counts(path, spiking).to_record(),
        ),
        "traces.csv": (TRACES.encode(), lambda path: read_traces(path).to_record()),
    }
    if SHARED.is_dir():
        for name in ("kws_dscnn_int8.tflite", "mnist-12-int8.onnx"):
            binary_cases[name] = (SHARED / name).read_bytes(), run_network
    return {name: (content, mutate_bytes, read) for name, (content, read) in binary_cases.items()} | {
        "a.axt": (read_stored("every_layer_v1.axt"), mutate_network, run_network),
        "float.onnx": (onnx.parser.parse_model(ONNX).SerializeToString(), mutate_onnx, run_network),
        "plan.json": (read_stored("plan_v1/plan.json"), mutate_json, run_plan),
        "board.json": (
            read_stored("board_v1.json"),
            mutate_json,
            lambda path: axtwin.predict(lenet5, axtwin.configure(board=path), limit=1),
        ),
        "z2.json": (
            read_stored("bitstream_v1/z2.json"),
            mutate_json,
            lambda path: read_manifest(path.with_suffix(".bit")),
        ),
    }


def run_case(read, path):
    """Call `read(path)` in a child process. Return a description of the failure, or a false value."""
    read_descriptor, write_descriptor = os.pipe()
    if not (child_pid := os.fork()):
        try:
            size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (size + (MAX_MEMORY_MIB << 20),) * 2)
            signal.alarm(TIMEOUT_SECONDS)
            read(path)
        except BaseException as error:
            causes = itertools.takewhile(
                bool, itertools.accumulate(range(9), lambda cause, _: cause.__cause__, initial=error)
            )
            if not isinstance(error, axtwin.AxtwinError) or any(
                isinstance(cause, MemoryError) for cause in causes
            ):
                frames = traceback.extract_tb(error.__traceback__)
                product_frames = [frame for frame in frames if "/axtwin/" in frame.filename] or frames
                os.write(
                    write_descriptor,
                    f"{Path(product_frames[-1].filename).name}:{product_frames[-1].lineno} {error!r}"[
                        :300
                    ].encode(),
                )
        os._exit(0)
    os.close(write_descriptor)
    with os.fdopen(read_descriptor) as pipe:
        text = pipe.read()
        status = os.waitpid(child_pid, 0)[1]
    return text or (status and signal.Signals(status & 127).name)


def run_fuzzer(seeds, output_directory, file_names=()):
    """Yield a description of each failure, and copy its input file to `output_directory`."""
    logging.disable()
    warnings.simplefilter("ignore")
    os.environ["TQDM_DISABLE"] = "1"
    selected_cases = {
        name: case for name, case in build_cases().items() if name in file_names or not file_names
    }
    with tempfile.TemporaryDirectory() as directory:
        for stored_name in ("plan_v1", "bitstream_v1"):
            shutil.copytree(STORED / stored_name, directory, dirs_exist_ok=True)
        for name, (content, _, read) in selected_cases.items():
            Path(directory, name).write_bytes(content)
            read(Path(directory, name))  # valid files must load; this also loads the kernels
        for seed, (name, (content, mutate, read)) in (
            (seed, case) for seed in seeds for case in selected_cases.items()
        ):
            (path := Path(directory, name)).write_bytes(mutate(content, random.Random(f"{name}{seed}")))
            if failure := run_case(read, path):
                Path(output_directory, str(seed)).mkdir(parents=True, exist_ok=True)
                yield f"{shutil.copy(path, Path(output_directory, str(seed)))}: {failure}"


if __name__ == "__main__":
    seeds = itertools.count(first_seed := int(os.environ.get("SEED", 1)))
    deadline = time.monotonic() + float(sys.argv[1])
    failures = [
        print(failure, flush=True)
        for failure in run_fuzzer(
            itertools.takewhile(lambda _: time.monotonic() < deadline, seeds),
            ROOT / "build/fuzz",
            sys.argv[2:],
        )
    ]
    print(f"{len(failures)} findings in {next(seeds) - first_seed - 1:,} files of each kind")
    sys.exit(bool(failures))
