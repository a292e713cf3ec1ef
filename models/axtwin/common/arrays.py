"""Safe access to `.npz` archives."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.lib.npyio import NpzFile

from axtwin.common.files import PathLike


@contextmanager
def open_npz(path: PathLike) -> Iterator[NpzFile[Any]]:
    """Open an `.npz` archive. Unlike `np.load`, this rejects other formats and never unpickles."""
    with Path(path).open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
        yield archive


def get_uncompressed_sizes(archive: Any) -> dict[str, int]:
    """Return each array's declared size in bytes, by key. A read never exceeds that size."""
    return {member.filename.removesuffix(".npy"): member.file_size for member in archive.zip.infolist()}
