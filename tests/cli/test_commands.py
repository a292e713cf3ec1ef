"""The commands' results and error messages."""

import json
import subprocess
import sys

import numpy as np
import pytest

import axtwin
from axtwin.cli import main

RUN = "run lenet5 --data sample --limit 6"
ASSESS = "assess lenet5 --data sample --limit 6 -o out"


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_json(capsys):
    def call(command):
        assert main([*command.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return call


@pytest.mark.slow
@pytest.mark.xdist_group("rtl3")
def test_every_backend_saves_the_same_logits(run_json, lenet5):
    faults = {"fault_rate": 0.01, "fault_bits": [0, 5, 6], "seed": 4}
    expected = axtwin.run(
        lenet5, "sample", "mul8s_1KX5", suppress=0x30, layers=["conv2", "fc3"], limit=6, **faults
    )
    for backend in ("emulator", "golden", "rtl"):
        result = run_json(
            f"{RUN} --multiplier mul8s_1KX5 --suppress 0x30 --layers conv2,4 "
            "--fault-rate 0.01 --fault-bits 0,5-6 --seed 4 "
            f"--backend {backend} --array 3 --logits l.npy"
        )
        np.testing.assert_array_equal(np.load("l.npy"), expected.logits, strict=True)
        assert (result["images"], result["correct"]) == (6, expected.correct)
    assert result["utilisation"] == 6 * 416_520 / (9 * result["cycles"])


def test_assess(run_json, tmp_path):
    result = run_json(f"{ASSESS} --layer 1 --multiplier mul8s_1L12")
    for key, command in (("golden_accuracy", RUN), ("accuracy", f"{RUN} --layers 1 --multiplier 1L12")):
        assert result[key] == run_json(command)["accuracy"]
    rates = {layer["name"]: layer["bit_flip_rate"] for layer in result["layers"]}
    assert list(rates) == ["conv1", "pool1", "conv2", "pool2", "fc1", "fc2", "fc3"]
    assert rates["pool1"] == 0 < rates["conv2"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == (
        ".lock assessed.axt assessed.json confusion.csv critical_neurons.csv "
        "neurons.csv report.html summary.json".split()
    )


def test_compiled_file_stores_its_preprocessing(run_json):
    run_json("compile lenet5 --divide 100 --mean 0.2 -o a.axt")
    assert (
        axtwin.load_network("a.axt").preprocessing
        == axtwin.load_network("lenet5", divide=100, mean=0.2).preprocessing
    )
    assert run_json("inspect a.axt")["macs"] == 416_520


def test_model_output_does_not_corrupt_json(run_json, tmp_path):
    source = "from torch.nn import *\nbuild = lambda: print('hi') or Sequential(Flatten(), Linear(784, 10))"
    (tmp_path / "chatty.py").write_text(source)
    assert run_json("inspect chatty:build --calibrate sample")["macs"] == 7840


def test_multipliers(run_json, capsys):
    assert [row["name"] for row in run_json("multipliers")["multipliers"]] == list(axtwin.MULTIPLIERS)
    main(["multipliers"])
    row = next(line for line in capsys.readouterr().out.splitlines() if "1L2N" in line)
    assert row.split() == "mul8s_1L2N 0.5187 2.6596 27.44 75,676.6 437.31 0.126 284.9 signed A".split()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (f"{RUN} --multiplier mul8s_1L2X", ["unknown multiplier 'mul8s_1L2X'", "mul8s_1KV6", "mul8s_1L12"]),
        (f"{RUN} --layers conv9", ["unknown layer 'conv9'", "conv1 (0)", "fc3 (4)"]),
        (f"{ASSESS} --multiplier 1L2N --layer 5", ["unknown layer '5'", "fc3 (4)"]),
        (f"{ASSESS} --multiplier 1L2N --layer pool1", ["has no multiplier", "conv2 (1)"]),
        (f"{ASSESS} --layer 0", ["--multiplier", "--suppress"]),
        (f"{ASSESS} --layer 0 --suppress 3 --threshold 7", ["from 0 to 1"]),
        (f"{ASSESS} --fault-rate 10", ["must be in [1e-6, 0.5]"]),
        (f"{ASSESS} --fault-rate 0.1 --fault-bits 4-8", ["from 0 to 7"]),
        (f"{ASSESS} --fault-rate 0.1 --trials 0", ["from 1 to"]),
        (f"{ASSESS} --fault-rate 0.1 --multiplier 1L2N", ["give it alone", "--proxies"]),
        (f"{ASSESS} --fault-rate 0.1 --harden conv3", ["unknown layer or file", "conv2", "FILE.csv"]),
        (f"{ASSESS} --multiplier 1L2N --trials 3", ["no fault rate"]),
        (f"{RUN} --target weights", ["no fault rate"]),
        (f"{RUN} --suppress 0x10000", ["16 bits"]),
        (f"{RUN} --backend fpga", ["unknown backend 'fpga'", "emulator, golden, rtl"]),
        (f"{RUN} --array 33", ["from 2 to 32"]),
        (f"{RUN} --limit 0", ["at least 1"]),
        (f"{RUN} --mean 1,2", ["2 values for images of 1 channel"]),
        (f"{RUN} --std 0", ["must be positive"]),
        (f"{RUN} --logits .", ["is a directory"]),
        ("run lenet5 --data gone.npz", ["gone.npz does not exist", "sample"]),
        ("run lenet5 --data .", ["no test images", "sample"]),
        ("run gone.axt --data sample", ["gone.axt does not exist", "lenet5"]),
        ("run lenet --data sample", ["unknown network 'lenet'", "Did you mean lenet5"]),
        ("inspect gone:build --calibrate sample", ["No module named 'gone'"]),
        ("inspect gone:build", ["--calibrate"]),
        ("inspect lenet5 --calibrate sample --weights gone.safetensors", ["gone.safetensors does not exist"]),
        ("hw verilog --array 1 -o a.v", ["from 2 to 32"]),
    ],
)
def test_invalid_input_prints_one_line_with_cause_and_choices(command, words, capsys, tmp_path):
    assert main([*command.split(), "--json"]) == 1
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert [word for word in words if word not in output.err] == []
    assert not list(tmp_path.iterdir())


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_help_does_not_import_numpy():
    result = run_python(
        "import sys; sys.modules['numpy'] = None; from axtwin.cli import main; main(['run', '--help'])"
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "axtwin run lenet5" in result.stdout


@pytest.mark.slow
def test_the_light_install_assesses_and_names_the_extra_for_the_rest(tmp_path):
    light = "import sys; sys.modules.update(dict.fromkeys(['numba', 'torch', 'amaranth', 'safetensors']))\n"
    light += "import axtwin.driver; from axtwin.cli import main; sys.exit(main({!r}.split()))"
    assert run_python(light.format(f"{ASSESS} --layer 0 --multiplier 1L2N --backend golden")).returncode == 0
    assert (tmp_path / "out/report.html").exists()
    for command, extra in (
        (RUN, "emulator"),
        (f"{RUN} --backend rtl", "rtl"),
        (f"{RUN} --calibrate sample", "torch"),
    ):
        assert f"pip install 'axtwin[{extra}]'" in run_python(light.format(command)).stderr
