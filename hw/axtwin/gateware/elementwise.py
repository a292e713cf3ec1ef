"""Elementwise additions, multiplications and table activations, ahead of a rescaler."""

from __future__ import annotations

from amaranth.hdl import Module, Mux, signed
from amaranth.lib import data, memory
from amaranth.lib.wiring import In, Out

from axtwin.gateware.primitives import Component, add_delay_line
from axtwin.gateware.types import make_flow
from axtwin.spec.instructions import Function

TableEntries = data.StructLayout({"index": 8, "entries": data.ArrayLayout(signed(32), 2)})


class Elementwise(Component):
    """Adds the bias to a sum, and optionally combines two table entries that the result selects.

    Unless ``function`` is SUM, each of the two low bytes indexes its own table. ADD sums the two entries, and
    MULTIPLY multiplies their low 9 bits. The array puts one operand in each byte, so these layers need no
    separate datapath.

    Attributes
    ----------
    function : In(2)
        A ``Function``. Must be stable while a sum is in the pipeline.
    tables : In(flow(TableEntries))
        Writes one entry of both tables in each valid cycle.
    sum, bias : In(signed(32))
        Sampled in every cycle.
    result : Out(signed(32))
        Valid ``delay`` cycles after ``sum``.
    """

    delay = 5

    def __init__(self) -> None:
        super().__init__(
            function=In(2),
            tables=In(make_flow(TableEntries)),
            sum=In(signed(32)),
            bias=In(signed(32)),
            result=Out(signed(32)),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        biased_sum = add_delay_line(m, (self.sum + self.bias)[:32])
        entries = []
        for byte, entry in enumerate(self.tables.payload.entries):
            m.submodules[f"table_{byte}"] = table = memory.Memory(shape=signed(32), depth=256, init=[])
            writer = table.write_port()
            reader = table.read_port()
            m.d.comb += [
                writer.addr.eq(self.tables.payload.index),
                writer.data.eq(entry),
                writer.en.eq(self.tables.valid),
                reader.addr.eq(biased_sum.word_select(byte, 8)),
            ]
            entries.append(add_delay_line(m, reader.data, name="entry"))
        left, right = entries
        entry_sum = add_delay_line(m, (left + right)[:32])
        product = add_delay_line(m, left[:9].as_signed() * right[:9].as_signed())
        table_result = Mux(self.function == Function.MULTIPLY, product, entry_sum)
        bypass = add_delay_line(m, biased_sum, 3)
        result = Mux(self.function == Function.SUM, bypass, table_result)
        m.d.comb += self.result.eq(add_delay_line(m, result[:32]))
        return m
