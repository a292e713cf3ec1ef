"""Elementwise layers. None of them uses the approximate multiplier."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from axtwin.network.layers import Layer, Tensor
from axtwin.network.rescale import Rescale


@dataclass(frozen=True, eq=False, kw_only=True)
class _Binary(Layer):
    """A layer with two operands. Axes of length 1 are broadcast."""

    arity = 2

    rescale: Rescale

    def validate(self, *inputs: Tensor) -> None:
        super().validate(*inputs)
        lengths = zip(inputs[0].shape, inputs[1].shape, self.output.shape, strict=True)
        is_valid = all({a, b} <= {1, length} and max(a, b) == length for a, b, length in lengths)
        self._require(is_valid, f"input shapes do not broadcast to output shape {self.output.shape}")
        self._require_array("rescale.shift", self.rescale.shift, "uint8", (1,))


@dataclass(frozen=True, eq=False, kw_only=True)
class Add(_Binary):
    kind = "add"
    headroom: ClassVar[int] = 20  # left shift of the operands before they are rescaled, in bits

    left: Rescale
    right: Rescale
    subtracts: bool = False

    def validate(self, *inputs: Tensor) -> None:
        super().validate(*inputs)
        for shift in (self.left.shift, self.right.shift):
            self._require(shift.shape == (1,) and shift[0] >= 31, "left and right must be scalars below 1")


@dataclass(frozen=True, eq=False, kw_only=True)
class Multiply(_Binary):
    kind = "multiply"


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(Layer):
    """A unary function as a lookup table: an activation, an unfused batch norm or a requantisation."""

    kind = "table"

    tables: NDArray[np.int8]  # [channel or 1, input + 128]

    def validate(self, *inputs: Tensor) -> None:
        super().validate(*inputs)
        self._require(self.output.shape == inputs[0].shape, "input and output shapes differ")
        table_count = 1 if self.tables.shape[:1] == (1,) else self.output.shape[2]
        self._require_array("tables", self.tables, "int8", (table_count, 256))
