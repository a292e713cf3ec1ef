"""The operand types of an import: activation views and constants."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from axtwin.network import Tensor
from axtwin.network.window import MAX_TENSOR_VALUES

Array = NDArray[Any]
Rearrangement = Callable[[Array], Array]


class UnsupportedError(Exception):
    """An operator, or one form of it, has no int8 layer. The message follows the operator's name."""


def check_size(shape: Iterable[Any], max_count: int = MAX_TENSOR_VALUES) -> None:
    """Raise if `shape` has over `max_count` elements. A small file can request a huge allocation."""
    if math.prod(map(int, shape)) > max_count:
        raise UnsupportedError(f"with a result of more than {max_count:,} values")


@dataclass(frozen=True, eq=False)
class View:
    """One image's activation, in the source framework's shape.

    `indices` holds each element's flat index in graph tensor `tensor`, or PADDING where the value is
    `fill`. Reshapes, transposes, slices and padding only rearrange `indices`, so they add no node
    unless a layer needs its input in another order.
    """

    tensor: int
    indices: NDArray[np.intp]
    fill: float = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.indices.shape)


@dataclass(frozen=True, eq=False)
class QuantisedConstant:
    """Integer codes with their scales and zero points, all broadcast to one shape."""

    codes: Array
    scale: Array
    zero_point: Array

    @classmethod
    def from_axis_scales(
        cls, axis: int, codes: Array, scale: ArrayLike, zero_point: ArrayLike
    ) -> QuantisedConstant:
        """Create a constant with one scale, or one per index of `axis`. Uint8 is shifted to int8."""
        shape = [-1 if index == axis % codes.ndim else 1 for index in range(codes.ndim)]
        scales = np.asarray(scale, np.float32).reshape(shape)
        zero_points = np.asarray(zero_point, int).reshape(shape)
        if codes.dtype == np.uint8:
            codes = (codes ^ np.uint8(128)).view(np.int8)
            zero_points = zero_points - 128
        return cls(
            codes,
            *(np.broadcast_to(array, codes.shape) for array in (scales, zero_points.astype(codes.dtype))),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.codes.shape)


@dataclass(eq=False)
class SourceTensor:
    """A float32 tensor in the shape and order of the model file."""

    name: str | None
    values: Array
    was_read: bool = False  # `to_real` made an untracked copy, which faults would not reach


@dataclass(frozen=True, eq=False)
class TrackedConstant:
    """A constant that records each element's flat index in `origin`, for fault injection."""

    origin: SourceTensor
    indices: NDArray[np.intp]

    @classmethod
    def wrap_if_float(cls, name: str | None, value: Constant) -> Constant:
        if not isinstance(value, np.ndarray) or value.dtype != np.float32:
            return value
        return cls(SourceTensor(name, value), np.arange(value.size).reshape(value.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.indices.shape)


Constant = Array | QuantisedConstant | TrackedConstant
Value = View | Constant
_Value = TypeVar("_Value", bound=Value)


def rearrange_value(value: _Value, rearrange: Rearrangement) -> _Value:
    result: Any
    if isinstance(value, View | TrackedConstant):
        result = replace(value, indices=rearrange(value.indices))
    elif isinstance(value, QuantisedConstant):
        result = QuantisedConstant(*map(rearrange, (value.codes, value.scale, value.zero_point)))
    else:
        result = rearrange(np.asarray(value))
    return result  # type: ignore[no-any-return]


def reshape_value(value: _Value, *shape: int) -> _Value:
    return rearrange_value(value, lambda array: array.reshape(shape))


def move_axis(value: _Value, source: int, destination: int) -> _Value:
    return rearrange_value(value, lambda array: np.moveaxis(array, source, destination))


def to_real(value: Value | float) -> Array:
    """Return the real values of a constant. Raise `UnsupportedError` for an activation."""
    if isinstance(value, View):
        raise UnsupportedError("with a parameter or second operand that depends on the input")
    if isinstance(value, TrackedConstant):
        value.origin.was_read = True
        return np.asarray(value.origin.values.take(value.indices))
    if isinstance(value, QuantisedConstant):
        exact_dtype = np.float32 if value.codes.itemsize == 1 else np.float64
        return np.asarray((value.codes.astype(exact_dtype) - value.zero_point) * value.scale)
    return np.asarray(value)


def make_quantised_tensor(scale: ArrayLike, zero_point: ArrayLike, dtype: Any) -> Tensor:
    """Return an activation's scale and zero point as a 1×1×1 `Tensor`. Uint8 is shifted to int8."""
    if np.dtype(dtype) not in (np.int8, np.uint8):
        raise UnsupportedError(f"on {np.dtype(dtype)} activations")
    if np.size(scale) != 1:
        raise UnsupportedError("on activations with a scale for each channel")
    shift = 128 if np.dtype(dtype) == np.uint8 else 0
    return Tensor((1, 1, 1), float(np.asarray(scale).item()), int(np.asarray(zero_point).item()) - shift)
