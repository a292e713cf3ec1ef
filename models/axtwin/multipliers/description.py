"""JSON descriptions of multipliers, as used in plan file entries and in multiplier `.json` files."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from axtwin.common.errors import AxtwinError, make_choice_error
from axtwin.multipliers.library import EXACT, MULTIPLIERS
from axtwin.multipliers.loader import find_built_in, load_multiplier, read_source
from axtwin.multipliers.multiplier import Multiplier

KEY_TYPES: dict[str, Any] = {
    "multiplier": str,
    "name": str,
    "swap": bool,
    "layout": str,
    "operands": str,
    "sign_magnitude": bool,
    "power_mw": int | float,
    "baseline": int | float,
    "verilog": str,
    "suppress": int | str,
}


def check_keys(entry: Mapping[str, Any], key_types: Mapping[str, Any]) -> None:
    for key, value in entry.items():
        if key not in key_types:
            raise make_choice_error("key", key, key_types)
        if not isinstance(value, key_types[key]) or (isinstance(value, bool) and key_types[key] is not bool):
            raise AxtwinError(f"key {key!r} has a value of the wrong type: {json.dumps(value)}")


def load_description(entry: Mapping[str, Any], directory: Path) -> Multiplier:
    """Load the multiplier that `entry` describes. Its paths are relative to `directory`."""
    check_keys(entry, KEY_TYPES)
    options = dict(entry)
    source = options.pop("multiplier", EXACT.name).strip()
    suppress = int(str(options.pop("suppress", 0)), 0)
    is_swapped = options.pop("swap", False)
    changes = {"name": options.pop("name")} if "name" in options else {}
    if "verilog" in options:
        changes["verilog"] = read_source(directory / options.pop("verilog"))
    if find_built_in(source) is None and Path(source).suffix.lower() in ("", ".json"):
        choices = (EXACT.name, *MULTIPLIERS, "mask:HEX", "a table or circuit file")
        raise make_choice_error("multiplier", source, choices)
    # A `Path` is never resolved as `module:function`, so a description cannot run code.
    multiplier = replace(load_multiplier(find_built_in(source) or directory / source, **options), **changes)
    return (multiplier.swapped() if is_swapped else multiplier).with_suppression(suppress)


def describe_multiplier(multiplier: Multiplier, stem: str, files: dict[str, bytes]) -> dict[str, Any]:
    """Return the description of `multiplier`, and add the files that it references to `files`."""

    def add_file(kind: str, suffix: str, content: bytes) -> str:
        existing = next((name for name, stored in files.items() if stored == content), None)
        name = existing or f"{stem}-{kind}{sum(other.endswith(suffix) for other in files)}{suffix}"
        files[name] = content
        return name

    source = multiplier.swapped() if multiplier.is_swapped else multiplier
    entry: dict[str, Any] = {"swap": multiplier.is_swapped, "baseline": multiplier.baseline_mw}
    entry["suppress"] = multiplier.suppress and f"{multiplier.suppress:#06x}"
    for built_in in [EXACT] if source.name == EXACT.name else MULTIPLIERS.values():
        is_same = (built_in.products, built_in.power_mw) == (source.products, source.power_mw)
        if is_same and source.is_signed and source.verilog is None:
            return _drop_defaults({"multiplier": built_in.name} | entry)
    table_entry = {
        "multiplier": add_file("table", ".bin", source.products),
        "name": source.name,
        "layout": "signed" if source.is_signed else "unsigned",
        "operands": None if source.is_signed else source.operands,
        "power_mw": source.power_mw,
        "verilog": source.verilog and add_file("circuit", ".v", source.verilog.encode()),
    }
    return _drop_defaults(table_entry | entry)


def _drop_defaults(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if value}
