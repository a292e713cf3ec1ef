"""Training patterns for the spiking network: the built-in letters, a directory of images, or arrays."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageOps

from axtwin.common.errors import AxtwinError
from axtwin.common.files import PathLike, wrap_read_errors
from axtwin.datasets.image_files import decode_image, list_images
from axtwin.spiking_network.letters import draw_letters

PatternSource = PathLike | Mapping[str, ArrayLike] | NDArray[Any] | None

DEFAULT_SIZE = (32, 32)
SIDE_RANGE = range(8, 129)  # a smaller field can match a pattern by chance
MAX_PATTERNS = 512


@dataclass(frozen=True, eq=False)
class PatternSet:
    """The patterns that a spiking network learns.

    Attributes
    ----------
    source : str
        ``"letters"``, ``"arrays"``, or the name of the image directory.
    names : list of str
        Name of each pattern.
    intensity : numpy.ndarray
        uint8 array of shape (patterns, height, width), from 0 (background) to 255.
    """

    source: str
    names: list[str]
    intensity: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.names)


def load_patterns(source: PatternSource, size: Any = None) -> PatternSet:
    """Load patterns, scaling images to `size`. Arrays keep their shape; larger values are foreground."""
    shape = _parse_shape(DEFAULT_SIZE if size is None else size)
    if source is None:
        return _make_pattern_set("letters", draw_letters(*shape))
    if isinstance(source, str | os.PathLike):
        return _make_pattern_set(Path(source).resolve().name, _read_images(Path(source), shape))
    patterns = _make_pattern_set("arrays", source if isinstance(source, Mapping) else dict(enumerate(source)))
    if size is not None and patterns.intensity.shape[1:] != shape:
        raise AxtwinError(f"`patterns` have shape {patterns.intensity.shape[1:]}, but `size` is {shape}")
    return patterns


def _parse_shape(size: Any) -> tuple[int, int]:
    sides = np.ravel(size).tolist()
    if len(sides) not in (1, 2) or not all(side in SIDE_RANGE for side in sides):
        raise AxtwinError(
            f"pattern height and width must be in [{SIDE_RANGE[0]}, {SIDE_RANGE[-1]}], got {size}"
        )
    return int(sides[0]), int(sides[-1])


def _check_count(source: object, count: int) -> None:
    if not 1 <= count <= MAX_PATTERNS:
        raise AxtwinError(f"expected 1 to {MAX_PATTERNS} patterns, got {count:,} from {source}")


def _read_images(directory: Path, shape: tuple[int, int]) -> dict[str, NDArray[Any]]:
    if not directory.is_dir():
        raise AxtwinError(f"`patterns` must be a directory with one image per pattern, got {directory}")
    _check_count(directory, len(paths := list_images(directory)))
    images = {}
    for path in paths:
        if path.parent != directory:
            raise AxtwinError(f"{path} is in a subdirectory; put every image directly in {directory}")
        if path.stem in images:
            raise AxtwinError(f"{directory} has two images named {path.stem}")
        foreground = _extract_foreground(decode_image(path))
        with wrap_read_errors(path, "a pattern"):
            padded = ImageOps.pad(foreground, shape[::-1], Image.Resampling.BOX, color=0)
            images[path.stem] = np.asarray(padded)
    return images


def _extract_foreground(image: Image.Image) -> Image.Image:
    """Return the foreground intensity. The median of the border is the background colour or opacity."""
    rgba = image.convert("RGBA")
    if np.median(_get_border(opacity := rgba.getchannel("A"))) < 128:
        return opacity
    grey = Image.alpha_composite(Image.new("RGBA", image.size, "white"), rgba).convert("L")
    values = np.asarray(grey, np.int16)
    background = round(float(np.median(_get_border(grey))))
    is_light = 2 * background > values.min() + values.max()
    contrast = background - values if is_light else values - background
    return Image.fromarray(contrast.clip(0).astype(np.uint8))


def _get_border(image: Image.Image) -> NDArray[Any]:
    values = np.asarray(image)
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def _make_pattern_set(source: str, arrays: Mapping[Any, ArrayLike]) -> PatternSet:
    _check_count(source, len(arrays))
    try:
        values = np.array(list(arrays.values()), np.float64)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 3 or not np.isfinite(values).all():
        raise AxtwinError("`patterns` must be two-dimensional arrays of finite numbers with equal shapes")
    _parse_shape(values.shape[1:])
    names = list(map(str, arrays))
    names_by_content = dict[bytes, str]()
    values -= values.min(axis=(1, 2), keepdims=True)
    intensity = np.empty(values.shape, np.uint8)
    for index, name in enumerate(names):
        if not values[index].any():
            raise AxtwinError(f"pattern {name} is blank")
        intensity[index] = np.rint(255 * values[index] / values[index].max())
        if (duplicate := names_by_content.setdefault(intensity[index].tobytes(), name)) != name:
            raise AxtwinError(f"patterns {duplicate} and {name} are identical at size {values.shape[1:]}")
    return PatternSet(source, names, intensity)
