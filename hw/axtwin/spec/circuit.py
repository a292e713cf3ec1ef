"""The kinds of approximate PE."""

from __future__ import annotations

import enum
import hashlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from axtwin.multipliers import Multiplier

CIRCUIT_MODULE = "axtwin_multiplier"
OPERANDS = ("signed", "offset", "sign-magnitude", "magnitude")  # in the order of their hardware codes


class PeKind(enum.IntEnum):
    MASK = 0
    TABLE = 1
    FIXED = 2


@dataclass(frozen=True)
class Circuit:
    """The multiplier in a fixed PE. The hardware reports only its `digest` and `operands`."""

    digest: int
    operands: str = field(compare=False)  # the digest depends on it
    multiplier: Multiplier | None = field(default=None, compare=False)
    netlist: str = field(default="", compare=False, repr=False)  # Yosys JSON, with ports a, w and product

    @property
    def name(self) -> str:
        return self.multiplier.name if self.multiplier else "one circuit"


def compute_digest(multiplier: Multiplier) -> int:
    """Return a 64-bit hash of the product table and the operand mapping, excluding the suppressor mask."""
    return int.from_bytes(
        hashlib.sha256(multiplier.products + multiplier.operands.encode()).digest()[:8], "big"
    )
