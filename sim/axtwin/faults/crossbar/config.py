"""The parameters of a ReRAM crossbar, and the mapping of weights to cells (ReConFI's equations 3 and 4)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError


def _is_integer_in(value: object, minimum: int, maximum: int) -> bool:
    return isinstance(value, int | np.integer) and minimum <= int(value) <= maximum


@dataclass(frozen=True)
class CrossbarConfig:
    conductance: tuple[float, float] = (1e-6, 1e-4)  # minimum and maximum, in siemens
    levels: int | None = None  # programmable conductances of a cell; None is continuous
    tile: tuple[int, int] = (128, 128)  # rows and columns
    voltage: float = 0.3  # of the maximum input
    variation: float = 0.0  # the standard deviation of a conductance's logarithm
    dac_bits: int | None = None
    adc_bits: int | None = None
    adc_range: float | None = None  # amperes; None is the maximum current of each tile's weights

    def __post_init__(self) -> None:
        if len(self.conductance) != 2 or not 0 <= self.conductance[0] < self.conductance[1] < 1:
            raise AxtwinError(
                "`conductance` must be the minimum and the maximum in siemens, such as 1e-6,1e-4, which are "
                f"below 1, unlike resistances; got {self.conductance}"
            )
        if self.levels is not None and not _is_integer_in(self.levels, 2, 2**24):
            raise AxtwinError(f"`levels` must be an integer from 2 to 2²⁴, got {self.levels}")
        if len(self.tile) != 2 or not all(_is_integer_in(side, 1, 2**31) for side in self.tile):
            raise AxtwinError(f"`tile` must be a row count and a column count of at least 1, got {self.tile}")
        if not 0 < self.voltage < math.inf:
            raise AxtwinError(f"`voltage` must be positive and finite, got {self.voltage}")
        if not 0 <= self.variation <= 1:
            raise AxtwinError(f"`cell_variation` must be in [0, 1], got {self.variation}")
        for name, bits in (("dac_bits", self.dac_bits), ("adc_bits", self.adc_bits)):
            if bits is not None and not _is_integer_in(bits, 2, 24):
                raise AxtwinError(f"`{name}` must be an integer from 2 to 24, counting the sign, got {bits}")
        if self.adc_range is not None and not (0 < self.adc_range < math.inf and self.adc_bits is not None):
            raise AxtwinError(f"`adc_range` must be positive and goes with `adc_bits`, got {self.adc_range}")

    @property
    def has_converters(self) -> bool:
        return bool(self.dac_bits or self.adc_bits)

    @property
    def conductance_range(self) -> float:
        return self.conductance[1] - self.conductance[0]

    def to_conductances(self, values: NDArray[Any], max_magnitude: float) -> NDArray[np.float64]:
        """Return [positive or negative crossbar, …]. `max_magnitude` maps to the maximum conductance."""
        fractions = values.astype(np.float64) / (max_magnitude or 1)
        if self.levels:
            fractions = np.rint(fractions * (self.levels - 1)) / (self.levels - 1)
        pairs = np.maximum([fractions, -fractions], 0)
        return np.asarray(self.conductance[0] + self.conductance_range * pairs)

    def to_values(self, conductances: NDArray[np.float64], max_magnitude: float) -> NDArray[np.float32]:
        """Return the values that differential pairs of cells represent."""
        scale = max_magnitude / self.conductance_range
        return np.asarray((conductances[0] - conductances[1]) * scale, np.float32)
