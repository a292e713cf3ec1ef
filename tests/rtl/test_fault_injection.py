"""The fault injector of the simulated hardware: its results and its cost in cycles."""

import numpy as np
import pytest

import axtwin
from axtwin import AxtwinError, Batch, Config, Faults, NetworkErrors, Plan
from axtwin.compiler import Program
from axtwin.golden import GoldenBackend
from axtwin.verification.random_networks import make_random_images, make_random_network
from tests.support.networks import assert_equals_golden


@pytest.mark.parametrize("target", ["outputs", "weights"])
@pytest.mark.parametrize(
    "array", [pytest.param(n, marks=pytest.mark.xdist_group(f"rtl{n}")) for n in (3, 5, 8)]
)
@pytest.mark.slow
def test_rtl_equals_golden_over_several_groups_and_packets(array, target):
    rng = np.random.default_rng(array)
    network = make_random_network(
        rng, max_size=6, max_channels=10, kinds=["convolution", "depthwise", "dense"]
    )
    plan = Plan.uniform(network, faults=Faults(0.1, target))
    with axtwin.open_backend(network, "rtl", array) as rtl:
        rtl._program.packet_images = 100
        assert_equals_golden(rtl, [(make_random_images(rng, network, 110), plan)])
        last_batches = [Batch(make_random_images(rng, network, 3), plan, first_image=2**32 - 3)]
        np.testing.assert_array_equal(
            *(next(backend.run(last_batches)).logits for backend in (rtl, GoldenBackend(network)))
        )


@pytest.mark.xdist_group("rtl8")
@pytest.mark.slow
def test_injection_adds_at_most_2_percent_to_the_cycles_except_in_dense_weights(lenet5, images):
    def measure_cycles(layers):
        plan = Plan(lenet5, layers)
        list(rtl.run([Batch(images[:16], plan, NetworkErrors(plan))]))
        measured = rtl.measurements()["cycles"]
        assert axtwin.predict(lenet5, 8, limit=16, errors=True, plan=plan).cycles == pytest.approx(
            measured, rel=0.02
        )
        return measured

    with axtwin.open_backend(lenet5, "rtl", 8) as rtl:
        baseline = measure_cycles({})
        assert measure_cycles(dict.fromkeys(range(5), Faults(0.5))) == baseline
        for layer in ("conv1", "conv2"):
            assert measure_cycles({layer: Faults(0.5, "weights")}) <= 1.02 * baseline
        assert measure_cycles({"fc2": Faults(0.5, "weights")}) > 1.02 * baseline


@pytest.mark.slow
def test_circuit_without_injector_rejects_faults(lenet5):
    config = axtwin.configure(2, injector=False)
    assert Config.from_registers(config.to_registers()) == config != axtwin.configure(2)
    assert "injector" not in axtwin.accelerator_verilog(config).partition("\n")[2]
    with pytest.raises(AxtwinError, match="without its fault injector"):
        Program(lenet5, config).check_plan(Plan(lenet5, {0: Faults(0.1)}))
