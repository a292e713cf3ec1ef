"""The demo and its comparison of backends."""

import re

import pytest

import axtwin
from axtwin.studies.demo.run import check_agreement


@pytest.mark.slow
@pytest.mark.xdist_group("rtl8")
def test_demo_report_includes_the_rtl_run(tmp_path):
    result = axtwin.demo()
    page = result.save(tmp_path).read_text()
    assert (result.assessment.shadow.images, result.on_rtl.shadow.backend) == (1000, "rtl")
    assert result.on_rtl.shadow.images >= 32
    for lane in (result.assessment.golden, result.assessment.shadow):
        assert f"{lane.accuracy:.2%}" in page
    assert f"{result.on_rtl.shadow.measurements['cycles']:,} cycles" in page
    assert [source[:22] for source in re.findall(r'(?:src|href)="([^"]*)', page)] == [
        "data:image/png;base64,"
    ] * 13


def test_agreement_check_detects_one_wrong_count_or_logit(lenet5):
    assessment, other = (
        axtwin.assess(lenet5, "sample", "conv2", "mul8s_1L2N", limit=60, backend=backend)
        for backend in ("emulator", "golden")
    )
    check_agreement(assessment, other)
    other.errors["pool2"].flipped[4, 4, 15] += 1
    other.golden.logits[59, 9] ^= 1
    with pytest.raises(axtwin.AxtwinError, match="disagree on the statistics of pool2, the golden logits"):
        check_agreement(assessment, other)
