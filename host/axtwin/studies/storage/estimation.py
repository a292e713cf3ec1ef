"""A setting's mean accuracy from its trials, and the stopping rule."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from axtwin.stats.intervals import Estimate, estimate_bounded_mean, estimate_proportion

# The trial counts at which the rule is checked. They are fixed, so that resuming does not change the result.
CHECKPOINTS = tuple(round(256 * 1.25**power) for power in range(21))
_TOLERANCE_RANGE = (0.005, 0.05)  # of the distance from the mean to either end of its interval
_RELATIVE_TOLERANCE = 0.5  # of the accuracy lost


def compute_losses(trials: pa.Table) -> NDArray[np.float64]:
    """Return each trial's accuracy loss against the fault-free store, on the trial's own images."""
    columns = {name: trials[name].to_numpy() for name in ("fault_free_correct", "correct", "images")}
    return np.asarray((columns["fault_free_correct"] - columns["correct"]) / columns["images"])


def estimate_sequential_accuracy(
    losses: NDArray[Any], fault_free: float, unchanged_probability: float, confidence: float
) -> Estimate:
    """Estimate the accuracy from trials that stopped by `is_narrow`."""
    loss = estimate_bounded_mean(losses, confidence)
    mean = min(max(fault_free - loss.value, 0.0), 1.0)
    estimate = Estimate(mean, fault_free - loss.high, fault_free - loss.low)
    return _clamp_interval(estimate, fault_free, unchanged_probability)


def estimate_fixed_accuracy(
    mean: float, count: int, fault_free: float, unchanged_probability: float, confidence: float
) -> Estimate:
    """Estimate it from `count` trials on all the images. Images are not independent, so n is `count`."""
    estimate = estimate_proportion(mean * count, count, confidence)._replace(value=mean)
    return _clamp_interval(estimate, fault_free, unchanged_probability)


def _clamp_interval(estimate: Estimate, fault_free: float, unchanged_probability: float) -> Estimate:
    """Narrow the interval: a trial has the accuracy `fault_free` with at least `unchanged_probability`."""
    mean, low, high = estimate
    floor = unchanged_probability * fault_free
    return Estimate(
        mean, min(max(low, floor), mean), max(min(high, floor + (1 - unchanged_probability)), mean)
    )


def is_narrow(accuracy: Estimate, fault_free: float) -> bool:
    tolerance = np.clip(_RELATIVE_TOLERANCE * abs(fault_free - accuracy.value), *_TOLERANCE_RANGE)
    return bool(max(accuracy.value - accuracy.low, accuracy.high - accuracy.value) <= tolerance)


def compute_standard_error(samples: NDArray[Any], unit: int = 1) -> float | None:
    return float(samples.std(ddof=1)) / unit / math.sqrt(len(samples)) if len(samples) > 1 else None
