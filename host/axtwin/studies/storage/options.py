"""Option handling that `memory` and `crossbar` share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

MAX_TRIALS = 10**6  # in a whole study


def to_list(value: Any) -> list[Any]:
    """Return a scalar, an iterable or a NumPy array as a list, and None as an empty list."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [] if value is None else [value]
    return list(value)
