"""The bit layout of a float32 in MATE's 32-bit word. See the diagram in docs/memory.md."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

FLAG_MASK = 0b11  # both clear in a tripled word, and both set in a Hamming word
TRIPLED_EXPONENT_PREFIX = 0b011  # the top three exponent bits of a tripled value
COPY_OFFSETS = (22, 12, 2)  # the lowest bit of each copy
COPY_BITS = 10  # the sign, five exponent bits and four mantissa bits
HAMMING_DATA_OFFSET = 18  # a Hamming word stores the float's bits unchanged from this bit upwards
MAGNITUDE_LIMIT = 0x44000000  # 512.0, above which MATE clears bit 30

# The exponent prefixes that MATE-plus stores as Hamming words. It cannot store magnitudes of 2³³ or more.
PLUS_HAMMING_PREFIXES = (0b000, 0b001, 0b010, 0b100)
# MATE-plus inverts two check bits, so every Hamming word differs from every tripled word in at least 5 bits.
PLUS_INVERSION_MASK = 0b1100


class HammingCode(NamedTuple):
    """The bit positions of a Hamming(8,4) code. Check bit i is the parity of all data bits except bit i."""

    data_bits: tuple[int, ...]
    check_bits: tuple[int, ...]


HAMMING_CODES = tuple(
    HammingCode(
        tuple(bit for bit in range(first, 32, 4) if not 2 <= bit < HAMMING_DATA_OFFSET),
        tuple(bit for bit in range(first, 32, 4) if 2 <= bit < HAMMING_DATA_OFFSET),
    )
    for first in range(4)
)


class DecodeStatus(IntEnum):
    """A checker's classification of a word, which can be wrong when too many bits have flipped."""

    CLEAN = 0
    CORRECTED = 1
    UNCORRECTABLE = 2
