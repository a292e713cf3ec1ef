"""Small instances of the studies that own a directory, and comparisons of their results."""

import json
import shutil
from functools import partial

import numpy as np

import axtwin
from axtwin.cli import main
from axtwin.studies.inject import chunks
from tests.support.paths import ROOT

run_small_campaign = partial(
    axtwin.inject, "lenet5", "sample", sample=900, fault_bits=range(20, 32), models="all", limit=30
)
run_small_memory = partial(
    axtwin.memory, "lenet5", "sample", [1e-6, 1e-3], ["none", "mate-plus"], trials=5, limit=40
)


def use_small_chunks(monkeypatch, fault_count=100):
    for name in ("_MIN_CHUNK_FAULTS", "_MIN_CHUNK_FULL_PASSES", "_MAX_CHUNK_FAULTS"):
        monkeypatch.setattr(chunks, name, fault_count)
    monkeypatch.setattr("axtwin.faults.engine.model_under_test._MAX_BLOCK_IMAGES", {"cpu": 16})


def assert_campaigns_equal(actual, expected):
    assert actual.table.to_string(preview_cols=0) == expected.table.to_string(preview_cols=0)
    for column in expected.table.column_names:
        np.testing.assert_array_equal(actual[column], expected[column], column)
    assert actual.totals == expected.totals
    assert actual.summary() == expected.summary()


def assert_option_error(command, options, message, tmp_path, capsys):
    """Check that the command fails with `message` and creates no output directory."""
    assert main([command, "lenet5", "--data", "sample", "-o", str(tmp_path / "out"), *options.split()]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def run_json_command(capsys, command_line):
    assert main([*command_line.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def copy_stored_study(name, tmp_path):
    """Return a copy of a directory in tests/stored, and its summary."""
    directory = shutil.copytree(ROOT / "tests/stored" / name, tmp_path / name)
    return directory, json.loads((directory / "summary.json").read_text())
