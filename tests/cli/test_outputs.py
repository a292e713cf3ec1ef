"""What commands write: nothing is lost or mixed up, and users' text stays text."""

import csv
import html.parser
import json
import resource
import shlex
import signal
import subprocess
import sys
import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import axtwin
from axtwin.cli import main
from axtwin.common.atomic_write import publish_files, replace_atomically

ASSESS = "assess lenet5 --data sample --limit 6 --layer 0 --backend golden -o out --multiplier"
NAMES = ["=1+1", "<img src=\"x\" onerror='alert(1)'>", '"a, b" $\\frac$ %d {{7*7}} `id`']


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_files(directory):
    return {
        path.name: path.read_bytes()
        for path in directory.iterdir()
        if path.is_file() and path.name != ".lock"
    }


def start_command(line, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "axtwin.cli", *line.split()], stderr=subprocess.PIPE, text=True, **options
    )


def test_failed_write_keeps_the_previous_file(tmp_path):
    def write_half():
        with replace_atomically(tmp_path / "kept") as temporary_path:
            temporary_path.write_text("half")
            raise OSError("disk full")

    (tmp_path / "kept").write_text("old")
    with pytest.raises(axtwin.AxtwinError, match="kept: disk full"):
        write_half()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "old")]


@pytest.mark.slow
def test_replaced_results_are_backed_up(tmp_path, caplog):
    output_directory = tmp_path / "out"
    main(f"{ASSESS} 1L2N".split())
    first = read_files(output_directory)
    main(f"{ASSESS} 1L2N".split())
    assert (read_files(output_directory), (output_directory / "earlier").exists()) == (first, False)
    main(f"{ASSESS} 1KVA".split())
    assert read_files(output_directory / "earlier/1") == first != read_files(output_directory)
    assert "now in out/earlier/1" in caplog.text


@pytest.mark.slow
def test_full_disk_keeps_previous_results(tmp_path):
    main(f"{ASSESS} 1L2N".split())
    before = read_files(tmp_path / "out")
    process = start_command(
        f"{ASSESS} 1KVA", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5,) * 2)
    )
    assert process.communicate()[1].endswith("axtwin: error: cannot write out: File too large\n")
    assert read_files(tmp_path / "out") == before
    assert {path.name for path in Path("out").iterdir()} == {*before, ".lock"}


def test_concurrent_file_sets_do_not_interleave(tmp_path):
    def generate_slowly(index):
        time.sleep(0.002)
        yield b"%d" % index

    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(
                lambda index: publish_files("out", {name: generate_slowly(index) for name in "abc"}), range(8)
            )
        )
    sets = [read_files(directory) for directory in (tmp_path / "out", *tmp_path.glob("out/earlier/*"))]
    assert sorted(tuple(files.values()) for files in sets) == [(b"%d" % index,) * 3 for index in range(8)]


def test_campaign_directory_is_exclusive_and_its_record_is_checksummed(tmp_path, capsys):
    axtwin.spiking(size=16, trials=1, output="out")
    before = read_files(tmp_path / "out")
    for line in (f"{ASSESS} 1L2N", "sweep lenet5 --data sample -o out", "hw project -o out"):
        assert main(line.split()) == 1
        assert "out already contains a campaign" in capsys.readouterr().err
    assert read_files(tmp_path / "out") == before
    (tmp_path / "out/campaign.json").write_bytes(
        before["campaign.json"].replace(b'"match": 0.7', b'"match": 0.6')
    )
    with pytest.raises(axtwin.AxtwinError, match="checksum mismatch"):
        axtwin.load_study("out")


def test_command_does_not_overwrite_its_input(lenet5, capsys, caplog):
    np.save("x.npy", pixels := np.zeros((2, 28, 28), np.uint8))
    assert main("run lenet5 --data x.npy --logits ./x.npy".split()) == 1
    assert "this command reads it" in capsys.readouterr().err
    np.testing.assert_array_equal(np.load("x.npy"), pixels, strict=True)
    assert [main("compile lenet5 -o a.axt".split()) for _ in range(2)] == [0, 0]
    assert caplog.text.count("a.axt exists, and will be replaced") == 1


@pytest.mark.slow
def test_sigterm_ends_a_command_as_an_interrupt_does(tmp_path):
    process = start_command("spiking --size 16 --table --trials 500 -o out")
    while not (tmp_path / "out/campaign.json").exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal.SIGTERM)
    assert (process.communicate()[1].endswith("axtwin: interrupted\n"), process.returncode) == (True, 130)


class PageParser(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.text = ""
        self.attributes = set()
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def special_names():
    torch.manual_seed(0)
    layers = {
        NAMES[0]: nn.Conv2d(1, 2, 3),
        NAMES[1]: nn.Conv2d(2, 2, 3),
        "flat": nn.Flatten(),
        NAMES[2]: nn.Linear(8, 3),
    }
    model = nn.Sequential(OrderedDict(layers))
    pixels = np.random.default_rng(0).integers(0, 256, (20, 6, 6), np.uint8)
    data = axtwin.load_data(pixels)
    data.name = NAMES[1]
    network = axtwin.load_network(nn.Sequential(*model), calibrate=pixels)
    renamed = tuple(replace(layer, name=name) for layer, name in zip(network.layers, NAMES, strict=True))
    return model, replace(network, name=NAMES[2], layers=renamed), data


STUDIES = {
    "assess": lambda _, network, data: axtwin.assess(
        network, data, fault_rate=0.1, proxies=False, harden=NAMES[1]
    ),
    "sweep": lambda _, network, data: axtwin.sweep(network, data, ["1L2N"], fine=True),
    "search": lambda _, network, data: axtwin.search(network, data, 0.5, ["1L2N"]),
    "inject": lambda model, _, data: axtwin.inject(model, data, sample=90),
    "crossbar": lambda model, _, data: axtwin.crossbar(
        model, data, preset="measured", by_layer=True, trials=2
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES)
def test_special_characters_in_names_are_escaped(study, special_names, tmp_path):
    result = STUDIES[study](*special_names)
    page = PageParser(result.save("out").read_text())
    assert [name for name in NAMES if name not in page.text or name not in str(result)] == []
    assert "onerror" not in page.attributes
    cells = {cell for path in tmp_path.glob("out/*.csv") for row in csv.reader(path.open()) for cell in row}
    assert {"'=1+1", *NAMES[1:]} <= cells
    assert [cell for cell in cells if cell.startswith("=")] == []


@pytest.mark.slow
def test_report_command_quotes_special_characters(special_names, monkeypatch):
    _, network, data = special_names
    result = axtwin.assess(network, data, NAMES, "1L2N", harden=[(NAMES[0], 0, 0, 0), (NAMES[2], 0, 0, 1)])
    monkeypatch.chdir(result.save("out").parent)
    np.save("x.npy", data.images)
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {result.record.command}"], text=True).split(
        "\0"
    )[:-1]
    assert words == shlex.split(result.record.command)
    assert main([word.replace("DATA", "x.npy") for word in words[1:]]) == 0
    repeated = json.loads(Path("repeat/summary.json").read_text())
    assert [repeated[key] for key in ("plan", "hardening")] == [
        json.loads(json.dumps(result.summary()[key])) for key in ("plan", "hardening")
    ]


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("run lenet5 --data x_test.npy --logits y_test.npy", "y_test.npy"),
        ("run lenet5 --data sample --limit 2 --plan plan.json --logits table.npy", "table.npy"),
        ("run lenet5 --data sample --limit 2 --multiplier table.npy=0.3 --logits link.npy", "table.npy"),
        ("compile lenet5 --multiplier 1L2N --compensate x_test.npy -o y_test.npy", "y_test.npy"),
        ("assess lenet5 --data sample --limit 2 --plan out/assessed.json -o out", "out/assessed.json"),
    ],
)
def test_no_output_replaces_an_input(line, path, capsys):
    np.save("x_test.npy", np.zeros((2, 28, 28), np.uint8))
    np.save("y_test.npy", np.arange(2))
    np.save("table.npy", axtwin.MULTIPLIERS["mul8s_1L2N"].table)
    Path("link.npy").symlink_to("table.npy")
    Path("out").mkdir()
    Path("plan.json").write_text('{"*": "table.npy"}')
    Path("out/assessed.json").write_text('{"*": "1L2N"}')
    before = Path(path).read_bytes()
    assert main(line.split()) == 1
    assert "this command reads it" in capsys.readouterr().err
    assert Path(path).read_bytes() == before


@pytest.mark.slow
def test_interrupt_ends_a_campaign_quickly_and_a_pipe_gets_no_progress_bar(tmp_path):
    process = start_command("inject lenet5 --data sample --sample 60000 -o out")
    while not (tmp_path / "out/campaign.json").exists():
        assert process.poll() is None
        time.sleep(0.01)
    time.sleep(2)
    process.send_signal(signal.SIGINT)
    # Its tasks take over 30 s, so this bound is no test of speed.
    _, messages = process.communicate(timeout=10)
    assert (process.returncode, messages.strip()) in ((130, "axtwin: interrupted"), (130, ""))
