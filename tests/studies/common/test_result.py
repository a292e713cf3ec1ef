"""Saving a result's plots."""

from xml.etree import ElementTree

import pytest

import axtwin
from axtwin.cli import main

ASSESS = "assess lenet5 --data sample --limit 4 --layer fc3 --multiplier 1L2N --backend golden"


@pytest.mark.slow
@pytest.mark.parametrize("plot_format", ["svg", "pdf"])
def test_each_figure_is_saved_and_a_second_save_is_identical(plot_format, tmp_path):
    for _ in range(2):
        assert main([*ASSESS.split(), "-o", str(tmp_path), "--plot-format", plot_format]) == 0
    paths = list(tmp_path.glob(f"*.{plot_format}"))
    assert len(paths) == 4
    assert not (tmp_path / "earlier").exists()
    for path in paths:
        if plot_format == "svg":
            assert ElementTree.parse(path).getroot().tag == "{http://www.w3.org/2000/svg}svg"
        else:
            assert path.read_bytes().startswith(b"%PDF-")


def test_unknown_plot_format_is_refused_before_the_study_runs(tmp_path, capsys):
    assert main([*ASSESS.split(), "-o", str(tmp_path / "out"), "--plot-format", "eps"]) == 1
    assert "unknown --plot-format 'eps'. Valid choices: svg, pdf, png" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_classification_as_a_data_frame(lenet5):
    result = axtwin.run(lenet5, "sample", limit=5)
    table = result.to_pandas()
    assert list(table.columns[:3]) == ["prediction", "label", "logit_0"]
    assert (table["prediction"] == table["label"]).mean() == result.accuracy
    assert (table.filter(like="logit").to_numpy() == result.logits).all()
