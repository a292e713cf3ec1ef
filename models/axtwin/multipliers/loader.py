"""Loading a `Multiplier` from a name, file, array or function."""

from __future__ import annotations

import logging
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError, make_choice_error
from axtwin.common.factories import import_object, is_object_reference
from axtwin.common.files import PathLike, check_file_size, read_json_object, wrap_read_errors
from axtwin.multipliers import circuit_files, table_files
from axtwin.multipliers.c_models import evaluate_c_model
from axtwin.multipliers.layouts import CIRCUIT_LAYOUTS, LAYOUT_DESCRIPTIONS, LAYOUTS, interpret_table
from axtwin.multipliers.library import EXACT, MULTIPLIERS
from axtwin.multipliers.multiplier import SIGNED_BASELINE_MW, UNSIGNED_OPERANDS, Multiplier, Operands

MultiplierSource = Multiplier | PathLike | NDArray[Any] | Callable[[int, int], int]

BaselineSource = float | MultiplierSource
MAX_FILE_BYTES = 2**24  # a text table takes under 1 MB
_TABLE_READERS = {
    ".bin": table_files.read_binary,
    ".npy": table_files.read_npy,
    ".h": table_files.read_header,
    **dict.fromkeys((".txt", ".csv", ".tsv"), table_files.read_rows),
}
# Tables that format version 1 saved next to a plan file. They load with that version's defaults.
_VERSION_1_TABLE = re.compile(r".+-multiplier\d+\.bin")
_BUILT_IN = {EXACT.name: EXACT, **MULTIPLIERS}
_SUFFIXES = (*_TABLE_READERS, ".v", ".sv", ".c")
_CHOICES = (*_BUILT_IN, f"a file ({' '.join(_SUFFIXES)} .json)", "mask:HEX", "module:function")
_log = logging.getLogger(__name__)


def load_multiplier(
    source: MultiplierSource,
    *,
    layout: str | None = None,
    operands: str | None = None,
    sign_magnitude: bool = False,
    swap: bool = False,
    power_mw: float | None = None,
    baseline: BaselineSource | None = None,
) -> Multiplier:
    """Load an 8×8 multiplier.

    Parameters
    ----------
    source : str, path, numpy.ndarray, callable or Multiplier
        A built-in name; a table, Verilog, C or JSON file; ``"mask:"`` followed by 16 hex digits;
        ``"module:function"``; an array of 65,536 products; or a function of (activation, weight).
    layout : {"signed", "signed-ascending", "unsigned"}, optional
        How the table is indexed. By default it is detected, and a function receives signed operands.
    operands : {"magnitude", "offset", "sign-magnitude"}, optional
        How int8 values are mapped to an unsigned circuit, by default "magnitude". A signed circuit ignores
        it.
    sign_magnitude : bool
        Shorthand for ``operands="sign-magnitude"``.
    swap : bool
        Whether the weight, not the activation, drives port A (the table's rows).
    power_mw : float, optional
        The power in mW, for a source that does not state it.
    baseline : float or multiplier source, optional
        The power in mW, or the multiplier, relative to which the energy saving is computed.

    Returns
    -------
    Multiplier
        The multiplier.

    Raises
    ------
    AxtwinError
        If ``source`` is unknown, unreadable or not 8×8, its layout is ambiguous, or an option is invalid.
    """
    mapping = resolve_operands(operands, sign_magnitude)
    multiplier = _load_source(source, layout)
    if power_mw is not None:
        multiplier = replace(multiplier, power_mw=_check_power("power_mw", power_mw))
    if baseline is not None:
        multiplier = replace(multiplier, baseline_mw=resolve_baseline(baseline))
    if mapping is not None and not multiplier.is_signed:
        multiplier = replace(multiplier, operands=mapping)
    return multiplier.swapped() if swap else multiplier


def resolve_operands(operands: str | None, sign_magnitude: bool = False) -> Operands | None:
    """Validate and normalise an operand mapping. None keeps each multiplier's current mapping."""
    if operands is None:
        return "sign-magnitude" if sign_magnitude else None
    mapping = str(operands).strip().lower().replace("_", "-")
    if mapping not in UNSIGNED_OPERANDS:
        raise make_choice_error("operand mapping", operands, UNSIGNED_OPERANDS)
    if sign_magnitude and mapping != "sign-magnitude":
        raise AxtwinError(f"`sign_magnitude=True` contradicts `operands={operands!r}`")
    return mapping


def resolve_baseline(baseline: BaselineSource) -> float:
    """Return the power in mW that `baseline` gives as a number or as a multiplier."""
    if isinstance(baseline, numbers.Real) or re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d+)?", str(baseline)):
        return _check_power("baseline", float(str(baseline)))
    multiplier = load_multiplier(cast(MultiplierSource, baseline))
    if multiplier.power_mw is None:
        raise AxtwinError(f"`baseline` {multiplier.name} has no known power; pass a number of mW instead")
    return multiplier.power_mw


def _check_power(parameter: str, power_mw: float) -> float:
    if not 0 < power_mw < math.inf:
        raise AxtwinError(f"`{parameter}` must be a positive number of mW, got {power_mw}")
    return float(power_mw)


def load_multipliers(
    sources: MultiplierSource | Iterable[MultiplierSource] | None,
    operands: str | None = None,
    baseline: BaselineSource | None = None,
) -> list[Multiplier]:
    """Load one source or several; by default, the built-in multipliers."""
    items: Any = MULTIPLIERS.values() if sources is None else sources
    is_table = isinstance(items, np.ndarray) and items.dtype.kind in "iuf" and items.ndim < 3
    if is_table or isinstance(items, str) or not isinstance(items, Iterable):
        items = [items]
    baseline_mw = None if baseline is None else resolve_baseline(baseline)
    multipliers = [load_multiplier(source, operands=operands, baseline=baseline_mw) for source in items]
    if not multipliers:
        raise AxtwinError("the list of multipliers is empty")
    return multipliers


def _load_source(source: MultiplierSource, layout: str | None) -> Multiplier:
    multiplier = find_built_in(source) if isinstance(source, str) else source
    if isinstance(multiplier, Multiplier):
        if layout is not None:
            raise AxtwinError(f"`layout={layout!r}` does not apply to {multiplier.name}")
        return multiplier
    if isinstance(source, str) and is_object_reference(source):
        with import_object(source) as function:
            return _load_function(source, function, layout)
    if isinstance(source, str | os.PathLike):
        return _load_file(Path(source), layout)
    if callable(source):
        return _load_function(getattr(source, "__name__", "function"), source, layout)
    return _create_from_table("table", *interpret_table(np.asarray(source), layout))


def find_built_in(text: str) -> Multiplier | None:
    """Return the multiplier for `mask:HEX`, or for a built-in name in any case with `mul8s_` optional."""
    if text.startswith("mask:"):
        try:
            return Multiplier.from_mask(text, bytes.fromhex(text.removeprefix("mask:")))
        except ValueError as error:
            raise AxtwinError(f"{text} is not 8 bytes in hex, as in mask:fcfeffffffffffff") from error
    aliases = (text.lower(), f"mul8s_{text.lower()}")
    return next((multiplier for name, multiplier in _BUILT_IN.items() if name.lower() in aliases), None)


def _load_function(name: str, function: Callable[[int, int], int], layout: str | None) -> Multiplier:
    layout = layout or "signed"
    operands = LAYOUTS.get(layout, np.arange(0)).tolist()
    table = np.array([[function(a, w) for w in operands] for a in operands])
    return _create_from_table(name, *interpret_table(table, layout))


def _load_file(path: Path, layout: str | None) -> Multiplier:
    suffix = path.suffix.lower()
    if not path.exists() and not suffix:
        raise make_choice_error("multiplier", path, _CHOICES)
    if suffix == ".json":
        from axtwin.multipliers.description import load_description

        with wrap_read_errors(path, "a multiplier"):
            return _load_source(load_description(read_json_object(path, str.lower), path.parent), layout)
    if not path.is_file() or suffix not in _SUFFIXES:
        problem = "has an unsupported suffix" if path.exists() else "does not exist"
        raise AxtwinError(f"{path} {problem}. Valid choices: {', '.join(_CHOICES)}")
    with wrap_read_errors(path, "a multiplier"):
        check_file_size(path, MAX_FILE_BYTES)
        if suffix in _TABLE_READERS:
            multiplier = _create_from_table(path.name, *interpret_table(_TABLE_READERS[suffix](path), layout))
            if layout == "unsigned" and _VERSION_1_TABLE.fullmatch(path.name):
                return replace(multiplier, operands="offset", baseline_mw=SIGNED_BASELINE_MW)
            return multiplier
        verilog = None if suffix == ".c" else table_files.read_text(path)
        products = (
            evaluate_c_model(path, layout) if verilog is None else circuit_files.simulate_verilog(verilog)
        )
        multiplier = _create_from_table(path.name, *interpret_table(products, layout, CIRCUIT_LAYOUTS))
        return replace(multiplier, verilog=verilog, **circuit_files.read_published_costs(path))


def read_source(path: Path) -> str:
    """Read a circuit's text without simulating it."""
    with wrap_read_errors(path, "a multiplier"):
        check_file_size(path, MAX_FILE_BYTES)
        return table_files.read_text(path)


def _create_from_table(name: str, products: bytes, layout: str) -> Multiplier:
    _log.info("read %s as %s", name, LAYOUT_DESCRIPTIONS[layout])
    operands: Operands = "magnitude" if layout == "unsigned" else "signed"
    return Multiplier(name, products, operands, layout=LAYOUT_DESCRIPTIONS[layout])
