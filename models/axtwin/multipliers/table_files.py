"""Readers for product tables in binary, `.npy`, C header and text files."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.multipliers.layouts import LAYOUTS

_MAX_CELLS = 2**18
_CELL = re.compile(r"[^\s,;|\"'\[\]]+")
_THOUSANDS = re.compile(r'"-?\d{1,2},\d{3}"')
_NUMBER = re.compile(r"[+-]?(0x[0-9a-f]+|\d+(\.\d*)?(e[+-]?\d+)?)", re.IGNORECASE)


def read_text(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace")


def strip_comments(source: str) -> str:
    """Remove C comments, preserving line numbers."""
    return re.sub(r"(?s)//[^\n]*|/\*.*?(\*/|\Z)", lambda match: " " + "\n" * match[0].count("\n"), source)


def read_binary(path: Path) -> NDArray[Any]:
    """Read TFApprox's format: raw little-endian 16-bit products."""
    if (size := path.stat().st_size) != 2 * 65536:
        raise AxtwinError(f"expected 131,072 bytes (65,536 products of 16 bits), got {size:,}")
    return np.fromfile(path, "<u2")


def read_npy(path: Path) -> NDArray[Any]:
    return np.array(np.lib.format.open_memmap(path, mode="r"))


def read_header(path: Path) -> NDArray[Any]:
    """Read AdaPT's format: a header with one C array."""
    array = re.search(r"=\s*\{([^;]*)(;?)", strip_comments(read_text(path)))
    if array is None or not (array[1].rstrip() + array[2]).endswith("};"):
        raise AxtwinError("file has no complete C array, such as: int16_t lut[256][256] = {…};")
    cells = re.finditer(r"[^\s,{}]+", array[1])
    return np.array([_parse_number(cell[0]) for cell in itertools.islice(cells, _MAX_CELLS)])


def read_rows(path: Path) -> NDArray[Any]:
    """Read ApproxTorch's format or a spreadsheet: rows of numbers, with optional title and operand labels."""
    text = _THOUSANDS.sub(lambda cell: cell[0].replace(",", ""), read_text(path).replace("−", "-"))
    if next(itertools.islice(_CELL.finditer(text), _MAX_CELLS, None), None):
        raise AxtwinError(f"file has more than {_MAX_CELLS:,} values; a table has 65,536")
    lines = map(_CELL.findall, filter(None, text.splitlines()))
    rows = [cells for cells in lines if sum(map(_is_number, cells)) > len(cells) / 2]
    if not rows:
        raise AxtwinError("file has no rows of numbers")
    width = int(np.median([len(cells) for cells in rows]))
    table = [cells for cells in rows if len(cells) > width / 2]
    if len(table) == 257 and _are_operands(table[0][-256:]):
        table = table[1:]
    if width == 257 and _are_operands([cells[0] for cells in table]):
        table = [cells[1:] for cells in table]
        width = 256
    for row, cells in enumerate(table, 1):
        if len(cells) != width:
            raise AxtwinError(f"table row {row} has {len(cells)} values, expected {width}")
    return np.array([[_parse_number(cell) for cell in cells] for cells in table])


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _parse_number(cell: str) -> float:
    if not _is_number(cell):
        raise AxtwinError(f"{cell[:40]!r} is not a number")
    return int(cell, 16) if "x" in cell.lower() else float(cell)


def _are_operands(cells: list[str]) -> bool:
    numbers = [_parse_number(cell) for cell in cells if _is_number(cell)]
    return any(np.array_equal(numbers, operands) for operands in LAYOUTS.values())
