"""The provenance that `assess`, `sweep` and `search` share."""

import hashlib

import pytest

import axtwin


@pytest.mark.slow
def test_reports_identify_their_inputs(lenet5, images):
    options = {"limit": 20, "backend": "golden"}
    labels = axtwin.load_data("sample").labels[:20].astype("<i8")
    expected_sha256 = hashlib.sha256(images[:20].tobytes() + labels.tobytes()).hexdigest()
    for result in (
        axtwin.assess(lenet5, "sample", "fc3", "1L2N", **options),
        axtwin.sweep(lenet5, "sample", "1L2N", **options),
        axtwin.search(lenet5, "sample", 0.5, "1L2N", **options),
    ):
        summary = result.summary()
        record = summary["record"]
        assert (summary["backend"], record["data_sha256"]) == ("golden", expected_sha256)
        assert record["preprocessing"] == {"divide": 255, "mean": [0], "std": [1]}
        page = " ".join(result._repr_html_().split())
        assert expected_sha256 in page
        assert record["network_sha256"] in page
        assert "20 images of sample, from Fashion-MNIST" in page
        assert "(p / 255.0 − mean) / std" in page
        assert "golden; nothing here ran on a board" in page
