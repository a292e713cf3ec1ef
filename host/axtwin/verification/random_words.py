"""Seeded float32 words for the MATE blocks and codecs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.random import Generator


def sample_edge_case_floats(rng: Generator, count: int) -> Any:
    """Return floats with all exponents, and many mantissas at a rounding tie or just below a carry."""
    exponents = np.where(
        rng.random(count) < 0.5,
        rng.integers(256, size=count),
        rng.choice([0, 95, 96, 127, 136, 159, 255], count),
    )
    high = np.where(
        rng.random(count) < 0.6, rng.integers(64, size=count), rng.choice([0, 1, 2, 62, 63], count)
    )
    low = np.where(rng.random(count) < 0.5, 0, 1 << rng.integers(17, size=count))
    return (
        (rng.integers(2, size=count) << 31 | exponents << 23 | high << 17 | low)
        .astype(np.uint32)
        .view(np.float32)
    )


def sample_corrupted_words(codec: Any, rng: Generator, count: int) -> Any:
    """Return words with bit error rates up to 0.5. Half are tripled, and a quarter have a flipped flag."""
    floats = np.where(
        rng.random(count) < 0.5, rng.standard_normal(count, np.float32), sample_edge_case_floats(rng, count)
    )
    flips = rng.random((count, 32)) < rng.choice([0, 0.03, 0.06, 0.12, 0.5], (count, 1))
    flips[np.arange(count), rng.integers(2, size=count)] ^= rng.random(count) < 0.25
    return codec.encode(floats) ^ np.packbits(flips, axis=1, bitorder="little").view(np.uint32)
