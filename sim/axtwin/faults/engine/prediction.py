"""The predicted classes of a faulty network's outputs, on any device."""

from __future__ import annotations

from torch import Tensor


def predict_classes(outputs: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """Return each row's class and whether it holds a NaN. As in `argmax`, a NaN counts as the maximum.

    Callers replace the class of such a row by `NAN_CLASS`, and keep it only for the published convention.
    """
    maxima, classes = outputs.max(1)
    return (classes if outputs.shape[1] > 1 else (maxima > threshold).long()), maxima.isnan()
