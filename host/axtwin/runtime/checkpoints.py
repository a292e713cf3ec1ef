"""The checkpoint store: one file for each finished part of a study, written atomically."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from axtwin.common.atomic_write import replace_atomically
from axtwin.common.errors import AxtwinError

Part = TypeVar("Part")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PartFormat(Generic[Part]):
    suffix: str
    get_name: Callable[[Part], str]  # unique within a store; parts are restored in this order
    read: Callable[[Path], Part]  # raises AxtwinError for a damaged file
    write: Callable[[Path, Part], None]


@dataclass(frozen=True)
class CheckpointStore(Generic[Part]):
    directory: Path | None  # None stores nothing
    format: PartFormat[Part]

    def load_parts(self) -> Iterator[Part]:
        """Yield the stored parts, and delete those that are damaged."""
        for path in sorted(self.directory.glob(f"*{self.format.suffix}")) if self.directory else ():
            try:
                part = self.format.read(path)
            except AxtwinError as error:
                _log.warning("%s; that part will run again", error)
                path.unlink()
            else:
                yield part

    def save_part(self, part: Part) -> None:
        if self.directory:
            path = self.directory / f"{self.format.get_name(part)}{self.format.suffix}"
            with replace_atomically(path) as temporary_path:
                self.format.write(temporary_path, part)

    def clear(self) -> None:
        if self.directory:
            shutil.rmtree(self.directory, ignore_errors=True)
