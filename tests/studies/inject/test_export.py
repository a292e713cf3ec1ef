"""The export in the layout of the LeNet-5 fault data set."""

import csv

import numpy as np
import pytest
import torch

import axtwin

pytestmark = pytest.mark.xdist_group("campaigns")


def test_export_has_the_directories_and_columns_of_the_data_set(shared, tmp_path):
    campaign = axtwin.inject(
        "lenet_upv",
        shared / "mnist",
        exhaustive=True,
        layers=["conv2.weight", "fc2.bias"],
        fault_bits=[30],
        models="all",
        weights=shared / "networks/lenet_upv.safetensors",
        mean=0.1307,
        std=0.3081,
        images=range(40, 45),
        output=tmp_path,
        export=True,
    )
    files = {
        str(path.relative_to(tmp_path / "data_set")): list(csv.reader(path.read_text().splitlines()))
        for path in tmp_path.glob("data_set/**/*.csv")
    }
    widths = ("single", "double_adjacent", "triple_adjacent")
    directories = [
        "single_faults/bit_flip",
        *(f"{width}_faults/stuck_at_{level}" for width in widths for level in "01"),
    ]
    paths = (f"{directory}/{name}.csv" for directory in directories for name in ("conv2.w", "fc2.b"))
    assert set(files) == {"golden_run.csv", *paths}
    header, *golden = files["golden_run.csv"]
    softmax_columns = (f"SOFTMAX_{index}" for index in range(10))
    assert header == [*"IMGID TENSORID ELEMID MASK FAULT".split(), *softmax_columns, "PRED", "LABEL"]
    assert [row[:5] + row[-1:] for row in golden] == [
        [str(image), "0", "-1", "00000000", "NF", label]
        for image, label in zip(range(40, 45), "17423", strict=True)
    ]
    published = torch.tensor(np.load(shared / "expected/lenet_upv_logits_first_100.npy")[40:45]).softmax(1)
    np.testing.assert_allclose(np.array(golden)[:, 5:15].astype(float), published, atol=1e-5)
    rows = np.array(files["triple_adjacent_faults/stuck_at_1/conv2.w.csv"][1:]).reshape(450, 5, -1)
    assert rows[449, 4, :5].tolist() == ["44", "3", "449", "70000000", "S1"]
    is_in_file = (campaign["model"] == "triple-stuck-at-1") & (campaign["layer"] == "conv2")
    np.testing.assert_array_equal(
        (rows[..., -2] == rows[..., -1]).sum(axis=1), campaign["correct"][is_in_file]
    )
    assert 0 < campaign["critical"][is_in_file].mean() < 5
