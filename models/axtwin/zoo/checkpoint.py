"""Reading a torch checkpoint without running code from it."""

from __future__ import annotations

import pickle
import tarfile
from pathlib import Path
from typing import Any

import torch

from axtwin.common.errors import AxtwinError
from axtwin.common.files import PathLike

# Training scripts store these beside the weights: metrics, random states and arguments.
_METADATA_TYPES = (
    *(
        f"numpy.{package}.multiarray.{function}"
        for package in ("core", "_core")
        for function in ("scalar", "_reconstruct")
    ),
    "numpy.dtype",
    "numpy.ndarray",
    "argparse.Namespace",
    *(f"{package}.{kind}Path" for package in ("pathlib", "pathlib._local") for kind in ("Posix", "Windows")),
)
_LEGACY_MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")


class _Placeholder:
    """Replaces a metadata type and discards its arguments, so that no real constructor receives them."""

    def __init__(self, *arguments: object):
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_checkpoint(path: PathLike) -> Any:
    try:
        with torch.serialization.safe_globals([(_Placeholder, name) for name in _METADATA_TYPES]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        if _is_legacy(path):
            raise AxtwinError(
                "it has torch's legacy format, which cannot be loaded without running code. If you trust "
                "it, convert it: torch.save(torch.load(OLD, 'cpu', weights_only=False), NEW)"
            ) from error
        if isinstance(error, RuntimeError):
            raise
        raise AxtwinError(
            "it is not a checkpoint, or holds objects that could run code. Save only the model's state_dict()"
        ) from error


def _is_legacy(path: PathLike) -> bool:
    with Path(path).open("rb") as file:
        return _LEGACY_MAGIC in file.read(32) or tarfile.is_tarfile(path)
