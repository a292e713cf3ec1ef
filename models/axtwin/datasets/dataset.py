"""The dataset interface, and datasets that are backed by arrays."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from axtwin.common.errors import AxtwinError, check_integer
from axtwin.network import Network, Preprocessing
from axtwin.network.layers import Shape, squeeze_shape
from axtwin.network.network import format_shape
from axtwin.network.preprocessing import can_be_pixels

Selection = slice | NDArray[np.intp]
_PROBE_VALUES = 2**20
_MIN_PROBE_IMAGES = 16


class Dataset(ABC):
    """Images with optional labels, read in batches. Create one with ``load_data``.

    Attributes
    ----------
    name : str
        The name shown in messages and reports.
    is_prepared : bool
        Whether the values are already preprocessed.
    is_resizable : bool
        Whether the images are resized to any requested shape.
    source : str or None
        "sample" or the absolute path from which ``load_data`` reloads these images, if there is one.
    """

    name: str
    is_prepared = False
    is_resizable = False
    source: str | None = None
    _root: Dataset | None = None  # the originally loaded dataset, if this is a subset
    _root_indices: NDArray[np.intp]

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def labels(self) -> NDArray[np.int64] | None:
        """The class index of each image, or None if the data is unlabelled."""

    @property
    @abstractmethod
    def image_shape(self) -> Shape:
        """The stored (height, width, channels)."""

    @abstractmethod
    def _select(self, selection: Selection) -> Dataset: ...

    def select(self, selection: Selection) -> Dataset:
        """Select images by index.

        Parameters
        ----------
        selection : slice or numpy.ndarray
            Indices into this dataset.

        Returns
        -------
        Dataset
            The subset.
        """
        subset = self._select(selection)
        subset._root = self if self._root is None else self._root
        subset._root_indices = self.indices[selection]
        subset.is_prepared = self.is_prepared
        return subset

    @cached_property
    def indices(self) -> NDArray[np.intp]:
        """Each image's index in the originally loaded dataset."""
        return np.arange(len(self)) if self._root is None else self._root_indices

    @cached_property
    def has_pixel_values(self) -> bool:
        """Whether the values can be 0…255 pixels. A subset inherits this from the loaded dataset."""
        if self._root is not None:
            return self._root.has_pixel_values
        sample = self.draw_sample(max(_MIN_PROBE_IMAGES, _PROBE_VALUES // math.prod(self.image_shape)))
        return self.is_resizable or can_be_pixels(sample.arranged(self.image_shape))

    def resolve_preprocessing(self, preprocessing: Preprocessing) -> Preprocessing:
        """Resolve a network's preprocessing for these images.

        Parameters
        ----------
        preprocessing : Preprocessing
            The network's preprocessing.

        Returns
        -------
        Preprocessing
            The identity if ``is_prepared``. Otherwise ``preprocessing``, whose default division applies only
            to pixel values.
        """
        return Preprocessing(1.0) if self.is_prepared else preprocessing.resolve_divide(self.has_pixel_values)

    @abstractmethod
    def arranged(self, shape: Shape) -> NDArray[Any]:
        """Read all the images into one array, without preprocessing.

        Parameters
        ----------
        shape : tuple of int
            The (height, width, channels) of one image. Image files are scaled to cover it, and cropped
            centrally.

        Returns
        -------
        numpy.ndarray
            The images, with axes (image, row, column, channel).

        Raises
        ------
        AxtwinError
            If the images cannot be read or converted to ``shape``.
        """

    def first(self, count: int | None) -> Dataset:
        """Select the first images or, if the data is sorted by class, the first few of each class.

        Parameters
        ----------
        count : int or None
            The maximum number of images. None selects all.

        Returns
        -------
        Dataset
            The subset.

        Raises
        ------
        AxtwinError
            If ``count`` is not a positive integer.
        """
        if count is None or check_integer("limit", count, 1) >= len(self):
            return self
        head = self.select(slice(int(count)))
        # Read the other labels only if these are grouped, since a torch dataset loads an image per label.
        if count == 1 or head.labels is None or not _is_grouped(head.labels):
            return head
        assert self.labels is not None
        return self.select(_stratify(self.labels, int(count))) if _is_grouped(self.labels) else head

    def select_range(self, images: range | None) -> Dataset:
        """Select consecutive images.

        Parameters
        ----------
        images : range or None
            Their indices, with a step of 1. None selects all.

        Returns
        -------
        Dataset
            The subset.

        Raises
        ------
        AxtwinError
            If ``images`` is not a non-empty range within the dataset.
        """
        if images is None:
            return self
        if not isinstance(images, range) or images.step != 1:
            raise AxtwinError(f"`images` must be a range such as range(200, 250), got {images!r}")
        if not 0 <= images.start < images.stop <= len(self):
            raise AxtwinError(f"{self.name} has images 0 to {len(self) - 1}, got {images}")
        return self.select(slice(images.start, images.stop))

    def draw_sample(self, count: int) -> Dataset:
        """Draw a random sample with a fixed seed. Unlike a prefix, it is representative of sorted data.

        Parameters
        ----------
        count : int
            The maximum number of images.

        Returns
        -------
        Dataset
            The subset, in its original order.
        """
        if count >= len(self):
            return self
        return self.select(np.sort(np.random.default_rng(0).permutation(len(self))[:count]))

    def iter_batches(self, batch_size: int, shape: Shape) -> Iterator[NDArray[Any]]:
        """Iterate over the images in batches, without preprocessing.

        Parameters
        ----------
        batch_size : int
            The maximum number of images per batch.
        shape : tuple of int
            The (height, width, channels) of one image, as for ``arranged``.

        Yields
        ------
        numpy.ndarray
            A batch with axes (image, row, column, channel).

        Raises
        ------
        AxtwinError
            If the images cannot be converted to ``shape``, or contain NaN or infinity.
        """
        for start in range(0, len(self), batch_size):
            batch = self.select(slice(start, start + batch_size)).arranged(shape)
            if batch.dtype.kind == "f" and not np.isfinite(batch).all():
                raise AxtwinError(f"{self.name} contains NaN or infinite pixels")
            yield batch

    def preprocess_batch(self, batch: NDArray[Any], preprocessing: Preprocessing) -> NDArray[np.float32]:
        """Convert a batch to the input of a float network.

        Parameters
        ----------
        batch : numpy.ndarray
            A batch from ``iter_batches``.
        preprocessing : Preprocessing
            The network's preprocessing.

        Returns
        -------
        numpy.ndarray
            Float32 inputs.

        Raises
        ------
        AxtwinError
            If ``batch`` is int8, and therefore already quantised.
        """
        if batch.dtype == np.int8:
            raise AxtwinError(f"{self.name} is already int8, and a float network needs pixels or real values")
        return self.resolve_preprocessing(preprocessing)(batch)

    def inputs(self, network: Network, batch_size: int) -> Iterator[NDArray[np.int8]]:
        """Iterate over the images as int8 inputs of a network.

        Parameters
        ----------
        network : Network
            The network whose input shape, preprocessing and quantisation apply.
        batch_size : int
            The maximum number of images per batch.

        Yields
        ------
        numpy.ndarray
            An int8 batch with axes (image, row, column, channel).

        Raises
        ------
        AxtwinError
            If the images cannot be converted to the input shape, or contain NaN or infinity.
        """
        for batch in self.iter_batches(batch_size, network.input.shape):
            if batch.dtype in (np.int8, np.uint8):
                yield network.quantise_input(batch)
            else:
                yield network.input.quantise(self.preprocess_batch(batch, network.preprocessing))

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self):,} images of {format_shape(self.image_shape)}>"


class ArrayDataset(Dataset):
    """Images in an array or memory map, with channels first, last or absent."""

    def __init__(self, images: NDArray[Any], labels: ArrayLike | None = None, name: str = "data"):
        if images.dtype.kind not in "iuf" or not 2 <= images.ndim <= 4 or not images.size:
            raise AxtwinError(f"{name} contains no images: got {images.dtype} of shape {images.shape}")
        self.images = np.asarray(images)
        self.name = name
        self._labels = None if labels is None else to_class_indices(labels, len(images), name)

    def __len__(self) -> int:
        return len(self.images)

    @property
    def labels(self) -> NDArray[np.int64] | None:
        return self._labels

    @property
    def image_shape(self) -> Shape:
        """The shorter of the first and last image axes is taken as the channel axis."""
        shape = self.images.shape[1:]
        height, width, channels = {1: (1, 1, *shape), 2: (*shape, 1), 3: shape}[len(shape)]
        if len(shape) == 3 and height < channels:
            return width, channels, height
        return height, width, channels

    def _select(self, selection: Selection) -> ArrayDataset:
        labels = None if self._labels is None else self._labels[selection]
        return ArrayDataset(self.images[selection], labels, self.name)

    def arranged(self, shape: Shape) -> NDArray[Any]:
        height, width, channels = shape
        actual = squeeze_shape(self.images.shape[1:])
        expected = squeeze_shape(shape)
        # Reshaping between a single-channel image and a vector is unambiguous.
        is_flat = sorted((len(actual), len(expected))) == [1, 2] and (channels == 1 or len(expected) == 1)
        if actual == expected or (is_flat and math.prod(actual) == math.prod(shape)):
            return self.images.reshape(-1, *shape)
        if actual == squeeze_shape((channels, height, width)):
            return self.images.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)
        raise AxtwinError(
            f"the images of {self.name} are {format_shape(self.images.shape[1:])}, "
            f"but the network takes {format_shape(shape)}"
        )


def _is_grouped(labels: NDArray[np.int64]) -> bool:
    """Return whether equal labels are adjacent far more often than in a shuffled set."""
    counts = np.unique(labels, return_counts=True)[1]
    change_count = np.count_nonzero(np.diff(labels))
    shuffled_change_count = len(labels) - (counts.astype(float) ** 2).sum() / len(labels)
    return bool(change_count + 1 == len(counts) < len(labels) or change_count < shuffled_change_count / 2)


def _stratify(labels: NDArray[np.int64], count: int) -> NDArray[np.intp]:
    """Return `count` indices: one image of each class first, and then in proportion to the classes' sizes."""
    order = np.argsort(labels, kind="stable")
    _, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    relative_ranks = (np.arange(len(labels)) - starts.repeat(counts)) / counts.repeat(counts)
    return np.sort(order[np.argsort(relative_ranks, kind="stable")[:count]])


def to_array(values: Any) -> NDArray[Any]:
    """Convert as `np.asarray` does, including GPU tensors and those with gradients or a non-NumPy dtype."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
    return np.asarray(values)


def to_class_indices(labels: ArrayLike, count: int, name: str) -> NDArray[np.int64]:
    """Convert `count` labels from a vector or column of class indices, or from one-hot rows."""
    array = to_array(labels)
    indices = array
    if array.ndim == 2 and array.shape[1] == 1:
        indices = array[:, 0]
    elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
        indices = array.argmax(axis=1)
    if indices.dtype.kind not in "iufb" or indices.shape != (count,) or (indices % 1 != 0).any():
        raise AxtwinError(f"{name} needs {count:,} integer labels, got {array.dtype} of shape {array.shape}")
    return indices.astype(np.int64)
