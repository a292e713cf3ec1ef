"""Activation statistics, and the int8 range that minimises the quantisation error."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from axtwin.importers.float_graph import Floats
from axtwin.network import Tensor

_BIN_COUNT = 2**16  # indexed by the upper 16 bits of a float32, so that no range is needed in advance
_SAMPLES_PER_BATCH = 2**16
_FRACTIONS = 0.85 ** np.arange(24)


def fit_range(*values: Any) -> Tensor:
    """Return the scale and zero point that cover `values`. Zero gets an exact code, for padding."""
    low = float(np.min(values, initial=0))
    high = float(np.max(values, initial=0))
    scale = float(np.float32((high - low) / 255)) or 1.0
    return Tensor((1, 1, 1), scale, -128 + round(-low / scale))


class RangeObserver:
    """Accumulates a tensor's extremes, its histogram and, with `tracks_mean`, its mean over images."""

    def __init__(self, tracks_mean: bool) -> None:
        self.extremes = np.zeros(2)
        self.tracks_mean = tracks_mean
        self._counts = np.zeros(_BIN_COUNT, np.int64)
        self._image_count = 0
        self.mean = np.zeros((), np.float32)

    def observe_batch(self, values: Floats) -> None:
        low, high = self.extremes
        self.extremes = np.array([values.min(initial=low), values.max(initial=high)], float)
        self._image_count += len(values)
        if self.tracks_mean:
            self.mean = self.mean + (values.sum(axis=0) - len(values) * self.mean) / self._image_count
        stride = values.size // _SAMPLES_PER_BATCH + 1
        while np.gcd(stride, values.shape[-1]) > 1:  # a common factor would skip some channels
            stride += 1
        self._counts += np.bincount(values.reshape(-1)[::stride].view(np.uint32) >> 16, minlength=_BIN_COUNT)

    def find_best_range(self, consumer: Callable[[Floats], Floats]) -> tuple[float, float]:
        """Return the range with the least squared error after `consumer`. It may clip rare outliers."""
        bins = np.flatnonzero(self._counts)
        values = np.clip((bins.astype(np.uint32) << 16 | 2**15).view(np.float32), *self.extremes)[:, None]
        expected = consumer(values)
        if expected.shape != values.shape:  # `consumer` is per-channel, and the histogram is not
            consumer = np.asarray
            expected = values

        def compute_error(bounds: tuple[float, float]) -> float:
            tensor = fit_range(*bounds)
            errors = np.nan_to_num(consumer(tensor.dequantise(tensor.quantise(values))) - expected)
            return float(self._counts[bins] @ errors[:, 0] ** 2)

        low, high = self.extremes
        low = min(((low * fraction, high) for fraction in _FRACTIONS), key=compute_error)[0]
        return min(((low, high * fraction) for fraction in _FRACTIONS), key=compute_error)
