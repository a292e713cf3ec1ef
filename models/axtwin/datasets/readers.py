"""Selecting the reader for a data source."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from axtwin.common.errors import AxtwinError
from axtwin.common.files import PathLike, wrap_read_errors
from axtwin.datasets.cifar import find_cifar, read_cifar
from axtwin.datasets.dataset import ArrayDataset, Dataset, to_array
from axtwin.datasets.idx import find_idx, read_idx
from axtwin.datasets.image_files import ImageFileDataset, find_images, is_image_file
from axtwin.datasets.loaders import read_loader
from axtwin.datasets.numpy_files import read_npy, read_npz
from axtwin.datasets.sequences import SequenceDataset

DataSource = Dataset | PathLike | ArrayLike | tuple[ArrayLike, ArrayLike] | Sequence[Any]

SAMPLE_FILE = Path(__file__).with_name("sample.npz")
_CHOICES = (
    "Valid choices: sample (the bundled images), an MNIST idx or CIFAR .bin file or its directory, an .npz "
    "file with arrays x and y, an .npy file, or a directory with a subdirectory of images per class"
)
_SPLITS = {True: ("train", "training"), False: ("test", "testing", "val", "valid", "validation")}


def load_data(source: DataSource, training: bool = False) -> Dataset:
    """Load images and their labels.

    Parameters
    ----------
    source : str, path, array_like, tuple, sequence or Dataset
        ``"sample"`` (the bundled images); an idx, CIFAR, ``.npz``, ``.npy`` or image file; a directory of idx
        or CIFAR files, or with a subdirectory of images per class; an array; an (images, labels) pair; or a
        torch dataset or ``DataLoader``.
    training : bool
        Whether to load the training split, not the test split, of a source that has both.

    Returns
    -------
    Dataset
        The images and any labels.

    Raises
    ------
    AxtwinError
        If ``source`` does not exist, is corrupt, or has an unsupported format.
    """
    if isinstance(source, Dataset):
        return source
    if not isinstance(source, str | os.PathLike):
        return _load_object(source)
    if source == "sample":
        sample = read_npz(SAMPLE_FILE, training)
        sample.name = "sample"
        sample.source = "sample"
        return sample
    path = Path(source)
    if not path.exists():
        raise AxtwinError(f"data {source} does not exist. {_CHOICES}")
    with wrap_read_errors(path, "images"):
        dataset = _read_directory(path, training) if path.is_dir() else _read_file(path, training)
    dataset.source = None if training else str(path.absolute())
    return dataset


def _load_object(source: Any) -> Dataset:
    if _is_images_and_labels(source):
        return ArrayDataset(to_array(source[0]), source[1])
    if hasattr(source, "__array__"):
        return ArrayDataset(to_array(source))
    if hasattr(source, "batch_sampler"):
        return read_loader(source)
    if not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
        raise AxtwinError(f"`data` must be an array, a pair or a sized dataset, got {type(source).__name__}")
    is_images = isinstance(source, list) and not any(isinstance(item, tuple) for item in source)
    return ArrayDataset(np.array(list(map(to_array, source)))) if is_images else SequenceDataset(source)


def _is_images_and_labels(source: Any) -> bool:
    """Distinguish [images, labels] from a list of two equally shaped images or two (image, label) pairs."""
    if not isinstance(source, tuple | list) or len(source) != 2:
        return False
    if isinstance(source, tuple):
        return True
    return not isinstance(source[0], tuple) and to_array(source[0]).shape != to_array(source[1]).shape


def _read_directory(directory: Path, training: bool) -> Dataset:
    if idx := find_idx(directory, training):
        with wrap_read_errors(idx, "an idx file"):
            return read_idx(idx)
    if cifar := find_cifar(directory, training):
        return read_cifar(cifar)
    subdirectories = {path.name.lower(): path for path in directory.iterdir() if path.is_dir()}
    split = next((subdirectories[name] for name in _SPLITS[training] if name in subdirectories), None)
    # "train" can be a class name, so a split must have subdirectories or be next to the other split.
    if split and (
        any(path.is_dir() for path in split.iterdir()) or subdirectories.keys() & _SPLITS[not training]
    ):
        return _read_directory(split, training)
    has_only_other_split = subdirectories and subdirectories.keys() <= set(_SPLITS[not training])
    images = None if has_only_other_split else find_images(directory)
    if images is None:
        raise AxtwinError(f"found no {'training' if training else 'test'} images. {_CHOICES}")
    return images


def _read_file(path: Path, training: bool) -> Dataset:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_npz(path, training)
    if suffix == ".npy":
        return read_npy(path)
    if suffix == ".bin":
        return read_cifar([path])
    if is_image_file(path):
        return ImageFileDataset(np.array([path]), None, path.name)
    if "ubyte" in path.name or "idx" in path.name:
        return read_idx(path)
    raise AxtwinError(f"file name {path.name!r} matches no supported format. {_CHOICES}")
