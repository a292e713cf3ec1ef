"""Reading files, with errors that name the file."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from axtwin.common.errors import AxtwinError, get_first_line

PathLike = str | os.PathLike[str]

MAX_JSON_BYTES = 2**22


@contextmanager
def wrap_read_errors(path: PathLike, description: str) -> Iterator[None]:
    """Add `path` to any exception. On corrupt input, zip, gzip and NumPy raise many different types."""
    try:
        yield
    except Exception as error:
        cause = get_first_line(error) or "unexpected end of file"
        raise AxtwinError(f"cannot read {path} as {description}: {cause}") from error


def check_file_size(path: PathLike, max_bytes: int) -> None:
    if (size := Path(path).stat().st_size) > max_bytes:
        raise AxtwinError(f"file is larger than {max_bytes >> 20} MiB: {size:,} bytes")


def _parse_number(text: str) -> float:
    """Return an int for an integral value, since spreadsheets and data frames write 6 as 6.0."""
    return int(value) if (value := float(text)).is_integer() and abs(value) < 2**53 else value


def read_json_object(path: PathLike, normalise_key: Callable[[str], str] = str) -> dict[str, Any]:
    """Read a JSON object, rejecting conflicting duplicate keys. Call it inside `wrap_read_errors`."""

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, value in pairs:
            previous = entries.setdefault(normalise_key(key.strip()), value)
            if previous is not value and previous != value:
                raise AxtwinError(f"key {key!r} appears twice with different values")
        return entries

    check_file_size(path, MAX_JSON_BYTES)
    entries = json.loads(Path(path).read_bytes(), object_pairs_hook=build_object, parse_float=_parse_number)
    if not isinstance(entries, dict):
        raise AxtwinError(f"expected a JSON object of names and values, got {type(entries).__name__}")
    return entries
