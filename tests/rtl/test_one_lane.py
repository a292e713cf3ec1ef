"""The design to ship: one lane, on the compiled RTL."""

from dataclasses import replace

import numpy as np
import pytest

import axtwin
from axtwin import AxtwinError, Batch, Config, Faults, NetworkErrors, Plan
from axtwin.cli import main
from axtwin.compiler import Program
from axtwin.driver import Driver
from axtwin.golden import run_lane
from axtwin.rtl import SimulatedTransport
from axtwin.verification.cases import make_random_case
from axtwin.verification.mismatches import compare_with_golden
from axtwin.verification.random_graphs import make_random_graph
from tests.support.fixtures import ASYMMETRIC_VERILOG
from tests.support.measured_cycles import assert_cycles_predicted
from tests.support.networks import add_weight_zero_points, load_external_network
from tests.support.seed import SEED

PAIRED_CONFIG = Config(6, 8, 2**15, 4, word_cells=8, injector=False, lanes=1, pes_per_dsp=2)


def assert_random_networks_equal_golden(config, network_count):
    rng = np.random.default_rng(SEED)
    for _ in range(network_count):
        case = make_random_case(rng, make_random_graph(rng, 8, config.array + 4), config, batch_count=2)
        case = replace(case, activation_cells=int(rng.choice([1024, config.activation_cells])))
        try:
            case.compile(config)
        except AxtwinError:
            case = replace(case, activation_cells=None)
        transport = SimulatedTransport(config, stall_fraction=rng.choice([0, 0.3]))
        with Driver(case.network, transport, case.activation_cells) as driver:
            for images, plan in case.jobs:
                (outputs,) = driver.run([Batch(images, plan)])
                np.testing.assert_array_equal(
                    outputs.logits, run_lane(images, plan)[-1].reshape(len(images), -1)
                )
            assert compare_with_golden(driver, case.jobs[:1], 1) is None


@pytest.mark.slow
@pytest.mark.xdist_group("paired")
def test_pes_that_share_dsp_blocks_equal_golden_and_the_predicted_cycles(lenet5):
    assert_random_networks_equal_golden(PAIRED_CONFIG, 40)
    assert_cycles_predicted(Plan(lenet5), PAIRED_CONFIG, 4, errors=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "operands",
    ["magnitude", *(pytest.param(name, marks=pytest.mark.long) for name in ("offset", "sign-magnitude"))],
)
def test_fixed_pes_without_exact_multipliers_equal_golden(operands, tmp_path):
    (path := tmp_path / "asymmetric.v").write_text(ASYMMETRIC_VERILOG)
    config = axtwin.configure(2, pe=path, operands=operands, lanes=1)
    assert not config.exact_multipliers
    assert Config.from_registers(config.to_registers()).circuit.operands == operands
    assert_random_networks_equal_golden(config, 40)


def test_one_lane_refuses_statistics_and_faults(lenet5):
    program = Program(lenet5, axtwin.configure(2, lanes=1))
    with pytest.raises(AxtwinError, match="no error detector"):
        program.check_plan(Plan(lenet5), has_statistics=True)
    with pytest.raises(AxtwinError, match="no fault injector"):
        program.check_plan(Plan(lenet5, {0: Faults(0.1)}))


@pytest.mark.slow
@pytest.mark.xdist_group("paired")
def test_driver_refuses_a_batch_with_errors(lenet5, images):
    plan = Plan(lenet5)
    with (
        axtwin.open_backend(lenet5, "rtl", PAIRED_CONFIG) as rtl,
        pytest.raises(AxtwinError, match="lanes=2"),
    ):
        list(rtl.run([Batch(images[:1], plan, NetworkErrors(plan))]))


@pytest.mark.slow
def test_exact_multipliers_are_kept_only_if_the_plan_needs_them(lenet5, tmp_path):
    (path := tmp_path / "asymmetric.v").write_text(ASYMMETRIC_VERILOG)
    circuit = axtwin.load_multiplier(path, operands="offset")
    offset_network = add_weight_zero_points(np.random.default_rng(0), lenet5)
    plans = [
        Plan.uniform(lenet5, circuit),
        Plan.uniform(lenet5, circuit, layers=0),
        Plan.uniform(offset_network, circuit),
    ]
    configs = [axtwin.configure(2, plan=plan, lanes=1) for plan in plans]
    assert [config.exact_multipliers for config in configs] == [False, True, True]
    assert axtwin.configure(2, plan=plans[0]).exact_multipliers
    for plan in plans[1:]:
        with pytest.raises(AxtwinError, match="exact_multipliers=True"):
            axtwin.predict(plan.network, configs[0], plan=plan)
    for entries, expected in (('{"*": "asymmetric.v"}', False), ('{"conv1": "asymmetric.v"}', True)):
        (tmp_path / "plan.json").write_text(entries)
        assert axtwin.configure(2, plan=tmp_path / "plan.json", lanes=1).exact_multipliers == expected


@pytest.mark.long
@pytest.mark.parametrize("pe", ["mask", "table", "mul8s_1L2N"])
def test_one_lane_passes_the_self_test(pe):
    assert main(["selftest", "--backend", "rtl", "--array", "2", "--lanes", "1", "--pe", pe]) == 0


@pytest.mark.long
@pytest.mark.parametrize(
    ("board", "max_cycles"),
    [("pynq-z2", 240_000), ("ultra96", 240_000), ("kv260", 80_000), ("zcu104", 80_000)],
)
def test_presets_run_resnet20_within_their_cycles(shared, board, max_cycles):
    network, images = load_external_network(shared, "resnet20.onnx")
    config = axtwin.configure(board=board, lanes=1)
    plan = Plan.uniform(network, "mul8s_1KX5")
    with axtwin.open_backend(network, "rtl", config) as rtl:
        assert compare_with_golden(rtl, [(images[:4], plan)], 0) is None
        assert rtl.measurements()["cycles"] <= 4 * max_cycles
    assert_cycles_predicted(plan, config, 4, errors=False)
