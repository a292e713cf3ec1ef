"""Operand mappings of unsigned circuits, on every backend and in results and plans."""

import json
from dataclasses import replace

import numpy as np
import pytest

import axtwin
from axtwin import AxtwinError, Multiplier, Plan, load_multiplier
from axtwin.cli import main
from axtwin.driver import Driver
from axtwin.network import Dense, Network, Rescale, Tensor, Window
from axtwin.rtl import SimulatedTransport
from axtwin.spec.circuit import PeKind
from axtwin.verification.random_networks import (
    draw_int8_array,
    make_random_faults,
    make_random_images,
    make_random_network,
)
from tests.support.networks import assert_equals_golden
from tests.support.paths import ROOT

UNSIGNED_EXACT = np.outer(np.arange(256), np.arange(256))

TRUNCATED = UNSIGNED_EXACT & ~0x3F

VERILOG = "module m(input [7:0] A, B, output [15:0] O); assign O = (A & 8'hfc) * B; endmodule"


def draw_noisy_multiplier(rng, noise):
    products = UNSIGNED_EXACT + rng.integers(0, noise, (256, 256))
    return Multiplier("noisy", products.astype("<u2").tobytes(), "magnitude")


def make_job(rng, **options):
    """Return images and a plan with faults. Each layer has zero, one or several weight zero points."""
    network = make_random_network(rng, **options)
    layers = [
        replace(
            layer, weight_zero_points=np.resize(draw_int8_array(rng, rng.choice([1, 3])), len(layer.bias))
        )
        if layer.macs and rng.random() < 0.7
        else layer
        for layer in network.layers
    ]
    network = replace(network, layers=tuple(layers))
    multiplier = draw_noisy_multiplier(rng, rng.choice([300, 2**16])).with_suppression(
        rng.choice([0, 0x0102])
    )
    arithmetic = {
        layer.name: axtwin.Arithmetic(multiplier, faults=make_random_faults(rng))
        for layer in network.weighted_layers
    }
    return make_random_images(rng, network, 3), Plan(network, arithmetic)


@pytest.mark.parametrize("backend", ["golden", "emulator"])
def test_magnitude_operands_on_a_worked_example(backend):
    """x = (0, 5, −3) times v = (−4, 2, −6), in a circuit that adds 1, gives −1 + 11 + 19."""
    layer = Dense(
        name="dense",
        inputs=(0,),
        output=Tensor((1, 1, 1), 1.0, 0),
        window=Window((1, 1)),
        weights=np.int8([3, 9, 1]).reshape(1, 1, 1, 3),
        weight_zero_points=np.int8([7]),
        bias=np.int32([10]),
        rescale=Rescale.for_single_rounding([1.0]),
    )
    network = Network("dense", Tensor((1, 1, 3), 1.0, -100), (layer,))
    images = np.int8([-100, -95, -103]).reshape(1, 1, 1, 3)
    assert axtwin.run(network, images, UNSIGNED_EXACT + 1, backend=backend).logits.tolist() == [[39]]


@pytest.mark.parametrize("backend", ["golden", "emulator"])
@pytest.mark.slow
def test_resnet8_equals_an_independent_model(shared, backend):
    expected = np.load(shared / "expected/resnet8_2AC_magnitude_logits_first_100.npy")
    count = 4 if backend == "golden" else 100
    job = shared / "networks/resnet8_int8.tflite", shared / "cifar10", shared / "multipliers/mul8u_2AC.bin"
    np.testing.assert_array_equal(
        axtwin.run(*job, images=range(count), backend=backend).logits, expected[:count]
    )


@pytest.mark.parametrize("seed", range(15))
def test_emulator_equals_golden(seed):
    images, plan = make_job(np.random.default_rng(seed))
    with axtwin.open_backend(plan.network) as backend:
        assert_equals_golden(backend, [(images, plan)])


@pytest.mark.xdist_group("tables")
@pytest.mark.parametrize("kinds", [["convolution", "max pool", "dense"], ["depthwise"], ["grouped", "dense"]])
@pytest.mark.slow
def test_table_pes_equal_golden(kinds):
    for seed in range(4):
        images, plan = make_job(np.random.default_rng(seed), max_size=4, max_channels=5, kinds=kinds)
        with Driver(plan.network, SimulatedTransport(axtwin.configure(2, pe="table"))) as driver:
            assert_equals_golden(driver, [(images, plan)])


@pytest.mark.slow
def test_one_sweep_mixes_signed_and_unsigned_circuits(tmp_path, capsys):
    np.save(table := tmp_path / "truncated.npy", TRUNCATED)
    command = f"sweep lenet5 --data sample --limit 50 --multipliers 1L2N,{table}=0.1955 --json -o {tmp_path}"
    assert main([*command.split(), "--operands", "offset", "--swap"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [(row["operands"], row["activation_port"]) for row in rows] == [("signed", "B"), ("offset", "B")]
    assert [row["energy_saving"] for row in rows] == pytest.approx([1 - 0.126 / 0.425, 0.5])
    assert "activation on port B" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    "baseline", [0.252, "0.252", replace(axtwin.MULTIPLIERS["mul8s_1KV6"], power_mw=0.252)]
)
def test_baseline_replaces_the_exact_power_and_is_saved(baseline, lenet5, tmp_path):
    plan = axtwin.run(lenet5, "sample", "1L2N", layers="conv2", baseline=baseline, limit=1).plan
    assert plan.energy_saving == pytest.approx(0.5 * lenet5.get_weighted_layer("conv2").macs / lenet5.macs)
    axtwin.save_plan(plan, tmp_path / "plan.json")
    assert axtwin.load_plan(tmp_path / "plan.json", lenet5).energy_saving == plan.energy_saving


@pytest.mark.parametrize("operands", [None, "offset", "sign-magnitude"])
def test_saved_plan_keeps_the_mapping_and_the_port(operands, lenet5, tmp_path):
    plan = Plan.uniform(
        lenet5, load_multiplier(np.outer(np.arange(256) & ~3, np.arange(256)), operands=operands, swap=True)
    )
    axtwin.save_plan(plan, tmp_path / "plan.json")
    loaded = axtwin.load_plan(tmp_path / "plan.json", lenet5)
    assert loaded == plan
    assert (
        loaded.summary()["fc1"].items()
        >= {"operands": operands or "magnitude", "activation_port": "B"}.items()
    )


def test_version_1_plan_keeps_offset_operands(lenet5):
    plan = axtwin.load_plan(ROOT / "tests/stored/plan_v1/plan.json", lenet5)
    assert plan.layers["fc3"].multiplier.operands == "offset"


@pytest.mark.slow
def test_plan_with_one_verilog_circuit_gets_fixed_pes(lenet5, tmp_path):
    (tmp_path / "mine.v").write_text(VERILOG)
    multiplier = load_multiplier(tmp_path / "mine.v", swap=True)
    axtwin.save_plan(
        Plan(lenet5, {0: multiplier, 1: "exact", 2: multiplier.with_suppression(1)}), tmp_path / "plan.json"
    )
    config = axtwin.configure(board="pynq-z2", plan=tmp_path / "plan.json")
    assert (config.pe, config.array) == (PeKind.FIXED, 8)
    assert config.circuit.netlist == axtwin.configure(pe=tmp_path / "mine.v", swap=True).circuit.netlist
    assert axtwin.configure(plan=Plan(lenet5, {0: multiplier, 1: "1L2N"})).pe == PeKind.TABLE
    (tmp_path / "plan-circuit0.v").write_text(VERILOG.replace("fc", "f8"))
    with pytest.raises(AxtwinError, match="does not give the products"):
        axtwin.configure(plan=tmp_path / "plan.json")
