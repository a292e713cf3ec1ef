"""Every reader rejects corrupt or mislabelled files with a one-line error."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import axtwin
from axtwin import AxtwinError, load_network
from tests.support.paths import ROOT
from tests.support.pickles import Trap


def load_weights(path):
    return load_network("lenet5", weights=path, calibrate="sample")


def classify(path):
    return axtwin.run("lenet5", path)


READERS = {
    **dict.fromkeys(
        ["a.npz", "a.npy", "t10k-images-idx3-ubyte", "t10k-images-idx3-ubyte.gz", "a.bin", "a.png"], classify
    ),
    **dict.fromkeys(["a.axt", "a.tflite", "a.onnx"], load_network),
    **dict.fromkeys(["a.safetensors", "a.pt"], load_weights),
    **dict.fromkeys(["m.bin", "m.npy", "m.h", "m.txt", "m.c"], axtwin.load_multiplier),
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(
    "content", [b"", b"some text\n" * 9, pickle.dumps(Trap(), 2), b"\0\0\x08\x03" * 9], ids=range(4)
)
def test_wrong_format_error_names_the_file(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(AxtwinError, match=f"^[^\n]*{name}[^\n]*$"):
        READERS[name](tmp_path / name)


@pytest.mark.parametrize(
    "name",
    [
        "networks/kws_dscnn_int8.tflite",
        "networks/mnist-12-int8.onnx",
        "networks/lenet_upv.safetensors",
        "kws/kws01_test.npz",
        "cifar10/train_first_2000.bin",
        "mnist/t10k-images-idx3-ubyte.gz",
    ],
)
def test_truncation_error_names_the_file(shared, tmp_path, name):
    content = (shared / name).read_bytes()
    path = tmp_path / Path(name).name
    for length in (9, 100, len(content) // 3, len(content) - 1000, len(content) - 20):
        path.write_bytes(content[:length])
        with pytest.raises(AxtwinError, match=f"^[^\n]*{path.name}[^\n]*$"):
            READERS.get(f"a{path.suffix}", classify)(path)


@pytest.mark.slow
def test_fuzzer_reports_no_failures(tmp_path):
    """Run it in a separate process, because it forks."""
    script = (
        "import sys; from tests.support.fuzzing import run_fuzzer; "
        "print(*run_fuzzer(range(6), sys.argv[1]), sep='\\n')"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=ROOT, text=True) == "\n"
