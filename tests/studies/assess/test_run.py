"""`assess` under faults: proxies, ranking, hardening and the recorded command."""

import csv
import json
import shlex
from dataclasses import replace

import numpy as np
import pytest

import axtwin
from axtwin import AxtwinError, Faults, Plan
from axtwin.cli import main
from axtwin.golden import run_lane
from axtwin.studies.assess import report
from axtwin.verification.random_networks import make_random_images
from tests.support.paths import ROOT

IMAGE_COUNT = 100
TRIAL_COUNT = 3


@pytest.fixture(scope="module")
def result(lenet5):
    return axtwin.assess(
        lenet5, "sample", "conv1", fault_rate=0.1, trials=TRIAL_COUNT, limit=IMAGE_COUNT, seed=7
    )


def run_both_lanes(lenet5, images, faults, trials=TRIAL_COUNT):
    """Return each tensor of the golden lane, and of the shadow lane as [trial, image, …]."""
    runs = [run_lane(images, Plan(lenet5, {0: replace(faults, trial=trial)})) for trial in range(trials)]
    return run_lane(images, Plan(lenet5)), [np.stack(tensor) for tensor in zip(*runs, strict=True)]


@pytest.mark.xdist_group("resilience")
@pytest.mark.slow
def test_metrics_cover_all_injection_trials(result, lenet5, images):
    golden, shadow = run_both_lanes(lenet5, images[:IMAGE_COUNT], Faults(0.1, seed=7))
    labels = axtwin.load_data("sample").labels[:IMAGE_COUNT]
    summary = result.summary()
    assert summary["accuracy"] == np.mean(
        shadow[-1].reshape(TRIAL_COUNT, IMAGE_COUNT, 10).argmax(2) == labels
    )
    assert summary["correct"] == pytest.approx(IMAGE_COUNT * summary["accuracy"])
    assert summary["accuracy_interval"][0] < summary["accuracy"] < summary["accuracy_interval"][1]
    for row, exact, faulty in zip(summary["layers"], golden[1:], shadow[1:], strict=True):
        assert row["bit_flip_rate"] == pytest.approx(np.unpackbits((exact ^ faulty).view(np.uint8)).mean())
        assert row["bit_flip_rate_interval"][0] < row["bit_flip_rate"] < row["bit_flip_rate_interval"][1]
        means = np.abs(faulty.astype(float) - exact).mean(axis=(0, 1))
        assert row["critical_neurons"] == (means > 0.7 * means.max()).sum()
    assert summary["layers"][0]["bit_flip_rate"] == pytest.approx(0.1, abs=0.005)


@pytest.mark.xdist_group("resilience")
@pytest.mark.slow
def test_proxy_metrics_match_separate_runs(result, lenet5):
    summary = result.summary()
    assert [proxy["kind"] for proxy in summary["proxies"]] == ["AxMult", "suppressor", "AxMult+"]
    shapes = [(proxy["multiplier"] != "exact", bool(proxy["suppress"])) for proxy in summary["proxies"]]
    assert shapes == [(True, False), (False, True), (True, True)]
    assert summary["proxy"] in summary["proxies"]
    assert summary["proxy"]["bit_flip_rate"] == pytest.approx(0.1, abs=0.02)

    expected_neurons = {neuron[:4] for neuron in result.critical_neurons("conv2")}
    for proxy in (*summary["proxies"], summary["any_rate_proxy"]):
        separate = axtwin.assess(
            lenet5, "sample", 0, proxy["multiplier"], suppress=proxy["suppress"], limit=IMAGE_COUNT
        )
        actual_neurons = {neuron[:4] for neuron in separate.critical_neurons("conv2")}
        assert (
            proxy["accuracy"] == separate.accuracy == pytest.approx(result.accuracy + proxy["accuracy_gap"])
        )
        assert proxy["bit_flip_rate"] == separate.errors["conv1"].bit_flip_rate
        assert (proxy["recall"], proxy["precision"]) == (
            len(actual_neurons & expected_neurons) / len(expected_neurons),
            len(actual_neurons & expected_neurons) / len(actual_neurons),
        )
        assert [layer["name"] for layer in proxy["layers"]] == [layer["name"] for layer in summary["layers"]]


@pytest.mark.xdist_group("resilience")
@pytest.mark.slow
def test_second_seed_is_next_and_poor_proxy_is_reported(result, lenet5):
    second_seed = axtwin.assess(
        lenet5, "sample", 0, fault_rate=0.1, trials=TRIAL_COUNT, limit=IMAGE_COUNT, seed=8, proxies=False
    )
    assert (
        list(result.comparison.second_seed.outcome.errors) == list(second_seed.errors) != list(result.errors)
    )
    assert result.comparison.second_seed.fidelity.recall > 0.9 > 0.3 > result.proxy.fidelity.recall
    assert "Do not use it to choose neurons" in report.describe_findings(result)[-2]
    assert (second_seed.proxy, second_seed.summary()["proxy"]) == (None, None)


@pytest.mark.xdist_group("resilience")
@pytest.mark.slow
def test_saved_files_match_the_report(result, tmp_path):
    page = result.save(tmp_path).read_text()
    assert json.loads((tmp_path / "summary.json").read_text()) == result.summary()
    assert page.index(f"falls from {result.golden_accuracy:.2%} to {result.accuracy:.2%}") < page.index(
        "<img"
    )
    critical, cells = (
        list(csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines()))
        for name in ("critical_neurons", "confusion")
    )
    expected = [neuron for layer in result.errors for neuron in result.critical_neurons(layer.name)]
    assert [row["layer"] for row in critical] == [neuron.layer for neuron in expected]
    saved = np.array([list(row.values())[1:9] for row in critical], float)
    np.testing.assert_allclose(saved, [neuron[1:] for neuron in expected], rtol=1e-6)
    correct_counts = [
        int(cell["count"])
        for cell in cells
        if cell["run"] == "injection" and cell["true_class"] == cell["predicted_class"]
    ]
    assert sum(correct_counts) / (IMAGE_COUNT * TRIAL_COUNT) == result.accuracy


@pytest.mark.slow
def test_zero_loss_has_a_positive_upper_bound(lenet5):
    result = axtwin.assess(lenet5, "sample", "fc3", fault_rate=1e-6, limit=4, proxies="1KV8")
    assert result.outcome.loss.value == 0 < result.outcome.loss.high
    assert result.proxy.fidelity.recall is None
    assert "No error reached fc3" in result._repr_html_()


@pytest.mark.parametrize(
    "options", [{"fault_rate": 0.02, "target": "weights"}, {"multiplier": "1L12"}], ids=str
)
def test_layers_are_ranked_and_the_worst_is_assessed(lenet5, options):
    extra = {"trials": 1, "proxies": False} if "target" in options else {}
    result = axtwin.assess(lenet5, "sample", limit=200, **options, **extra)
    separate_runs = {
        layer.name: axtwin.run(lenet5, "sample", layers=layer.name, limit=200, **options)
        for layer in lenet5.weighted_layers
    }
    ranked = [(row["name"], row["accuracy"]) for row in result.summary()["ranking"]]
    assert dict(ranked) == {name: run.accuracy for name, run in separate_runs.items()}
    assert [accuracy for _, accuracy in ranked] == sorted(dict(ranked).values())
    assert (list(result.shadow.plan.layers), result.accuracy) == ([ranked[0][0]], ranked[0][1])


def test_hardening_equals_restoring_golden_values(lenet5, images):
    neurons = [("fc1", 0, 0, channel) for channel in range(119, 39, -1)]
    options = {"fault_rate": 0.05, "trials": 2, "limit": 60, "proxies": False}
    hardening = axtwin.assess(lenet5, "sample", 0, harden=neurons, **options).hardening
    golden, shadow = run_both_lanes(lenet5, images[:60], Faults(0.05), 2)
    assert [step.protected for step in hardening.steps] == [0, 5, 10, 20, 40, 60, 80]
    for count, listed, _ in hardening.steps:
        protected_inputs = np.where(np.arange(120) >= 120 - count, golden[5], shadow[5]).reshape(
            -1, 1, 1, 120
        )
        logits = run_lane(protected_inputs, Plan(lenet5.extract_section(5, 7)))[-1]
        np.testing.assert_array_equal(listed.predictions, logits.reshape(2, 60, 10).argmax(2))

    fully_protected = axtwin.assess(lenet5, "sample", 0, harden="conv1", threshold=0, **options)
    assert fully_protected.hardening.compute_recovered_accuracy() == fully_protected.outcome.loss.value > 0


@pytest.mark.parametrize(
    "options",
    [
        "--fault-rate 0.03 --target weights --fault-bits 5-7 --seed 3 --trials 2 --proxies none --harden fc2",
        "--multiplier own.npy --swap --suppress 0x30 --bits 6 --threshold 0.5",
        "--plan plan.json --trials 2",
    ],
)
def test_recorded_command_reproduces_the_result(options, tmp_path, monkeypatch, capsys):
    def run_command(arguments):
        assert main([*arguments, "--json"]) == 0
        output = json.loads(capsys.readouterr().out)
        return [
            output.get(key) for key in ("accuracy", "layers", "ranking", "hardening", "second_seed", "record")
        ]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("axtwin.studies.common.result.render_page", lambda *_, **__: ("", {}))
    np.save("own.npy", np.outer(np.arange(256), np.arange(256) | 3))
    (tmp_path / "plan.json").write_text('{"conv2": {"fault_rate": 0.01, "seed": 5}, "fc1": "1KX5"}')
    first = run_command(f"assess lenet5 --data sample --limit 20 -o out {options}".split())
    monkeypatch.chdir(tmp_path / "out")
    assert run_command(shlex.split(first[-1]["command"])[1:]) == first


@pytest.mark.slow
@pytest.mark.xdist_group("rtl3")
def test_rtl_summary_equals_emulator_summary():
    network = axtwin.load_network(ROOT / "tests/stored/every_layer_v1.axt")
    images = make_random_images(np.random.default_rng(0), network, 3)
    options = {"fault_rate": 0.1, "trials": 2, "proxies": "1L2N", "harden": network.weighted_layers[1].name}
    emulated, simulated = (
        axtwin.assess(network, images, 0, backend=backend, array=3, **options).summary()
        for backend in ("emulator", "rtl")
    )
    assert simulated.items() > (emulated | {"backend": "rtl"}).items()


@pytest.mark.xdist_group("resilience")
@pytest.mark.slow
def test_tables_have_scalar_columns(result, lenet5):
    ranked = axtwin.assess(lenet5, "sample", multiplier="1L2N", harden=[("fc1", 0, 0, 1)], limit=10)
    tables = {name: result.to_pandas(name) for name in ("layers", "critical_neurons", "proxies")}
    tables |= {name: ranked.to_pandas(name) for name in ("ranking", "hardening")}
    for table in tables.values():
        assert all(np.isscalar(cell) or cell is None for cell in table.to_numpy().ravel())
    assert tables["layers"]["bit_flip_rate_low"].tolist() == [
        layer.bit_flip_rate_interval[0] for layer in result.layers
    ]
    assert len(tables["critical_neurons"]) == tables["layers"]["critical_neurons"].sum()
    assert tables["proxies"]["kind"].tolist() == [run.title for run in result.comparison.runs]
    assert tables["ranking"]["name"].tolist() == [layer.name for layer in ranked.ranking]
    assert tables["hardening"]["at_random_accuracy"].tolist() == [
        step.at_random.accuracy for step in ranked.hardening.steps
    ]
    assert result.to_pandas("ranking").empty
    with pytest.raises(AxtwinError, match="unknown table 'rows'"):
        result.to_pandas("rows")
