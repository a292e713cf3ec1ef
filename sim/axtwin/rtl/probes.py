"""The signals of a waveform, brought out as additional outputs of the accelerator."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from amaranth.hdl import Array, Const, Fragment, Signal, Value
from amaranth.lib import data

from axtwin.gateware.accelerator import Accelerator
from axtwin.gateware.circuit import SharedCircuitPlatform
from axtwin.gateware.primitives import Component
from axtwin.spec.config import Config
from axtwin.spec.overlay import TOP
from axtwin.synthesis.export import convert_to_rtlil, list_ports

_PE_REGISTERS = ("active_weight", "product")
# Each of these repeats a signal of the sequencer, or of the previous PE.
_REPEATED_PORTS = ("instruction", "activation_in", "sum_in", "weight", "address", "products")


def add_probes(config: Config) -> tuple[str, str]:
    """Return the RTLIL of an accelerator with probes, and the C++ definitions that list them."""
    accelerator = Accelerator(config)
    fragment = Fragment.get(accelerator, SharedCircuitPlatform())
    probes: dict[str, Any] = {}
    for path, value in _iter_signals(fragment, ()):
        probes[" ".join(path)] = probe = Signal(len(value), name=f"probe{len(probes)}")
        fragment.add_statements("comb", probe.eq(value))
    ports = list_ports(accelerator) | {probe.name: probe for probe in probes.values()}
    entries = (f'PROBE("{TOP} {name}", p_{probe.name}, {len(probe)})' for name, probe in probes.items())
    definitions = (
        f"#define PROBES {' '.join(entries)}\n#define RUNNING_PROBE p_{probes['sequencer running'].name}\n"
    )
    return convert_to_rtlil(fragment, TOP, ports), definitions


def _iter_signals(fragment: Any, scope: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Value]]:
    """Yield the ports and FSM state of the top level and of each block, and the main signals of each PE."""
    is_pe = len(scope) == 2
    component = next(origin for origin in fragment.origins if isinstance(origin, Component))
    omitted_ports = _REPEATED_PORTS if is_pe else () if scope == ("sequencer",) else ("aclk", "instruction")
    for path, _, value in component.signature.flatten(component):
        if path[0] not in omitted_ports:
            yield from (
                ((*scope, name), field) for name, field in _iter_fields("_".join(map(str, path)), value)
            )
    for register in fragment.statements["sync"]._lhs_signals() if "sync" in fragment.statements else ():
        if is_pe and register.name in _PE_REGISTERS:
            yield (*scope, register.name), register[:8] if register.name == "active_weight" else register
        elif register.name == "fsm_state":
            yield (*scope, "state"), _encode_state_name(register)
    for child, name, _ in fragment.subfragments if scope in ((), ("array",)) else ():
        yield from _iter_signals(child, (*scope, name))


def _iter_fields(name: str, value: Any) -> Iterator[tuple[str, Value]]:
    if isinstance(value, data.View):
        for key, _ in value.shape():
            if not str(key).startswith("_"):
                yield from _iter_fields(f"{name}_{key}", value[key])
    elif len(value):
        yield name, value


def _encode_state_name(state: Any) -> Value:
    """Return the name of an FSM's state in ASCII."""
    names = []
    with suppress(KeyError, ValueError):
        for value in range(2 ** len(state)):
            names.append(state.decoder(value).partition("/")[0])
    width = max(map(len, names))
    return Value.cast(
        Array(Const(int.from_bytes(name.ljust(width).encode(), "big"), 8 * width) for name in names)[state]
    )
