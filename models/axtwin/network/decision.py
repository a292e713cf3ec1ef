"""Converting a classifier's outputs to predicted classes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

NAN_CLASS = -1  # the prediction for float outputs that include a NaN; it equals no label
LOGIT_THRESHOLD = 0.0
PROBABILITY_THRESHOLD = 0.5
LOG_PROBABILITY_THRESHOLD = math.log(0.5)
_ROUNDING_TOLERANCE = 0.01  # more than two int8 quantisation steps of a probability


def predict_classes(outputs: NDArray[Any], threshold: float) -> NDArray[np.intp]:
    """Return the argmax of the last axis, lowest index first; for one column, `outputs > threshold`."""
    if outputs.shape[-1] == 1:
        return (outputs[..., 0] > threshold).astype(np.intp)
    return np.asarray(outputs.argmax(axis=-1))


def infer_threshold(minimum: float, maximum: float) -> float:
    """Return the decision threshold of a single output whose range is [`minimum`, `maximum`]."""
    if minimum >= 0 and maximum <= 1 + _ROUNDING_TOLERANCE:
        return PROBABILITY_THRESHOLD
    return LOG_PROBABILITY_THRESHOLD if maximum <= 0 else LOGIT_THRESHOLD
