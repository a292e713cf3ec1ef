"""The driver on the compiled RTL: pipelining, statistics slots, transfer splitting and error recovery."""

import numpy as np
import pytest

from axtwin import AxtwinError, Batch, Config, Multiplier, NetworkErrors, Plan, open_backend
from axtwin.driver import Driver
from axtwin.golden import GoldenBackend
from axtwin.network import Rescale
from axtwin.rtl import SimulatedTransport
from axtwin.spec.instructions import INSTRUCTION_BYTES, MAX_RECORD_IMAGES
from axtwin.spec.registers import REGISTERS
from axtwin.verification.mismatches import run_jobs
from axtwin.verification.random_graphs import make_random_graph
from axtwin.verification.random_networks import make_random_jobs, make_random_network
from tests.support.networks import assert_equals_golden, assert_tensors_equal_golden, make_dense_network
from tests.support.rtl_marks import SIZES, USES_3X3

pytestmark = pytest.mark.slow


class RecordingTransport(SimulatedTransport):
    def __init__(self):
        super().__init__(Config.for_array(3))
        self.calls = []

    def __getattribute__(self, name):
        if name in ("send", "receive", "write_register", "read_dram", "write_dram"):
            self.calls.append(name)
        return super().__getattribute__(name)


@pytest.fixture
def rng():
    return np.random.default_rng(5)


@pytest.fixture
def network(rng):
    return make_random_network(rng, max_size=5, max_channels=6, kinds=["convolution", "max pool", "dense"])


@pytest.mark.parametrize("array", SIZES)
def test_statistics_and_plan_changes_add_at_most_2_percent_cycles(lenet5, images, array):
    batches = np.split(images[:32], 4)
    plans = [Plan.uniform(lenet5, name, layers=index) for index, name in enumerate(["1L2N", "1KVA"])] * 2
    with open_backend(lenet5, "rtl", array) as rtl:
        list(rtl.run(Batch(batch, Plan(lenet5)) for batch in batches))
        baseline = rtl.measurements()
        run_jobs(rtl, list(zip(batches, plans, strict=True)))
        with_statistics = rtl.measurements()
    assert baseline["cycles"] <= with_statistics["cycles"] <= 1.02 * baseline["cycles"]
    assert 32 * lenet5.macs / array**2 <= baseline["array_busy"] < baseline["cycles"]
    assert baseline["utilisation"] == 32 * lenet5.macs / (array**2 * baseline["cycles"])


@USES_3X3
def test_statistics_are_exact_beyond_the_record_image_limit():
    """Every image has the maximum error, so each record reaches its maximum value."""
    plan = Plan.uniform(
        make_dense_network([[127]], [-10], Rescale.for_single_rounding([1.0])), suppress=0x8000
    )
    counts = [MAX_RECORD_IMAGES - 100, 100, 1, 2 * MAX_RECORD_IMAGES + 5]
    jobs = [(np.full((count, 1, 1, 1), -1, np.int8), plan) for count in counts]
    outputs, errors = run_jobs(open_backend(plan.network, "rtl", 3), jobs)
    layer_errors = errors[plan]["only"]
    image_count = sum(counts)
    assert [len(output.logits) for output in outputs] == counts
    assert layer_errors.images == layer_errors.wrong.item() == image_count
    assert layer_errors.total.item() == 255 * image_count
    assert layer_errors.flipped.item() == 8 * image_count


@USES_3X3
def test_plan_changes_keep_batches_in_flight_and_write_no_register(rng, network):
    driver = Driver(network, transport := RecordingTransport())
    transport.calls.clear()
    run_jobs(driver, make_random_jobs(rng, network, batch_count=12, plan_count=3))
    first_call, *calls = transport.calls
    assert first_call == "write_register"
    expected_calls = ["send"] * 2 + ["send", "receive"] * 10 + ["receive"] * 2
    assert [call for call in calls if call != "read_dram"] == expected_calls
    assert calls.count("read_dram") == 3, "statistics accumulate in DRAM, so each plan is read once"


@USES_3X3
def test_more_plans_than_slots_equal_golden(rng, network, monkeypatch):
    monkeypatch.setattr("axtwin.driver.driver._MAX_SLOTS", 16)
    assert_equals_golden(
        open_backend(network, "rtl", 3), make_random_jobs(rng, network, batch_count=60, plan_count=25)
    )


@USES_3X3
def test_refresh_reads_complete_batches_while_later_batches_run(rng, network):
    jobs = make_random_jobs(rng, network, batch_count=7, plan_count=1)
    plan = jobs[0][1]
    errors = NetworkErrors(plan)
    expected = NetworkErrors(plan)
    batches = [Batch(images, plan, errors, refresh=index % 3 == 1) for index, (images, _) in enumerate(jobs)]
    for batch, _ in zip(batches, open_backend(network, "rtl", 3).run(batches), strict=False):
        list(GoldenBackend(network).run([Batch(batch.images, plan, expected)]))
        assert (list(errors) == list(expected)) == (batch.refresh or batch is batches[-1])


@USES_3X3
def test_abandoned_or_rejected_run_does_not_affect_the_next(rng, network):
    jobs = make_random_jobs(rng, network, batch_count=6)
    with open_backend(network, "rtl", 3) as rtl:
        abandoned_run = rtl.run(Batch(images, plan, NetworkErrors(plan)) for images, plan in jobs)
        next(abandoned_run)
        assert_equals_golden(rtl, jobs)
        unsupported_plan = Plan.uniform(
            network, Multiplier.from_mask("sparse", bytes.fromhex("ff ff ff ff ef ff ff ff"))
        )
        with pytest.raises(AxtwinError, match="cannot run sparse"):
            run_jobs(rtl, [*jobs, (jobs[0][0], unsupported_plan)])
        assert_equals_golden(rtl, jobs)


@USES_3X3
def test_driver_rejects_runs_after_a_lost_reply(rng, network, monkeypatch):
    driver = Driver(network, transport := RecordingTransport())
    jobs = make_random_jobs(rng, network)

    def raise_interrupt():
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(transport, "receive", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_jobs(driver, jobs)
    with pytest.raises(AxtwinError, match="Open the backend again"):
        run_jobs(driver, jobs)


@USES_3X3
@pytest.mark.parametrize(
    ("register", "message"), [("identity", "not an axtwin"), ("version", "has interface version 77")]
)
def test_wrong_identity_or_version_is_rejected(lenet5, register, message):
    transport = RecordingTransport()
    read = transport.read_register
    transport.read_register = lambda offset: 77 if offset == REGISTERS[register].offset else read(offset)
    with pytest.raises(AxtwinError, match=message):
        Driver(lenet5, transport)


@USES_3X3
@pytest.mark.parametrize("seed", range(8))
def test_coalesced_and_split_transfers_equal_golden(seed):
    """The minimum `transfer_bytes` is an instruction plus one beat. Batches coalesce on busy hardware."""
    rng = np.random.default_rng(seed)
    transport = SimulatedTransport(Config.for_array(3))
    sizes = []
    network = make_random_graph(rng, max_size=5, max_channels=4, kinds=["convolution", "add", "dense"])
    transport.transfer_bytes = (INSTRUCTION_BYTES + 8, 511, 2**14 - 1, 2**20)[seed % 4]
    transport.transfer_cycles = 10**9
    send = transport.send
    transport.send = lambda packet, reply: (sizes.append((len(packet), reply)), send(packet, reply))
    jobs = make_random_jobs(rng, network, batch_count=20, plan_count=5, max_images=40)
    with Driver(network, transport) as driver:
        assert_equals_golden(driver, jobs)
        assert_tensors_equal_golden(driver, *jobs[0])
    assert np.max(sizes) <= transport.transfer_bytes
    assert (len(sizes) < len(jobs)) == (transport.transfer_bytes > 511)


@USES_3X3
def test_preempted_run_raises(rng, network):
    jobs = make_random_jobs(rng, network, batch_count=6)
    with open_backend(network, "rtl", 3) as rtl:
        next(stream := rtl.run(Batch(images, plan) for images, plan in jobs))
        assert_tensors_equal_golden(rtl, *jobs[0])
        with pytest.raises(AxtwinError, match="ended early"):
            list(stream)
