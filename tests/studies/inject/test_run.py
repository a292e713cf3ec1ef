"""Whole campaigns: their results against reference forward passes, their reports and their option errors."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from pyarrow import parquet

import axtwin
from axtwin.network import Preprocessing
from axtwin.studies.inject.separation import compute_separations
from axtwin.zoo.torch_source import build_module
from axtwin.zoo.weights import read_weights
from tests.support.campaigns import (
    assert_campaigns_equal,
    assert_option_error,
    run_json_command,
    run_small_campaign,
    use_small_chunks,
)
from tests.support.paths import ROOT
from tests.support.reference_faults import compute_reference_outputs, count_outcomes, get_outcome_counts

pytestmark = pytest.mark.xdist_group("campaigns")


@pytest.fixture(scope="module")
def campaign():
    return run_small_campaign()


@pytest.mark.slow
def test_rates_accuracies_and_confusion_equal_reference_passes(campaign):
    weights = read_weights(ROOT / "models/axtwin/zoo/lenet5.safetensors")
    data = axtwin.load_data("sample").first(30)
    inputs = Preprocessing()(data.arranged((28, 28, 1))).reshape(-1, 1, 28, 28)
    faults = list(
        zip(*(campaign[name].tolist() for name in ("tensor", "element", "bit", "model")), strict=True)
    )
    golden, outputs = compute_reference_outputs(build_module("lenet5", (28, 28, 1), weights), inputs, faults)
    is_correct = outputs.argmax(axis=2) == data.labels
    expected = count_outcomes(golden, outputs)
    np.testing.assert_array_equal(campaign["critical"], expected[:, 2])
    np.testing.assert_array_equal(campaign["correct"], is_correct.sum(axis=1))
    assert np.abs(campaign["masked"] - expected[:, 0]).sum() < 0.005 * is_correct.size
    assert campaign.golden_accuracy == np.mean(golden.argmax(axis=1) == data.labels)
    for column in ("layer", "bit", "model"):
        for group in campaign.rates(column):
            assert group.critical.value == pytest.approx(
                expected[campaign[column] == group.name, 2].mean() / 30
            )
            assert group.critical.low <= group.critical.value < group.critical.high
    for group in campaign.compute_accuracies("tensor"):
        accuracies = is_correct[campaign["tensor"] == group.name].mean(axis=1)
        fractions = (
            np.mean(compare(accuracies, campaign.golden_accuracy))
            for compare in (np.less, np.equal, np.greater)
        )
        statistics = (len(accuracies), accuracies.min(), accuracies.mean(), accuracies.max(), *fractions)
        assert group[1:] == pytest.approx(statistics)
    selections = {
        "all faults": slice(None),
        "worst fault": [is_correct.sum(axis=1).argmin()],
        "best fault": [is_correct.sum(axis=1).argmax()],
    }
    for name, rows in selections.items():
        matrix = np.zeros((10, 10), int)
        np.add.at(matrix, (data.labels, outputs[rows].argmax(axis=2)), 1)
        cells = [[*cell, matrix[tuple(cell)]] for cell in np.argwhere(matrix).tolist()]
        assert campaign.confusion()[name].tolist() == cells
    is_active = campaign["golden_value"] != campaign["faulty_value"]
    outcome_totals = get_outcome_counts(campaign)[is_active].sum(axis=0).tolist()
    assert campaign.histograms.sum(axis=2).tolist() == [outcome_totals] * 3
    assert sum(point.pairs for point in campaign.masking_points) == campaign["masked"][is_active].sum()


def test_chunk_size_changes_neither_results_nor_torch_threads(campaign, monkeypatch):
    use_small_chunks(monkeypatch)
    thread_count = torch.get_num_threads()
    assert_campaigns_equal(run_small_campaign(), campaign)
    assert torch.get_num_threads() == thread_count


def test_data_frame_has_plain_columns(campaign):
    frame = campaign.to_pandas()
    assert list(frame) == campaign.table.column_names
    assert "category" not in set(map(str, frame.dtypes))
    for column in ("tensor", "critical", "psnr"):
        np.testing.assert_array_equal(frame[column], campaign[column])


def test_input_range_is_checked_once_and_its_warning_is_stored(lenet5, monkeypatch):
    calls = []
    monkeypatch.setattr("axtwin.runtime.inputs.check_input_range", lambda *_: calls.append(1) or "bad range")
    assert axtwin.inject(lenet5, "sample", sample=1, limit=2).summary()["warnings"] == ["bad range"]
    assert len(calls) == 1


def test_stratified_sample_weights_each_layer_by_its_size():
    options = {"fault_bits": [30], "layers": ["conv1", "fc3"], "limit": 10}
    sampled = axtwin.inject("lenet5", "sample", margin=0.1, by_layer=True, **options)
    exhaustive = axtwin.inject("lenet5", "sample", exhaustive=True, **options)
    layers = sampled.rates("layer")
    assert [layer.faults for layer in layers] == [81, 140]
    estimate = sampled.rates()[0].critical
    expected = np.average([layer.critical.value for layer in layers], weights=[156, 850])
    assert estimate.value == pytest.approx(expected)
    assert estimate.low < exhaustive.rates()[0].critical.value < estimate.high < estimate.value + 0.1


@pytest.mark.slow
def test_rate_sweep_equals_reference_passes_and_is_reported(tmp_path):
    torch.manual_seed(0)
    model = build_module("case_study", (16, 16, 1), None, 4)
    inputs = np.random.default_rng(0).standard_normal((20, 1, 16, 16), np.float32)
    sweep = axtwin.inject(
        model, inputs, rates=[1], models=["sav", "SaH", "SaL"], factors=[-3], trials=1, divide=1
    )
    with torch.no_grad():
        golden = model(torch.tensor(inputs))
        for row in sweep.table.to_pylist():
            values = model.get_parameter(row["tensor"])
            faulty_values = {
                "stuck-at-value": -2 * values,
                "stuck-at-largest": 0 * values + values.max(),
                "stuck-at-smallest": 0 * values + values.min(),
            }[row["model"]]
            outputs = torch.func.functional_call(model, {row["tensor"]: faulty_values}, torch.tensor(inputs))
            assert row["critical"] == (outputs.argmax(1) != golden.argmax(1)).sum()
            assert row["correct"] is None
    assert sweep.faults == 18
    assert "Accuracy by tensor and fault rate" in sweep.save(tmp_path).read_text()
    assert len((tmp_path / "sweep.csv").read_text().splitlines()) == 19


def test_prediction_preserves_rates_and_reports_its_errors(campaign):
    predicted = run_small_campaign(predict="PSNR")
    is_predicted = predicted["predicted"]
    counts = get_outcome_counts(predicted)
    expected = get_outcome_counts(campaign)
    assert is_predicted.sum() == 500
    np.testing.assert_array_equal(counts[~is_predicted], expected[~is_predicted])
    assert np.isnan(predicted["correct"][is_predicted]).all()
    is_active = is_predicted & (campaign["golden_value"] != campaign["faulty_value"])
    min_error_rate = np.abs(counts - expected)[is_active].sum() / 2 / (is_active.sum() * 30)
    assert 0.3 * predicted.prediction.error_rate < min_error_rate < 1.3 * predicted.prediction.error_rate
    np.testing.assert_allclose(counts.mean(axis=0) / 30, expected.mean(axis=0) / 30, atol=0.04)
    assert "predicted from PSNR" in " ".join(str(predicted).split())


def test_separation_is_the_fraction_of_concordant_pairs():
    histograms = np.zeros((3, 3, 4), int)
    histograms[:] = [[3, 1, 0, 0], [0, 2, 2, 0], [0, 0, 1, 1]]
    assert compute_separations(histograms)[0][1:] == (23 / 24, 7 / 8)


@pytest.mark.slow
def test_command_writes_a_row_for_each_fault_in_list_order(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("<i>.csv").write_text(
        'Layer,TensorIndex,Bit\nfc3,"(2, 5)",30\nconv1,"(0, 0, 2, 2)",30\nfc3,"(2, 5)",30\n'
    )
    np.savez("<b>.npz", x=axtwin.load_data("sample").first(9).arranged((28, 28, 1)))
    summary = run_json_command(capsys, "inject lenet5 --data <b>.npz --faults <i>.csv --images 2-7 -o out")
    table = parquet.read_table("out/faults.parquet")
    assert (summary["faults"], summary["images"], summary["golden_accuracy"]) == (3, 6, None)
    assert table["element"].to_pylist() == [173, 12, 173]
    assert {row["masked"] + row["non_critical"] + row["critical"] for row in table.to_pylist()} == {6}
    assert "&lt;b&gt;.npz" in Path("out/report.html").read_text()
    assert (
        json.loads(json.dumps(axtwin.load_study("out").summary())) | {"report": "out/report.html"} == summary
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "exactly one of --faults"),
        ("--sample 5 --exhaustive", "got --exhaustive and --sample"),
        ("--sample 5 --trials 2", "--trials cannot be combined with --sample"),
        ("--sample 0", "at least 1"),
        ("--sample 200 --layers conv1.bias", "only 192 faults"),
        ("--margin 1", "--margin must be a fraction"),
        ("--exhaustive --fault-bits 32", "bits 0 to 31"),
        ("--exhaustive --fault-bits 0 --models double-stuck-at-0", "no fault fits"),
        ("--exhaustive --models sah", "unknown fault model"),
        ("--exhaustive --layers conv3", "Did you mean conv"),
        ("--rates 10", "fractions above 0"),
        ("--sample 5 --images 990-1000", "images 0 to 999"),
        ("--sample 5 --predict psnr", "needs more than the 400 faults"),
        ("--faults none.csv", "cannot read none.csv"),
        ("--sample 5 --scheduler nonsense://", "cannot reach a Dask scheduler"),
    ],
)
def test_invalid_option_is_reported_and_writes_nothing(options, message, tmp_path, capsys):
    assert_option_error("inject", options, message, tmp_path, capsys)


@pytest.mark.long
def test_resnet20_matches_published_outcomes(shared):
    from tools.bench.campaigns import FAULT_LIST_PREPROCESSING, read_published_outcomes
    from tools.bench.workloads import load_resnet20

    layers = ("layer3.2.conv2", "linear")
    rows = [row for row in read_published_outcomes(shared) if row.fault[0] in layers and row.critical > 3][
        ::30
    ]
    result = axtwin.inject(
        load_resnet20(shared),
        shared / "cifar10",
        [row.fault for row in rows],
        **FAULT_LIST_PREPROCESSING.to_keywords(),
    )
    assert len(rows) > 5
    assert np.abs(result["critical"] - result["nan_non_critical"] - [row.critical for row in rows]).max() <= 3
