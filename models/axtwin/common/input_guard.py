"""Preventing a command from overwriting a file that it reads.

No option names label files, a plan's tables or a model's external weights, so this audits `open` calls.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from axtwin.common.errors import AxtwinError

FileId = tuple[int, int]  # device and inode
_output_files: dict[FileId, Path] = {}  # reading one of these is an error
_watched_files: dict[FileId, bool] = {}  # whether each file of an output directory has been read


def _get_file_id(path: Any) -> FileId | None:
    with suppress(OSError, ValueError):
        status = Path(os.fsdecode(path)).stat()
        return status.st_dev, status.st_ino
    return None


def record_read(path: Any) -> None:
    """Record that the command reads `path`. Only a reader that bypasses Python's `open` must call this."""
    if (file_id := _get_file_id(path)) in _output_files:
        raise AxtwinError(f"cannot write {_output_files[file_id]}: this command reads it")
    if file_id in _watched_files:
        _watched_files[file_id] = True


def was_read(path: Path) -> bool:
    return (file_id := _get_file_id(path)) is not None and _watched_files.get(file_id, False)


def _audit_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (_output_files or _watched_files):
        path, _, flags = arguments
        if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
            record_read(path)


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit_open)


@contextmanager
def guard_outputs(outputs: Iterable[Path]) -> Iterator[None]:
    """Watch the existing `outputs`, files or directories, for the duration of one command."""
    for output in outputs:
        if output.is_dir():
            _watched_files.update(dict.fromkeys(filter(None, map(_get_file_id, output.iterdir())), False))
        elif file_id := _get_file_id(output):
            _output_files[file_id] = output
    if _output_files or _watched_files:
        _install_hook()
    try:
        yield
    finally:
        _output_files.clear()
        _watched_files.clear()
