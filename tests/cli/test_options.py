"""An option has one name and one meaning, in every command and in Python."""

import argparse
import inspect
import json
import shlex
from collections import defaultdict

import numpy as np
import pytest
import torch
from torch import nn

import axtwin
from axtwin.cli import main
from axtwin.cli.parser import build_parser, parse_arguments
from axtwin.spec.circuit import PeKind

STUDIES = ("run", "assess", "sweep", "search", "inject", "memory", "crossbar", "spiking", "train", "demo")
# In Python these go to `load_multiplier`, `configure`, a board or the result.
COMMAND_LINE_OPTIONS = {
    *"help json layout sign_magnitude swap bitstream simulate output plot_format".split(),
    *"board pe injector lanes exact_multipliers".split(),
}


def iter_parsers(parser=None):
    parser = parser or build_parser()
    yield parser
    for action in parser._actions:
        for subparser in action.choices.values() if isinstance(action, argparse._SubParsersAction) else ():
            yield from iter_parsers(subparser)


PARSERS = {parser.prog.removeprefix("axtwin "): parser for parser in iter_parsers()}


@pytest.mark.parametrize("name", PARSERS)
def test_help_shows_an_example_of_that_command(name):
    example = PARSERS[name].format_help().splitlines()[-1].strip()
    assert example.startswith(PARSERS[name].prog)
    parse_arguments(shlex.split(example)[1:])


def test_flag_has_one_value_type_and_one_keyword():
    lists = {"parse_floats": "float", "parse_integers": "int", "parse_names": "str"}
    meanings = defaultdict(set)
    for action in (action for parser in PARSERS.values() for action in parser._actions):
        kind = "switch" if action.nargs == 0 else getattr(action.type, "__name__", "str")
        for flag in action.option_strings:
            meanings[flag].add((action.dest.removesuffix("s"), lists.get(kind, kind)))
    assert {flag: variants for flag, variants in meanings.items() if len(variants) > 1} == {}


@pytest.mark.parametrize("name", STUDIES)
def test_each_option_is_a_keyword_of_the_python_function(name):
    keywords = set(inspect.signature(getattr(axtwin, name)).parameters)
    options = {action.dest for action in PARSERS[name]._actions}
    assert options - COMMAND_LINE_OPTIONS == keywords - COMMAND_LINE_OPTIONS


def test_a_misspelt_option_is_named(capsys):
    with pytest.raises(SystemExit, match="2"):
        main("run lenet5 --data sample --multiplyer 1L2N".split())
    assert capsys.readouterr().err.endswith(
        "run does not take --multiplyer 1L2N. Did you mean --multiplier?\n"
    )
    for study in (axtwin.run, axtwin.memory):
        with pytest.raises(axtwin.AxtwinError, match="no option 'limt'"):
            study("lenet5", "sample", limt=3)


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [(1, ["conv2d_2"]), ("2", ["linear_4"]), ("conv*", ["conv2d_0", "conv2d_2"]), ("linear_4", ["linear_4"])],
)
def test_layers_means_the_same_in_int8_and_in_float(chosen, expected):
    """A `Sequential` has numbers of its own, which are not the indices."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Conv2d(2, 2, 3), nn.Flatten(), nn.Linear(8, 3))
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 6), np.uint8)
    assert list(axtwin.run(model, pixels, "1L2N", layers=chosen, calibrate=pixels).plan.layers) == expected
    campaign = axtwin.inject(model, pixels, exhaustive=True, fault_bits=[30], layers=chosen)
    assert [rates.name for rates in campaign.rates("layer")] == expected
    # A list of faults is made from a state dict, and so goes by those numbers alone.
    assert axtwin.inject(model, pixels, [("2", 0, 30)])["tensor"].tolist() == ["2.weight"]
    with pytest.raises(axtwin.AxtwinError, match="unknown tensor or layer '1'"):
        axtwin.inject(model, pixels, [("1", 0, 30)])


@pytest.mark.slow
def test_images_and_limit_select_the_same_in_every_study(lenet5, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    axtwin.save_network(lenet5, "a.axt")
    is_correct = axtwin.run("lenet5", "sample").predictions == axtwin.load_data("sample").labels
    for study in ("assess --layer 0 --bits 4", "sweep --multipliers exact", "memory --ber 0 --protect none"):
        line = f"{study} a.axt --data sample --images 3-99 --limit 23 -o {study[:4]} --json"
        assert main(line.split()) == 0
        assert json.loads(capsys.readouterr().out)["golden_accuracy"] == pytest.approx(
            is_correct[3:26].mean()
        )
    first = json.loads((tmp_path / "asse/summary.json").read_text())
    monkeypatch.chdir("asse")
    assert main([*shlex.split(first["record"]["command"])[1:], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["record"] == first["record"]


def test_a_plan_chooses_pes_that_can_run_it(lenet5, tmp_path):
    table = axtwin.load_multiplier(lambda a, w: a * w | 1)
    for multiplier, kind in (
        ("1KVA", PeKind.MASK),
        (table, PeKind.TABLE),
        ("mask:fffffffffffffffe", PeKind.TABLE),
    ):
        axtwin.save_plan(plan := axtwin.Plan(lenet5, {0: "1L2N", 3: multiplier}), tmp_path / "plan.json")
        config = axtwin.configure(board="pynq-z2", plan=tmp_path / "plan.json")
        assert (config.pe, config) == (kind, axtwin.configure(board="pynq-z2", plan=plan))
        assert axtwin.predict(lenet5, config, plan=plan, limit=1).cycles > 0
