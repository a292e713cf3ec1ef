"""The datapath of SEND and STORE, from the activation memory to the output stream or DRAM."""

from __future__ import annotations

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from axtwin.gateware.activation_memory import ActivationMemory
from axtwin.gateware.axi import make_axi_stream
from axtwin.gateware.primitives import Component, Loop, Queue, add_delay_line, create_wire, make_low_mask
from axtwin.gateware.types import Instruction, make_cells_layout
from axtwin.spec.config import Config
from axtwin.spec.instructions import Opcode

_QUEUE_DEPTH = 32


class Sender(Component):
    """Reads an instruction's cells and outputs each as one byte for each lane, the golden lane first.

    The last beat is padded with zeros.

    Parameters
    ----------
    config : Config
        The accelerator's sizes.

    Attributes
    ----------
    instruction : In(Instruction)
        Must be stable from a cycle before ``start`` until ``start``.
    start : In(1)
        A pulse that starts the instruction, while ``busy`` is low.
    close : In(1)
        A pulse that sends one beat of zeros with TLAST, while ``busy`` is low.
    busy : Out(1)
        High from the cycle after ``start`` or ``close`` until the last read is issued.
    port_busy : In(1)
        The running layer writes in the next cycle, and has priority, so ``address`` is then unused.
    address : Out(range(config.activation_cells))
        The address of the activation memory's transfer port.
    cells : In(config.beat_cells × Cell)
        The cells at ``address``, ``ActivationMemory.transfer_delay`` cycles later.
    output : Out(AXI4-Stream, config.bus_bits)
        The data of SEND.
    store_data : Out(stream(config.bus_bits))
        The data of STORE.
    """

    def __init__(self, config: Config):
        self._config = config
        super().__init__(
            instruction=In(Instruction),
            start=In(1),
            close=In(1),
            busy=Out(1),
            port_busy=In(1),
            address=Out(range(config.activation_cells)),
            cells=In(make_cells_layout(config.beat_cells, config.lanes)),
            output=Out(make_axi_stream(config.bus_bits)),
            store_data=Out(stream.Signature(config.bus_bits)),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        instruction = self.instruction
        width = self._config.beat_cells
        delay = ActivationMemory.transfer_delay + 1
        m.submodules.queue = queue = Queue(
            data.StructLayout({"cells": self.cells.shape(), "last": 1, "to_dram": 1}), _QUEUE_DEPTH
        )

        loop = Loop(m, instruction.length, width, name="cells")
        source = Signal.like(self.address)
        ends_packet = Signal()
        to_dram = Signal()
        is_closing = Signal()
        has_capacity = add_delay_line(m, queue.level < _QUEUE_DEPTH - delay - 4, reset=True)
        read_enable = create_wire(m, self.busy & has_capacity & ~self.port_busy)
        m.d.sync += self.address.eq(source)
        with m.If(~self.busy):
            m.d.sync += [self.busy.eq(self.start | self.close), is_closing.eq(self.close)]
            m.d.sync += [source.eq(instruction.source), loop.restart()]
            m.d.sync += ends_packet.eq(self.close | instruction.last)
            m.d.sync += to_dram.eq(~self.close & (instruction.opcode == Opcode.STORE))
        with m.Elif(read_enable):
            m.d.sync += [self.busy.eq(~loop.is_last & ~is_closing), source.eq(source + width), loop.advance()]

        cell_mask = add_delay_line(
            m, make_low_mask(add_delay_line(m, Mux(is_closing, 0, loop.item_count)), width), delay - 1
        )
        input_beat = queue.input.payload
        beat = queue.output.payload
        output = self.output
        m.d.comb += [
            queue.input.valid.eq(add_delay_line(m, read_enable, delay, reset=True)),
            input_beat.cells.eq(Cat(Mux(cell_mask[cell], self.cells[cell], 0) for cell in range(width))),
            input_beat.last.eq(add_delay_line(m, (loop.is_last | is_closing) & ends_packet, delay)),
            input_beat.to_dram.eq(add_delay_line(m, to_dram, delay)),
            queue.output.ready.eq(Mux(beat.to_dram, self.store_data.ready, output.tready)),
            self.store_data.valid.eq(queue.output.valid & beat.to_dram),
            self.store_data.payload.eq(beat.cells),
            output.tvalid.eq(queue.output.valid & ~beat.to_dram),
            output.tdata.eq(beat.cells),
            output.tlast.eq(beat.last),
            output.tkeep.eq(-1),
        ]
        return m
