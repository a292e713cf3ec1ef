"""Plan files: JSON objects that map layers to their arithmetic."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from axtwin.common.atomic_write import write_files
from axtwin.common.files import PathLike, read_json_object, wrap_read_errors
from axtwin.multipliers.description import KEY_TYPES, check_keys, describe_multiplier, load_description
from axtwin.network.faults import Faults
from axtwin.network.network import Network
from axtwin.network.plan import Arithmetic, LayerKey, Plan

PlanSource = Plan | PathLike | Mapping[LayerKey, Any]

OTHER_LAYERS = "*"
_ENTRY_TYPES: dict[str, Any] = KEY_TYPES | {
    "bits": int,
    "fault_rate": int | float,
    "target": str,
    "fault_bits": list,
    "seed": int,
    "trial": int,
}


def load_plan(source: PlanSource, network: Network) -> Plan:
    """Load a plan for a network.

    Parameters
    ----------
    source : path, mapping or Plan
        A JSON plan file, in which the key ``"*"`` stands for all other layers; a mapping as ``Plan`` takes
        it; or a plan for a network with the same layer names.
    network : Network
        The network to which the plan applies.

    Returns
    -------
    Plan
        The plan.

    Raises
    ------
    AxtwinError
        If the file is unreadable or invalid, or a layer or multiplier is unknown.
    """
    if isinstance(source, Plan):
        return source if source.network is network else Plan(network, dict(source.layers.items()))
    if not isinstance(source, str | os.PathLike):
        return Plan(network, source)
    layers = read_plan(source)
    with wrap_read_errors(source, "a plan file"):
        default = layers.pop(OTHER_LAYERS, None)
        explicit = Plan(network, layers).layers
    resolved = {layer.name: explicit.get(layer.name, default) for layer in network.weighted_layers}
    return Plan(network, {name: arithmetic for name, arithmetic in resolved.items() if arithmetic})


def read_plan(path: PathLike) -> dict[LayerKey, Arithmetic]:
    """Read a plan file's entries, without resolving its keys against a network."""
    with wrap_read_errors(path, "a plan file"):
        entries = read_json_object(path)
        # Load equal entries once, since each may simulate a circuit.
        distinct = {repr(entry): entry for entry in entries.values()}
        loaded = {text: _load_entry(entry, Path(path).parent) for text, entry in distinct.items()}
        return {key: loaded[repr(entry)] for key, entry in entries.items()}


def _load_entry(entry: Any, directory: Path) -> Arithmetic:
    entry = entry if isinstance(entry, dict) else {"multiplier": entry}
    options = {key.lower(): value for key, value in entry.items()}
    check_keys(options, _ENTRY_TYPES)
    bits = options.pop("bits", 8)
    faults = Faults.from_options(**{key: options.pop(key, None) for key in Faults.OPTIONS})
    return Arithmetic(load_description(options, directory), bits, faults)


def save_plan(plan: Plan, path: PathLike) -> None:
    """Save a plan as a JSON file that ``load_plan`` reads.

    Parameters
    ----------
    plan : Plan
        The plan to save.
    path : str or path
        The JSON file. The table and any Verilog of each multiplier that is not built in are written to the
        same directory.

    Raises
    ------
    AxtwinError
        If a file cannot be written.
    """
    files = encode_plan_files(plan, Path(path).name)
    write_files({Path(path).with_name(name): content for name, content in files.items()})


def encode_plan_files(plan: Plan, name: str) -> dict[str, bytes]:
    """Return, by file name, the plan file `name` and the table and Verilog files that it references."""
    entries, tables = describe_plan(plan, name)
    compact = {layer: entry if len(entry) > 1 else entry["multiplier"] for layer, entry in entries.items()}
    return {name: (json.dumps(compact, indent=2) + "\n").encode()} | tables


def describe_plan(plan: Plan, name: str) -> tuple[dict[str, dict[str, Any]], dict[str, bytes]]:
    """Return each layer's entry for the plan file `name`, and the files that the entries reference."""
    files: dict[str, bytes] = {}
    entries: dict[str, Any] = {}
    for layer, arithmetic in plan.layers.items():
        entry = describe_multiplier(arithmetic.multiplier, Path(name).stem, files)
        entry |= {"bits": arithmetic.bits} if arithmetic.bits < 8 else {}
        entries[layer] = entry | (arithmetic.faults.summary() if arithmetic.faults else {})
    return entries, files
