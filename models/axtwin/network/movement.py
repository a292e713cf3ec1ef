"""Data movement layers, which have no arithmetic, neurons or error statistics."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.network.layers import Layer, Tensor

PADDING = -1
Offsets = tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Movement(Layer):
    has_neurons = False

    def move_values(self, *inputs: NDArray[np.int8]) -> NDArray[np.int8]:
        raise NotImplementedError

    def validate(self, *inputs: Tensor) -> None:
        super().validate(*inputs)
        self._require(self.limits == (-128, 127), f"limits must be (-128, 127), got {self.limits}")
        self._require(all(map(self.output.is_quantised_as, inputs)), "input and output quantisation differ")


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Movement):
    kind = "constant"
    arity = 0

    values: NDArray[np.int8]

    def move_values(self, *inputs: NDArray[np.int8]) -> NDArray[np.int8]:
        """Return `values` with a batch axis of length 1, for broadcasting."""
        return self.values[None]

    def validate(self, *inputs: Tensor) -> None:
        super().validate(*inputs)
        self._require_array("values", self.values, "int8", self.output.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Concatenate(Movement):
    kind = "concatenate"
    arity = None

    axis: int  # 0 rows, 1 columns, 2 channels

    def move_values(self, *inputs: NDArray[np.int8]) -> NDArray[np.int8]:
        return np.concatenate(inputs, self.axis + 1)

    def validate(self, *inputs: Tensor) -> None:
        super().validate(*inputs)
        self._require(self.axis in range(3), f"axis must be 0, 1 or 2, got {self.axis}")
        shapes = np.array([tensor.shape for tensor in inputs])
        shapes[:, self.axis] = shapes[:, self.axis].sum()
        self._require((shapes == self.output.shape).all(), f"inputs do not concatenate to {self.output}")


@dataclass(frozen=True, eq=False, kw_only=True)
class Rearrange(Movement):
    """A gather that implements any combination of padding, slicing, transposing and reshaping.

    Output (row, column, channel) is the flat input at the sum of the three axes' `offsets`, or `fill` if any
    of the three is `PADDING`.
    """

    kind = "rearrange"

    offsets: Offsets
    fill: int

    @cached_property
    def _gather_indices(self) -> NDArray[np.intp]:
        return compute_gather_indices(self.offsets)

    def move_values(self, *inputs: NDArray[np.int8]) -> NDArray[np.int8]:
        return gather_values(inputs[0], self._gather_indices, self.fill)

    def validate(self, *inputs: Tensor) -> None:
        super().validate(*inputs)
        self._require(len(self.offsets) == 3, f"offsets must have 3 axes, got {len(self.offsets)}")
        for axis, length in zip(self.offsets, self.output.shape, strict=True):
            self._require_array("offsets", axis, "int32", (length,))
            self._require(int(axis.min()) >= PADDING, f"offsets must be at least {PADDING}")
        max_index = sum(int(axis.max()) for axis in self.offsets)
        self._require(max_index < inputs[0].size, f"offsets reach index {max_index}, outside the input")
        self._require(-128 <= self.fill <= 127, f"fill must be in [-128, 127], got {self.fill}")


def compute_gather_indices(offsets: Offsets) -> NDArray[np.intp]:
    rows, columns, channels = np.ix_(*offsets)
    is_padding = (rows == PADDING) | (columns == PADDING) | (channels == PADDING)
    return np.where(is_padding, PADDING, rows + columns + channels).astype(np.intp)


def gather_values(images: NDArray[Any], indices: NDArray[np.intp], fill: float) -> NDArray[Any]:
    # PADDING is -1, so it indexes the `fill` that is appended here.
    flat = np.pad(images.reshape(len(images), -1), ((0, 0), (0, 1)), constant_values=fill)
    return flat.take(indices, axis=1)
