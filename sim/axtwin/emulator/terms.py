"""Multipliers and rescales, converted to the terms that the kernels apply."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from axtwin.network import Add, AveragePool, Mean, Multiply, Pool, Rescale, Tensor


def compute_rescale_terms(rescale: Rescale) -> NDArray[np.int64]:
    """Return four rows: multiplier, shift, and the rounding addends for positive and negative products."""
    shift = rescale.shift.astype(np.int64)
    half = 1 << (shift - 1)
    if rescale.rounds_twice:
        first_half = np.where(shift > 31, 2**30, 0)
        return np.stack([rescale.multiplier, shift, half + first_half, half - first_half])
    return np.stack([rescale.multiplier, shift, half, half - 1])


def compute_product_terms(rows: bytes) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
    """Return masks `m` and `n`, one pair per distinct row, such that a product is `Σ (a & m) · (w & n)`."""
    terms: dict[int, int] = {}
    for bit, row in enumerate(rows):
        if row:
            terms[row] = terms.get(row, 0) | 1 << bit
    weight_masks, activation_masks = np.array(list(terms.items()) or [(0, 0)], np.uint8).view(np.int8).T
    return activation_masks.copy(), weight_masks


def compute_binary_terms(layer: Add | Multiply) -> NDArray[np.int64]:
    """Return a row of rescale terms for the output and, for an add, one for each operand."""
    rescales = [layer.rescale, layer.left, layer.right] if isinstance(layer, Add) else [layer.rescale]
    return np.stack([compute_rescale_terms(rescale)[:, 0] for rescale in rescales])


def compute_pooling_terms(
    layer: Pool, source: Tensor
) -> tuple[int, int, NDArray[np.int64], NDArray[np.intp]]:
    """Return the padding value, the output zero point, rows of rescale terms and each position's row index.

    The kernels subtract the padding value from every input.
    """
    term_indices = np.zeros(layer.output.shape[:2], np.intp)
    fill = zero_point = -128
    rescales = [Rescale.for_division(1)]
    if isinstance(layer, Mean):
        fill = source.zero_point
        zero_point = layer.output.zero_point
        rescales = [layer.rescale]
    elif isinstance(layer, AveragePool):
        counts, rows = np.unique(layer.window.count_valid_cells(*source.shape[:2]), return_inverse=True)
        fill = zero_point = layer.origin
        rescales = [Rescale.for_division(int(count)) for count in counts]
        term_indices = rows.reshape(term_indices.shape)
    return (
        fill,
        zero_point,
        np.stack([compute_rescale_terms(rescale)[:, 0] for rescale in rescales]),
        term_indices,
    )
