"""The blocks in a user's own Amaranth design: in Amaranth's simulator, and through its Verilog backend."""

import subprocess

import numpy as np
import pytest
from amaranth.back import rtlil, verilog
from amaranth.sim import Simulator

import axtwin
from axtwin.cli import main
from axtwin.gateware import FixedPE, SystolicArray
from axtwin.spec.circuit import Circuit
from axtwin.synthesis.blocks import BLOCKS
from tests.support.fixtures import ASYMMETRIC_VERILOG

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def circuit_path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("circuit") / "asymmetric.v").write_text(ASYMMETRIC_VERILOG)
    return path


@pytest.mark.parametrize("swap", [False, True])
def test_fixed_pe_multiplies_with_its_circuit_in_amaranths_simulator(circuit_path, swap):
    pe = FixedPE(0, axtwin.configure(pe=circuit_path, swap=swap).circuit)

    async def check_products(context):
        for a, w in [(255, -255), (0, 0), *np.random.default_rng(0).integers(-255, 256, (30, 2)).tolist()]:
            context.set(pe.weight, {"negative": w < 0, "magnitude": abs(w)})
            context.set(pe.activation_in, abs(a))
            context.set(pe.activation_negative, a < 0)
            context.set(pe.load, 1)
            context.set(pe.swap, 1)
            await context.tick().repeat(1 + pe.delay)
            port_a, port_b = (abs(w), abs(a)) if swap else (abs(a), abs(w))
            assert context.get(pe.sum_out) == (port_a * (port_b | 3) + 5) * (-1 if (a < 0) != (w < 0) else 1)

    simulator = Simulator(pe)
    simulator.add_clock(1e-8)
    simulator.add_testbench(check_products)
    simulator.run()


def test_circuit_without_a_netlist_is_rejected():
    with pytest.raises(axtwin.AxtwinError, match="only a digest"):
        Simulator(FixedPE(0, Circuit(1, "signed")))


def test_amaranth_converts_every_block():
    config = axtwin.Config(2, bus_bytes=8, activation_cells=256, rescalers=1, block=2, parameter_entries=2)
    for name in BLOCKS.keys() - {"accelerator"}:
        assert "module \\top" in rtlil.convert(BLOCKS[name](config)), name


@pytest.mark.long  # Amaranth's own Yosys first compiles itself
def test_converted_array_with_fixed_pes_defines_all_its_modules(circuit_path, tmp_path):
    (tmp_path / "array.v").write_text(verilog.convert(SystolicArray(axtwin.configure(2, pe=circuit_path))))
    subprocess.run(["iverilog", "array.v"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("block", ["array", "pe", "error-detector"])
def test_command_exports_a_block_that_passes_lint(block, circuit_path, tmp_path):
    path = tmp_path / "block.v"
    assert (
        main(["hw", "verilog", "--array", "2", "--pe", str(circuit_path), "--block", block, "-o", str(path)])
        == 0
    )
    command = ["verilator", "--lint-only", "--top-module", f"axtwin_{block.replace('-', '_')}", path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "module axtwin_accelerator" not in path.read_text()
