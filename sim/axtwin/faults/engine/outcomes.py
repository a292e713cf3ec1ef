"""Outcome counts and severity histograms, which can be summed over images and over faults."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

OUTCOMES = ("masked", "non_critical", "critical")
MASKED, NON_CRITICAL, CRITICAL = range(3)
# All faults are in the full stage unless outcomes are predicted. Then that stage fits the predictor.
FULL_STAGE, VALIDATION_STAGE, PREDICTED_STAGE = range(3)
# Each metric is stored as a severity, which is 0 for no error and increases with it: the maximum difference,
# the mean squared error over the squared peak, and 1 − SSIM. NaN counts as infinite.
METRICS = ("max_difference", "psnr", "ssim")
_DROPPED_BITS = 21  # of a float32, which leaves four bins in each octave
BIN_COUNT = (0x7F800000 >> _DROPPED_BITS) + 1


def bin_severities(severities: NDArray[np.float64]) -> NDArray[np.int32]:
    """Return bin indices; 0 means no error. SSIM is binned by its odds, for resolution near both 0 and 1."""
    with np.errstate(all="ignore"):
        scaled = severities.astype(np.float32)
        scaled[:, 2] = np.abs(severities[:, 2] / np.maximum(1 - severities[:, 2], 0))
    return np.asarray(np.maximum(scaled.view(np.int32) >> _DROPPED_BITS, severities[:, :1] > 0))


def compute_bin_starts(metric: str) -> NDArray[np.float64]:
    """Return the minimum severity of each bin."""
    starts = (np.arange(BIN_COUNT, dtype=np.int32) << _DROPPED_BITS).view(np.float32).astype(np.float64)
    with np.errstate(divide="ignore"):
        return 1 / (1 + 1 / starts) if metric == "ssim" else starts


def convert_to_metric_units(metric: str, severities: NDArray[np.float64]) -> NDArray[Any]:
    if metric == "ssim":
        return 1 - severities
    with np.errstate(divide="ignore", over="ignore"):
        return (-10 * np.log10(severities) if metric == "psnr" else severities).astype(np.float32)


class OutcomePredictor(NamedTuple):
    """Predicts an outcome from the severity bin of one metric."""

    metric: int
    min_non_critical_bin: int
    min_critical_bin: int

    def __call__(self, bins: NDArray[Any]) -> NDArray[np.int8]:
        return np.digitize(bins, self[1:]).astype(np.int8)


@dataclass(eq=False)
class OutcomeCounts:
    """The outcomes of faults on images. `histograms` and `masking_points` weight a fault by its repeats."""

    counts: NDArray[np.int32]  # [fault, outcome]
    nan_outputs: NDArray[np.int32]  # [fault, outcome under the argmax convention]
    max_severities: NDArray[np.float64]  # [fault, metric]
    last_masking_steps: NDArray[np.int32]  # for each fault, the last step at which an image was masked
    # A row for each critical pair: the fault, the image, and the new class (with a NaN: NAN_CLASS − argmax).
    critical_pairs: NDArray[np.int32]
    histograms: NDArray[np.int64]  # [metric, outcome, bin]
    # For each parameter, the number of masked pairs as [step, whether another layer's output had changed].
    masking_points: dict[int, NDArray[np.int64]]
    golden: NDArray[Any]  # [image, class]
    outputs: NDArray[Any] | None  # [fault, image, class], on request

    @classmethod
    def create_empty(cls, fault_count: int, golden: NDArray[Any], keeps_outputs: bool) -> OutcomeCounts:
        return cls(
            counts=np.zeros((fault_count, len(OUTCOMES)), np.int32),
            nan_outputs=np.zeros((fault_count, len(OUTCOMES)), np.int32),
            max_severities=np.zeros((fault_count, len(METRICS))),
            last_masking_steps=np.zeros(fault_count, np.int32),
            critical_pairs=np.empty((0, 3), np.int32),
            histograms=np.zeros((len(METRICS), len(OUTCOMES), BIN_COUNT), np.int64),
            masking_points={},
            golden=golden,
            outputs=golden[None].repeat(fault_count, axis=0) if keeps_outputs else None,
        )


def merge_outcome_counts(blocks: Iterable[OutcomeCounts]) -> OutcomeCounts:
    """Merge the counts of the same faults on consecutive blocks of images into the first block's."""
    block_iterator = iter(blocks)
    total = next(block_iterator)
    arrays = [(total.critical_pairs, total.golden, total.outputs)]
    image_count = len(total.golden)
    for block in block_iterator:
        total.counts += block.counts
        total.nan_outputs += block.nan_outputs
        total.histograms += block.histograms
        total.max_severities = np.maximum(total.max_severities, block.max_severities)
        total.last_masking_steps = np.maximum(total.last_masking_steps, block.last_masking_steps)
        for tensor, counts in total.masking_points.items():
            counts += block.masking_points[tensor]
        offset = np.array([0, image_count, 0], np.int32)
        arrays.append((block.critical_pairs + offset, block.golden, block.outputs))
        image_count += len(block.golden)
    critical_pairs, golden, outputs = zip(*arrays, strict=True)
    total.critical_pairs = np.concatenate(critical_pairs)
    total.golden = np.concatenate(golden)
    total.outputs = None if total.outputs is None else np.concatenate(outputs, axis=1)
    return total
