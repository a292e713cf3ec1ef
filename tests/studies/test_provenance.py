"""A layer index, a network's hash and a report's command mean one thing everywhere."""

import hashlib
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import axtwin
from axtwin.cli import main

pytestmark = pytest.mark.xdist_group("campaigns")
SAMPLE = axtwin.load_data("sample").first(40)
PIXELS = np.random.default_rng(0).integers(0, 256, (8, 6, 6, 3), np.uint8)
UNSIGNED = np.outer(np.arange(256) & ~3, np.arange(256))


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class OutOfOrder(nn.Module):
    def __init__(self, is_opaque):
        super().__init__()
        self.unused = nn.Linear(5, 5)
        self.head = nn.Linear(64, 3)
        self.shared = nn.Conv2d(4, 4, 1)
        self.stem = nn.Conv2d(3, 4, 3)
        self.is_opaque = is_opaque

    def forward(self, inputs):
        if self.is_opaque and inputs.sum() < 0:
            inputs = -inputs
        return self.head(self.shared(self.shared(self.stem(inputs).relu()).relu()).flatten(1))


@pytest.mark.parametrize("is_opaque", [False, True])
def test_layer_index_is_execution_order(is_opaque):
    torch.manual_seed(0)
    network = axtwin.load_network(OutOfOrder(False), calibrate=PIXELS, min_agreement=0)
    model = OutOfOrder(is_opaque)
    for index, name in ((0, "stem"), (2, "shared"), (np.int64(3), "head")):
        assert network.get_weighted_layer(index).name.startswith(name)
        assert set(axtwin.inject(model, PIXELS, sample=3, layers=index)["layer"]) == {name}
        assert set(axtwin.inject(model, PIXELS, [(index, 0, 0)])["layer"]) == {name}
        for study in (
            axtwin.memory(model, PIXELS, 1e-3, "none", layers=index, trials=1),
            axtwin.crossbar(model, PIXELS, stuck_low_resistance=0.1, layers=index, trials=1),
        ):
            assert study.record.design.tensor_names == [f"{name}.weight", f"{name}.bias"]


def test_harden_takes_a_layer_index():
    result = axtwin.assess("lenet5", SAMPLE, 0, "1L2N", harden=1)
    assert {neuron.layer for neuron in result.hardening.neurons} == {"conv2"}


@pytest.mark.slow
def test_one_network_has_one_hash_and_every_report_gives_its_agreement():
    network = axtwin.load_network("lenet5", calibrate=SAMPLE)
    axtwin.save_network(network, "net.axt")
    expected = hashlib.sha256(Path("net.axt").read_bytes()).hexdigest()
    for result in (
        axtwin.assess("net.axt", SAMPLE, 0, "1L2N"),
        axtwin.sweep(network, SAMPLE, "1L2N"),
        axtwin.search("net.axt", SAMPLE, 0.5, "1L2N"),
        axtwin.inject("net.axt", SAMPLE, sample=2),
        axtwin.memory(network, SAMPLE, 1e-3, "none", trials=1),
        axtwin.crossbar("lenet5", SAMPLE, calibrate=SAMPLE),
    ):
        summary = result.summary()
        assert (summary["record"]["network_sha256"], summary["float_agreement"]) == (
            expected,
            network.float_agreement,
        )
        page = result._repr_html_()
        assert expected in page
        assert "agrees with the float one" in page


def drop_varying_keys(value):
    if isinstance(value, dict):
        return {
            key: drop_varying_keys(item) for key, item in value.items() if key not in ("seconds", "command")
        }
    return list(map(drop_varying_keys, value)) if isinstance(value, list) else value


def assert_command_repeats(directory, monkeypatch):
    monkeypatch.chdir(directory)
    expected = json.loads(Path("summary.json").read_text())
    words = shlex.split(expected["record"]["command"])
    if words[0].startswith("PYTHONPATH="):
        monkeypatch.syspath_prepend(words.pop(0).partition("=")[2])
    assert main(words[1:]) == 0
    assert drop_varying_keys(json.loads(Path("repeat/summary.json").read_text())) == drop_varying_keys(
        expected
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "assess lenet5 --layers 1 --multiplier table.npy=0.2 --operands offset --swap --suppress 3 --bits 7",
        "assess lenet5 --layers fc3 --fault-rate 0.1 --proxies 1KX5,table.npy --swap --harden fc3 --seed 2",
        "sweep lenet5 --multipliers 1L2N,table.npy=0.3 --baseline 0.5 --layers conv* --compensate sample",
        "search lenet5 --max-loss 0.4 --multipliers 1L2N,table.npy=0.3 --layers 1 --seed 3",
        "inject lenet5 --faults list.csv --mean -0.1",
        "inject nets:build --weights weights.pt --sample 9 --layers *.bias --fault-bits 28-30 --models all",
        "memory lenet5 --calibrate data.npz --ber 1e-3,1e-4 --protect none --trials 2",
        "crossbar lenet5 --stuck-low 0.01 --tile 64x32 --adc-bits 6 --trials 1",
    ],
)
def test_command_repeats_from_the_report_directory(command, monkeypatch):
    np.savez("data.npz", x=SAMPLE.images, y=SAMPLE.labels)
    np.save("table.npy", UNSIGNED)
    Path("list.csv").write_text("Layer,TensorIndex,Bit\nfc3,1,30\n")
    Path("nets.py").write_text(
        "from torch import nn\nbuild = lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 10))"
    )
    torch.save(nn.Sequential(nn.Flatten(), nn.Linear(784, 10)).state_dict(), "weights.pt")
    assert main([*command.split(), "--data", "data.npz", "--images", "2-37", "-o", "deep/out"]) == 0
    assert_command_repeats("deep/out", monkeypatch)


@pytest.mark.slow
def test_python_objects_are_stored_for_the_command(lenet5, monkeypatch):
    axtwin.inject(lenet5, "sample", [("fc3", (1, 0, 0, 2), 7, "stuck-at-1")], limit=9, output="first").save(
        "first"
    )
    axtwin.load_study("first").save("copy")
    assert_command_repeats("copy", monkeypatch)


def test_spiking_command_repeats(monkeypatch):
    axtwin.spiking(size=(16, 16), trials=np.int64(1), silent_outputs=3).save("out")
    assert_command_repeats("out", monkeypatch)
