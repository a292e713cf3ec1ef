"""The design of the `pe` bench, and the expected products of an approximate PE."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from amaranth.hdl import Cat, Module
from amaranth.lib.wiring import In, Out
from numpy.typing import NDArray

from axtwin.gateware.array import SystolicArray
from axtwin.gateware.primitives import Component, add_delay_line
from axtwin.gateware.types import Arithmetic
from axtwin.multipliers import Multiplier
from axtwin.multipliers.multiplier import BYTE_VALUES
from axtwin.spec.config import Config

COPIES = 16


class PePairs(Component):
    """`COPIES` PEs for each lane, each with its own weight, that share one activation.

    They are the first row of the smallest possible arrays, because the array clears dropped operand bits and
    takes magnitudes. A second row has zero weights.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            arithmetic=In(Arithmetic),
            zero_point=In(8),
            weights=In(8 * COPIES),
            load=In(1),
            write=In(1),
            word=In(range(config.table_row_beats)),
            products=In(config.bus_bits * COPIES),
            swap=In(1),
            activation=In(8),
            sums=Out(32 * config.lanes * COPIES),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        size = config.pes_per_dsp
        for index in range(COPIES // size):
            m.submodules[f"pair_{index}"] = array = SystolicArray(config, size)
            write = array.products.payload[0]
            m.d.comb += [
                array.arithmetic.eq(self.arithmetic),
                array.input_zero_point.eq(self.zero_point),
                array.weight_zero_point.eq(self.zero_point),
                array.weights.payload.eq(self.weights.word_select(index, 8 * size)),
                array.weights.valid.eq(self.load),
                array.products.valid.eq(self.write),
                write.word.eq(self.word),
                write.products.eq(self.products.word_select(index, config.bus_bits)),
                array.swap.eq(self.swap),
                array.vector.eq(self.activation.replicate(config.lanes)),
            ]
            sums = Cat(add_delay_line(m, total, size - 1 - column) for column, total in enumerate(array.sums))
            m.d.comb += self.sums.word_select(index, len(sums)).eq(sums)
        return m


def compute_pe_table(
    multiplier: Multiplier, input_zero_point: int, weight_zero_point: int, config: Config
) -> NDArray[np.int32]:
    """Return the PE's products by activation and weight.

    With magnitudes, it also subtracts `zw·(a − za)`, and needs an exact multiplier to add `za·w`.
    """
    if multiplier.operands == "magnitude" and not config.exact_multipliers:
        products = compute_pe_table(
            multiplier, input_zero_point, weight_zero_point, replace(config, exact_multipliers=True)
        )
        return np.asarray(products - input_zero_point * BYTE_VALUES, np.int32)
    table = multiplier.compute_table(input_zero_point, weight_zero_point)
    if multiplier.operands != "magnitude" or multiplier.rows == b"\xff" * 8:
        return table
    return np.asarray(table - weight_zero_point * (BYTE_VALUES[:, None] - input_zero_point), np.int32)


def get_table_indices(
    multiplier: Multiplier, values: NDArray[np.int8], zero_point: int, offset: int
) -> NDArray[np.intp]:
    """Return where `encode_product_table` has the operands `values`. `offset` is 128 for weights, else 0."""
    indices = values.astype(np.intp)
    return np.asarray(
        abs(indices - zero_point) if multiplier.operands == "magnitude" else (indices + offset) % 256
    )
