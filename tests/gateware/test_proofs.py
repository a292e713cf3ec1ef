"""Formal proofs: the ports keep their protocols, and no queue loses or repeats data."""

from dataclasses import replace

import pytest
from amaranth.hdl import Cat, Const, Mux, Signal

from axtwin.gateware.accelerator import Accelerator
from axtwin.gateware.control_port import ControlPort
from axtwin.gateware.dram_port import DramPort
from axtwin.gateware.error_detector import ErrorDetector
from axtwin.gateware.primitives import Gather, Queue, has_handshake
from axtwin.gateware.receiver import Receiver
from axtwin.gateware.sender import Sender
from axtwin.gateware.table_loader import TableLoader
from axtwin.gateware.window_walker import WindowWalker
from axtwin.spec.circuit import PeKind
from axtwin.spec.config import BURST_BEATS, Config
from axtwin.spec.pipeline import MIN_TILE_CYCLES, PRODUCTS_DELAY
from tests.support.proofs.prover import ProofHarness, run_proof

pytestmark = pytest.mark.slow

CONFIG = Config(2, bus_bytes=8, activation_cells=256, rescalers=1, block=4, parameter_entries=2)
PROVED = (False, True)
REFUTED = (True, True)


def has_axi_handshake(port, prefix):
    return getattr(port, prefix + "valid") & getattr(port, prefix + "ready")


def assert_fifo_order(harness, max_count, enters, leaves, input_payload, output_payload):
    """Assert that an arbitrary item is output unchanged and in order. Return the occupancy."""
    m = harness.m
    occupancy = harness.add_counter(max_count, enters, leaves)
    is_tracking = Signal()
    items_ahead = Signal.like(occupancy)
    item = Signal(len(input_payload))
    with m.If(~is_tracking):
        m.d.sync += [
            is_tracking.eq(enters & harness.add_free_input()),
            items_ahead.eq(occupancy - leaves),
            item.eq(input_payload),
        ]
    with m.Elif(leaves):
        m.d.sync += [is_tracking.eq(items_ahead != 0), items_ahead.eq(items_ahead - 1)]
    is_due = is_tracking & leaves & (items_ahead == 0)
    harness.assertions += [
        occupancy <= max_count,
        ~leaves | (occupancy != 0),
        ~is_due | (output_payload == item),
    ]
    harness.covers += [is_due]
    return occupancy


def make_queue_properties(depth):
    def add_properties(harness):
        source = harness.block.input
        sink = harness.block.output
        occupancy = assert_fifo_order(
            harness, depth, has_handshake(source), has_handshake(sink), source.payload, sink.payload
        )
        harness.assertions += [
            harness.block.level == occupancy,
            harness.is_stable(sink.valid, sink.ready, sink.payload),
            harness.is_bounded(3, (occupancy != 0) & ~sink.valid),
            harness.is_bounded(1, (occupancy < depth) & ~source.ready),
        ]
        harness.covers += [occupancy == depth]

    return add_properties


@pytest.mark.parametrize("depth", [4, 8])
def test_queue_outputs_each_item_once_in_order_with_bounded_latency(depth, tmp_path):
    assert run_proof(ProofHarness(Queue(1, depth), make_queue_properties(depth)), tmp_path) == PROVED


@pytest.mark.long
@pytest.mark.parametrize("depth", [32, 64, 128])
def test_deep_queue_never_underflows_or_overflows(depth, tmp_path):
    def add_properties(harness):
        queue = harness.block
        harness.assertions += [~queue.output.valid | (queue.level != 0), queue.level <= depth]
        harness.covers += [has_handshake(queue.output)]

    harness = ProofHarness(Queue(1, depth), add_properties)
    assert run_proof(harness, tmp_path, abstract_memories=True, has_lemmas=True) == PROVED


@pytest.mark.parametrize("has_lemmas", [False, True])
def test_prover_refutes_a_false_assertion(has_lemmas, tmp_path):
    harness = ProofHarness(Queue(1, 8), make_queue_properties(4))
    assert run_proof(harness, tmp_path, has_lemmas=has_lemmas) == REFUTED


@pytest.mark.parametrize("beats", [1, 2, 3])
def test_gathered_beats_keep_their_order(beats, tmp_path):
    def add_properties(harness):
        source = harness.block.input
        sink = harness.block.output
        last_beats = Signal(2 * beats)
        with harness.m.If(has_handshake(source)):
            harness.m.d.sync += last_beats.eq(Cat(last_beats, source.payload)[2:])
        occupancy = harness.add_counter(beats, has_handshake(source), Mux(has_handshake(sink), beats, 0))
        harness.assertions += [
            sink.valid == (occupancy == beats),
            occupancy <= beats,
            ~sink.valid | (sink.payload == last_beats),
        ]
        harness.assertions += [harness.is_stable(sink.valid, sink.ready, sink.payload)]
        harness.covers += [has_handshake(sink) & has_handshake(source)]

    assert run_proof(ProofHarness(Gather(2, beats), add_properties), tmp_path) == PROVED


def test_control_port_responds_once_with_bounded_latency(tmp_path):
    def add_properties(harness):
        bus = harness.block.bus
        harness.assumptions += [harness.is_channel_stable(bus, prefix) for prefix in ("aw", "w", "ar")]
        harness.assertions += [harness.is_channel_stable(bus, prefix) for prefix in ("b", "r")]
        for request, response in (("aw", "b"), ("w", "b"), ("ar", "r")):
            outstanding = harness.add_counter(
                1, has_axi_handshake(bus, request), has_axi_handshake(bus, response)
            )
            response_valid = getattr(bus, response + "valid")
            harness.assertions += [
                outstanding <= 1,
                ~response_valid | (outstanding == 1),
                harness.is_bounded(1, (outstanding == 1) & ~response_valid),
            ]
        harness.assertions += [
            harness.is_bounded(1, bus.awvalid & bus.wvalid & ~bus.awready & ~bus.bvalid),
            harness.is_bounded(1, bus.arvalid & ~bus.arready & ~bus.rvalid),
        ]
        harness.covers += [has_axi_handshake(bus, "b"), has_axi_handshake(bus, "r")]

    assert run_proof(ProofHarness(ControlPort(CONFIG), add_properties), tmp_path) == PROVED


def make_dram_harness(add_properties):
    def add_assumptions(harness):
        port = harness.block
        harness.assumptions += [
            port.base[:12] == 0,
            *(channel.payload.beats != 0 for channel in (*port.reads, port.writes)),
        ]
        add_properties(harness, port.bus)

    return ProofHarness(DramPort(CONFIG, reader_count=2, read_ahead=2 * BURST_BEATS), add_assumptions)


@pytest.mark.long
def test_dram_bursts_are_legal_and_each_write_has_its_beats(tmp_path):
    def add_properties(harness, bus):
        for prefix in ("ar", "aw"):
            valid, address, length = (getattr(bus, prefix + name) for name in ("valid", "addr", "len"))
            is_legal = (length < BURST_BEATS) & (address % (BURST_BEATS * CONFIG.bus_bytes) == 0)
            harness.assertions += [harness.is_channel_stable(bus, prefix), ~valid | is_legal]
        # A burst's beats start with its address, and end before the next address.
        begins = bus.awvalid & ~harness.add_register(bus.awvalid & ~bus.awready)
        remaining = Signal(4)
        is_open = Signal()
        current_remaining = Mux(begins, bus.awlen, remaining)
        current_is_open = begins | is_open
        harness.m.d.sync += [
            remaining.eq(current_remaining - has_axi_handshake(bus, "w")),
            is_open.eq(current_is_open & ~(has_axi_handshake(bus, "w") & bus.wlast)),
        ]
        harness.assertions += [
            ~(begins & is_open),
            ~bus.wvalid | (current_is_open & (bus.wlast == (current_remaining == 0))),
        ]
        harness.assertions += [harness.is_channel_stable(bus, "w")]
        harness.covers += [
            has_axi_handshake(bus, "w") & bus.wlast & (bus.awlen == 2),
            has_axi_handshake(bus, "ar"),
        ]

    assert run_proof(make_dram_harness(add_properties), tmp_path, abstract_memories=True) == PROVED


@pytest.mark.parametrize("reader", [0, 1])
def test_dram_read_queue_never_overflows(reader, tmp_path):
    def add_properties(harness, bus):
        arrives = bus.rvalid & (bus.rid == reader)
        read_queue = harness.queues[reader]
        queue = read_queue.input
        reserved = harness.block.reserved_beats[reader]
        requested = Mux(has_axi_handshake(bus, "ar") & (bus.arid == reader), bus.arlen + 1, 0)
        outstanding = harness.add_counter(2 * BURST_BEATS, requested, arrives)
        harness.assumptions += [~arrives | (outstanding != 0)]
        # A lemma, without which the prover would have to find the sum bit by bit.
        pending_request = Mux(bus.arvalid & (bus.arid == reader), bus.arlen + 1, 0)
        accounted = (
            pending_request
            + outstanding
            + queue.valid
            + read_queue.level
            + harness.add_register(has_handshake(read_queue.output))
        )
        # Other tests prove these two.
        harness.assumptions += [
            ~bus.arvalid | (bus.arlen < BURST_BEATS),
            ~read_queue.output.valid | (read_queue.level != 0),
        ]
        harness.assertions += [reserved == accounted, reserved < 2 * BURST_BEATS]
        harness.assertions += [~queue.valid | queue.ready]
        harness.covers += [queue.valid]

    harness = make_dram_harness(add_properties)
    assert run_proof(harness, tmp_path, abstract_memories=True, has_lemmas=True) == PROVED


def test_sender_queue_never_overflows(tmp_path):
    def add_properties(harness):
        (queue,) = harness.queues
        harness.assertions += [~queue.input.valid | queue.input.ready]
        harness.covers += [queue.level == 24]

    assert run_proof(ProofHarness(Sender(CONFIG), add_properties), tmp_path, abstract_memories=True) == PROVED


@pytest.mark.long
def test_detector_queue_never_overflows_within_slack(tmp_path):
    def add_properties(harness):
        (queue,) = harness.queues
        detector = harness.block
        late_count = Signal(range(ErrorDetector.slack + 1))
        harness.m.d.sync += late_count.eq(Mux(detector.has_capacity, 0, late_count + detector.input.valid))
        harness.assumptions += [
            ~detector.input.valid | detector.has_capacity | (late_count < ErrorDetector.slack)
        ]
        valid = harness.add_register(detector.input.valid)
        in_flight = valid + harness.add_register(valid) + queue.input.valid
        harness.assertions += [queue.level + in_flight <= 63 - ErrorDetector.slack + late_count]  # a lemma
        harness.assertions += [~queue.input.valid | queue.input.ready]
        harness.covers += [queue.level == 50]

    harness = ProofHarness(ErrorDetector(1), add_properties)
    assert run_proof(harness, tmp_path, abstract_memories=True, has_lemmas=True) == PROVED


@pytest.mark.long
@pytest.mark.parametrize(
    "options",
    [{}, {"pe": PeKind.TABLE}, {"lanes": 1, "injector": False, "pes_per_dsp": 2}],
    ids=["mask", "table", "one-lane"],
)
def test_accelerator_axi_outputs_are_stable_for_any_input(options, tmp_path):
    def add_properties(harness):
        top = harness.block
        channels = [
            (top.m_axis, "t"),
            *((top.s_axi, prefix) for prefix in "br"),
            *((top.m_axi, prefix) for prefix in ("ar", "aw", "w")),
        ]
        harness.assertions += [harness.is_channel_stable(*channel) for channel in channels]
        harness.covers += [top.m_axis.tvalid & ~top.m_axis.tready]

    harness = ProofHarness(Accelerator(replace(CONFIG, **options)), add_properties)
    assert run_proof(harness, tmp_path, abstract_memories=True) == PROVED


def test_receiver_never_writes_with_the_layer(tmp_path):
    def add_properties(harness):
        receiver = harness.block
        layer_writes = harness.add_register(receiver.port_busy)
        harness.assertions += [~layer_writes | (receiver.write.count == 0)]
        harness.covers += [
            harness.add_register(has_handshake(receiver.load_data)) & (receiver.write.count != 0)
        ]

    assert run_proof(ProofHarness(Receiver(CONFIG), add_properties), tmp_path) == PROVED


def test_table_loader_writes_every_word_of_a_row_once_and_only_from_a_loaded_table(tmp_path):
    config = replace(CONFIG, bus_bytes=16, rescalers=2, pe=PeKind.TABLE)

    def delay(harness, value, cycles):
        return delay(harness, harness.add_register(value), cycles - 1) if cycles else value

    def add_properties(harness):
        loader = harness.block
        layer = loader.instruction
        is_waiting = loader.input.valid & ~loader.input.ready
        needs_products = layer.use_circuit & ~loader.input.payload.exact
        row_beats = config.table_row_beats
        starts_load = loader.start & (layer.table_rows != 0)
        pending_beats = harness.add_counter(
            row_beats, Mux(starts_load, row_beats, 0), loader.fetch_data.valid
        )
        harness.assumptions += [
            harness.is_stable(loader.input.valid, loader.input.ready, needs_products),
            harness.is_stable(loader.weights.ready, loader.weights.valid),
            ~loader.start | (~loader.input.valid & ~harness.add_register(is_waiting) & (pending_beats == 0)),
            ~loader.start
            | (layer.table_rows == harness.add_register(layer.table_rows)) & harness.add_register(Const(1)),
            layer.table_rows <= 1,
            ~loader.fetch_data.valid | (pending_beats != 0),
        ]
        ends_row = delay(harness, has_handshake(loader.weights) & needs_products, PRODUCTS_DELAY)
        word_count = harness.add_counter(row_beats, loader.products.valid, Mux(ends_row, row_beats, 0))
        harness.assertions += [
            has_handshake(loader.input) == has_handshake(loader.weights),
            ends_row == (loader.products.valid & (word_count == row_beats - 1)),
            ~loader.products.valid | (loader.products.payload[0].word == word_count),
            ~(loader.products.valid & delay(harness, pending_beats != 0, PRODUCTS_DELAY)),
        ]
        harness.covers += [ends_row]

    assert (
        run_proof(ProofHarness(TableLoader(config), add_properties), tmp_path, abstract_memories=True)
        == PROVED
    )


def test_a_blocks_reused_tiles_start_apart_by_the_result_registers_interval(tmp_path):
    def add_properties(harness):
        walker = harness.block
        layer = walker.instruction
        step = walker.step
        # With one pixel of one image in each block, every step is a tile, and has the same position.
        harness.assumptions += [
            layer.reuses_weights & ~layer.continues & ~layer.flip_weights,
            (layer.images == 1) & (layer.last_reads == 0) & (layer.step_reads == 0),
            walker.blocks.payload.pixels == 1,
            ~walker.blocks.valid | harness.add_register(Const(1)),
        ]
        recent_steps = Signal(MIN_TILE_CYCLES - 1)
        harness.m.d.sync += recent_steps.eq(Cat(step.valid, recent_steps))
        is_later_tile = step.valid & ~step.first
        harness.assertions += [~is_later_tile | (recent_steps == 0)]
        harness.covers += [is_later_tile]

    assert run_proof(ProofHarness(WindowWalker(CONFIG), add_properties), tmp_path) == PROVED
