"""8×8 multipliers, exact and approximate, and the bit suppressor."""

from axtwin.multipliers.library import EXACT, MULTIPLIERS
from axtwin.multipliers.loader import MultiplierSource, load_multiplier
from axtwin.multipliers.metrics import ErrorMetrics, error_metrics
from axtwin.multipliers.multiplier import Multiplier

__all__ = [
    "EXACT",
    "MULTIPLIERS",
    "ErrorMetrics",
    "Multiplier",
    "MultiplierSource",
    "error_metrics",
    "load_multiplier",
]
