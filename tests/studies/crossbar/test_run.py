"""Whole crossbar studies."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch

import axtwin
from axtwin.faults.crossbar.config import CrossbarConfig
from axtwin.studies.crossbar.options import CrossbarOptions
from tests.support.campaigns import assert_option_error, run_json_command

pytestmark = pytest.mark.xdist_group("campaigns")


def test_option_defaults_equal_the_configuration_defaults():
    options = CrossbarOptions("lenet5", "sample")
    defaults = {name: getattr(options, name) for name in ("conductance", "tile", "voltage")}
    assert CrossbarConfig(**defaults, variation=options.cell_variation) == CrossbarConfig()


@pytest.mark.slow
def test_sweep_by_layer_escapes_layer_names(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("odd.py").write_text(
        "from torch import nn\nnet = nn.Sequential()\nnet.add_module('=<b>$x^$', nn.Linear(3, 4))\n"
        "net.add_module('last', nn.Linear(4, 3))\n"
    )
    np.save("x.npy", np.random.default_rng(0).integers(256, size=(9, 3)).astype(np.uint8))
    summary = run_json_command(capsys, "crossbar odd:net --data x.npy --sweep --by-layer --trials 2 -o out")
    assert (summary["golden_accuracy"], summary["accuracy"], summary["cells"]) == (None, None, 62)
    assert [result["layer"] for result in summary["results"][1::24]] == [None, "=<b>$x^$", "last"]
    assert "=<b>" not in (page := Path("out/report.html").read_text())
    assert page.count("<img") == 4
    with Path("out/results.csv").open() as file:
        assert {row["layer"] for row in csv.DictReader(file)} == {"", "'=<b>$x^$", "last"}
    assert "20% at low resistance, 10% at high resistance, in last" in Path("out/confusion.csv").read_text()


def test_unmapped_matrix_is_named_in_a_warning():
    class AttentionModel(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = torch.nn.MultiheadAttention(4, 2, batch_first=True)
            self.last = torch.nn.Linear(4, 3)

        def forward(self, rows):
            return self.last(self.attention(*[rows.reshape(-1, 2, 4)] * 3)[0].mean(1))

    (warning,) = axtwin.crossbar(AttentionModel(), np.eye(8), divide=1).record.warnings
    assert "attention.in_proj_weight" in warning


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--stuck-low 1.75 --stuck-high 9.04", "0.02 is 2%"),
        ("--stuck-low 0.1,0.2 --stuck-high 0,0.1,0.2", "got 2 and 3 values"),
        ("--stuck-low 0.5 --by-count", "non-negative integers"),
        ("--stuck-low 313 --by-count --by-layer", "313 stuck cells in conv1, with only 312"),
        ("--sweep --stuck-low 0.1", "give one of"),
        ("--preset paper", "unknown preset"),
        ("--by-layer", "no cell is stuck"),
        ("--conductance 1e4,1e6", "unlike resistances"),
        ("--levels 1", "--levels must be"),
        ("--tile 0", "--tile must be"),
        ("--adc-range 1e-3", "goes with --adc-bits"),
        ("--dac-bits 0", "from 2 to 24"),
    ],
)
def test_invalid_option_is_reported_and_writes_nothing(options, message, tmp_path, capsys):
    assert_option_error("crossbar", options, message, tmp_path, capsys)
