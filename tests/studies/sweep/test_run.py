"""The sweep study."""

import csv
import json

import pytest

import axtwin
from axtwin.cli import main
from axtwin.report.plots import encode_png

SAMPLE = axtwin.load_data("sample")


@pytest.mark.slow
def test_rows_match_separate_runs(lenet5, tmp_path, capsys):
    command = "sweep lenet5 --data sample --multipliers 1l2n,1kx5 --bits 8,4 --layers conv2,fc1 --fine --json"
    assert main([*command.split(), "-o", str(tmp_path)]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert len(summary["rows"]) == 2 * 2 * 3
    with (tmp_path / "sweep.csv").open() as file:
        for row, saved in zip(summary["rows"], csv.DictReader(file), strict=True):
            result = axtwin.run(
                lenet5, SAMPLE, row["multiplier"], bits=row["bits"], layers=row["layer"] or ["conv2", "fc1"]
            )
            assert (row["correct"], int(saved["correct"])) == (result.correct, result.correct)
            assert row["accuracy_loss"] == pytest.approx(summary["golden_accuracy"] - result.accuracy)
            assert row["energy_saving"] == result.plan.energy_saving
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


def test_loss_without_labels_counts_changed_predictions(lenet5):
    (row,) = axtwin.sweep(lenet5, SAMPLE.images, "1kx5").rows
    assert (row.accuracy, row.accuracy_loss) == (
        None,
        pytest.approx(1 - axtwin.run(lenet5, SAMPLE.images, "1kx5").agreement),
    )


def test_data_frame_matches_the_rows(lenet5):
    result = axtwin.sweep(lenet5, SAMPLE, ["1l2n", "1kx5"], limit=20)
    table = result.to_pandas()
    assert tuple(table.columns) == axtwin.SweepRow._fields
    assert list(table.itertuples(index=False)) == result.rows


def test_loss_labels_stay_within_the_axes(lenet5):
    result = axtwin.sweep(lenet5, SAMPLE, ["1kvq", "1l12"], suppress=3, bits=[8, 4], limit=200)
    assert min(row.accuracy_loss for row in result.rows) < 0
    figure = result.plot()
    encode_png(figure)
    loss_axes, saving_axes = figure.axes
    for label in loss_axes.texts:
        extent = label.get_window_extent()
        assert loss_axes.bbox.x0 < extent.x0 < extent.x1 < loss_axes.bbox.x1
    loss_label, saving_label = (axes.xaxis.label.get_window_extent() for axes in (loss_axes, saving_axes))
    assert loss_label.x1 < saving_label.x0


@pytest.mark.parametrize("bits", [0, [8, 9], []])
def test_invalid_bits_are_rejected(bits):
    with pytest.raises(axtwin.AxtwinError, match="`bits` must"):
        axtwin.sweep("lenet5", "sample", bits=bits)
