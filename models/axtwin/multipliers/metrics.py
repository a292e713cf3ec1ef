"""Error metrics of a multiplier against the exact product, over all 65,536 operand pairs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from axtwin.multipliers.multiplier import BYTE_VALUES, Multiplier

_PRODUCT_RANGE = 2**16


@dataclass(frozen=True)
class ErrorMetrics:
    """A multiplier's error metrics.

    The error is the approximate minus the exact product. The error distance (ED) is its absolute value.

    Attributes
    ----------
    mae : float
        The mean ED.
    wce : int
        The maximum ED (worst-case error).
    mae_percent, wce_percent : float
        ``mae`` and ``wce`` as percentages of the 16-bit product range.
    mre_percent : float
        The mean of ``ED / abs(exact)`` over non-zero exact products, as a percentage.
    mean_error : float
        The mean signed error.
    var_ed : float
        The variance of the ED.
    rms_ed : float
        The root mean square of the ED.
    """

    mae: float
    wce: int
    mae_percent: float
    wce_percent: float
    mre_percent: float
    mean_error: float
    var_ed: float
    rms_ed: float


def error_metrics(multiplier: Multiplier) -> ErrorMetrics:
    """Compute a multiplier's error metrics over all 65,536 operand pairs.

    Parameters
    ----------
    multiplier : Multiplier
        The circuit and its suppressor. An unsigned circuit is evaluated on operands from 0 to 255, regardless
        of its operand mapping.

    Returns
    -------
    ErrorMetrics
        The metrics.
    """
    operands = BYTE_VALUES if multiplier.is_signed else np.arange(256)
    exact = np.outer(operands, operands).astype(np.float64)
    error = multiplier.outputs - exact
    distance = np.abs(error)
    return ErrorMetrics(
        mae=float(distance.mean()),
        wce=int(distance.max()),
        mae_percent=float(100 * distance.mean() / _PRODUCT_RANGE),
        wce_percent=float(100 * distance.max() / _PRODUCT_RANGE),
        mre_percent=float(100 * np.mean(distance[exact != 0] / np.abs(exact[exact != 0]))),
        mean_error=float(error.mean()),
        var_ed=float(distance.var()),
        rms_ed=float(np.sqrt(np.mean(distance**2))),
    )
