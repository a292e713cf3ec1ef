"""The datapath of RECEIVE and LOAD, from the input stream or DRAM to the activation memory."""

from __future__ import annotations

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out

from axtwin.gateware.primitives import Component, Loop, add_delay_line, has_handshake
from axtwin.gateware.types import Instruction, make_write_layout
from axtwin.spec.config import Config
from axtwin.spec.instructions import Opcode


class Receiver(Component):
    """Writes an instruction's cells to the activation memory.

    Parameters
    ----------
    config : Config
        The accelerator's sizes.

    Attributes
    ----------
    instruction : In(Instruction)
        Must be stable from 2 cycles before ``start`` until ``busy`` falls.
    start : In(1)
        A pulse that starts the instruction.
    abort : In(1)
        Clears ``busy`` in the next cycle.
    images : In(stream(config.bus_bits))
        The data of RECEIVE. Each byte is written to every lane.
    load_data : In(stream(config.bus_bits))
        The data of LOAD, as complete cells.
    port_busy : In(1)
        The running layer writes in the next cycle, and has priority, so both inputs stall.
    write : Out(make_write_layout(config))
        The cells of a beat, 1 cycle after its transfer.
    is_last : Out(1)
        High while the next beat is the instruction's last.
    busy : Out(1)
        High from the cycle after ``start`` until the last beat is transferred.
    """

    def __init__(self, config: Config):
        self._config = config
        beats = stream.Signature(config.bus_bits)
        super().__init__(
            instruction=In(Instruction),
            start=In(1),
            abort=In(1),
            images=In(beats),
            load_data=In(beats),
            port_busy=In(1),
            write=Out(make_write_layout(config)),
            is_last=Out(1),
            busy=Out(1),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        is_load = add_delay_line(m, self.instruction.opcode == Opcode.LOAD)
        step = Mux(is_load, config.beat_cells, config.bus_bytes)
        cells = Loop(m, self.instruction.length, step)
        target = Signal.like(self.write.address)
        image_cells = Cat(
            self.images.payload.word_select(i, 8).replicate(config.lanes) for i in range(config.bus_bytes)
        )
        m.d.comb += [
            self.images.ready.eq(self.busy & ~is_load & ~self.port_busy),
            self.load_data.ready.eq(self.busy & is_load & ~self.port_busy),
            self.is_last.eq(cells.is_last),
        ]
        m.d.sync += [self.write.address.eq(target), self.write.count.eq(0)]
        m.d.sync += self.write.cells.eq(Mux(is_load, self.load_data.payload, image_cells))
        with m.If(~self.busy):
            m.d.sync += [self.busy.eq(self.start), target.eq(self.instruction.target), cells.restart()]
        with m.Elif(has_handshake(self.images) | has_handshake(self.load_data)):
            m.d.sync += [self.write.count.eq(cells.item_count), target.eq(target + step), cells.advance()]
            m.d.sync += self.busy.eq(~cells.is_last)
        with m.If(self.abort):
            m.d.sync += self.busy.eq(0)
        return m
