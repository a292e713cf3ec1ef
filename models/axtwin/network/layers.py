"""The layers of an int8 network. Tensors are (height, width, channels)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from axtwin.common.errors import AxtwinError
from axtwin.network.rescale import Rescale
from axtwin.network.window import MAX_TENSOR_VALUES, Window

Shape = tuple[int, int, int]

# Keeps a window's sum well within the range where `Rescale.for_division` is exact.
MAX_POOL_CELLS = 2**20


def squeeze_shape(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


@dataclass(frozen=True)
class Tensor:
    """The shape and quantisation of one image's int8 activations: ``real = scale * (code - zero_point)``.

    Attributes
    ----------
    shape : tuple of int
        (height, width, channels).
    scale : float
        The positive quantisation step.
    zero_point : int
        The int8 code of the real value 0.
    """

    shape: Shape
    scale: float
    zero_point: int

    def __post_init__(self) -> None:
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise AxtwinError(f"tensor shape must be a positive (height, width, channels), got {self.shape}")
        if self.size > MAX_TENSOR_VALUES:
            raise AxtwinError(f"tensor of shape {self.shape} has more than {MAX_TENSOR_VALUES:,} values")
        if not (0 < self.scale < math.inf and -128 <= self.zero_point <= 127):
            raise AxtwinError(f"{self} needs a positive scale and an int8 zero point")

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def quantise(self, values: ArrayLike) -> NDArray[np.int8]:
        """Quantise as LiteRT does: divide in float32, and round ties away from zero.

        Parameters
        ----------
        values : array_like
            Real values.

        Returns
        -------
        numpy.ndarray
            Saturated int8 codes.
        """
        with np.errstate(over="ignore"):
            steps = (np.asarray(values, np.float32) / np.float32(self.scale)).astype(np.float64)
        rounded = np.trunc(steps + np.copysign(0.5, steps))
        return np.asarray(np.clip(rounded + self.zero_point, -128, 127), np.int8)

    def dequantise(self, codes: ArrayLike) -> NDArray[np.float32]:
        """Convert codes to real values.

        Parameters
        ----------
        codes : array_like
            Int8 codes.

        Returns
        -------
        numpy.ndarray
            Float32 values.
        """
        return np.asarray((np.asarray(codes, np.float32) - self.zero_point) * self.scale, np.float32)

    def is_quantised_as(self, other: Tensor) -> bool:
        """Return whether the tensor ``other`` has the same scale and zero point."""
        return (self.scale, self.zero_point) == (other.scale, other.zero_point)


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer:
    """The base class of the layers of an int8 network.

    Attributes
    ----------
    name : str
        A name that is unique in the network.
    inputs : tuple of int
        The indices of its input tensors. Tensor 0 is the network's input, and tensor ``i + 1`` is the output
        of layer ``i``.
    output : Tensor
        The shape and quantisation of its output.
    limits : tuple of int
        The range to which the output is clamped, which implements ReLU and ReLU6.
    """

    kind: ClassVar[str]
    has_neurons: ClassVar[bool] = True  # false for data movement, which has no error statistics
    arity: ClassVar[int | None] = 1

    name: str
    inputs: tuple[int, ...]
    output: Tensor
    limits: tuple[int, int] = (-128, 127)

    @property
    def macs(self) -> int:
        """The number of multiply-accumulate operations per image."""
        return 0

    def validate(self, *inputs: Tensor) -> None:
        """Raise ``AxtwinError`` if the layer's parameters are inconsistent with the tensors ``inputs``."""
        self._require(-128 <= self.limits[0] <= self.limits[1] <= 127, f"invalid int8 limits {self.limits}")
        has_valid_count = len(inputs) > 0 if self.arity is None else len(inputs) == self.arity
        self._require(has_valid_count, f"invalid input count {len(inputs)} for kind {self.kind!r}")

    def _require(self, condition: bool, message: str) -> None:
        if not condition:
            raise AxtwinError(f"layer {self.name!r}: {message}")

    def _require_array(self, name: str, array: NDArray[Any], dtype: str, shape: tuple[int, ...]) -> None:
        if array.dtype != dtype or array.shape != shape:
            self._require(False, f"{name} must be {dtype} of shape {shape}, got {array.dtype} {array.shape}")


@dataclass(frozen=True, eq=False, kw_only=True)
class _Windowed(Layer):
    window: Window

    def validate(self, *inputs: Tensor) -> None:
        super().validate(*inputs)
        self.window.check_extent(inputs[0].shape)
        size = self.window.get_output_size(*inputs[0].shape[:2])
        self._require(size == self.output.shape[:2], f"output size must be {size}, got {self.output.shape}")


@dataclass(frozen=True, eq=False, kw_only=True)
class Convolution(_Windowed):
    kind = "convolution"

    weights: NDArray[np.int8]  # [output channel, row, column, input channel of its group]
    bias: NDArray[np.int32]
    rescale: Rescale
    groups: int = 1
    weight_zero_points: NDArray[np.int8] | None = None  # by output channel; imported models only

    @property
    def macs(self) -> int:
        return self.output.size * int(self.weights[0].size)

    def needs_exact_products(self, operands: str) -> bool:
        """Return whether an approximate multiplier with ``operands`` leaves a weight zero point's term."""
        has_zero_points = self.weight_zero_points is not None and bool(self.weight_zero_points.any())
        return has_zero_points and operands != "magnitude"

    def validate(self, *inputs: Tensor) -> None:
        super().validate(*inputs)
        input_channels = inputs[0].shape[2]
        output_channels = self.output.shape[2]
        is_divisible = self.groups >= 1 and input_channels % self.groups == output_channels % self.groups == 0
        self._require(is_divisible, f"groups must divide the channel counts, got {self.groups}")
        shape = (output_channels, *self.window.size, input_channels // self.groups)
        self._require_array("weights", self.weights, "int8", shape)
        self._require_array("bias", self.bias, "int32", shape[:1])
        self._require_array("rescale.shift", self.rescale.shift, "uint8", shape[:1])
        if self.weight_zero_points is not None:
            self._require_array("weight_zero_points", self.weight_zero_points, "int8", shape[:1])


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(Convolution):
    """A fully connected layer: a convolution whose window is one pixel, or its whole input (a flatten)."""

    kind = "dense"


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(_Windowed):
    """The base class of pooling layers, which process channels independently and use no multiplier."""

    keeps_scale: ClassVar[bool] = True

    def validate(self, *inputs: Tensor) -> None:
        super().validate(*inputs)
        self._require(self.output.shape[2] == inputs[0].shape[2], "input and output channel counts differ")
        if self.keeps_scale:
            self._require(self.output.is_quantised_as(inputs[0]), "input and output quantisation differ")
        self._require(self.window.cell_count <= MAX_POOL_CELLS, f"window exceeds {MAX_POOL_CELLS:,} cells")


@dataclass(frozen=True, eq=False, kw_only=True)
class MaxPool(Pool):
    kind = "max pool"


@dataclass(frozen=True, eq=False, kw_only=True)
class AveragePool(Pool):
    """LiteRT's average pool: the mean of the int8 codes in the window, excluding padding."""

    kind = "average pool"

    origin: int = 0  # ties round away from this code; −128 for a tensor that was uint8

    def validate(self, *inputs: Tensor) -> None:
        super().validate(*inputs)
        self._require(self.origin in (0, -128), f"origin must be 0 or −128, got {self.origin}")
        cell_counts = self.window.count_valid_cells(*inputs[0].shape[:2])
        self._require(bool(cell_counts.all()), "a window covers only padding")


@dataclass(frozen=True, eq=False, kw_only=True)
class Mean(Pool):
    """The sum over a window, rescaled to an independent output scale. Padding counts as zero."""

    kind = "mean"
    keeps_scale = False

    rescale: Rescale

    def validate(self, *inputs: Tensor) -> None:
        super().validate(*inputs)
        self._require_array("rescale.shift", self.rescale.shift, "uint8", (1,))
