"""A multiplier circuit inside an Amaranth design."""

from __future__ import annotations

from functools import partial

from amaranth.hdl import Cat, Const, Instance, Module, Signal, Value

from axtwin.common.errors import AxtwinError
from axtwin.gateware.primitives import create_wire
from axtwin.multipliers.circuit_files import evaluate_gates, map_to_gates
from axtwin.spec.circuit import CIRCUIT_MODULE, Circuit


class SharedCircuitPlatform:
    """The platform of axtwin's exporters, which define `CIRCUIT_MODULE` once and keep its operators."""


def add_circuit(m: Module, platform: object, circuit: Circuit, a: Value, w: Value) -> Value:
    """Return the combinational 16-bit product of `circuit`, as gates on any other platform."""
    if not circuit.netlist:
        raise AxtwinError("circuit has only a digest, as a board reports it. Use axtwin.configure(pe=FILE)")
    product = Signal(16)
    if isinstance(platform, SharedCircuitPlatform):
        m.submodules.circuit = Instance(CIRCUIT_MODULE, i_a=a, i_w=w, o_product=product)
        return product
    m.submodules.circuit = gates = Module()
    constants = (Const(0, 1), Const(1, 1))
    bits = evaluate_gates(
        map_to_gates(circuit.netlist), a, w, constants, partial(create_wire, gates, name="gate")
    )
    m.d.comb += product.eq(Cat(bits))
    return product
