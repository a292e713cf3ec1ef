"""Random bit flips in one layer: their parameters, and the constants of the generator.

Each byte gets one 32-bit draw, a function of its image index and byte index. See docs/arithmetic.md.
"""

from __future__ import annotations

import hashlib
import json
import math
import operator
import struct
from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from axtwin.common.errors import AxtwinError, make_choice_error

RATE_RANGE = (1e-6, 0.5)
TARGETS = ("outputs", "weights")
ALL_BITS = tuple(range(8))
MAX_IMAGE_COUNT = 2**32  # the image index is one 32-bit word of the generator's counter

# Threefry-2x32 with 13 rounds (Salmon et al., 2011). A key is added before every fourth round.
ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24, 13, 15, 26, 6, 17)
KEY_PARITY = 0x1BD11BDA

# All flip masks, sorted by popcount and then by value, with the count and start index of each popcount.
MASKS = np.array(sorted(range(256), key=int.bit_count), np.uint8)
MASK_COUNTS = tuple(math.comb(8, flips) for flips in range(9))
MASK_STARTS = tuple(sum(MASK_COUNTS[:flips]) for flips in range(9))


@dataclass(frozen=True)
class Faults:
    """Random bit flips in one layer, drawn independently for each image.

    Attributes
    ----------
    rate : float
        The probability that each selected bit flips, in [1e-6, 0.5].
    target : {"outputs", "weights"}
        The values in which bits flip.
    bits : collection of int
        The bit positions that can flip, from 0 (least significant) to 7 (sign). The default is all.
    seed : int
        The non-negative random seed.
    trial : int
        The non-negative trial index. Each trial has independent flips.

    Raises
    ------
    AxtwinError
        If an attribute is out of range.
    """

    # Maps each key of plan files and summaries, which is also the option's name, to its field.
    OPTIONS: ClassVar[dict[str, str]] = {
        "fault_rate": "rate",
        "target": "target",
        "fault_bits": "bits",
        "seed": "seed",
        "trial": "trial",
    }

    rate: float
    target: str = "outputs"
    bits: Collection[int] = ALL_BITS
    seed: int = 0
    trial: int = 0

    def __post_init__(self) -> None:
        if not RATE_RANGE[0] <= self.rate <= RATE_RANGE[1]:
            raise AxtwinError(f"`fault_rate` must be in [1e-6, 0.5], got {self.rate}")
        vars(self)["target"] = self.target.strip().lower()
        if self.target not in TARGETS:
            raise make_choice_error("target", self.target, TARGETS)
        if not (isinstance(self.bits, Collection) and len(self.bits) and set(self.bits) <= set(ALL_BITS)):
            raise AxtwinError(f"`fault_bits` must list positions from 0 to 7, got {self.bits}")
        if min(self.seed, self.trial) < 0:
            raise AxtwinError(f"seed and trial must be non-negative, got {self.seed} and {self.trial}")
        vars(self).update(seed=operator.index(self.seed), trial=operator.index(self.trial))
        vars(self).update(rate=float(self.rate), bits=tuple(sorted(set(map(int, self.bits)))))

    @classmethod
    def from_options(cls, **options: Any) -> Faults | None:
        """Create faults from the options of a study or a plan file.

        Parameters
        ----------
        **options
            Any of ``fault_rate``, ``target``, ``fault_bits``, ``seed`` and ``trial``. None selects the
            default.

        Returns
        -------
        Faults or None
            None if there is no ``fault_rate``.

        Raises
        ------
        AxtwinError
            If a value is out of range, or an option other than ``seed`` is given without ``fault_rate``.
        """
        options = {name: value for name, value in options.items() if value is not None}
        if "fault_rate" in options:
            return cls(**{field: options[name] for name, field in cls.OPTIONS.items() if name in options})
        for name in options.keys() - {"seed"}:
            raise AxtwinError(f"`{name}={options[name]!r}` has no effect: there is no fault rate")
        return None

    @property
    def targets_weights(self) -> bool:
        """Whether ``target`` is "weights"."""
        return self.target == "weights"

    @property
    def mask(self) -> int:
        """``bits`` as a bit mask."""
        return sum(1 << bit for bit in self.bits)

    def derive_key(self, layer: str) -> tuple[int, int]:
        """Derive the generator's key for one layer.

        Parameters
        ----------
        layer : str
            The layer name.

        Returns
        -------
        tuple of int
            Two 32-bit words that depend on ``seed``, ``trial``, ``layer`` and ``target``.
        """
        key_material = json.dumps([self.seed, self.trial, layer, self.target])
        return struct.unpack_from("<2I", hashlib.sha256(key_material.encode()).digest())

    @cached_property
    def thresholds(self) -> tuple[int, ...]:
        """A draw below ``thresholds[k - 1]`` flips at least k bits. Exact fractions make this portable."""
        rate = Fraction(self.rate)
        pmf = [count * rate**flips * (1 - rate) ** (8 - flips) for flips, count in enumerate(MASK_COUNTS)]
        return tuple(round(2**32 * sum(pmf[flips:])) for flips in range(1, 9))

    def summary(self) -> dict[str, Any]:
        """Return the fields as a JSON-compatible dictionary, with the keys of a plan file."""
        values = {name: getattr(self, field) for name, field in self.OPTIONS.items()}
        return values | {"fault_bits": list(self.bits)}

    def __str__(self) -> str:
        positions = f"bit{'s' * (len(self.bits) > 1)} {', '.join(map(str, self.bits))} of "
        return f"flips at rate {self.rate:g} in {'' if self.bits == ALL_BITS else positions}the {self.target}"
