"""Complete networks on the compiled RTL: LeNet-5, edge cases, random networks and external models."""

from dataclasses import replace

import numpy as np
import pytest

import axtwin
from axtwin import MULTIPLIERS, AxtwinError, Config, Plan, open_backend
from axtwin.compiler import Program
from axtwin.driver import Driver
from axtwin.rtl import SimulatedTransport
from axtwin.spec.boards import BOARDS
from axtwin.verification.cases import list_test_multipliers
from axtwin.verification.coverage import FunctionalCoverage, iter_bins
from axtwin.verification.mismatches import run_jobs
from axtwin.verification.random_graphs import make_random_graph
from axtwin.verification.random_networks import make_random_images, make_random_jobs, make_random_plan
from tests.support.measured_cycles import assert_cycles_predicted
from tests.support.networks import (
    assert_equals_golden,
    assert_tensors_equal_golden,
    draw_noisy_multiplier,
    load_external_network,
    make_overflow_network,
    make_rounding_network,
    make_wide_range_multiplier,
)
from tests.support.paths import ROOT
from tests.support.rtl_marks import SIZES, USES_3X3
from tests.support.seed import SEED

pytestmark = pytest.mark.slow
LONG_SIZES = [pytest.param(size, marks=pytest.mark.long) for size in (16, 32)]
LONG_RANDOM_SIZES = [pytest.param(size, marks=pytest.mark.long) for size in (2, 12, 16)]
TABLE_CONFIG = axtwin.configure(2, pe="table")


@pytest.mark.parametrize("suppress", [0, 0x0C03])
@pytest.mark.parametrize("array", SIZES + LONG_SIZES)
def test_golden_emulator_and_rtl_agree_on_lenet5(lenet5, images, array, suppress):
    single_layer_plan = Plan.uniform(lenet5, "mul8s_1L2N", suppress, "conv1")
    mixed_plan = Plan(
        lenet5,
        {
            index: multiplier.with_suppression(suppress)
            for index, multiplier in enumerate(list(MULTIPLIERS.values())[3:8])
        },
    )
    jobs = [(images[:3], single_layer_plan), (images[3:7], mixed_plan), (images[7:9], single_layer_plan)]
    for backend_name in ("rtl", "emulator"):
        with open_backend(lenet5, backend_name, array) as backend:
            assert_equals_golden(backend, jobs)


@USES_3X3
@pytest.mark.parametrize("rounds_twice", [False, True])
def test_rounding_edge_cases_equal_golden_in_a_partitioned_layer(rounds_twice):
    network, images = make_rounding_network(np.random.default_rng(0), 3000, rounds_twice)
    assert_equals_golden(open_backend(network, "rtl", 3), [(images, Plan(network))])


@USES_3X3
def test_extreme_operands_and_wrapping_sums_equal_golden():
    network, images = make_overflow_network(70_000)
    assert_equals_golden(open_backend(network, "rtl", 3), [(images, Plan.uniform(network, suppress=0x8000))])


def can_increase_coverage(coverage, program, jobs):
    missed_bins = coverage.get_missed_bins()
    needs_simulation = any(group == "counter" for group, _ in missed_bins)
    return needs_simulation or not set(iter_bins(program, jobs)).isdisjoint(missed_bins)


@pytest.mark.parametrize("array", SIZES + LONG_RANDOM_SIZES)
def test_random_networks_plans_and_stalls_equal_golden_and_reach_every_bin(array):
    """Two thirds of the networks are compiled for a much smaller memory, so that they spill to DRAM."""
    rng = np.random.default_rng([SEED, array])
    config = Config.for_array(array)
    coverage = FunctionalCoverage(config, list_test_multipliers(config))
    for iteration in range(5000):
        if iteration >= 50 and not coverage.get_missed_bins():
            break
        network = make_random_graph(rng, max_size=8, max_channels=array + 4)
        reported_config = replace(
            config, activation_cells=int(rng.choice([512, 1024, config.activation_cells]))
        )
        try:
            program = Program(network, reported_config)
        except AxtwinError:
            program = Program(network, reported_config := config)
        jobs = make_random_jobs(rng, network, batch_count=2)
        if iteration >= 50 and not can_increase_coverage(coverage, program, jobs):
            continue
        transport = SimulatedTransport(config, int(rng.choice([1, 40, 300])), rng.choice([0, 0.2, 0.7]))
        with Driver(network, transport, reported_config.activation_cells) as driver:
            assert_equals_golden(driver, jobs)
            assert_tensors_equal_golden(driver, *jobs[1])
            run_jobs(driver, jobs[:1])
            coverage.sample(program, jobs, driver.measurements())
    assert coverage.get_missed_bins() == []


@pytest.mark.xdist_group("rtl3")
def test_stored_network_with_every_layer_kind_equals_golden():
    network = axtwin.load_network(ROOT / "tests/stored/every_layer_v1.axt")
    rng = np.random.default_rng(0)
    assert_equals_golden(axtwin.open_backend(network, "rtl", 3), make_random_jobs(rng, network))


@pytest.mark.xdist_group("tables")
def test_table_pes_equal_golden_with_arbitrary_multipliers_and_table_eviction():
    rng = np.random.default_rng(SEED)
    for batch_count in (20, *[2] * 8):
        network = make_random_graph(rng, max_size=4, max_channels=4, depth=3)
        plans = [
            Plan(
                network,
                {
                    **make_random_plan(rng, network).layers,
                    "layer0": rng.choice([draw_noisy_multiplier, make_wide_range_multiplier])(rng),
                },
            )
            for _ in range(batch_count)
        ]
        with Driver(network, SimulatedTransport(TABLE_CONFIG, stall_fraction=rng.choice([0, 0.3]))) as driver:
            assert_equals_golden(driver, [(make_random_images(rng, network, 3), plan) for plan in plans])


@pytest.mark.xdist_group("rtl8")
@pytest.mark.parametrize(
    "name",
    [
        "kws_dscnn_int8.tflite",
        "mnist-12-int8.onnx",
        *(
            pytest.param(name, marks=pytest.mark.long)
            for name in (
                "resnet8_int8.tflite mobilenet_vww_int8.tflite mlperf_resnet8_float.tflite resnet20.onnx "
                "resnet20.safetensors mnist-12.onnx lenet5_28x28.onnx lenet_upv.safetensors"
            ).split()
        ),
    ],
)
def test_external_networks_equal_golden_and_match_predicted_cycles(shared, name):
    network, images = load_external_network(shared, name)
    plan = Plan.uniform(network, "mul8s_1KX5", layers=0)
    assert_equals_golden(axtwin.open_backend(network, "rtl", 8), [(images[:4], plan)])
    for errors in (False, True):
        assert_cycles_predicted(plan, Config.for_array(8), 4, errors)


@pytest.mark.long
@pytest.mark.parametrize(("name", "board"), [("resnet20.onnx", "kv260"), ("resnet8_int8.tflite", "pynq-z2")])
def test_resnets_reach_80_percent_utilisation(shared, name, board):
    network, images = load_external_network(shared, name)
    config = axtwin.configure(board=board)
    plan = Plan.uniform(network, "mul8s_1KX5", layers=0)
    with axtwin.open_backend(network, "rtl", config) as rtl:
        for batch_sizes in ([4], [5], [4, 4]):
            run_jobs(rtl, [(images[:count], plan) for count in batch_sizes])
            assert rtl.measurements()["utilisation"] >= 0.8
    assert_cycles_predicted(plan, config, 4, errors=True)


@pytest.mark.long
@pytest.mark.parametrize("board", BOARDS)
def test_each_board_runs_resnet20_and_passes_the_self_test(shared, board):
    network, images = load_external_network(shared, "resnet20.onnx")
    config = axtwin.configure(board=board)
    with axtwin.open_backend(network, "rtl", config) as rtl:
        assert_equals_golden(rtl, [(images[:2], Plan.uniform(network, "mul8s_1KX5"))])
    assert len(axtwin.selftest("rtl", config).checks) == 4


@pytest.mark.long
@pytest.mark.parametrize("pe", ["table", "mul8s_1L2N"])
def test_table_and_fixed_pes_pass_the_self_test(pe):
    assert len(axtwin.selftest("rtl", axtwin.configure(2, pe=pe)).checks) == 4


@pytest.mark.long
@pytest.mark.parametrize(("array", "board"), [(4, "pynq-z2"), (8, "kv260")])
def test_table_pes_reach_60_percent_utilisation_on_resnet8(shared, array, board):
    network, images = load_external_network(shared, "resnet8_int8.tflite")
    config = axtwin.configure(array, board=board, pe="table")
    plan = Plan.uniform(network, shared / "multipliers/mul8u_2AC.bin")
    with axtwin.open_backend(network, "rtl", config) as rtl:
        assert_equals_golden(rtl, [(images[:2], plan)])
        assert rtl.measurements()["utilisation"] >= 0.6
    assert_cycles_predicted(plan, config, 2, errors=False)
