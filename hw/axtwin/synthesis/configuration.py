"""Resolution of the hardware options to a `Config`."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from axtwin.common.errors import AxtwinError, make_choice_error
from axtwin.common.files import PathLike
from axtwin.multipliers import EXACT, Multiplier, load_multiplier
from axtwin.multipliers.circuit_files import Netlist, read_verilog, simulate_verilog
from axtwin.multipliers.loader import find_built_in
from axtwin.network import Plan
from axtwin.network.plan_file import OTHER_LAYERS, read_plan
from axtwin.spec.boards import BoardSource, find_board
from axtwin.spec.circuit import CIRCUIT_MODULE, Circuit, PeKind, compute_digest
from axtwin.spec.config import ARRAY_SIZES, DEFAULT_ARRAY, MAX_BLOCK, TABLE_ROW_BYTES, Config
from axtwin.spec.masks import find_mask_fields

_PE_KINDS = {"mask": PeKind.MASK, "table": PeKind.TABLE}
_VERILOG_SUFFIXES = (".v", ".sv")


def configure(
    array: int | None = None,
    *,
    board: BoardSource | None = None,
    pe: PathLike | PeKind | Circuit | None = None,
    plan: Plan | PathLike | None = None,
    injector: bool = True,
    lanes: int = 2,
    exact_multipliers: bool = False,
    **load_options: Any,
) -> Config:
    """Select the accelerator's sizes and kind of PE.

    Parameters
    ----------
    array : int, optional
        The array size N, from 2 to 32. By default it is 8 or, with ``board``, the largest size up to the
        board's default that is estimated to fit. For one lane, the board's default is doubled. Table PEs get
        at most the size at which they load without stalls.
    board : str, path-like or Board, optional
        A preset name or a JSON file, which sets the buses and memories. By default, the smallest preset that
        holds the array.
    pe : str, path-like, PeKind or Circuit, optional
        ``"mask"`` (the default), ``"table"``, or for fixed PEs a Verilog file or one mask such as ``"1L2N"``.
    plan : Plan or path-like, optional
        Selects the PEs instead of ``pe``: fixed if the plan's only circuit comes from Verilog, otherwise
        ``"mask"`` if those can run it, otherwise ``"table"``.
    injector : bool, default True
        Whether two lanes include the fault injector.
    lanes : {1, 2}, default 2
        1 generates the design to ship: the shadow lane alone, with no error detector, statistics or injector.
    exact_multipliers : bool, default False
        Whether one lane of fixed PEs keeps an exact multiplier in each PE, even if ``plan`` does not need it.
        Every other design has them.
    **load_options
        Passed to ``load_multiplier`` for a fixed PE's circuit or the plan's multipliers.

    Returns
    -------
    Config
        A configuration, which every ``array`` parameter accepts.

    Raises
    ------
    AxtwinError
        If a value is invalid, both ``plan`` and ``pe`` are given, or ``plan`` has faults and there is no
        injector.
    """
    if plan is not None and pe is not None:
        raise AxtwinError(f"`plan` selects the kind of PE, so `pe` must be omitted, got {pe}")
    if pe is None:
        pe = PeKind.MASK if plan is None else _select_pe(plan, injector and lanes == 2, load_options)
    pe = _PE_KINDS.get(pe.lower(), pe) if isinstance(pe, str) else pe
    kind = pe if isinstance(pe, PeKind | Circuit) else _load_circuit(pe, load_options)
    if plan is not None and isinstance(kind, Circuit) and lanes == 1:
        exact_multipliers |= needs_exact_multipliers(plan, kind)
    options = (kind, injector, lanes, exact_multipliers)
    if board is None:
        return Config.for_array(DEFAULT_ARRAY if array is None else array, *options)
    board_spec = find_board(board)
    default = board_spec.array if lanes == 2 else min(2 * board_spec.array, ARRAY_SIZES[-1])
    if kind == PeKind.TABLE:  # a larger array waits for its tables
        default = min(default, MAX_BLOCK * board_spec.bus_bytes // TABLE_ROW_BYTES)
    sizes = [default, *range(min(default, ARRAY_SIZES[-1]) - 1, 1, -1)] if array is None else [array]
    configs = [Config.for_board(board_spec, size, *options) for size in sizes]
    return next((config for config in configs if config.is_estimated_to_fit(board_spec)), configs[0])


def needs_exact_multipliers(plan: Plan | PathLike, circuit: Circuit) -> bool:
    """Return whether `plan` has a product that `circuit` does not give. A file without "*" may have one."""
    if isinstance(plan, Plan):
        layers = plan.network.weighted_layers
        if any(layer.needs_exact_products(circuit.operands) for layer in layers):
            return True
        multipliers = [plan[layer].multiplier for layer in layers]
    else:
        entries = read_plan(plan)
        multipliers = [
            *(entry.multiplier for entry in entries.values()),
            *[EXACT] * (OTHER_LAYERS not in entries),
        ]
    return any(compute_digest(multiplier) != circuit.digest for multiplier in multipliers)


def _select_pe(plan: Plan | PathLike, injector: bool, load_options: dict[str, Any]) -> PeKind | Circuit:
    layers = plan.layers.values() if isinstance(plan, Plan) else read_plan(plan).values()
    if not injector and any(layer.faults for layer in layers):
        raise AxtwinError(
            "`plan` has faults, which need the fault injector, got `injector=False` or `lanes=1`"
        )
    multipliers = [load_multiplier(layer.multiplier, **load_options) for layer in layers]
    circuits = [multiplier for multiplier in multipliers if multiplier.rows != EXACT.rows]
    from_verilog = next((circuit for circuit in circuits if circuit.verilog), None)
    if from_verilog and len(set(map(compute_digest, circuits))) == 1:
        source = from_verilog.swapped() if from_verilog.is_swapped else from_verilog
        if simulate_verilog(source.verilog or "").astype("<u2").tobytes() != source.products:
            raise AxtwinError(f"the plan's Verilog does not give the products of {source.name}")
        return _build_circuit(from_verilog)
    return PeKind.MASK if all(find_mask_fields(circuit.rows) for circuit in circuits) else PeKind.TABLE


def _load_circuit(source: PathLike, load_options: dict[str, Any]) -> Circuit:
    if Path(source).suffix.lower() not in _VERILOG_SUFFIXES and find_built_in(os.fspath(source)) is None:
        raise make_choice_error(
            "kind of PE", source, (*_PE_KINDS, "a Verilog file", "a built-in multiplier", "mask:HEX")
        )
    return _build_circuit(load_multiplier(source, **load_options))


def _build_circuit(multiplier: Multiplier) -> Circuit:
    netlist = read_verilog(multiplier.verilog or _generate_mask_verilog(multiplier))
    if multiplier.verilog and multiplier.is_swapped:
        netlist = netlist._replace(a=netlist.b, b=netlist.a)
    return Circuit(
        compute_digest(multiplier),
        multiplier.operands,
        replace(multiplier, suppress=0),
        _anonymise_netlist(netlist),
    )


def _generate_mask_verilog(multiplier: Multiplier) -> str:
    """Sum the mask's partial products. A negative one is inverted, and a constant corrects the sum."""
    if multiplier.rows is None:
        raise AxtwinError(f"`pe` must be a partial-product mask or have Verilog, got {multiplier}")
    rows = []
    constant = 0
    for i, row_mask in enumerate(multiplier.rows):
        negative = row_mask & (0x7F if i == 7 else 0x80)
        rows.append(f"({{8'b0, {{8{{a[{i}]}}}} & b & 8'd{row_mask} ^ 8'd{negative}}} << {i})")
        constant -= negative << i
    total = " + ".join([*rows, f"16'd{constant % 2**16}"])
    return f"module mask(input [7:0] a, b, output [15:0] o); assign o = {total}; endmodule"


def _anonymise_netlist(netlist: Netlist) -> str:
    """Return Yosys JSON without the file's names, which could clash or inject text into the Verilog."""
    ports = {"a": ("input", netlist.a), "w": ("input", netlist.b), "product": ("output", netlist.product)}
    module = {
        "ports": {name: {"direction": direction, "bits": bits} for name, (direction, bits) in ports.items()},
        "cells": {
            f"${index}": {key: cell[key] for key in ("type", "parameters", "connections")}
            for index, cell in enumerate(netlist.cells)
        },
    }
    return json.dumps({"modules": {CIRCUIT_MODULE: module}})
