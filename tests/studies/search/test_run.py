"""The search study."""

import json

import numpy as np
import pytest

import axtwin
from axtwin.cli import main

SAMPLE = axtwin.load_data("sample")
FITTING_IMAGES = SAMPLE.select(slice(500))


@pytest.mark.slow
def test_saved_plan_reproduces_held_out_metrics(lenet5, tmp_path):
    scored = SAMPLE.select(slice(200, None))
    result = axtwin.search(lenet5, scored, 0.05, ["1kx5", "1l2l", "1l2n", "1l12"], compensate=FITTING_IMAGES)
    plan_file = result.save(tmp_path).with_name("plan.json")
    held_out = scored.select(np.sort(np.random.default_rng(0).permutation(800)[400:]))
    rerun = axtwin.run(tmp_path / "network.axt", held_out, plan=plan_file)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["accuracy_loss"] == pytest.approx(axtwin.run(lenet5, held_out).accuracy - rerun.accuracy)
    assert summary["energy_saving"] == rerun.plan.energy_saving > 0.5
    assert summary["accuracy_loss"] < summary["loss_bound"] <= 0.05
    assert [point.energy_saving for point in result.front] == sorted(
        point.energy_saving for point in result.front
    )
    header, *rows = (tmp_path / "front.csv").read_text().splitlines()
    table = result.to_pandas()
    assert len(rows) == len(table) == len(result.front)
    assert header.split(",") == list(table.columns)
    assert table["accuracy_loss"].tolist() == [point.accuracy_loss for point in result.front]


@pytest.mark.slow
def test_population_loss_is_within_max_loss(lenet5):
    """The bundled images are the population. Each search samples them, and none may exceed the limit."""
    golden_accuracy = axtwin.run(lenet5, SAMPLE).accuracy
    savings = []
    for seed in range(10):
        data = SAMPLE.select(np.random.default_rng(seed).integers(1000, size=700))
        plan = axtwin.search(lenet5, data, 0.03, ["1kxf", "1l2l", "1l2n"], seed=seed).plan
        assert golden_accuracy - axtwin.run(lenet5, SAMPLE, plan=plan).accuracy <= 0.03
        savings.append(plan.energy_saving)
    assert np.median(savings) > 0.1  # the exact plan would meet the limit trivially


def test_search_requires_powers_and_can_return_the_exact_plan(tmp_path, capsys):
    command = "search lenet5 --data sample --limit 200 --layers conv2 --max-loss 0 --json".split()
    command += ["-o", str(tmp_path), "--multipliers"]
    assert main([*command, "mask:00000000000000ff"]) == 1
    assert "power" in capsys.readouterr().err
    assert main([*command, "mask:00000000000000ff=0.02"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["energy_saving"], summary["accuracy_loss"], summary["plan"]) == (0, 0, {})
    assert summary["front"][-1]["energy_saving"] == pytest.approx(240_000 / 416_520 * (1 - 0.02 / 0.425))


@pytest.mark.long
def test_resnet8_saves_45_percent_within_one_point(shared):
    resnet8 = axtwin.load_network(shared / "networks/resnet8_int8.tflite")
    best = axtwin.search(resnet8, shared / "cifar10", 0.01, compensate=shared / "cifar10").best
    assert best.energy_saving >= 0.45
    assert best.accuracy_loss <= 0.01
