"""Reference classes and confusion counts."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.network.decision import NAN_CLASS


def get_reference_classes(
    labels: NDArray[np.int64] | None, golden_predictions: NDArray[Any]
) -> NDArray[np.int64]:
    """Return the labels or, without them, the golden lane's predictions."""
    return golden_predictions if labels is None else labels


def count_confusion(labels: NDArray[Any], predictions: NDArray[Any]) -> NDArray[np.int64]:
    """Return rows of (true class, predicted class, count). `predictions` may have a row for each trial."""
    keys = (labels.astype(np.int64) << 32) + predictions - NAN_CLASS
    cells, counts = np.unique(keys, return_counts=True)
    return np.stack([cells >> 32, cells % 2**32 + NAN_CLASS, counts], axis=1)
