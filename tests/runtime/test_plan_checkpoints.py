"""Resuming sweeps and searches from their checkpoints."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import axtwin
from axtwin import Arithmetic, Faults, Plan
from axtwin.runtime.backends import BackendConfig
from axtwin.runtime.evaluation import PlanEvaluator
from axtwin.runtime.plan_checkpoints import ResumableEvaluator, clear_checkpoints, open_checkpoints

SAMPLE = axtwin.load_data("sample")
STUDIES = {
    "sweep": partial(axtwin.sweep, multipliers=["1L2N", "1KX5"], fine=True, limit=40),
    "search": partial(axtwin.search, max_loss=0.2, multipliers=["1L2N", "1KX5"], limit=120),
}


class PlanCounter:
    """Counts the evaluated plans, and raises KeyboardInterrupt at `interrupt_index`."""

    count = 0
    interrupt_index = None


@pytest.fixture
def counter(monkeypatch):
    counter = PlanCounter()
    iter_timed_logits = PlanEvaluator.iter_timed_logits

    def iter_counted_logits(evaluator, groups):
        for output in iter_timed_logits(evaluator, groups):
            if counter.count == counter.interrupt_index:
                raise KeyboardInterrupt
            counter.count += 1
            yield output

    monkeypatch.setattr(PlanEvaluator, "iter_timed_logits", iter_counted_logits)
    return counter


def summarise_without_times(result):
    summary = result.summary()
    return summary | {"rows": [row | {"seconds": 0} for row in summary.get("rows", ())]}


@pytest.mark.parametrize("name", STUDIES)
def test_interrupted_study_resumes_with_the_same_result(name, lenet5, counter, tmp_path):
    run_study = partial(STUDIES[name], lenet5, "sample")
    expected = summarise_without_times(run_study())
    plan_count = counter.count
    counter.count = 0
    for interrupt_index in (1, plan_count // 2, plan_count - 1):
        counter.interrupt_index = interrupt_index
        with pytest.raises(KeyboardInterrupt):
            run_study(output=tmp_path)
    counter.interrupt_index = None
    result = run_study(output=tmp_path)
    assert counter.count == plan_count
    assert summarise_without_times(result) == expected
    result.save(tmp_path)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_other_sweep_reuses_nothing_and_backs_up_the_results(lenet5, counter, tmp_path):
    run_sweep = partial(axtwin.sweep, lenet5, "sample", "1L2N", limit=4, output=tmp_path)
    unsaved = run_sweep()
    for number, options in enumerate([{"backend": "golden"}, {"images": range(1, 9)}, {"bits": 4}], 2):
        run_sweep(**options).save(tmp_path)
        assert counter.count == 2 * number
    assert sorted(path.name for path in (tmp_path / "earlier").iterdir()) == ["1", "2"]
    assert run_sweep().rows == unsaved.rows
    assert counter.count == 8


def test_checkpoint_depends_on_the_network_plan_and_images(lenet5, counter, tmp_path):
    *leading_layers, last_layer = lenet5.layers
    other_network = replace(lenet5, layers=(*leading_layers, replace(last_layer, bias=last_layer.bias + 1)))
    tables = [replace(axtwin.load_multiplier(lambda a, w, bit=bit: a * w | bit), name="x") for bit in (1, 2)]
    settings = ["1L2N", *tables, Arithmetic(bits=4), Faults(0.1), Faults(0.1, seed=1)]
    cases = [(Plan(lenet5, {0: setting}), SAMPLE.first(2)) for setting in settings]
    cases += [
        (Plan(lenet5, {1: "1L2N"}), SAMPLE.first(2)),
        (Plan(other_network, {0: "1L2N"}), SAMPLE.first(2)),
    ]
    cases += [(Plan(lenet5, {0: "1L2N"}), SAMPLE.select(slice(2, 4)))]
    for plan, data in cases * 2:
        ResumableEvaluator(lenet5, data, BackendConfig("golden"), tmp_path).run_groups([[plan]], "stage")
    assert counter.count == len(cases)


@pytest.mark.parametrize("damage", ["truncated", "flipped"])
def test_damaged_checkpoint_runs_again(damage, lenet5, counter, tmp_path, caplog):
    evaluator = ResumableEvaluator(lenet5, SAMPLE.first(3), BackendConfig("golden"), tmp_path)
    (expected,) = evaluator.run_groups([[Plan(lenet5)]], "stage")
    (path,) = tmp_path.glob("stage/*.npz")
    content = path.read_bytes()
    flipped = content.replace(expected.values.tobytes(), (expected.values ^ 1).tobytes())
    path.write_bytes(flipped if damage == "flipped" else content[:-30])
    (actual,) = evaluator.run_groups([[Plan(lenet5)]], "stage")
    np.testing.assert_array_equal(actual.values, expected.values)
    assert counter.count == 2
    assert "will run again" in caplog.text


def test_locked_checkpoints_are_neither_shared_nor_deleted(tmp_path):
    with open_checkpoints(tmp_path, "study") as directory, open_checkpoints(tmp_path, "study") as duplicate:
        assert duplicate is None
        clear_checkpoints(directory)
        assert directory.exists()


@pytest.mark.slow
def test_checkpoints_need_only_the_light_install(tmp_path):
    code = (
        "import sys; sys.modules.update(pyarrow=None, pandas=None, numba=None, torch=None); import axtwin\n"
        "options = dict(multipliers='1L2N', layers=4, limit=20, backend='golden', output='out')\n"
        "for _ in range(2):\n"
        "    axtwin.sweep('lenet5', 'sample', **options)\n"
        "    axtwin.search('lenet5', 'sample', 0.5, **options)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("out/checkpoints-*"))) == 2
