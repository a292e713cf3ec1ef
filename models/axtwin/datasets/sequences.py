"""Datasets that wrap a torch dataset or another sequence of images or (image, label) pairs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.datasets.dataset import ArrayDataset, Dataset, Selection, to_array, to_class_indices
from axtwin.network.layers import Shape


def split_item(item: Any, dataset_name: str) -> tuple[NDArray[Any], Any]:
    """Return the image, or batch of images, and the label or None."""
    if isinstance(item, Mapping):
        raise AxtwinError(f"items of {dataset_name} must be images or (image, label) pairs, got a mapping")
    image, label, *_ = (*item, None) if isinstance(item, tuple | list) else (item, None)
    return to_array(image), label


class SequenceDataset(Dataset):
    """Items read on demand. Floats are taken as already transformed, and are not preprocessed again."""

    def __init__(self, items: Sequence[Any], indices: NDArray[np.intp] | None = None):
        self._items = items
        self.name = type(items).__name__
        self._indices = np.arange(len(items)) if indices is None else indices
        if not len(self._indices):
            raise AxtwinError(f"{self.name} contains no images")
        if indices is None:
            self.is_prepared = self._first_item[0].dtype.kind == "f"

    def __len__(self) -> int:
        return len(self._indices)

    def _read_item(self, index: np.intp) -> tuple[NDArray[Any], Any]:
        return split_item(self._items[int(index)], self.name)

    @cached_property
    def _first_item(self) -> tuple[NDArray[Any], Any]:
        return self._read_item(self._indices[0])

    @cached_property
    def labels(self) -> NDArray[np.int64] | None:
        if self._first_item[1] is None:
            return None
        labels = [to_array(self._read_item(index)[1]) for index in self._indices]
        return to_class_indices(labels, len(self), self.name)

    @property
    def image_shape(self) -> Shape:
        return ArrayDataset(self._first_item[0][None], name=self.name).image_shape

    def _select(self, selection: Selection) -> SequenceDataset:
        return SequenceDataset(self._items, self._indices[selection])

    def arranged(self, shape: Shape) -> NDArray[Any]:
        images = (ArrayDataset(self._read_item(index)[0][None], name=self.name) for index in self._indices)
        return np.concatenate([image.arranged(shape) for image in images])
