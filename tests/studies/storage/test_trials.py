"""What `memory` and `crossbar` share: trials, their statistics and their directories."""

import csv
import json
from functools import partial

import numpy as np
import pytest
import torch

import axtwin
from axtwin.runtime.study_directory import TablePart, open_part_store
from axtwin.studies.storage import job
from tests.support.campaigns import copy_stored_study, read_files, run_json_command, run_small_memory
from tests.support.reference_faults import simulate_full_disk

pytestmark = pytest.mark.xdist_group("campaigns")


@pytest.fixture(scope="module")
def study():
    return run_small_memory()


def test_statistics_follow_from_the_predictions(study):
    labels = axtwin.load_data("sample").first(40).labels
    assert [result.trials for result in study.results] == [1, 5, 5] * 2
    for result in study.results:
        accuracies = (study.get_predictions(result) == labels).mean(axis=1)
        assert (result.accuracy.value, result.least) == pytest.approx((accuracies.mean(), accuracies.min()))
        assert result.normalized_accuracy == pytest.approx(min(accuracies.mean() / study.golden_accuracy, 1))
        (cells,) = study.confusion([result]).values()
        assert cells[cells[:, 0] == cells[:, 1], 2].sum() == pytest.approx(accuracies.sum() * 40)
    unprotected, protected = (study.result(protection=name, ber=1e-3) for name in ("none", "mate-plus"))
    assert unprotected.normalized_accuracy < 0.3 < 0.95 < protected.normalized_accuracy
    expected_errors = pytest.approx(61_706 * 0.032, rel=0.05)
    assert unprotected.counts["bit_errors"] == protected.counts["bit_errors"] == expected_errors
    with pytest.raises(axtwin.AxtwinError, match="4 of the study's settings match"):
        _ = study.normalized_accuracy


def test_data_frame_equals_results_csv(study):
    rows = csv.reader(study._encode_files()["results.csv"].decode().splitlines())
    assert list(csv.reader(study.to_pandas().to_csv(index=False).splitlines())) == list(rows)


def test_results_depend_on_neither_chunking_nor_other_settings(study, monkeypatch):
    single = axtwin.memory("lenet5", "sample", 1e-3, "MATE_Plus", trials=3, limit=40)
    np.testing.assert_array_equal(
        single.get_predictions(single.result()), study.get_predictions(study.results[-1])[:3]
    )
    assert run_small_memory(seed=1).table["bit_errors"] != study.table["bit_errors"]
    monkeypatch.setattr(job, "_MAX_CHUNK_PASSES", 1)
    monkeypatch.setattr(job, "_TASK_MACS_PER_PARAMETER", 1)
    monkeypatch.setattr("axtwin.faults.engine.model_under_test._MAX_BLOCK_IMAGES", {"cpu": 16})
    assert run_small_memory().table == study.table


@pytest.mark.slow
def test_intervals_cover_a_rare_failure_that_the_trials_miss():
    """A stuck cell zeroes the only non-zero weight, so the true accuracy is known."""
    model = torch.nn.Linear(1, 2, bias=False).requires_grad_(False)
    model.weight[:, 0] = torch.tensor([0.0, 1.0])
    run_study = partial(axtwin.crossbar, model, (np.ones((4, 1)), [1] * 4), divide=1, trials=8)
    rates = [1e-4, 0.03, 0.3]
    results_by_seed = [
        run_study(stuck_high_resistance=rates, seed=seed).requested_results for seed in range(12)
    ]
    for rate, results in zip(rates, zip(*results_by_seed, strict=True), strict=True):
        assert all(result.accuracy.low <= 1 - rate <= result.accuracy.high for result in results)
    assert any(results[1].least == 1 for results in results_by_seed)
    assert results_by_seed[0][0].accuracy.low > 0.999
    assert run_study(stuck_high_resistance=0.3, trials=2000).accuracy == pytest.approx(0.7, abs=0.035)


@pytest.mark.parametrize("write_count", [0, 4, 5])
def test_study_resumes_after_a_full_disk(write_count, study, tmp_path, monkeypatch):
    row_counts = simulate_full_disk(monkeypatch, write_count)
    with pytest.raises(axtwin.AxtwinError, match="No space"):
        run_small_memory(output=tmp_path)
    with pytest.raises(axtwin.AxtwinError, match="unfinished"):
        axtwin.load_study(tmp_path)
    assert run_small_memory(output=tmp_path).table == study.table == axtwin.load_study(tmp_path).table
    assert sum(row_counts) - row_counts[write_count] == 2 * len(study.table)


@pytest.mark.slow
def test_different_study_does_not_modify_the_directory(tmp_path):
    run_small_memory(output=tmp_path)
    files = read_files(tmp_path)
    for run_study, cause in (
        (partial(run_small_memory, seed=1), "seed"),
        (partial(run_small_memory, trials=4), "trials"),
        (partial(run_small_memory, layers="conv1"), "settings"),
        (partial(run_small_memory, limit=41), "images"),
        (partial(axtwin.crossbar, "lenet5", "sample", limit=40), "kind"),
        (partial(axtwin.inject, "lenet5", "sample", sample=3, limit=40), "faults"),
    ):
        with pytest.raises(axtwin.AxtwinError, match=f"differs in its {cause}"):
            run_study(output=tmp_path)
    assert read_files(tmp_path) == files
    with pytest.raises(axtwin.AxtwinError, match="another kind of study"):
        axtwin.spiking(reuse=tmp_path)


def test_plot_of_a_single_rate_has_suitable_limits():
    options = {"trials": 1, "limit": 3}
    for result, position in (
        (axtwin.memory("lenet5", "sample", 3e-4, "mate", **options), 3e-4),
        (axtwin.crossbar("lenet5", "sample", stuck_low_resistance=200, by_count=True, **options), 200),
    ):
        low, high = result.plot_accuracy().axes[0].get_xlim()
        assert position / 20 < low < position < high < position * 20


def test_options_accept_numpy_values(tmp_path):
    two = np.int64(2)
    options = {"seed": np.int64(1), "limit": 4, "confidence": np.float32(0.75)}
    design = {
        "levels": two**4,
        "tile": np.array([64, 64]),
        "adc_bits": two**3,
        "stuck_low_resistance": np.ones(1) / 9,
    }
    for result in (
        axtwin.crossbar("lenet5", "sample", trials=two, output=tmp_path / "a", **design, **options),
        axtwin.memory("lenet5", "sample", np.float32(0.25), "tmr", trials=two, **options),
        axtwin.inject("lenet5", "sample", sample=two, output=tmp_path / "b", **options),
    ):
        assert json.loads(json.dumps(result.summary()))["confidence"] == 0.75, type(result)


def test_int8_network_supports_generic_codes_and_crossbars(lenet5):
    expected = axtwin.run(lenet5, "sample", limit=60).accuracy
    assert list(axtwin.memory(lenet5, "sample", 1e-4, trials=1, limit=60).curves) == ["none", "secded", "tmr"]
    assert axtwin.crossbar(lenet5, "sample", limit=60).accuracy == expected
    assert axtwin.crossbar(lenet5, "sample", preset="measured", trials=3, limit=60).accuracy < expected - 0.1
    with pytest.raises(axtwin.AxtwinError, match="mate is for float32"):
        axtwin.memory(lenet5, "sample", 1e-4, "mate")


@pytest.mark.slow
def test_resnet20_on_few_images(shared, capsys):
    """`make reproduce` uses all the images."""
    options = (
        f"{shared}/networks/resnet20.onnx --data {shared}/cifar10 --mean .485,.456,.406 --std .229,.224,.225 "
        "--limit 100 --trials 2"
    )
    assert (
        run_json_command(capsys, f"memory {options} --ber 1e-3 --protect mate-plus")["normalized_accuracy"]
        > 0.96
    )
    summary = run_json_command(capsys, f"crossbar {options} --stuck-low 0.01,0 --stuck-high 0,0.01")
    fault_free, low, high = summary["results"]
    assert fault_free["normalized_accuracy"] == 1
    assert low["accuracy"] < 0.4 < 0.8 < high["accuracy"]


@pytest.mark.parametrize("is_finished", [False, True])
def test_format_1_directory_resumes_and_reruns_only_trials_with_nan(is_finished, tmp_path, monkeypatch):
    run_study = partial(
        axtwin.memory, "lenet5", "sample", 1e-3, ["none", "mate"], removed_bits=22, trials=2, limit=20
    )
    expected = run_study()
    directory, _ = copy_stored_study("memory_v1", tmp_path)
    stored = axtwin.load_study(directory)
    # The float network's digest depends on torch's version.
    record = json.loads((directory / "campaign.json").read_text())
    record["identity"]["network"] = expected.record.identity["network"]
    record.pop("checksum", None)
    (directory / "campaign.json").write_text(json.dumps(record))
    if not is_finished:
        (directory / "trials.parquet").unlink()
        for start, count in ((0, 1), (1, 2), (3, 1), (4, 2)):
            open_part_store(directory).save_part(TablePart(stored.table.slice(start, count), {}))
    row_counts = simulate_full_disk(monkeypatch, 99)
    assert run_study(output=directory).table == expected.table
    assert sum(row_counts[:-1]) == (7 if is_finished else 3)
    if is_finished:
        assert axtwin.load_study(directory / "earlier/1").summary() == stored.summary()


@pytest.mark.parametrize("name", ["memory_v1", "crossbar_v1", "memory_v2", "campaign_v2"])
def test_stored_study_loads_with_its_stored_summary(name, tmp_path):
    directory, expected = copy_stored_study(name, tmp_path)
    assert json.loads(json.dumps(axtwin.load_study(directory).summary())) == expected
