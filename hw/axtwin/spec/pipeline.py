"""Latencies that both the gateware and the cycle prediction depend on."""

from __future__ import annotations

MIN_TILE_CYCLES = 6  # the result registers' interval between two sums of one position
PRODUCTS_DELAY = 5  # cycles by which a table PE's products follow the turn of its weight


def count_settling_cycles(size: int) -> int:
    """Count the cycles after a swap in which a table PE may still read the half that is written next."""
    return max(size - PRODUCTS_DELAY - 1, 0)
