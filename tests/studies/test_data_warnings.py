"""What `run` reports for unlabelled or wrongly preprocessed data."""

import pytest

import axtwin
from axtwin import load_data


def test_unlabelled_data_reports_agreement_with_the_golden_lane(lenet5):
    images = load_data("sample").images
    result = axtwin.run(lenet5, images, "mul8s_1KX5")
    assessment = axtwin.assess(lenet5, images, range(5), "mul8s_1KX5")
    assert (result.accuracy, result.summary()["agreement"]) == (None, 1 - assessment.changed / 1000)
    assert 0 < assessment.changed < 1000
    assert f"{result.agreement:.2%} agree with the golden lane" in str(result)


@pytest.mark.parametrize("multiplier", ["exact", "mul8s_1L12"])
def test_preprocessing_warnings_do_not_depend_on_the_multiplier(multiplier, caplog):
    assert axtwin.run("lenet5", "sample", multiplier).warnings == ()
    out_of_range, near_chance = axtwin.run(
        axtwin.load_network("lenet5", divide=65025), "sample", multiplier
    ).warnings
    assert "quantised for 0 to 1" in out_of_range
    assert all(text in near_chance for text in ("near chance", "`divide=65025`", "`mean=", "`std="))
    assert near_chance in caplog.text
