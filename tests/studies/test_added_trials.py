"""Rerunning a study in its directory with more trials."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import axtwin
from tests.support.campaigns import read_files, use_small_chunks
from tests.support.reference_faults import simulate_full_disk

pytestmark = pytest.mark.xdist_group("campaigns")

torch.manual_seed(0)
MODEL = nn.Sequential(nn.Linear(6, 40), nn.ReLU(), nn.Linear(40, 3))
DATA = (np.random.default_rng(0).random((4, 6)), [0, 1, 2, 0])
STUDIES = {
    "inject": partial(axtwin.inject, MODEL, DATA, rates=[1e-4, 0.2], factors=[4], layers="*.weight"),
    "memory": partial(axtwin.memory, MODEL, DATA, [1e-3, 1e-2], ["none", "secded"]),
    "crossbar": partial(axtwin.crossbar, MODEL, DATA, stuck_low_resistance=[0.01, 0.1, 0.2]),
    "spiking": partial(axtwin.spiking, size=12, epochs=1, grid=2),
}


@pytest.fixture(params=STUDIES)
def run_study(request, monkeypatch):
    use_small_chunks(monkeypatch, 12)
    monkeypatch.setattr("axtwin.studies.storage.job._MAX_CHUNK_PASSES", 1)
    monkeypatch.setattr("axtwin.studies.spiking.job._CHECKPOINT_SECONDS", -1)
    return STUDIES[request.param]


def interrupt_study(run_study, write_count, **options):
    """Fail the write after `write_count` parts, and return the number of rows in those parts."""
    with pytest.MonkeyPatch.context() as patch:
        row_counts = simulate_full_disk(patch, write_count)
        with pytest.raises(axtwin.AxtwinError, match="No space"):
            run_study(**options)
    return sum(row_counts[:-1])


def finish_study(run_study, directory, trial_count):
    """Check that the files equal a fresh run's. Return the numbers of rows that ran, and in the table."""
    with pytest.MonkeyPatch.context() as patch:
        row_counts = simulate_full_disk(patch, -1)
        run_study(trials=trial_count, output=directory)
    fresh_directory = directory.with_name("fresh")
    run_study(trials=trial_count, output=fresh_directory)
    assert read_files(directory) == read_files(fresh_directory)
    assert not (directory / "parts").exists()
    return sum(row_counts[:-1]), row_counts[-1]


@pytest.mark.slow
def test_finished_study_keeps_its_results_until_the_added_trials_finish(run_study, tmp_path):
    directory = tmp_path / "study"
    original = run_study(trials=2, output=directory)
    (directory / "report.html").write_text("two trials")
    files = read_files(directory)
    saved_count = interrupt_study(run_study, 1, trials=3, output=directory)
    assert read_files(directory) == files
    assert run_study(trials=2, output=directory).summary() == original.summary()
    added_count, total_count = finish_study(run_study, directory, 5)
    assert added_count == total_count - saved_count - len(original.table)
    assert read_files(directory / "earlier/1").items() ^ files.items() == {(".lock", b"")}
    assert axtwin.load_study(directory / "earlier/1").summary() == original.summary()


@pytest.mark.parametrize("has_format_1_names", [False, True])
def test_interrupted_study_keeps_its_parts_when_trials_are_added(run_study, has_format_1_names, tmp_path):
    directory = tmp_path / "study"
    saved_count = interrupt_study(run_study, 2, trials=2, output=directory)
    for path in list(directory.glob("parts/*")) * has_format_1_names:
        path.rename(path.with_stem(path.stem.partition("-")[0]))
    saved_count += interrupt_study(run_study, 1, trials=3, output=directory)
    added_count, total_count = finish_study(run_study, directory, 4)
    assert added_count == total_count - saved_count
    assert not (directory / "earlier").exists()


def test_parts_of_an_abandoned_larger_run_are_not_counted_twice(run_study, tmp_path):
    directory = tmp_path / "study"
    run_study(trials=1, output=directory)
    interrupt_study(run_study, 2, trials=4, output=directory)
    assert run_study(trials=3, output=directory).summary() == run_study(trials=3).summary()
    finish_study(run_study, directory, 4)


def test_fewer_trials_or_another_seed_are_refused(run_study, tmp_path):
    run_study(trials=2, output=tmp_path)
    files = read_files(tmp_path)
    for change in ({"trials": 1}, {"trials": 3, "seed": 1}):
        with pytest.raises(axtwin.AxtwinError, match="only `trials` may change, and only increase"):
            run_study(output=tmp_path, **change)
    assert read_files(tmp_path) == files


def test_added_trials_keep_the_masking_steps_of_a_finished_sweep(tmp_path):
    run_sweep = partial(STUDIES["inject"], rates=[1e-4], layers="0.weight")
    assert any(run_sweep(trials=6, output=tmp_path / "study")["dies_at"])
    finish_study(run_sweep, tmp_path / "study", 7)
