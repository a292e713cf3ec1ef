"""Images in `.npz` and `.npy` files."""

from __future__ import annotations

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.arrays import get_uncompressed_sizes, open_npz
from axtwin.common.errors import AxtwinError
from axtwin.datasets.dataset import ArrayDataset

_IMAGE_KEYS = ("x", "images", "image", "data", "inputs", "features", "arr_0")
_LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr_1")
MAX_MEMBER_BYTES = 2**35  # ImageNet's validation set as floats takes 28 GiB
_MAX_IN_MEMORY_BYTES = 2**27  # a larger array is decompressed to disk and memory-mapped


def read_npz(path: Path, training: bool) -> ArrayDataset:
    splits = ("train",) if training else ("test", "val")
    with open_npz(path) as archive:
        keys = {key.lower(): key for key in archive.files}
        for pattern in (
            *(pattern for split in splits for pattern in (f"{{}}_{split}", f"{split}_{{}}")),
            "{}",
        ):
            image_key, label_key = (
                next((keys[key] for key in map(pattern.format, names) if key in keys), None)
                for names in (_IMAGE_KEYS, _LABEL_KEYS)
            )
            if image_key := image_key or (archive.files[0] if len(archive.files) == 1 else None):
                images = _read_member(archive, image_key)
                return ArrayDataset(images, label_key and _read_member(archive, label_key), path.name)
        raise AxtwinError(f"expected the images in array x, got arrays: {', '.join(archive.files)}")


def _read_member(archive: Any, key: str) -> NDArray[Any]:
    if (size := get_uncompressed_sizes(archive)[key]) <= _MAX_IN_MEMORY_BYTES:
        return np.asarray(archive[key])
    if size > min(MAX_MEMBER_BYTES, shutil.disk_usage(directory := tempfile.gettempdir()).free):
        raise AxtwinError(
            f"array {key} decompresses to {size / 2**30:,.1f} GiB, which is over {MAX_MEMBER_BYTES >> 30} "
            f"GiB or the free space in {directory}; use an .npy file instead"
        )
    with archive.zip.open(f"{key}.npy") as compressed, tempfile.NamedTemporaryFile() as extracted:
        shutil.copyfileobj(compressed, extracted, 2**20)
        extracted.flush()
        return _map_npy(Path(extracted.name))


def read_npy(path: Path) -> ArrayDataset:
    """Read images, and the matching labels file if `path` is named like `x_test.npy` or `test_images.npy`."""
    label_paths = (
        path.with_name(re.sub(rf"(?<![a-z]){old}(?![a-z])", new, path.name))
        for old, new in (("[xX]", "y"), ("X", "Y"), ("images", "labels"))
    )
    labels = next((_map_npy(file) for file in label_paths if file != path and file.is_file()), None)
    return ArrayDataset(_map_npy(path), labels, path.name)


def _map_npy(path: Path) -> NDArray[Any]:
    return np.asarray(np.lib.format.open_memmap(path, mode="r"))
