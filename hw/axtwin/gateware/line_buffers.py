"""The line buffers, which give the array three rows of a depthwise window at once."""

from __future__ import annotations

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import memory
from amaranth.lib.wiring import In, Out

from axtwin.gateware.primitives import Component, add_delay_line
from axtwin.spec.config import LINE_DELAYS, LINE_WINDOW


class LineBuffers(Component):
    """Two delay lines in series, of equal and variable length.

    Parameters
    ----------
    width : int
        The bits of one pixel.

    Attributes
    ----------
    delay : In(range(LINE_DELAYS.stop))
        0, or from 2 to 64. Must be stable from 2 cycles before the first ``input`` that is used.
    input : In(width)
        Sampled in every cycle.
    lines : Out(width).array(3)
        ``input``, delayed by 2, 1 and 0 times ``delay`` cycles.
    """

    def __init__(self, width: int):
        super().__init__(
            delay=In(range(LINE_DELAYS.stop)), input=In(width), lines=Out(width).array(LINE_WINDOW)
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        depth = LINE_DELAYS[-1]
        is_enabled = add_delay_line(m, self.delay != 0)
        write_address = Signal(range(depth))
        m.d.sync += write_address.eq(write_address + 1)
        read_address = add_delay_line(
            m, (write_address + add_delay_line(m, 2 - self.delay))[: len(write_address)]
        )
        line = self.input
        m.d.comb += self.lines[-1].eq(line)
        for index in reversed(range(LINE_WINDOW - 1)):
            m.submodules[f"line_{index}"] = storage = memory.Memory(shape=len(line), depth=depth, init=[])
            writer = storage.write_port()
            reader = storage.read_port()
            m.d.comb += [writer.addr.eq(write_address), writer.data.eq(line), writer.en.eq(is_enabled)]
            m.d.comb += [
                reader.addr.eq(read_address),
                self.lines[index].eq(Mux(is_enabled, reader.data, self.input)),
            ]
            line = reader.data
        return m
