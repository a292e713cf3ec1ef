"""The idx files of MNIST and Fashion-MNIST."""

from __future__ import annotations

import gzip
import math
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.datasets.dataset import ArrayDataset

MAX_FILE_BYTES = 2**31  # decompressed; all of EMNIST takes a quarter of this
_UNSIGNED_BYTES = b"\x00\x00\x08"


def find_idx(directory: Path, training: bool) -> Path | None:
    """Return the images file of the training or test split in `directory`, or None."""
    prefix = "train" if training else "t10k"
    return min(filter(Path.is_file, directory.glob(f"{prefix}-images?idx3-ubyte*")), default=None)


def read_idx(path: Path) -> ArrayDataset:
    """Read an images file, and the matching labels file in the same directory if it exists."""
    images = _read_array(path)
    if images.ndim == 1:
        raise AxtwinError("file contains labels; pass the images file or its directory")
    stem = path.name.removesuffix(".gz").replace("images", "labels").replace("idx3", "idx1")
    label_paths = [path.with_name(stem + suffix) for suffix in ("", ".gz")]
    labels = next((_read_array(file) for file in label_paths if file != path and file.is_file()), None)
    return ArrayDataset(images, labels, path.name)


def _read_array(path: Path) -> NDArray[np.uint8]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        magic, dimension_count = struct.unpack("3sB", file.read(4))
        if magic != _UNSIGNED_BYTES:
            raise ValueError(f"expected the idx magic number {_UNSIGNED_BYTES.hex()}, got {magic.hex()}")
        shape = struct.unpack(f">{dimension_count}I", file.read(4 * dimension_count))
        if (size := math.prod(shape)) > MAX_FILE_BYTES:
            raise ValueError(f"array is larger than {MAX_FILE_BYTES >> 30} GiB; use .npy files instead")
        values = np.frombuffer(file.read(size + 1), np.uint8)
    if values.size != size:
        actual = "more" if values.size > size else f"{values.size:,}"
        raise ValueError(f"header declares {size:,} bytes, but {actual} follow")
    return values.reshape(shape)
