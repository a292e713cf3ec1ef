"""A campaign's output directory: resuming, refusing other campaigns, and older formats."""

import json
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
import torch

import axtwin
from tests.support.campaigns import (
    assert_campaigns_equal,
    copy_stored_study,
    read_files,
    run_small_campaign,
    use_small_chunks,
)
from tests.support.reference_faults import simulate_full_disk

pytestmark = pytest.mark.xdist_group("campaigns")


@pytest.fixture(scope="module")
def campaign():
    return run_small_campaign()


@pytest.mark.parametrize("write_count", [0, 4, 9])
@pytest.mark.slow
def test_campaign_resumes_after_a_full_disk(write_count, campaign, tmp_path, monkeypatch):
    """The campaign writes nine parts, and then the table."""
    use_small_chunks(monkeypatch)
    row_counts = simulate_full_disk(monkeypatch, write_count)
    with pytest.raises(axtwin.AxtwinError, match="No space"):
        run_small_campaign(output=tmp_path)
    with pytest.raises(axtwin.AxtwinError, match="unfinished"):
        axtwin.load_study(tmp_path)
    assert_campaigns_equal(run_small_campaign(output=tmp_path), campaign)
    assert sum(row_counts) - row_counts[write_count] == 2 * 900
    assert_campaigns_equal(axtwin.load_study(tmp_path), campaign)
    assert_campaigns_equal(run_small_campaign(output=tmp_path), campaign)
    assert not (tmp_path / "parts").exists()


@pytest.mark.slow
def test_killed_campaign_resumes_with_a_damaged_part(tmp_path):
    options = {"sample": 3000, "layers": "conv2", "limit": 30}
    run_campaign = partial(axtwin.inject, "lenet5", "sample", **options)
    script = (
        "import axtwin, sys; from axtwin.studies.inject import chunks;"
        "chunks._MIN_CHUNK_FAULTS = chunks._MAX_CHUNK_FAULTS = 10;"
        f"axtwin.inject('lenet5', 'sample', output=sys.argv[1], **{options})"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path]) as process:
        while len(list(tmp_path.glob("parts/*.parquet"))) < 3:
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(axtwin.AxtwinError, match="another axtwin"):
                run_campaign(output=tmp_path)
        finally:
            process.kill()
    min(tmp_path.glob("parts/*.parquet")).write_bytes(b"")
    assert_campaigns_equal(run_campaign(output=tmp_path), run_campaign())


@pytest.mark.slow
def test_different_campaign_does_not_modify_the_directory(campaign, tmp_path):
    run_small_campaign(output=tmp_path)
    files = read_files(tmp_path)
    for change, cause in (
        ({"seed": 1}, "faults"),
        ({"limit": 31}, "images"),
        ({"divide": 254}, "images"),
        ({"calibrate": np.zeros((1, 28, 28)) + 9 * np.arange(28)}, "network"),
        ({"predict": "psnr"}, "prediction"),
    ):
        with pytest.raises(axtwin.AxtwinError, match=f"differs in its {cause}"):
            run_small_campaign(output=tmp_path, **change)
    assert read_files(tmp_path) == files
    (tmp_path / "campaign.json").unlink()
    with pytest.raises(axtwin.AxtwinError, match=r"has faults\.parquet"):
        campaign.save(tmp_path)


def test_campaign_removes_only_its_own_temporary_directories(tmp_path):
    run_small_campaign(sample=5, output=tmp_path)
    for directory in ("", "parts", "data_set/single_faults/bit_flip", "another_study"):
        (tmp_path / directory / ".axtwin-x").mkdir(parents=True)
    run_small_campaign(sample=5, output=tmp_path)
    assert list(tmp_path.rglob(".axtwin-*")) == [tmp_path / "another_study/.axtwin-x"]


def test_model_that_differs_only_under_faults_is_a_different_campaign(tmp_path):
    linear = torch.nn.Linear(3, 2)
    inputs = np.ones((2, 3))
    axtwin.inject(torch.nn.Sequential(linear, torch.nn.Hardtanh(-9, 9)), inputs, sample=5, output=tmp_path)
    with pytest.raises(axtwin.AxtwinError, match="differs in its network"):
        axtwin.inject(
            torch.nn.Sequential(linear, torch.nn.Hardtanh(-9, 8)), inputs, sample=5, output=tmp_path
        )


def test_format_1_campaign_loads_with_its_stored_summary(tmp_path):
    directory, expected = copy_stored_study("campaign_v1", tmp_path)
    summary = json.loads(json.dumps(axtwin.load_study(directory).summary()))
    assert {key: summary[key] for key in expected} == expected
    assert [(row["name"], row["faults"]) for row in summary["by_role"]] == [("weight", 409), ("bias", 1)]


def test_no_socket_is_bound_by_default(monkeypatch, tmp_path):
    def fail_bind(*_):
        raise AssertionError("a socket was bound")

    monkeypatch.setattr("socket.socket.bind", fail_bind)
    assert run_small_campaign(sample=5, output=tmp_path).faults == 5
