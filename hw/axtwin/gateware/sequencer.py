"""Instruction fetch, validation and in-order dispatch."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from axtwin.gateware.axi import make_axi_stream
from axtwin.gateware.primitives import Component, Loop, Queue, add_delay_line, has_handshake
from axtwin.gateware.statistics import StatisticsJob
from axtwin.gateware.types import Instruction, Transfer, count_unit_bursts
from axtwin.spec.config import Config
from axtwin.spec.instructions import CHECKSUM, INSTRUCTION, INSTRUCTION_BYTES, Function, Opcode
from axtwin.spec.registers import HaltCause

_LAYER_LEAD = 3  # cycles in which the blocks derive their constants from a new layer


class Sequencer(Component):
    """Fetches instructions from the input stream and starts them in order.

    While a layer runs, the next instruction is fetched, and a transfer with ``overlaps`` runs.

    On a fault, the sequencer lets the running work finish, closes the output packet, and discards its input
    until ``resume``. Neither DMA channel can therefore hang, and an output packet of full length implies that
    no fault preceded it.

    Parameters
    ----------
    config : Config
        The accelerator's sizes.

    Attributes
    ----------
    input : In(AXI4-Stream, config.bus_bits)
        Instructions and images. A packet may end only after a complete instruction and its data.
    instruction : Out(Instruction)
        The latest instruction, stable from 3 cycles before it starts until the next fetch.
    layer : Out(Instruction)
        The running LAYER, stable until the next one, so the blocks read its fields directly.
    start_layer : Out(1)
        Pulses 2 cycles after ``layer`` changes.
    layer_done : In(1)
        A pulse that ends the layer.
    running : Out(1)
        High from the change of ``layer`` until ``layer_done``.
    jobs : Out(stream(StatisticsJob))
        Valid for one cycle for each layer that gathers statistics. No instruction starts until ``ready`` is
        high.
    statistics_busy : In(1)
        While high, delays LOAD, STORE and a packet's last SEND.
    start_receive : Out(1)
        Pulses to start a RECEIVE or LOAD.
    abort_receive : Out(1)
        High after a fault, until the running work has finished.
    images : Out(stream(config.bus_bits))
        The data of a RECEIVE.
    last_images : In(1)
        High while the next beat of ``images`` is the last.
    receiving, sending : In(1)
        The receiver's and the sender's ``busy``, due a cycle after their start pulses.
    loads, stores : Out(stream(Transfer))
        Valid for the one cycle in which a LOAD or STORE starts. ``ready`` is assumed.
    start_send : Out(1)
        Pulses to start a SEND or STORE.
    close_packet : Out(1)
        Pulses after a fault, once the running work has finished.
    writing : In(1)
        From the DRAM port. A STORE ends when it is low.
    raised_faults : In(len(Fault))
        Pulses from other blocks.
    faults : Out(len(Fault))
        Each fault, from the cycle after it occurs until ``resume``.
    resume : In(1)
        A pulse that clears ``faults`` and restarts the fetch, once halted.
    busy : Out(1)
        Registered. Low when halted or between instructions, with no work running.
    started : Out(1)
        Pulses a cycle after each instruction starts.
    input_stall : Out(1)
        Registered. No layer is running, and the next beat of a packet has not arrived.
    transfer_stall : Out(1)
        Registered. No layer is running, and cells are being transferred with no input stall.
    """

    def __init__(self, config: Config):
        self._config = config
        super().__init__(
            input=In(make_axi_stream(config.bus_bits)),
            instruction=Out(Instruction),
            layer=Out(Instruction),
            start_layer=Out(1),
            layer_done=In(1),
            running=Out(1),
            jobs=Out(stream.Signature(StatisticsJob)),
            statistics_busy=In(1),
            start_receive=Out(1),
            abort_receive=Out(1),
            images=Out(stream.Signature(config.bus_bits)),
            last_images=In(1),
            receiving=In(1),
            loads=Out(stream.Signature(Transfer)),
            start_send=Out(1),
            close_packet=Out(1),
            sending=In(1),
            stores=Out(stream.Signature(Transfer)),
            writing=In(1),
            raised_faults=In(len(HaltCause)),
            faults=Out(len(HaltCause)),
            resume=In(1),
            busy=Out(1),
            started=Out(1),
            transfer_stall=Out(1),
            input_stall=Out(1),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        instruction = self.instruction
        source = self._add_input_queue(m)
        beat = source.payload
        beat_count = INSTRUCTION_BYTES // config.bus_bytes

        # One register for each beat: slices of a single wide register simulate far more slowly.
        fetched, layer = (
            [Signal(config.bus_bits, reset_less=True, name=f"{name}_{index}") for index in range(beat_count)]
            for name in ("fetched", "layer")
        )
        m.d.comb += [
            instruction.eq(Cat(fetched)),
            self.layer.eq(Cat(layer)),
            self.images.payload.eq(beat.data),
        ]
        beats = Loop(m, Const(beat_count))
        checksum = Signal(32, reset_less=True)
        new_faults = Signal.like(self.faults)
        loads_layer = Signal()
        in_packet = Signal()
        fetch_started = Signal()
        m.d.sync += self.faults.eq(self.faults | self.raised_faults | new_faults)
        with m.If(has_handshake(source)):
            m.d.sync += in_packet.eq(~beat.last)
        with m.If(loads_layer):
            m.d.sync += Cat(layer).eq(Cat(fetched))
        m.d.sync += self.running.eq(loads_layer | (self.running & ~self.layer_done))
        m.d.comb += self.start_layer.eq(add_delay_line(m, loads_layer, _LAYER_LEAD, reset=True))
        self._drive_transfers(m)

        # These lag by 1 or 2 cycles, which is less than the duration of an instruction fetch.
        has_fault = add_delay_line(m, (self.faults | self.raised_faults).any(), reset=True)
        is_valid = add_delay_line(m, add_delay_line(m, checksum == CHECKSUM) & self._validate_fields(m))
        can_start = add_delay_line(m, self._can_start())
        is_drained = add_delay_line(m, ~self.running & ~self.sending & ~self.statistics_busy)
        has_statistics = add_delay_line(m, instruction.statistics_beats != 0)
        is_opcode = {opcode: add_delay_line(m, instruction.opcode == opcode) for opcode in Opcode}

        def halt_with_fault(fault: HaltCause) -> None:
            m.d.comb += new_faults.eq(fault)
            m.next = "DRAIN"

        with m.FSM() as fsm:
            with m.State("BEGIN"):
                m.d.sync += [beats.restart(), checksum.eq(0), fetch_started.eq(0)]
                m.next = "FETCH"
            with m.State("FETCH"):
                m.d.comb += source.ready.eq(1)
                with m.If(source.valid):
                    words = (beat.data.word_select(index, 32) for index in range(config.bus_bytes // 4))
                    m.d.sync += [Cat(fetched).eq(Cat(*fetched[1:], beat.data)), beats.advance()]
                    m.d.sync += [fetch_started.eq(1), checksum.eq(reduce(operator.xor, words, checksum))]
                    with m.If(~beat.is_full | (beat.last & ~beats.is_last)):
                        halt_with_fault(HaltCause.TRUNCATED)
                    with m.Elif(beats.is_last):
                        m.next = "CHECK"
                with m.If(has_fault):
                    m.next = "DRAIN"
            with m.State("CHECK"):
                m.next = "DECODE"
            with m.State("DECODE"):
                m.next = "WAIT"
            with m.State("WAIT"):
                with m.If(~is_valid):
                    halt_with_fault(HaltCause.BAD_INSTRUCTION)
                with m.Elif(has_fault):
                    m.next = "DRAIN"
                with m.Elif(is_opcode[Opcode.RECEIVE] & ~in_packet):
                    halt_with_fault(HaltCause.TRUNCATED)
                with m.Elif(can_start):
                    m.next = "START"
            with m.State("START"):
                m.d.comb += [
                    loads_layer.eq(is_opcode[Opcode.LAYER]),
                    self.jobs.valid.eq(loads_layer & has_statistics),
                    self.start_receive.eq(is_opcode[Opcode.RECEIVE] | is_opcode[Opcode.LOAD]),
                    self.start_send.eq(is_opcode[Opcode.SEND] | is_opcode[Opcode.STORE]),
                    self.loads.valid.eq(is_opcode[Opcode.LOAD]),
                    self.stores.valid.eq(is_opcode[Opcode.STORE]),
                ]
                with m.If(self.start_receive):
                    m.next = "RECEIVE"
                with m.Elif(self.stores.valid):
                    m.next = "STORE"
                with m.Else():
                    m.next = "BEGIN"
            with m.State("RECEIVE"):
                m.d.comb += [self.images.valid.eq(source.valid), source.ready.eq(self.images.ready)]
                with m.If(has_handshake(source) & (~beat.is_full | (beat.last & ~self.last_images))):
                    halt_with_fault(HaltCause.TRUNCATED)
                with m.Elif(~self.receiving):
                    m.next = "BEGIN"
            with m.State("STORE"), m.If(~self.writing):
                m.next = "BEGIN"
            with m.State("DRAIN"):
                m.d.comb += self.abort_receive.eq(1)
                with m.If(is_drained):
                    m.d.comb += self.close_packet.eq(1)
                    m.next = "CLOSE"
            with m.State("CLOSE"):
                m.d.comb += source.ready.eq(1)
                with m.If(~self.sending):
                    m.next = "HALTED"
            with m.State("HALTED"):
                m.d.comb += source.ready.eq(1)
                with m.If(self.resume):
                    m.d.sync += self.faults.eq(0)
                    m.next = "BEGIN"

        is_idle = fsm.ongoing("HALTED") | (fsm.ongoing("FETCH") & ~fetch_started)
        is_starved = (fsm.ongoing("FETCH") | self.images.ready) & ~source.valid & in_packet
        is_transferring = self.receiving | self.sending | fsm.ongoing("STORE")
        m.d.sync += [
            self.busy.eq(~(is_idle & is_drained)),
            self.started.eq(fsm.ongoing("START")),
            self.input_stall.eq(~self.running & is_starved),
            self.transfer_stall.eq(~self.running & ~is_starved & is_transferring),
        ]
        return m

    def _add_input_queue(self, m: Module) -> Any:
        beat = data.StructLayout({"data": self._config.bus_bits, "last": 1, "is_full": 1})
        m.submodules.buffer = buffer = Queue(beat, 8)
        m.d.comb += [
            buffer.input.payload.eq(Cat(self.input.tdata, self.input.tlast, self.input.tkeep.all())),
            buffer.input.valid.eq(self.input.tvalid),
            self.input.tready.eq(buffer.input.ready),
        ]
        return buffer.output

    def _drive_transfers(self, m: Module) -> None:
        config = self._config
        instruction = self.instruction
        job = self.jobs.payload
        beats = (instruction.length + (config.beat_cells - 1)).shift_right(exact_log2(config.beat_cells))
        m.d.comb += [
            job.transfer.address.eq(instruction.statistics * count_unit_bursts(config)),
            job.transfer.beats.eq(instruction.statistics_beats),
            job.accumulate.eq(instruction.accumulate),
            self.loads.payload.address.eq(instruction.dram * count_unit_bursts(config)),
            self.loads.payload.beats.eq(add_delay_line(m, beats)),
            self.stores.payload.eq(self.loads.payload),
        ]

    def _can_start(self) -> Value:
        """Return whether the instruction can start.

        LOAD and STORE share the statistics store's DRAM channels, which are ready whenever it is idle.
        """
        opcode = self.instruction.opcode
        fences = self.instruction.last | opcode.matches(Opcode.LOAD, Opcode.STORE)
        overlaps = self.instruction.overlaps & ~self.instruction.last & (opcode != Opcode.LAYER)
        return ~self.sending & self.jobs.ready & (overlaps | ~self.running) & ~(fences & self.statistics_busy)

    def _validate_fields(self, m: Module) -> Value:
        """Return whether the instruction's fields are valid for this configuration, a cycle later."""
        instruction = self.instruction
        opcode = instruction.opcode
        counts = Cat(
            add_delay_line(m, instruction[field.name] != 0) for field in INSTRUCTION if field.is_count
        )
        can_inject = self._config.injector | ~(instruction.fault_bits.any() | instruction.flip_weights)
        can_compare = self._config.lanes == 2 or ~instruction.statistics_beats.any()
        is_layer = add_delay_line(
            m, (opcode == Opcode.LAYER) & instruction.function.matches(*Function) & can_inject & can_compare
        )
        in_bounds = [
            add_delay_line(m, (start + instruction.length)) <= self._config.activation_cells
            for start in (instruction.source, instruction.target)
        ]
        is_move = opcode.matches(Opcode.RECEIVE, Opcode.SEND, Opcode.LOAD, Opcode.STORE)
        fits = Mux(opcode.matches(Opcode.SEND, Opcode.STORE), *in_bounds)
        return (is_layer & counts.all()) | (add_delay_line(m, is_move & (instruction.length != 0)) & fits)
