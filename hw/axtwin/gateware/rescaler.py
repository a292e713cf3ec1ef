"""Requantisation of a 32-bit sum to an int8 activation."""

from __future__ import annotations

from amaranth.hdl import Cat, Module, Mux, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from axtwin.gateware.primitives import Component, add_delay_line

Settings = data.StructLayout(
    {"rounds_twice": 1, "zero_point": signed(8), "low": signed(8), "high": signed(8)}
)

_SHIFTED_BITS = 11  # the width of twice the result: a wider value is clamped for any zero point


class Rescaler(Component):
    """Scales and rounds a sum, adds the zero point, and clamps the result.

    Both rounding modes compute ``(product + nudge) / 2**shift`` with ties rounded up. With single rounding, a
    nudge of −1 rounds a negative tie away from zero. With double rounding, the first rounding adds ``2**30``
    and the second subtracts ``2**31`` from a negative value.

    Attributes
    ----------
    settings : In(Settings)
        The rounding mode, zero point and limits. Must be stable while a sum is in the pipeline.
    multiplier : In(31)
        The scale's mantissa, in the same cycle as ``sum``.
    shift_less_one : In(6)
        The right shift minus 1, in the same cycle as ``sum``.
    sum : In(signed(32))
        Sampled in every cycle.
    result : Out(signed(8))
        Valid ``delay`` cycles after ``sum``.
    """

    delay = 8

    def __init__(self) -> None:
        super().__init__(
            settings=In(Settings),
            multiplier=In(31),
            shift_less_one=In(6),
            sum=In(signed(32)),
            result=Out(signed(8)),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        settings = self.settings
        operand = add_delay_line(m, self.sum)
        multiplier = add_delay_line(m, self.multiplier)
        shift = add_delay_line(m, self.shift_less_one)

        # Four products that each fit an 18×18 DSP block.
        (low_low, low_high), (high_low, high_high) = (
            [add_delay_line(m, a * b, name="partial") for b in (multiplier[:16], multiplier[16:])]
            for a in (operand[:16], operand[16:].as_signed())
        )
        negative = operand[-1]
        double_rounding_nudge = Mux(shift >= 31, Mux(negative, -(2**30), 2**30), 0)
        nudge = add_delay_line(m, Mux(settings.rounds_twice, double_rounding_nudge, Mux(negative, -1, 0)))

        middle = add_delay_line(m, low_high + high_low)
        outer = add_delay_line(m, Cat(low_low, high_high).as_signed() + nudge)
        product = add_delay_line(m, (outer + middle.shift_left(16))[:64].as_signed())

        coarse = add_delay_line(m, product >> add_delay_line(m, shift[3:], 3).shift_left(3))
        doubled = add_delay_line(m, _shift_and_saturate(coarse, add_delay_line(m, shift[:3], 4)))
        value = add_delay_line(m, (doubled + Cat(1, settings.zero_point).as_signed()).shift_right(1))
        clamped = Mux(value < settings.low, settings.low, Mux(value > settings.high, settings.high, value))
        m.d.comb += self.result.eq(add_delay_line(m, clamped[:8]))
        return m


def _shift_and_saturate(value: Value, amount: Value) -> Value:
    """Return `value >> amount` saturated to `_SHIFTED_BITS`, for `amount` < 8, shifting only the low bits."""
    narrow = value[: _SHIFTED_BITS + 7].as_signed() >> amount
    overflows = _has_mixed_bits(value[_SHIFTED_BITS + 6 :]) | _has_mixed_bits(narrow[_SHIFTED_BITS - 1 :])
    limit = 2 ** (_SHIFTED_BITS - 1)
    return Mux(overflows, Mux(value[-1], -limit, limit - 1), narrow)[:_SHIFTED_BITS].as_signed()


def _has_mixed_bits(bits: Value) -> Value:
    return bits.any() & ~bits.all()
