"""Fixed-point scale factors that requantise a 32-bit accumulator."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from axtwin.common.errors import AxtwinError

MAX_SHIFT = 62


@dataclass(frozen=True, eq=False)
class Rescale:
    """Channel `c` is scaled by `multiplier[c] / 2**shift[c]`. docs/arithmetic.md defines both roundings."""

    multiplier: NDArray[np.int32]
    shift: NDArray[np.uint8]
    rounds_twice: bool

    def __post_init__(self) -> None:
        if (
            self.multiplier.dtype != np.int32
            or self.shift.dtype != np.uint8
            or self.multiplier.shape != self.shift.shape
            or (self.multiplier < 0).any()
            or ((self.shift < 1) | (self.shift > MAX_SHIFT)).any()
        ):
            raise AxtwinError(
                f"multiplier must be int32 ≥ 0 and shift uint8 in [1, {MAX_SHIFT}], per channel"
            )

    @classmethod
    def for_double_rounding(cls, scales: ArrayLike) -> Rescale:
        """Convert `scales` as LiteRT's convolution does."""
        return cls(*_to_fixed_point(np.asarray(scales, np.float64)), rounds_twice=True)

    @classmethod
    def for_single_rounding(cls, scales: ArrayLike) -> Rescale:
        """Match LiteRT's fully connected layer, which rounds `sum × scale` once, in float64.

        The nearest 31-bit multiplier can round a sum near a tie differently. It and its two neighbours are
        tested on the sums nearest to each tie, and the one with the fewest mismatches is selected.
        """
        scale = np.asarray(scales, np.float64)
        nearest, shift = _to_fixed_point(scale)
        tie_points = (np.arange(256)[:, None] + 0.5) / np.maximum(scale, 2.0**-40)
        sums = np.minimum(np.rint(tie_points), 2**31).astype(np.int64)
        candidates = np.clip(nearest + np.array([[0], [1], [-1]], np.int64), 0, 2**31 - 1)
        rounded = ((sums * candidates[:, None] >> (shift - 1)) + 1) >> 1
        best_indices = (rounded != np.floor(sums * scale + 0.5)).sum(axis=1).argmin(axis=0)
        return cls(np.choose(best_indices, candidates).astype(np.int32), shift, rounds_twice=False)

    @classmethod
    def for_mean(cls, scale: float, count: int) -> Rescale:
        """Match LiteRT's mean, which divides the multiplier of `scale` by the element `count`."""
        multiplier, shift = (int(value[0]) for value in _to_fixed_point(np.array([scale])))
        extra_shift = min(count.bit_length() - 1, MAX_SHIFT - shift)
        multiplier = (multiplier << extra_shift) // count
        return cls(np.array([multiplier], np.int32), np.array([shift + extra_shift], np.uint8), True)

    @classmethod
    def for_division(cls, count: int) -> Rescale:
        """Divide a sum of `count` int8 values by `count`, rounding ties away from zero."""
        shift = 30 + (count - 1).bit_length()
        # Round the reciprocal up, so that an exact tie does not round towards zero.
        multiplier = -(-(1 << shift) // count)
        return cls(np.array([multiplier], np.int32), np.array([shift], np.uint8), False)


def _to_fixed_point(scale: NDArray[np.float64]) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    if not ((scale >= 0) & (scale < 2**29)).all():
        raise AxtwinError(f"scales must be in [0, 2^29), got values from {scale.min()} to {scale.max()}")
    fraction, exponent = np.frexp(scale)
    multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = multiplier >> 31
    shift = 31 - exponent - carry
    # With a shift above MAX_SHIFT, every sum rounds to zero.
    multiplier = np.where(shift > MAX_SHIFT, 0, multiplier >> carry)
    return multiplier.astype(np.int32), np.minimum(shift, MAX_SHIFT).astype(np.uint8)
