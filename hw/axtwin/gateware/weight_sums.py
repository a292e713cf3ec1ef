"""The correction of the zero-point term for flipped weights."""

from __future__ import annotations

from amaranth.hdl import Module, Mux, Signal, signed
from amaranth.lib.wiring import In, Out

from axtwin.gateware.primitives import Component, add_delay_line
from axtwin.gateware.types import apply_weight_flips, make_flow, make_row_layout, make_sums_layout
from axtwin.spec.config import Config


class WeightSums(Component):
    """Subtracts ``zero_point`` times the flips' change in ``Σw`` from each of the shadow lane's sums.

    The bias contains ``−zero_point · Σw`` for the stored weights only.

    Parameters
    ----------
    config : Config
        The accelerator's sizes.
    array_delay : int
        The array's ``delay``.

    Attributes
    ----------
    zero_point : In(signed(8))
        The input's zero point. Must be stable during a layer.
    rows : In(flow(make_row_layout(N)))
        Each row, in the cycle in which the array accepts it.
    swap : In(1)
        The array's ``swap``.
    input : In(Sums).array(N)
        The array's ``sums``, with their skew.
    output : Out(Sums).array(N)
        The corrected sums, ``delay`` cycles after ``input``.
    """

    delay = 1

    def __init__(self, config: Config, array_delay: int):
        self._size = config.array
        self._array_delay = array_delay
        super().__init__(
            zero_point=In(signed(8)),
            rows=In(make_flow(make_row_layout(config.array))),
            swap=In(1),
            input=In(make_sums_layout(2)).array(config.array),
            output=Out(make_sums_layout(2)).array(config.array),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        row = self.rows.payload
        swap = add_delay_line(m, self.swap, reset=True)
        row_valid = add_delay_line(m, self.rows.valid, reset=True)
        for column, (sums, corrected) in enumerate(zip(self.input, self.output, strict=True)):
            weight_delta = add_delay_line(m, apply_weight_flips(row)[column] - row.weights[column])
            next_delta = Signal(signed(9 + (self._size - 1).bit_length()))
            active_delta = Signal.like(next_delta, reset_less=True)
            with m.If(swap | row_valid):
                m.d.sync += next_delta.eq(Mux(swap, 0, next_delta + weight_delta))
            with m.If(swap):
                m.d.sync += active_delta.eq(next_delta)
            delta = add_delay_line(m, active_delta, self._array_delay + column - 3)
            correction = add_delay_line(m, delta * self.zero_point)
            m.d.comb += [
                corrected.golden.eq(add_delay_line(m, sums.golden)),
                corrected.shadow.eq(add_delay_line(m, (sums.shadow - correction)[:32])),
            ]
        return m
