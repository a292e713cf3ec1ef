"""Parsers of flag values. argparse shows a function's name in its error message."""

from __future__ import annotations

_MAX_RANGE_LENGTH = 64


def parse_mask(text: str) -> int:
    return int(text, 0)


def parse_floats(text: str) -> list[float]:
    return [float(item) for item in text.split(",")]


def parse_integers(text: str) -> list[int]:
    """Parse 1,2,3 or 1x2x3."""
    return [int(item) for item in text.lower().replace("x", ",").split(",")]


def parse_bit_ranges(text: str) -> list[int]:
    """Parse 0,4-7, with both ends included."""
    ranges = (sorted(map(int, item.split("-", 1))) for item in text.split(","))
    return [bit for ends in ranges for bit in range(ends[0], min(ends[-1], ends[0] + _MAX_RANGE_LENGTH) + 1)]


def parse_image_range(text: str) -> range:
    first, last = text.split("-")
    return range(int(first), int(last) + 1)


def parse_names(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]
