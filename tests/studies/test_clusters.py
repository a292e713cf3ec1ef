"""Studies on a local Dask cluster give the same results as on threads."""

import os
import signal
from functools import partial

import numpy as np
import pytest
from pyarrow import parquet

import axtwin
from tests.support.campaigns import assert_campaigns_equal, run_small_campaign, use_small_chunks

pytestmark = [pytest.mark.xdist_group("campaigns"), pytest.mark.slow]


@pytest.fixture(scope="module")
def cluster():
    import distributed

    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ) as local_cluster:
        yield local_cluster


def test_campaign_survives_a_killed_worker(cluster, tmp_path, monkeypatch):
    expected = run_small_campaign()
    use_small_chunks(monkeypatch)
    write_table = parquet.write_table
    pending_pids = [worker.pid for worker in cluster.workers.values()][:1]

    def kill_worker_and_write(*arguments, **options):
        if pending_pids:
            os.kill(pending_pids.pop(), signal.SIGKILL)
        write_table(*arguments, **options)

    monkeypatch.setattr(parquet, "write_table", kill_worker_and_write)
    assert_campaigns_equal(run_small_campaign(output=tmp_path, scheduler=cluster.scheduler_address), expected)
    assert not pending_pids


def test_cluster_without_workers_is_reported(monkeypatch, caplog):
    import distributed

    monkeypatch.setattr("axtwin.runtime.executor._NO_WORKER_TIMEOUT", 0.2)
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as empty_cluster:
        with pytest.raises(axtwin.AxtwinError, match="has had no workers"):
            axtwin.sweep("lenet5", "sample", "1L2N", limit=2, scheduler=empty_cluster.scheduler_address)
    assert "has no workers; waiting" in caplog.text


def test_model_source_is_sent_to_workers(cluster, tmp_path, monkeypatch):
    (tmp_path / "local_model.py").write_text(
        "import torch\nclass Net(torch.nn.Linear):\n  def forward(self, x): return "
        "super().forward(x).relu()\nnet = Net(3, 2)\n"
    )
    monkeypatch.chdir(tmp_path)
    run_campaign = partial(axtwin.inject, "local_model:net", np.eye(3), exhaustive=True)
    assert_campaigns_equal(run_campaign(scheduler=cluster.scheduler_address), run_campaign())


def test_sweep_and_search_equal_local_results(cluster):
    multipliers = ["mul8s_1KX5", "mul8s_1L2N"]

    def run_studies(**options):
        sweep = axtwin.sweep("lenet5", "sample", multipliers, fine=True, limit=60, **options)
        search = axtwin.search("lenet5", "sample", 0.05, multipliers, limit=60, **options)
        return [row._replace(seconds=0) for row in sweep.rows], search.summary()

    assert run_studies(scheduler=cluster.scheduler_address) == run_studies()


def test_trials_equal_local_results(cluster):
    for run_study in (
        partial(axtwin.memory, "lenet5", "sample", 1e-3, ["none", "mate-plus"], trials=3, limit=40),
        partial(axtwin.crossbar, "lenet5", "sample", preset="measured", adc_bits=8, trials=3, limit=40),
        partial(axtwin.spiking, size=12, epochs=2, grid=2, trials=2),
    ):
        assert run_study(scheduler=cluster.scheduler_address).table == run_study().table
