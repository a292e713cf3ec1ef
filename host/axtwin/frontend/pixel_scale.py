"""Detecting that a float model was trained on another pixel scale than the default one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.datasets import Dataset
from axtwin.network import Preprocessing
from axtwin.network.layers import Shape

_ALTERNATIVES = {
    "`divide=1`": Preprocessing(1.0),
    "`mean=0.5` `std=0.5`": Preprocessing(mean=(0.5,), std=(0.5,)),
}
_IMAGE_COUNT = 48
_BATCH_SIZE = 8
_MIN_GAIN = 0.3  # of accuracy


def is_clearly_better(is_correct: NDArray[np.bool_], reference: NDArray[np.bool_], min_gain: float) -> bool:
    """Return whether `is_correct` beats `reference` by `min_gain`, and by McNemar's test at 2.5 σ."""
    gain = int(is_correct.sum()) - int(reference.sum())
    return gain > max(min_gain * len(reference), 2.5 * math.sqrt(np.count_nonzero(is_correct != reference)))


def check_pixel_scale(
    data: Dataset,
    shape: Shape,
    preprocessing: Preprocessing,
    predict: Callable[[NDArray[np.float32]], NDArray[Any]],
) -> None:
    """Refuse the default `preprocessing` if a common alternative fits the labels far better."""
    if preprocessing != Preprocessing() or data.is_prepared or not data.has_pixel_values:
        return
    sample = data.draw_sample(_IMAGE_COUNT)
    if sample.labels is None:
        return

    def score(candidate: Preprocessing) -> NDArray[np.bool_]:
        predictions = [predict(candidate(batch)) for batch in sample.iter_batches(_BATCH_SIZE, shape)]
        return np.asarray(np.concatenate(predictions) == sample.labels)

    default_correct = score(preprocessing)
    if default_correct.mean() >= 1 - _MIN_GAIN:
        return
    scores = {options: score(candidate) for options, candidate in _ALTERNATIVES.items()}
    options = max(scores, key=lambda key: int(scores[key].sum()))
    if is_clearly_better(scores[options], default_correct, _MIN_GAIN):
        raise AxtwinError(
            f"the model classifies {default_correct.mean():.0%} of {len(sample)} images of {data.name} "
            f"correctly with pixels divided by 255, and {scores[options].mean():.0%} with {options}. Give "
            "the preprocessing that it was trained with; an explicit `divide=255` keeps the default"
        )
