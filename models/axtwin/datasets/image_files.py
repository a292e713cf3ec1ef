"""Directories of image files, with one subdirectory per class."""

from __future__ import annotations

import copy
import mimetypes
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from axtwin.common.errors import AxtwinError
from axtwin.common.files import wrap_read_errors
from axtwin.datasets.dataset import Dataset, Selection
from axtwin.network.layers import Shape
from axtwin.network.network import format_shape

# EPS and WMF are decoded by other programs, and the rest are not images that Pillow can decode.
_EXCLUDED_FORMATS = {"EPS", "WMF", "BUFR", "GRIB", "HDF5", "IPTC", "MPEG"}
# These are images too, so skipping them would silently lose data. Decoding them raises an error.
_UNREADABLE_SUFFIXES = set(".avif .cr2 .dcm .dng .eps .exr .heic .heif .jxl .nef .npy .svg .webp".split())
_BILINEAR: Any = 2  # the Pillow of a PYNQ image has no Image.Resampling
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class ClassDirectories(NamedTuple):
    names: list[str]  # all directory names, in lexicographic order
    occupied_names: list[str]  # the names of those that contain images
    image_directories: NDArray[np.str_]  # the directory name of each image

    @property
    def is_numbered(self) -> bool:
        return all(name.isdecimal() and len(name) < 10 for name in self.occupied_names)


class ImageFileDataset(Dataset):
    is_resizable = True

    def __init__(
        self,
        paths: NDArray[Any],
        labels: NDArray[np.int64] | None,
        name: str,
        directories: ClassDirectories | None = None,
    ):
        self._paths = paths
        self._labels = labels
        self.name = name
        self.directories = directories

    def with_labels(self, labels: Mapping[str, int]) -> ImageFileDataset:
        """Return the same images, with `labels` giving the class of each directory's name."""
        assert self.directories is not None
        relabelled = copy.copy(self)
        relabelled._labels = np.array([labels[name] for name in self.directories.image_directories], np.int64)
        return relabelled

    def __len__(self) -> int:
        return len(self._paths)

    @property
    def labels(self) -> NDArray[np.int64] | None:
        return self._labels

    @property
    def image_shape(self) -> Shape:
        """The shape of the first image."""
        image = decode_image(self._paths[0])
        return image.height, image.width, 1 if Image.getmodebase(image.mode) == "L" else 3

    def _select(self, selection: Selection) -> ImageFileDataset:
        labels = None if self._labels is None else self._labels[selection]
        directories = self.directories
        if directories is not None:
            directories = directories._replace(image_directories=directories.image_directories[selection])
        return ImageFileDataset(self._paths[selection], labels, self.name, directories)

    def arranged(self, shape: Shape) -> NDArray[Any]:
        """Decode all the images. One of another size is scaled to cover `shape`, and cropped centrally."""
        height, width, channels = shape
        if channels not in _MODES:
            if height == width == 1 and self.image_shape[2] == 1 and np.prod(self.image_shape) == channels:
                return self.arranged(self.image_shape).reshape(-1, *shape)
            raise AxtwinError(f"{self.name} has image files, but the network takes {format_shape(shape)}")

        def read_pixels(path: Path) -> NDArray[Any]:
            image = decode_image(path).convert(_MODES[channels])
            return np.asarray(ImageOps.fit(image, (width, height), _BILINEAR))

        with ThreadPoolExecutor(min(8, len(self))) as executor:
            return np.stack(list(executor.map(read_pixels, self._paths))).reshape(-1, *shape)


def decode_image(path: Path) -> Image.Image:
    with wrap_read_errors(path, "an image"), Image.open(path, formats=_list_formats()) as image:
        if image.format == "TIFF" and getattr(image, "is_animated", False):
            raise AxtwinError("TIFF file has several pages; save each page as a separate file")
        if image.mode.startswith(("I", "F")):
            raise AxtwinError(f"mode {image.mode} has more than 8 bits per pixel; use an .npz file")
        return ImageOps.exif_transpose(image)


@cache
def _list_formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in Image.ID if name not in _EXCLUDED_FORMATS)


def is_image_file(path: Path) -> bool:
    """Detect an image by its suffix or, if the suffix is unknown, by its content."""
    suffix = path.suffix.lower()
    if suffix in _UNREADABLE_SUFFIXES or Image.registered_extensions().get(suffix) in _list_formats():
        return True
    if mime_type := mimetypes.guess_type(f"file{suffix}")[0]:
        return mime_type.startswith("image/")
    try:
        with Image.open(path, formats=_list_formats()):
            return True
    except UnidentifiedImageError:
        return False


def find_images(directory: Path) -> ImageFileDataset | None:
    """Scan `directory`. Labels are the subdirectory names if numeric, or else their lexicographic ranks."""
    entries = sorted(path for path in directory.iterdir() if _is_visible(path.name))
    class_images = {path.name: list_images(path) for path in entries if path.is_dir()}
    top_level_files = [path for path in entries if not path.is_dir() and is_image_file(path)]
    if not any(class_images.values()):
        return ImageFileDataset(np.array(top_level_files), None, directory.name) if top_level_files else None
    # An .npy file next to the class directories usually contains labels or statistics.
    if top_level_files := [path for path in top_level_files if path.suffix.lower() != ".npy"]:
        raise AxtwinError(f"{top_level_files[0]} has no class: it is outside the class directories")
    names = sorted(class_images)
    image_directories = np.array([name for name, paths in class_images.items() for _ in paths])
    directories = ClassDirectories(names, [name for name in names if class_images[name]], image_directories)
    is_numbered = directories.is_numbered
    labels = {
        name: int(name) if is_numbered else index for index, name in enumerate(directories.occupied_names)
    }
    paths = np.array([path for paths in class_images.values() for path in paths])
    return ImageFileDataset(paths, None, directory.name, directories).with_labels(labels)


def list_images(directory: Path) -> list[Path]:
    """List images recursively, following symbolic links and visiting each directory once."""

    def raise_error(error: OSError) -> None:
        raise error

    images: list[Path] = []
    visited = set()
    for parent, children, names in os.walk(directory, onerror=raise_error, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:
            children.clear()
            continue
        visited.add(real_path)
        children[:] = sorted(filter(_is_visible, children))
        images += filter(is_image_file, (Path(parent, name) for name in names if _is_visible(name)))
    return sorted(images)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"
