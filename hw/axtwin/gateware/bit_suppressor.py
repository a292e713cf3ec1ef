"""The bit suppressor."""

from __future__ import annotations

from amaranth.hdl import Module, signed
from amaranth.lib.wiring import In, Out

from axtwin.gateware.primitives import Component


class BitSuppressor(Component):
    """Clears selected bits of a product. Combinational.

    Attributes
    ----------
    product : In(signed(16))
        The multiplier's output.
    mask : In(16)
        The bits to clear.
    result : Out(signed(16))
        ``product & ~mask``, in the same cycle.
    """

    def __init__(self) -> None:
        super().__init__(product=In(signed(16)), mask=In(16), result=Out(signed(16)))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.d.comb += self.result.eq(self.product & ~self.mask)
        return m
