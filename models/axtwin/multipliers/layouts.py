"""Detecting a product table's layout, by comparing each interpretation with the exact product."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError, make_choice_error
from axtwin.multipliers.multiplier import BYTE_VALUES

# The operand value of each row and column index.
LAYOUTS: dict[str, NDArray[Any]] = {
    "signed": BYTE_VALUES,
    "signed-ascending": np.arange(-128, 128),
    "unsigned": np.arange(256),
}
LAYOUT_DESCRIPTIONS = {
    "signed": "signed, indexed 0…127, −128…−1",
    "signed-ascending": "signed, indexed −128…127",
    "unsigned": "unsigned, indexed 0…255",
}
CIRCUIT_LAYOUTS = ("signed", "unsigned")  # a simulated circuit is always indexed by the bits on its ports

_MIN_ERROR_RATIO = 2  # between the errors of the second-best and the best layout


def interpret_table(
    values: NDArray[Any], layout: str | None, choices: tuple[str, ...] = (*LAYOUTS,)
) -> tuple[bytes, str]:
    """Return `values` as `Multiplier.products`, and the layout, which is detected if `layout` is None."""
    if layout is not None and layout not in choices:
        raise make_choice_error("layout", layout, choices)
    words = _to_words(values)
    if layout is None:
        errors = {name: _compute_relative_error(words, name) for name in choices}
        layout, runner_up = sorted(errors, key=errors.__getitem__)[:2]
        # A table of zeros has a relative error of 1.
        if errors[runner_up] <= _MIN_ERROR_RATIO * errors[layout] or errors[layout] >= 1:
            details = ", ".join(f"{error:.0%} as {name}" for name, error in errors.items())
            raise AxtwinError(f"layout is ambiguous (mean error {details}); specify `layout`")
    if layout == "unsigned" and values.dtype != np.int16 and values.min() < 0:
        raise AxtwinError(f"an unsigned table cannot have negative products, got {values.min()}")
    order = np.argsort(LAYOUTS[layout] & 0xFF)
    return words[np.ix_(order, order)].astype("<u2").tobytes(), layout


def _to_words(values: NDArray[Any]) -> NDArray[np.uint16]:
    if values.shape not in ((256, 256), (65536,), (65536, 1), (1, 65536)):
        raise AxtwinError(f"table must have 256 rows of 256 products, got shape {values.shape}")
    if values.dtype.kind not in "iuf" or (values != np.round(values)).any():
        raise AxtwinError(f"products must be integers, got non-integral {values.dtype} values")
    if not -(2**15) <= values.min() <= values.max() < 2**16:
        raise AxtwinError(f"products must fit in 16 bits, got {values.min()} to {values.max()}")
    return values.astype(np.int32).astype(np.uint16).reshape(256, 256)


def _compute_relative_error(words: NDArray[np.uint16], layout: str) -> float:
    """Return the mean error relative to the mean product, which is four times larger for unsigned tables."""
    products = words if layout == "unsigned" else words.view(np.int16)
    exact = np.outer(LAYOUTS[layout], LAYOUTS[layout])
    return float(np.abs(products - exact).mean() / np.abs(exact).mean())
