"""The cocotb regression, through `axtwin.verify`, on configurations that reach the corner cases."""

import shutil
from dataclasses import replace

import pytest

import axtwin
from axtwin.multipliers.multiplier import UNSIGNED_OPERANDS
from axtwin.spec.circuit import PeKind
from axtwin.spec.config import Config
from axtwin.synthesis.blocks import MATE_BLOCKS
from axtwin.verification.jobs import TOP_BENCHES, BenchJob, list_benches
from axtwin.verification.regression import Regression, run_regression
from axtwin.verification.settings import BenchSettings
from tests.support.fixtures import ASYMMETRIC_VERILOG
from tests.support.paths import ROOT
from tests.support.seed import SEED

pytestmark = pytest.mark.slow

# Small memories, so that small networks already need several blocks, groups and instructions.
CONFIGS = {
    "n2": Config(2, bus_bytes=16, activation_cells=1024, rescalers=8, block=4, parameter_entries=2),
    "n3": Config(3, bus_bytes=8, activation_cells=2048, rescalers=2, block=8, parameter_entries=2),
    "n5": Config(5, 16, activation_cells=2048, rescalers=4, block=16, parameter_entries=8, word_cells=4),
    "n9": Config(9, bus_bytes=8, activation_cells=3328, rescalers=1, block=16, parameter_entries=32),
    "paired": Config(4, 8, 2048, 4, 8, 4, word_cells=8, injector=False, lanes=1, pes_per_dsp=2),
}
BLOCK_BENCHES = [name for name in list_benches(CONFIGS["n5"], False, False) if name not in TOP_BENCHES]
UNSIZED_BENCHES = ["pe", "bit_suppressor", "elementwise", "rescaler", "flip_generator"]


@pytest.fixture
def verify(request):
    """Return a function that fails the test unless `axtwin.verify` passes. It writes to `build/cocotb`."""

    def run_verify(tests=None, **options):
        output = ROOT / "build/cocotb" / request.node.name.translate(str.maketrans("[", "-", "]"))
        shutil.rmtree(output, ignore_errors=True)
        benches = request.config.getoption("benches")
        result = axtwin.verify(
            tests=benches.split(",") if benches else tests, seed=SEED, output=output, **options
        )
        if result.failed:
            pytest.fail(str(result), pytrace=False)
        return result

    return run_verify


@pytest.mark.parametrize(
    "size", ["n3", *(pytest.param(name, marks=pytest.mark.long) for name in ("n2", "n5", "n9", "paired"))]
)
def test_top_level(verify, size):
    result = verify(["networks", "accelerator"], array=CONFIGS[size])
    assert {group for group, _ in result.coverage.get_missed_bins()} <= {"counter"}


def test_top_level_with_a_wide_bus_and_shared_memory_words(verify):
    verify(["networks.*sums_1", "networks.*random_[0-3]", "accelerator.every_address*"], array=CONFIGS["n5"])


def test_default_configuration(verify):
    verify(["networks.*sums_1", "networks.*random_[01]"])


@pytest.mark.parametrize("size", ["n5", "n9"])
def test_blocks(verify, size):
    benches = [name for name in list_benches(CONFIGS[size], False, False) if name not in TOP_BENCHES]
    verify([name for name in benches if size == "n5" or name not in UNSIZED_BENCHES], array=CONFIGS[size])


def test_one_lane_with_shared_dsp_blocks(verify):
    blocks = ["array", "pe.*1KVA", "activation_memory", "receiver", "sender", "window_walker.*depthwise*"]
    verify(["networks.*sums_1", "networks.*random_[0-1]", *blocks], array=CONFIGS["paired"])


def test_one_lane_without_exact_multipliers(verify, tmp_path):
    (path := tmp_path / "asymmetric.v").write_text(ASYMMETRIC_VERILOG)
    verify(["networks.*circuits", "array.*iteration=0"], array=2, lanes=1, pe=path)


def test_table_pes_with_noisy_tables(verify):
    config = replace(CONFIGS["n3"], bus_bytes=16, pe=PeKind.TABLE)
    verify(
        ["networks.*circuits", "networks.*sums_1", "pe", "array", "table_loader", "dram_port.readers*"],
        array=config,
    )


def test_table_pes_with_published_tables(verify, shared):
    tables = [shared / f"multipliers/mul8u_{name}.bin" for name in ("12N4", "2AC")]
    assert (
        verify(["pe.*mul8u_12N4_bin", "pe.*mul8u_2AC_bin"], array=2, pe="table", multipliers=tables).passed
        == 2
    )


@pytest.mark.parametrize("operands", UNSIGNED_OPERANDS)
def test_fixed_pes_from_a_verilog_file(verify, operands, tmp_path):
    (path := tmp_path / "asymmetric.v").write_text(ASYMMETRIC_VERILOG)
    circuit = axtwin.configure(pe=path, operands=operands, swap=operands == "sign-magnitude").circuit
    config = replace(CONFIGS["n3"], pe=PeKind.FIXED, circuit=circuit, injector=False)
    verify(["networks.*circuits", "pe.*=0_*", *["array"] * (operands == "magnitude")], array=config)


def test_fixed_pes_from_a_mask(verify):
    verify(["networks.*circuits"], array=2, pe="1KX5", swap=True)


def test_mate_blocks(verify):
    verify(["mate*"])


@pytest.mark.long
def test_mate_blocks_on_60000_words(tmp_path):
    jobs = [
        BenchJob(BenchSettings(CONFIGS["n3"], (), name, mate_word_count=60_000), ("*",))
        for name in MATE_BLOCKS
    ]
    results = run_regression(Regression(jobs, "icarus", SEED), tmp_path)
    assert [(item.status, item.message) for result in results for item in result.outcomes] == [
        ("passed", "")
    ] * 6


@pytest.mark.long
@pytest.mark.parametrize(
    "options",
    [
        {"array": 2, "pe": "table", "injector": False},
        {"array": 3, "lanes": 1, "pe": "1L2N"},
        {"array": 2, "lanes": 1, "pe": "table"},
        {"board": "kv260", "tests": [name for name in BLOCK_BENCHES if name != "pe"]},
        {"array": 2, "simulator": "verilator", "tests": ["networks", "accelerator", "array", "control_port"]},
    ],
    ids=["table", "one-lane-fixed", "one-lane-table", "kv260", "verilator"],
)
def test_user_configurations(verify, options):
    verify(**options)
