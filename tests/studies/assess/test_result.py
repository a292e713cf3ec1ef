"""Assessments of an approximate multiplier, and the files that they write."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

import axtwin
from axtwin.golden import run_lane
from axtwin.report import plots


@pytest.fixture(scope="module")
def assessment(lenet5):
    return axtwin.assess(lenet5, "sample", "conv2", "mul8s_1L2N", limit=60)


def test_metrics_match_their_definitions(assessment, lenet5, images):
    golden, shadow = (run_lane(images[:60], lane.plan) for lane in (assessment.golden, assessment.shadow))
    labels = axtwin.load_data("sample").labels[:60]
    assert assessment.golden_accuracy == np.mean(golden[-1].reshape(60, 10).argmax(1) == labels)
    assert assessment.accuracy == np.mean(shadow[-1].reshape(60, 10).argmax(1) == labels)
    for layer, exact, approximate in zip(assessment.summary()["layers"], golden[1:], shadow[1:], strict=True):
        mean = np.abs(approximate.astype(float) - exact).mean(axis=0)
        assert layer["bit_flip_rate"] == pytest.approx(
            np.unpackbits((exact ^ approximate).view(np.uint8)).mean()
        )
        assert (layer["bit_flip_rate"] == 0) == (layer["name"] in ("conv1", "pool1"))
        critical = assessment.critical_neurons(layer["name"])
        assert sorted(neuron[1:4] for neuron in critical) == list(
            map(tuple, np.argwhere(mean > 0.7 * mean.max()))
        )
        assert [neuron.mean_error for neuron in critical] == pytest.approx(
            np.sort(mean, None)[::-1][: len(critical)]
        )
        assert len(critical) == layer["critical_neurons"]


def test_tie_predicts_the_lowest_class(assessment):
    assert replace(assessment.shadow, logits=np.int8([[1, 9, 9], [4, 4, 4]])).predictions.tolist() == [1, 0]


def test_saved_files_match_the_result(assessment, tmp_path):
    assessment.save(tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text()) == assessment.summary()
    with (tmp_path / "neurons.csv").open() as file:
        header, *rows = csv.reader(file)
    worst = assessment.critical_neurons("conv2")[0]
    assert (tuple(header), len(rows)) == (worst._fields, 8094)
    (saved,) = (row for row in rows if row[:4] == list(map(str, worst[:4])))
    assert list(map(float, saved[4:])) == pytest.approx(worst[4:], rel=1e-6)


def test_error_map_has_one_tile_per_channel(assessment):
    errors = assessment.errors["conv2"]
    shown = plots.plot_error_map(errors, 0.7).axes[0].images[0].get_array()
    for channel, (top, left) in {0: (0, 0), 3: (0, 33), 9: (11, 11)}.items():
        np.testing.assert_array_equal(
            shown[top : top + 10, left : left + 10], errors.normalized[..., channel]
        )


def test_layer_names_are_escaped(lenet5, tmp_path):
    name = '=cmd|"<script>$\\frac{$%d'
    renamed = replace(lenet5, name="<b>", layers=(replace(lenet5.layers[0], name=name), *lenet5.layers[1:]))
    page = axtwin.assess(renamed, "sample", name, "1L2N", limit=4).save(tmp_path).read_text()
    assert "<script" not in page
    assert "<h1>&lt;b&gt; with mul8s_1L2N in =cmd|&#34;&lt;script&gt;" in page
    with (tmp_path / "neurons.csv").open() as file:
        assert list(csv.reader(file))[1][0] == "'" + name


def test_report_without_labels_or_errors(lenet5, images, tmp_path):
    result = axtwin.assess(lenet5, images[:4], 0, "exact")
    assert (result.accuracy, result.changed) == (None, 0)
    assert result.save(tmp_path).read_text().count("the lanes never differ") == 7
