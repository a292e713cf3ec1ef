"""Seeded sampling of the positions of random errors."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


def create_generator(seed: int, trial: int, *purpose: object) -> np.random.Generator:
    """Return an independent stream for `purpose`, whose `repr` is hashed: pass only built-in scalars."""
    return np.random.default_rng([seed, trial, zlib.crc32(repr(purpose).encode())])


def sample_error_indices(rng: np.random.Generator, size: int, rate: float) -> Indices:
    """Select each index below `size` with probability `rate`, in order, at a cost of one draw per error."""
    if rate in (0, 1):
        return np.arange(size * int(rate), dtype=np.int64)
    chunks = []
    last = -1.0
    scale = -math.log1p(-rate)
    while last < size:
        expected = (size - last) * rate
        gaps = rng.standard_exponential(int(expected + 4 * math.sqrt(expected)) + 4)
        # Integers below 2⁵³ add exactly, so each gap is capped just beyond `size`.
        chunks.append(last + np.cumsum(np.floor(np.minimum(gaps, (size + 1) * scale) / scale) + 1))
        last = chunks[-1][-1]
    indices = np.concatenate(chunks)
    return indices[: np.searchsorted(indices, size)].astype(np.int64)


def deduplicate_sorted(indices: Indices) -> tuple[Indices, Indices]:
    """Return `np.unique(indices, return_inverse=True)` for `indices` that are already sorted."""
    is_first = np.diff(indices, prepend=-1) > 0
    return indices[is_first], is_first.cumsum() - 1


def split_by_tensor(indices: Indices, sizes: Sequence[int], *columns: NDArray[Any]) -> Iterator[Any]:
    """Split sorted `indices` into concatenated tensors of `sizes`.

    Yield the index of each tensor that has any, its local indices, and the matching slices of `columns`.
    """
    starts = np.cumsum([0, *sizes], dtype=np.int64)
    bounds = np.searchsorted(indices, starts)
    for tensor in np.flatnonzero(np.diff(bounds)).tolist():
        span = slice(bounds[tensor], bounds[tensor + 1])
        yield tensor, indices[span] - starts[tensor], *(column[span] for column in columns)
