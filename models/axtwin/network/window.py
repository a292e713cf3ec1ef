"""The sliding window of a convolution or pooling layer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError

MAX_TENSOR_VALUES = 2**26  # twenty times VGG's largest at 224×224


@dataclass(frozen=True)
class Window:
    """A sliding window. `size`, `stride` and `dilation` are (rows, columns)."""

    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, bottom, left, right

    def __post_init__(self) -> None:
        if min(*self.size, *self.stride, *self.dilation) < 1 or min(self.padding) < 0:
            raise AxtwinError(f"{self} needs a positive size, stride and dilation, and no negative padding")

    @property
    def cell_count(self) -> int:
        return self.size[0] * self.size[1]

    def get_padded_size(self, height: int, width: int) -> tuple[int, int]:
        top, bottom, left, right = self.padding
        return top + height + bottom, left + width + right

    def check_extent(self, shape: tuple[int, ...]) -> None:
        """Limit the padded size of input `shape`, since a large stride keeps the output small regardless."""
        rows, columns = self.get_padded_size(*shape[:2])
        if max(rows * columns * shape[2], *self.stride, *self.dilation) > 2 * MAX_TENSOR_VALUES:
            raise AxtwinError(f"{self} spans more than {2 * MAX_TENSOR_VALUES:,} input values")

    def get_output_size(self, height: int, width: int) -> tuple[int, int]:
        rows, columns = (
            (length - (size - 1) * dilation - 1) // stride + 1
            for length, size, stride, dilation in zip(
                self.get_padded_size(height, width), self.size, self.stride, self.dilation, strict=True
            )
        )
        return rows, columns

    def count_valid_cells(self, height: int, width: int) -> NDArray[np.int64]:
        """Count the non-padding cells at each output position, with axes (row, column, 1)."""
        image = np.ones((1, height, width, 1), np.int64)
        return np.asarray(sum(tap[0] for _, _, tap in self.iter_taps(image, fill=0)))

    def iter_taps(self, images: NDArray[Any], fill: float) -> Iterator[tuple[int, int, NDArray[Any]]]:
        """Yield each window cell's row and column, and its input values at every output position."""
        top, bottom, left, right = self.padding
        padded = np.pad(images, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=fill)
        rows, columns = self.get_output_size(*images.shape[1:3])
        for row, column in np.ndindex(self.size):
            shifted = padded[:, row * self.dilation[0] :, column * self.dilation[1] :]
            yield row, column, shifted[:, :: self.stride[0], :: self.stride[1]][:, :rows, :columns]
