"""Whole spiking studies: the table, its reuse, the directory and the report."""

import csv
import inspect
import json
from dataclasses import fields
from functools import partial

import numpy as np
import pytest
import torch

import axtwin
from axtwin.cli import main
from axtwin.report.plots import encode_png
from axtwin.spiking_network.delays import simulate_chips
from axtwin.spiking_network.letters import draw_letters
from axtwin.spiking_network.network import NeuronFailures, SpikingNetwork, SpikingTrial
from axtwin.stats.intervals import compute_student_quantile, estimate_mean_fractions
from axtwin.studies.common.schema import get_flag
from axtwin.studies.spiking import job
from axtwin.studies.spiking.options import SpikingOptions
from axtwin.studies.spiking.table import McrTable, refine_axis
from tests.support.campaigns import copy_stored_study, run_json_command
from tests.support.reference_faults import simulate_full_disk
from tools.reproduce.spiking import measure_interpolation_errors

pytestmark = pytest.mark.xdist_group("spiking")

run_small_study = partial(axtwin.spiking, size=12, epochs=3, grid=(3, 4, 2), trials=3)


@pytest.fixture(scope="module")
def study():
    return run_small_study()


@pytest.fixture
def simulated_runs(monkeypatch):
    """A list that receives the point and trial of every simulated run."""
    simulate_runs = job._simulate_runs
    runs = []

    def record_runs(network, task):
        runs.extend((point, task.trial) for point in task.points)
        return simulate_runs(network, task)

    monkeypatch.setattr(job, "_simulate_runs", record_runs)
    return runs


def test_documented_defaults_equal_the_simulator_defaults():
    documented = {field.name: get_flag(field).default_text for field in fields(SpikingOptions)}
    for name in ("outputs", "inhibitory", "epochs", "match"):
        assert documented[name] == getattr(SpikingNetwork, name)
    assert documented["chips"] == inspect.signature(simulate_chips).parameters["chips"].default


def test_each_grid_point_equals_a_direct_simulation(study):
    assert study.mcr_table.grid == [[0, 72, 144], [0, 12, 24, 36], [0, 36]]
    for row in study.table.to_pylist():
        trial = SpikingTrial(study.network, 0, row["trial"], row["silent_inputs"])
        run = trial.run(row["silent_outputs"], row["frozen_outputs"])
        assert row["learned"] == np.isin(range(26), run.matches).tolist()
    direct = run_small_study(grid=None, silent_outputs=12)
    assert 0 < direct.mcr == pytest.approx(direct.mcr_by_trial.mean())
    assert study.mcr_table.estimate(silent_outputs=12) == pytest.approx(direct.estimate)
    off_grid = run_small_study(silent_outputs=17)
    assert off_grid.estimate == run_small_study(grid=None, silent_outputs=17).estimate
    np.testing.assert_array_equal(off_grid.mcr_table.values, study.mcr_table.values)


def test_data_frames_of_runs_and_table_agree(study):
    means = study.to_pandas().groupby(["silent_inputs", "silent_outputs", "frozen_outputs"])["mcr"].mean()
    table = study.mcr_table.to_pandas()
    np.testing.assert_allclose(table.iloc[:, :4], means.reset_index())


def test_interpolation_equals_torch_trilinear_sampling():
    random = np.random.default_rng(0)
    grid = [[0, 5, 6, 100], [0, 1, 36], [0, 36]]
    table = McrTable(grid, random.random((4, 3, 2, 3)))
    points = [random.integers(axis[-1] + 1, size=200) for axis in grid]
    coordinates = [
        np.interp(counts, axis, np.linspace(-1, 1, len(axis)))
        for counts, axis in zip(points, grid, strict=True)
    ]
    expected = torch.nn.functional.grid_sample(
        torch.tensor(table.values[None, None, ..., 0]),
        torch.tensor(np.stack(coordinates[::-1], 1)[None, None, None]),
        align_corners=True,
    )
    assert table(*points) == pytest.approx(expected.numpy().ravel())
    with pytest.raises(axtwin.AxtwinError, match="`silent_outputs` must be from 0 to 36"):
        table(0, 37)


@pytest.mark.parametrize(
    ("options", "point_count"),
    [
        ({"size": 12, "epochs": 3, "grid": (13, 5, 5), "trials": 4}, 20),
        pytest.param({"table": True}, 50, marks=pytest.mark.long),
    ],
)
@pytest.mark.slow
def test_interpolation_is_near_direct_simulation_off_the_grid(options, point_count):
    result = axtwin.spiking(**options)
    assert measure_interpolation_errors(result, point_count, result.network.max_failures).mean() <= 0.05


def test_grid_is_refined_where_the_chips_lie():
    fractions = np.zeros(101)
    fractions[0] = 0.9
    fractions[60:70] = 0.01
    points = refine_axis([0, 50, 100], fractions, 4)
    assert len(points) == 7
    assert all(60 <= point < 70 for point in set(points) - {0, 50, 100})
    assert refine_axis([0, 50, 100], fractions, 99) == [0, 50, *range(60, 70), 100]


def test_student_quantiles_equal_published_values():
    table = {(1, 0.99): 63.657, (2, 0.95): 4.303, (5, 0.999): 6.869, (19, 0.99): 2.861, (10**6, 0.95): 1.960}
    assert [compute_student_quantile(*key) for key in table] == pytest.approx(list(table.values()), abs=6e-4)


@pytest.fixture(scope="module")
def missed_counts():
    """For several failure counts, the number of patterns missed in each of 100 trials."""
    points = (NeuronFailures(), NeuronFailures(0, 14), NeuronFailures(55), NeuronFailures(20, 8, 8))
    return [
        run_small_study(grid=None, trials=100, **point._asdict()).table["missed"].to_numpy()
        for point in points
    ]


@pytest.mark.parametrize("trial_count", [1, 5, 20])
@pytest.mark.slow
def test_interval_covers_the_mean_of_simulated_runs(trial_count, missed_counts):
    random = np.random.default_rng(0)
    for counts in missed_counts:
        _, low, high = estimate_mean_fractions(random.choice(counts, (2000, trial_count)), 26, 0.95).T
        assert np.mean((low <= counts.mean() / 26) & (counts.mean() / 26 <= high)) >= 0.95


@pytest.mark.slow
def test_reuse_simulates_only_new_runs(study, tmp_path, simulated_runs):
    study.save(tmp_path)
    assert axtwin.spiking(reuse=tmp_path, variation=0.1, chips=50, refine=0).table == study.table
    assert not simulated_runs
    refined = axtwin.spiking(reuse=tmp_path, variation=0.1, chips=50, refine=1, trials=4)
    assert len(simulated_runs) == 4 * 5 * 3 * 4 - len(study.table)
    fresh = run_small_study(variation=0.1, chips=50, refine=1, trials=4)
    assert refined.table == fresh.table
    assert refined.summary() | {"record": None} == fresh.summary() | {"record": None}
    for change in ({"epochs": 4}, {"seed": 1}, {"size": 16}, {"match": 0.8}, {"patterns": np.eye(12)[None]}):
        with pytest.raises(axtwin.AxtwinError, match=f"differs in its {next(iter(change))}"):
            axtwin.spiking(reuse=study, **change)


def test_study_resumes_after_a_full_disk_and_refuses_other_studies(
    study, tmp_path, monkeypatch, simulated_runs
):
    monkeypatch.setattr(job, "_CHECKPOINT_SECONDS", -1)
    with monkeypatch.context() as patch:
        simulate_full_disk(patch, 4)
        with pytest.raises(axtwin.AxtwinError, match="No space"):
            run_small_study(output=tmp_path)
    with pytest.raises(axtwin.AxtwinError, match="unfinished"):
        axtwin.load_study(tmp_path)
    simulated_runs.clear()
    assert run_small_study(output=tmp_path).table == study.table == axtwin.load_study(tmp_path).table
    assert len(simulated_runs) == len(study.table) - 4 * 8
    for change in ({"silent_inputs": 1}, {"trials": 2}, {"variation": 0.1, "chips": 5, "refine": 0}):
        with pytest.raises(axtwin.AxtwinError, match="contains another campaign"):
            run_small_study(output=tmp_path, **change)


@pytest.mark.slow
def test_report_and_csv_files_escape_names(tmp_path, capsys):
    names = ["=1+1", "<b>$x^$"]
    patterns = dict(zip(names, draw_letters(12, 12).values(), strict=False))
    run_small_study(patterns, outputs=3).save(tmp_path / "table")
    (tmp_path / "c.csv").write_text(
        "corner,chip,integrate,learn\n<b>$x^$,=A1,0,0\n<b>$x^$,b,147,0\n=ff,c,0,3\n"
    )
    summary = run_json_command(
        capsys, f"spiking --reuse {tmp_path}/table --counts {tmp_path}/c.csv -o {tmp_path}/out --max-mcr 0.4"
    )
    assert [(level["variation"], level["yield"]) for level in summary["yields"]] == [
        (names[1], 0.5),
        ("=ff", 0),
    ]
    page = (tmp_path / "out/report.html").read_text()
    assert (page.count("<img"), "<b>$" in page, "illustrative" in page) == (6, False, False)
    with (tmp_path / "out/chips.csv").open() as file:
        chips = [(row["variation"], row["chip"], float(row["passing"])) for row in csv.DictReader(file)]
    assert chips == [(names[1], "'=A1", 1), (names[1], "b", 0), ("'=ff", "c", 0)]
    loaded = axtwin.load_study(tmp_path / "out")
    points = np.loadtxt(tmp_path / "out/table.csv", delimiter=",", skiprows=1)
    assert loaded.mcr_table(*points.T[:3]) == pytest.approx(points[:, 3])
    assert encode_png(loaded.plot_slices(frozen_outputs=[0, 1, 2, 3])).startswith(b"\x89PNG")


def test_delay_model_yield_is_labelled_illustrative(study):
    result = axtwin.spiking(reuse=study, variation=[0.02, 0.2], chips=40, refine=0, max_mcr=0.3)
    assert result.yields[0].passing.value == 1 > result.yields[1].passing.value
    assert result.summary()["illustrative"]
    labels = (plot().axes[0].get_xlabel() for plot in (result.plot_yield, result.plot_distribution))
    assert all("illustrative" in text for text in (str(result), *labels))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--trials 0", "--trials must be an integer from 1"),
        ("--silent-outputs 37", "--silent-outputs must be an integer from 0 to 36"),
        ("--outputs 0", "--outputs"),
        ("--epochs 100000", "--epochs"),
        ("--size 4", "in [8, 128]"),
        ("--match 70", "--match"),
        ("--grid 5x5", "three axes"),
        ("--grid 1000 --trials 100", "a study has up to"),
        ("--variation 5", "0.05 is 5%"),
        ("--variation 0.1 --max-mcr 5", "--max-mcr must be a fraction"),
        ("--max-mcr 0.1", "--max-mcr needs --table"),
        ("--variation 0.1 --counts c.csv", "one of"),
        ("--chips 10", "--chips needs --variation"),
        ("--counts missing.csv", "cannot read missing.csv"),
        ("--patterns missing", "--patterns"),
        ("--reuse missing", "contains no campaign"),
    ],
)
def test_invalid_option_is_reported(options, message, capsys):
    assert main(["spiking", *options.split()]) == 1
    assert message in capsys.readouterr().err


def test_format_1_study_loads_with_its_stored_summary(tmp_path):
    directory, expected = copy_stored_study("spiking_v1", tmp_path)
    loaded = axtwin.load_study(directory)
    summary = json.loads(json.dumps(loaded.summary()), parse_float=lambda text: pytest.approx(float(text)))
    assert summary == expected
    assert (
        loaded.network.match_patterns(loaded.fields.weights.reshape(4, -1)).tolist() == loaded.fields.matches
    )
