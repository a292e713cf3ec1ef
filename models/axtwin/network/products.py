"""The product lookup tables of a multiplier in one layer."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.multipliers import Multiplier
from axtwin.network.layers import Convolution


class ProductTables(NamedTuple):
    """A layer's products as `table[activation, weight]`, for the lookup kernels."""

    tables: NDArray[np.int32]  # [table, activation, weight]
    indices: NDArray[np.intp]  # the table index of each output channel

    @classmethod
    def for_layer(cls, layer: Convolution, zero_point: int, multiplier: Multiplier) -> ProductTables:
        """Build one table, or one per distinct weight zero point with `magnitude` operands."""
        zero_points = np.zeros(len(layer.bias), np.int8)
        if multiplier.operands == "magnitude" and layer.weight_zero_points is not None:
            zero_points = layer.weight_zero_points
        distinct, indices = np.unique(zero_points, return_inverse=True)
        return cls(np.stack([multiplier.compute_table(zero_point, value) for value in distinct]), indices)

    @property
    def fits_words(self) -> bool:
        """Whether there is one table, and the range of each weight's products fits in 16 bits."""
        return len(self.tables) == 1 and bool(np.ptp(self.tables[0], axis=0).max() < 2**16)

    def pack_words(self) -> tuple[NDArray[np.uint16], NDArray[np.int32]]:
        """Return the table minus each weight's minimum product, and those minima, to add to the bias.

        Requires `fits_words`.
        """
        minima = self.tables[0].min(axis=0)
        return (self.tables[0] - minima).astype("<u2"), minima
