"""A tolerant CSV reader that accepts any separator and letter case, empty rows and title lines."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO, TypeVar

from axtwin.common.errors import AxtwinError
from axtwin.common.files import PathLike, check_file_size, wrap_read_errors

MAX_FILE_BYTES = 2**29  # about the size of an exhaustive ResNet-20 fault list with outcomes
_SEPARATORS = ",;\t| "
_MAX_TITLE_LINES = 1000
_MAX_LINE_LENGTH = 2**17
_INTEGER_PATTERN = re.compile(r"\+?(\d{1,18})([.,]0{0,2})?")  # ",000" could be a thousands group

_EXPONENT_PATTERN = re.compile(r"\d(\.\d+)?[eE]\+0\d")  # as np.savetxt writes by default
_Item = TypeVar("_Item")
ColumnAliases = Mapping[str, Sequence[str]]  # maps each column name to its accepted aliases


def parse_integer(cell: Any) -> int | None:
    if match := _INTEGER_PATTERN.fullmatch(text := str(cell)):
        return int(match[1])
    return int(float(text)) if _EXPONENT_PATTERN.fullmatch(text) and float(text).is_integer() else None


def parse_float(cell: str) -> float | None:
    """Parse a finite number or percentage with a decimal point or comma. Return None if invalid."""
    try:
        value = float(cell.removesuffix("%").replace(",", "."))
    except ValueError:
        return None
    return (value / 100 if cell.endswith("%") else value) if math.isfinite(value) else None


def add_name_variants(items_by_name: Mapping[str, _Item]) -> dict[str, _Item]:
    """Add each unambiguous lower-case name as a key, with and without a spreadsheet's leading quote."""
    items_by_lower_name: dict[str, list[_Item]] = {}
    for name, item in items_by_name.items():
        items_by_lower_name.setdefault(name.lower(), []).append(item)
    unique = {name: items[0] for name, items in items_by_lower_name.items() if len(items) == 1}
    return {prefix + name: item for name, item in unique.items() for prefix in ("", "'")} | {**items_by_name}


def read_table(
    path: PathLike,
    item_noun: str,
    columns: ColumnAliases,
    required_columns: Sequence[str],
    parse_row: Callable[[list[str]], _Item],
    select_extra_columns: Callable[[dict[int, str]], Iterable[int]] | None = None,
) -> Iterator[_Item]:
    """Yield `parse_row(cells)` for each row, with cells in the order of `columns` and "" for a missing one.

    `select_extra_columns` receives the remaining column names by index, and returns the indices to append.
    """
    with wrap_read_errors(path, f"a list of {item_noun}"), Path(path).open(encoding="utf-8-sig") as file:
        check_file_size(path, MAX_FILE_BYTES)
        line_number = None
        rows = _iter_rows(_iter_lines(file), columns, required_columns, select_extra_columns)
        for line_number, cells in rows:
            try:
                yield parse_row(cells)
            except AxtwinError as error:
                raise AxtwinError(f"line {line_number}: {error}") from None
        if line_number is None:
            raise AxtwinError(f"file lists no {item_noun} after its header")


def _iter_lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(_MAX_LINE_LENGTH):
        if len(line) == _MAX_LINE_LENGTH:
            raise AxtwinError(f"file has a line of {_MAX_LINE_LENGTH:,} characters or more")
        yield line


def _make_key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def _iter_rows(
    lines: Iterable[str],
    columns: ColumnAliases,
    required_columns: Sequence[str],
    select_extra_columns: Callable[[dict[int, str]], Iterable[int]] | None,
) -> Iterator[tuple[int, list[str]]]:
    """Find the header, then yield each row's line number and cells. Skip empty rows and repeated headers."""
    for header_line, line in zip(range(1, _MAX_TITLE_LINES + 1), lines, strict=False):
        for separator in _SEPARATORS:
            dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
            header = list(map(_make_key, names := next(csv.reader([line], **dialect))))
            header_keys = {
                name: next((key for key in map(_make_key, (name, *aliases)) if key in header), None)
                for name, aliases in columns.items()
            }
            if not all(header_keys[name] for name in required_columns):
                continue
            if duplicates := [name for name, key in header_keys.items() if key and header.count(key) > 1]:
                raise AxtwinError(f"header has two columns named {duplicates[0]}")
            indices = [header.index(key) if key else -1 for key in header_keys.values()]
            if select_extra_columns:
                unused_indices = [index for index, key in enumerate(header) if key and index not in indices]
                indices += select_extra_columns({index: names[index].strip() for index in unused_indices})
            for cells in (reader := csv.reader(lines, **dialect)):
                cells = [cell.strip() for cell in cells[: len(header)]]
                if any(cells) and not (
                    _make_key(cells[0]) == header[0] and list(map(_make_key, cells)) == header[: len(cells)]
                ):
                    selected_cells = [cells[index] if 0 <= index < len(cells) else "" for index in indices]
                    yield header_line + reader.line_num, selected_cells
            return
    raise AxtwinError(f"file has no header with the columns {', '.join(required_columns)}")
