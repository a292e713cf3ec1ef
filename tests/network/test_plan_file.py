"""Saving and loading plan files."""

import json

import numpy as np
import pytest

import axtwin
from axtwin import MULTIPLIERS, Arithmetic, AxtwinError, Plan, load_multiplier, load_plan, save_plan
from axtwin.cli import main
from axtwin.verification.random_networks import make_random_plan
from tests.support.networks import draw_noisy_multiplier


@pytest.mark.parametrize("seed", range(5))
def test_save_and_load_preserves_custom_tables(lenet5, tmp_path, seed):
    rng = np.random.default_rng(seed)
    custom = load_multiplier(draw_noisy_multiplier(rng), power_mw=0.3)
    plan = Plan(
        lenet5, make_random_plan(rng, lenet5).layers | {"fc1": custom, "fc2": Arithmetic(custom.swapped(), 5)}
    )
    save_plan(plan, tmp_path / "plan.json")
    loaded = load_plan(tmp_path / "plan.json", lenet5)
    assert (loaded, loaded.energy_saving) == (plan, plan.energy_saving)


@pytest.mark.slow
@pytest.mark.xdist_group("rtl8")
def test_every_backend_runs_a_plan_file(lenet5, tmp_path, capsys):
    entries = {
        "*": "1kva",
        "conv2": {"Multiplier": "mul8s_1KX5", "swap": True, "suppress": "0x0003"},
        "3": {"bits": 5.0},
    }
    (tmp_path / "plan.json").write_text("\ufeff" + json.dumps(entries), "utf-8")
    layers = dict.fromkeys(["conv1", "fc1", "fc3"], "mul8s_1KVA")
    layers |= {"conv2": MULTIPLIERS["mul8s_1KX5"].swapped().with_suppression(3), "fc2": Arithmetic(bits=5)}
    expected = axtwin.assess(lenet5, "sample", plan=layers, limit=4)
    for backend in ("golden", "emulator", "rtl"):
        arguments = (
            f"lenet5 --data sample --limit 4 --plan {tmp_path}/plan.json --backend {backend} --json".split()
        )
        assert main(["run", *arguments, "--logits", f"{tmp_path}/logits.npy"]) == 0
        np.testing.assert_array_equal(np.load(tmp_path / "logits.npy"), expected.shadow.logits)
        assert main(["assess", *arguments, "-o", f"{tmp_path}/out"]) == 0
        assert json.loads(capsys.readouterr().out.splitlines()[-1])["layers"] == expected.summary()["layers"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"conv1": "1l2n",}', "line 1"),
        ('["1l2n"]', "expected a JSON object"),
        ('{"conv9": "1l2n"}', "unknown layer 'conv9'"),
        ('{"conv1": "1l2n", "conv1": "1kva"}', "twice"),
        ('{"conv1": "1l2n", "0": "1kva"}', "both mul8s_1L2N and mul8s_1KVA"),
        ('{"conv1": {"swapped": true}}', "Did you mean swap"),
        ('{"conv1": {"swap": "false"}}', "'swap' has a value of the wrong type"),
        ('{"conv1": {"bits": 0}}', "1 to 8 bits"),
        ('{"conv1": "operator:mul"}', "unknown multiplier"),
        ('{"conv1": "os.path:join.x"}', "does not exist"),
    ],
)
def test_invalid_plan_file_is_rejected(lenet5, tmp_path, monkeypatch, text, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plan.json").write_text(text)
    with pytest.raises(AxtwinError, match=cause):
        load_plan("plan.json", lenet5)
