"""Confidence intervals, at 95% by default. They need no SciPy, which a board may lack."""

from __future__ import annotations

import math
from functools import lru_cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError, check_integer

_Z = NormalDist().inv_cdf(0.975)
_BET_FRACTIONS = (0.98, 0.6, 0.35, 0.15)


class Estimate(NamedTuple):
    """A point estimate, with the ``low`` and ``high`` ends of its confidence interval."""

    value: float
    low: float
    high: float

    @property
    def interval(self) -> list[float]:
        """``[low, high]``."""
        return [self.low, self.high]


def estimate_proportion(count: float, total: float, confidence: float = 0.95) -> Estimate:
    """Return Wilson's interval with a continuity correction, so that a count of 0 has an upper bound."""
    quantile = NormalDist().inv_cdf((1 + confidence) / 2)

    def compute_lower_bound(count: float) -> float:
        if (corrected_count := count - 0.5) <= 0:
            return 0.0
        margin = quantile * math.sqrt(corrected_count * (total - corrected_count) / total + quantile**2 / 4)
        return (corrected_count + quantile**2 / 2 - margin) / (total + quantile**2)

    return Estimate(count / total, compute_lower_bound(count), 1 - compute_lower_bound(total - count))


def estimate_net_change(value: float, increase: Estimate, decrease: Estimate) -> Estimate:
    """Return `value` with the margins of `increase − decrease`, combined in quadrature."""
    low = value - math.hypot(increase.value - increase.low, decrease.high - decrease.value)
    high = value + math.hypot(increase.high - increase.value, decrease.value - decrease.low)
    return Estimate(value, low, high)


def estimate_accuracy_loss(is_golden_correct: NDArray[np.bool_], is_correct: NDArray[np.bool_]) -> Estimate:
    """Return the accuracy loss over random faults, on fixed images. `is_correct` is [trial, image].

    The newly incorrect and the newly correct predictions are on different images, so their margins are
    independent and combine in quadrature (Newcombe's method). Unequal probabilities between images only
    narrow the true interval.
    """
    estimates = []
    for image_mask, is_changed in ((is_golden_correct, ~is_correct), (~is_golden_correct, is_correct)):
        changes = is_changed[:, image_mask]
        weight = changes.size / is_correct.size
        bounds = estimate_proportion(int(changes.sum()), changes.size) if weight else (0.0, 0.0, 0.0)
        estimates.append(Estimate(*(weight * bound for bound in bounds)))
    value = (int(is_golden_correct.sum()) * len(is_correct) - int(is_correct.sum())) / is_correct.size
    return estimate_net_change(value, *estimates)


def estimate_population_loss(is_golden_correct: NDArray[np.bool_], is_correct: NDArray[np.bool_]) -> Estimate:
    """Return the accuracy loss over the choice of images too.

    The normal interval alone undercovers when few predictions change, so the wider of two is used.
    """
    value, low, high = estimate_accuracy_loss(is_golden_correct, is_correct)
    margin = _Z * compute_paired_loss(is_golden_correct, is_correct.mean(axis=0))[1]
    return Estimate(value, max(min(low, value - margin), -1.0), min(max(high, value + margin), 1.0))


def estimate_paired_difference(
    first: NDArray[Any], second: NDArray[Any], confidence: float = 0.95
) -> Estimate:
    """Return the mean of `first − second`, which are scores from 0 to 1 on the same random sample of images.

    The gains and the losses each get Wilson's interval, and those are combined by Newcombe's square-and-add
    method with their correlation. It keeps its coverage when few images differ, or none.
    """
    differences = first.astype(float) - second
    gains, losses = (
        estimate_proportion(float(np.maximum(sign * differences, 0).sum()), len(differences), confidence)
        for sign in (1, -1)
    )
    # No image is in both, so the two proportions are negatively correlated.
    correlation = math.sqrt(gains.value * losses.value / max((1 - gains.value) * (1 - losses.value), 1e-12))

    def combine_margins(gain_margin: float, loss_margin: float) -> float:
        return math.sqrt(gain_margin**2 + loss_margin**2 + 2 * correlation * gain_margin * loss_margin)

    value = float(differences.mean())
    return Estimate(
        value,
        max(value - combine_margins(gains.value - gains.low, losses.high - losses.value), -1.0),
        min(value + combine_margins(gains.high - gains.value, losses.value - losses.low), 1.0),
    )


def estimate_bounded_mean(samples: NDArray[Any], confidence: float) -> Estimate:
    """Return the mean of independent `samples` from −1 to 1, with an interval for any stopping time.

    It is a betting confidence sequence (Waudby-Smith and Ramdas, 2024): a mean is ruled out once a mixture of
    fixed bets against it has multiplied its capital by 2 / (1 − `confidence`).
    """
    values, counts = np.unique(samples, return_counts=True)
    mean = float(np.mean(samples))
    log_threshold = math.log(len(_BET_FRACTIONS) * 2 / (1 - confidence))

    def find_lower_bound(sign: int) -> float:
        excluded = -1.0
        plausible = sign * mean
        while plausible - excluded > 1e-7:
            middle = (excluded + plausible) / 2
            log_capitals = (
                np.log1p(np.outer(_BET_FRACTIONS, (sign * values - middle) / (1 + middle))) @ counts
            )
            if np.logaddexp.reduce(log_capitals) >= log_threshold:
                excluded = middle
            else:
                plausible = middle
        return excluded

    return Estimate(mean, find_lower_bound(1), -find_lower_bound(-1))


@lru_cache
def compute_student_quantile(degrees: int, confidence: float = 0.95) -> float:
    """Return the two-sided quantile. With t = √degrees × tan θ, the density of θ is a power of cos θ."""
    edges = np.linspace(0, min(math.pi / 2, 12 / math.sqrt(degrees)), 100_001)
    cumulative_density = np.append(0, np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees - 1)))
    return math.sqrt(degrees) * math.tan(
        np.interp(confidence * cumulative_density[-1], cumulative_density, edges)
    )


def estimate_mean_rate(trials: NDArray[Any]) -> Estimate | None:
    """Return Student's interval, or None if the trials have zero variance."""
    if not np.ptp(trials):
        return None
    mean = float(trials.mean())
    margin = compute_student_quantile(len(trials) - 1) * float(trials.std(ddof=1)) / math.sqrt(len(trials))
    return Estimate(mean, max(mean - margin, 0.0), min(mean + margin, 1.0))


def estimate_mean_fractions(counts: NDArray[Any], total: int, confidence: float) -> NDArray[np.float64]:
    """Return the mean of `counts / total` over the last axis, with its interval, on a new last axis.

    Trials that all agree have zero variance, so Student's interval is widened by one count times the upper
    bound on the fraction of trials that could differ unobserved.
    """
    trial_count = counts.shape[-1]
    mean = counts.mean(axis=-1) / total
    margin = np.ones_like(mean)
    if trial_count > 1:
        quantile = compute_student_quantile(trial_count - 1, confidence)
        count_margin = quantile * counts.std(axis=-1, ddof=1) / math.sqrt(trial_count)
        margin = (count_margin + estimate_proportion(0, trial_count, confidence).high) / total
    return np.stack([mean, mean - margin, mean + margin], axis=-1).clip(0, 1)


def check_sampling(seed: int, confidence: float) -> None:
    check_integer("seed", seed, 0)
    if not 0.5 <= confidence < 1:
        raise AxtwinError(f"`confidence` must be in [0.5, 1), got {confidence}")


def compute_paired_loss(
    before: NDArray[np.bool_], after: NDArray[np.bool_ | np.float64]
) -> tuple[float, float]:
    """Return the accuracy lost from `before` to `after` on the same images, and its standard error."""
    losses = before.astype(int) - after
    return float(losses.mean()), float(losses.std() / np.sqrt(len(losses)))
