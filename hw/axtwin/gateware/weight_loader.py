"""The demultiplexer of a layer's DRAM beats into parameters and rows of weights."""

from __future__ import annotations

from amaranth.hdl import Cat, Const, Module, Signal
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from axtwin.gateware.primitives import Component, Gather, Loop, add_delay_line, has_handshake
from axtwin.gateware.types import Instruction, LookupEntries, Parameters, make_flow, make_row_layout
from axtwin.spec.config import Config


class WeightLoader(Component):
    """Assembles the first ``parameter_beats`` beats after ``start`` into parameters, and the rest into rows.

    The parameters start with 256 beats for each of the ``lookup_tables``.

    Parameters
    ----------
    config : Config
        The accelerator's sizes.

    Attributes
    ----------
    instruction : In(Instruction)
        The running LAYER. Must be stable from 2 cycles before ``start`` until the layer ends.
    start : In(1)
        A pulse that starts the layer.
    fetch_data : In(stream(config.bus_bits))
        The beats that the scheduler requested.
    lookup_entries : Out(flow(LookupEntries))
        One entry of a pair of tables, a cycle after its beat.
    parameters : Out(flow(config.rescalers × Parameters))
        One entry, a cycle after its last beat.
    weights : Out(stream(make_row_layout(N)))
        One row, a cycle after its last beat. ``exact`` is set after the first pass.
    """

    def __init__(self, config: Config):
        self._config = config
        super().__init__(
            instruction=In(Instruction),
            start=In(1),
            fetch_data=In(stream.Signature(config.bus_bits)),
            lookup_entries=Out(make_flow(LookupEntries)),
            parameters=Out(make_flow(data.ArrayLayout(Parameters, config.rescalers))),
            weights=Out(stream.Signature(make_row_layout(config.array))),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        layer = self.instruction
        row = self.weights.payload
        m.submodules.entries = entries = Gather(config.bus_bits, config.parameter_beats)
        m.submodules.rows = rows = Gather(config.bus_bits, config.row_beats)
        is_parameter = Signal()
        is_lookup = Signal()
        m.d.comb += [
            self.fetch_data.ready.eq(is_parameter | rows.input.ready),
            entries.input.payload.eq(self.fetch_data.payload),
            entries.input.valid.eq(self.fetch_data.valid & is_parameter & ~is_lookup),
            entries.output.ready.eq(1),
            self.parameters.payload.eq(entries.output.payload),
            self.parameters.valid.eq(entries.output.valid),
            rows.input.payload.eq(self.fetch_data.payload),
            rows.input.valid.eq(self.fetch_data.valid & ~is_parameter),
            rows.output.ready.eq(self.weights.ready),
            row.weights.eq(rows.output.payload),
            self.weights.valid.eq(rows.output.valid),
        ]

        beats = Loop(m, layer.parameter_beats)
        tiles = Loop(m, layer.pass_tiles)
        passes = Loop(m, layer.passes)
        tile_rows = Loop(m, Const(config.array))
        lookup_index = Signal(12, reset_less=True)
        lookup_beats = Loop(m, layer.lookup_tables.shift_left(8))
        m.d.comb += self.lookup_entries.payload.eq(
            add_delay_line(m, Cat(self.fetch_data.payload[:64], lookup_index))
        )
        m.d.sync += self.lookup_entries.valid.eq(self.fetch_data.valid & is_lookup)
        with m.If(self.fetch_data.valid & is_lookup):
            m.d.sync += [lookup_beats.advance(), is_lookup.eq(~lookup_beats.is_last)]
            m.d.sync += lookup_index.eq(lookup_index + 1)
        with m.If(self.fetch_data.valid & is_parameter):
            m.d.sync += [beats.advance(), is_parameter.eq(~beats.is_last)]
        with m.If(has_handshake(self.weights)):
            m.d.sync += tile_rows.advance()
            with m.If(tile_rows.is_last):
                m.d.sync += tiles.advance()
                with m.If(tiles.is_last):
                    m.d.sync += [passes.advance(), row.exact.eq(~passes.is_last)]
        with m.If(self.start):
            m.d.sync += [is_parameter.eq(1), row.exact.eq(0)]
            m.d.sync += [is_lookup.eq(layer.lookup_tables != 0), lookup_index.eq(0)]
            m.d.sync += [loop.restart() for loop in (beats, lookup_beats, tile_rows, tiles, passes)]
        return m
