"""The binary files of CIFAR-10 and CIFAR-100."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.datasets.dataset import ArrayDataset

_IMAGE_SHAPE = (3, 32, 32)
_IMAGE_BYTES = 3072
# Maps the number of label bytes before each image to the class count of the first label byte.
_LABEL_BYTES = {1: 10, 2: 20}


def find_cifar(directory: Path, training: bool) -> list[Path]:
    prefixes = ("data_batch", "train") if training else ("test",)
    paths = [path for path in directory.iterdir() if path.suffix.lower() == ".bin"]
    return sorted(path for path in paths if path.name.lower().startswith(prefixes))


def read_cifar(paths: Sequence[Path]) -> ArrayDataset:
    """Read and concatenate `paths`. For CIFAR-100, use the fine label."""
    parts = [_read_records(path) for path in paths]
    records = parts[0] if len(parts) == 1 else np.concatenate(parts)
    name = paths[0].name if len(paths) == 1 else paths[0].parent.name
    images = records[:, -_IMAGE_BYTES:].reshape(-1, *_IMAGE_SHAPE)
    return ArrayDataset(images, records[:, -_IMAGE_BYTES - 1], name)


def _read_records(path: Path) -> NDArray[Any]:
    size = path.stat().st_size
    for label_bytes, class_count in _LABEL_BYTES.items():
        if size and size % (label_bytes + _IMAGE_BYTES) == 0:
            records = np.memmap(path, np.uint8, "r").reshape(-1, label_bytes + _IMAGE_BYTES)
            if records[:, 0].max() < class_count:
                return records
    raise AxtwinError(f"file of {size:,} bytes does not consist of CIFAR records (a label and 3,072 pixels)")
