"""The inner loops of the matrix kernel, one for each way of computing products."""

from __future__ import annotations

import itertools
from enum import IntEnum
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from axtwin.emulator.vectors import I8, I16, I32, I64, LANES, VectorBuilder


class ProductMode(IntEnum):
    """The operation that one step of the inner loop performs for one output position."""

    BYTES = 0  # four int8 products in each lane
    WORDS = 1  # two int16 products in each lane
    ROWS = 2  # add a precomputed row: the products of one activation with the step's weights
    PERMUTE = 3  # load one activation's 256 products into registers, and select 64 by weight at once
    GATHER = 4  # gather each product from the table
    DEPTHWISE = 5  # each lane has its own activation
    DEPTHWISE_GATHER = 6

    @property
    def is_depthwise(self) -> bool:
        return self in (ProductMode.DEPTHWISE, ProductMode.DEPTHWISE_GATHER)


CELLS_PER_STEP = {ProductMode.BYTES: 4, ProductMode.WORDS: 2}  # 1 in the other modes
PERMUTE_LANES = 64
_MAX_BYTES_PER_SUM = 256  # bytes that a 16-bit sum can accumulate without overflow


class ProductEmitter:
    """Emits the IR that accumulates products in `sums`, which is [position][vector of channels]."""

    def __init__(
        self, builder: Any, sums: list[list[Any]], windows: list[Any], offsets: Any, weights: Any, table: Any
    ):
        self.builder = builder
        self.ops = VectorBuilder(builder)
        self.sums = sums
        self.windows = windows
        self.offsets = offsets
        self.weights = weights
        self.table = table
        self.channels = LANES * len(sums[0])

    def emit_loop(self, mode: ProductMode, steps: Any) -> None:
        if mode == ProductMode.PERMUTE:
            self._emit_permute_loop(steps)
            return
        with cgutils.for_range(self.builder, steps) as loop:
            if mode == ProductMode.ROWS:
                self._emit_row_step(loop.index)
            else:
                self._emit_multiply_step(mode, loop.index)

    def _locate_cells(self, step: Any) -> list[Any]:
        """Return the address of each position's activations for `step`."""
        offset = self.ops.load_element(self.offsets, step)
        return [self.ops.get_address(window, offset) for window in self.windows]

    def _locate_weights(self, step: Any, bytes_per_channel: int) -> Any:
        return self.ops.get_address(self.weights, step, self.channels * bytes_per_channel)

    def _locate_row(self, cell: Any, rows: Any, row_bytes: int) -> Any:
        """Return the address of the row of `rows` that the activation at `cell` selects."""
        return self.ops.get_address(rows, self.builder.zext(self.ops.load(cell, I8), I64), row_bytes)

    def _emit_multiply_step(self, mode: ProductMode, step: Any) -> None:
        builder = self.builder
        ops = self.ops
        row = self._locate_weights(step, 4)
        columns = [ops.load_vector(row, 4 * channel, I32) for channel in range(0, self.channels, LANES)]
        for sums, cell in zip(self.sums, self._locate_cells(step), strict=True):
            for vector, (total, weights) in enumerate(zip(sums, columns, strict=True)):
                if mode.is_depthwise:
                    activations = builder.sext(ops.load_vector(cell, vector * LANES, I8), weights.type)
                elif mode == ProductMode.GATHER:
                    activations = ops.splat(builder.sext(ops.load(cell, I8), I32))
                else:
                    activations = ops.splat(ops.load(cell, I32))
                builder.store(self._multiply_add(mode, builder.load(total), activations, weights), total)

    def _multiply_add(self, mode: ProductMode, total: Any, activations: Any, weights: Any) -> Any:
        ops = self.ops
        if mode == ProductMode.BYTES:
            return ops.add_byte_dot(total, activations, weights)
        if mode in (ProductMode.GATHER, ProductMode.DEPTHWISE_GATHER):
            shifted = self.builder.shl(activations, ops.make_constant(I32, 8))
            row = self.builder.and_(shifted, ops.make_constant(I32, 0xFFFF))
            return self.builder.add(total, ops.gather(self.table, self.builder.or_(row, weights)))
        return ops.add_word_dot(total, ops.cast_to_words(activations), ops.cast_to_words(weights))

    def _emit_row_step(self, step: Any) -> None:
        ops = self.ops
        rows = self._locate_weights(step, 2 * 256)
        for sums, cell in zip(self.sums, self._locate_cells(step), strict=True):
            row = self._locate_row(cell, rows, 2 * self.channels)
            for vector, total in enumerate(sums):
                ops.add_to(total, ops.widen_words(ops.load_vector(row, 2 * vector * LANES, I16)))

    def _emit_permute_loop(self, steps: Any) -> None:
        """Look up and sum the low and high bytes of the products separately, 256 steps at a time.

        A 16-bit lane holds the bytes of two channels. One accumulator sums the whole pair and another its
        upper byte, so the sum of the lower byte follows by subtraction.
        """
        builder = self.builder
        ops = self.ops
        word_vector = ir.VectorType(I16, PERMUTE_LANES // 2)
        byte_shift = word_vector(8)
        blocks = range(self.channels // PERMUTE_LANES)
        partial_sums = {
            key: [cgutils.alloca_once(builder, word_vector) for _ in range(2)]
            for key in itertools.product(range(len(self.sums)), blocks, range(2))
        }
        with cgutils.for_range_slice(builder, I64(0), steps, I64(_MAX_BYTES_PER_SUM)) as (start, _):
            for total in itertools.chain(*partial_sums.values()):
                builder.store(word_vector(None), total)
            end = builder.add(start, I64(_MAX_BYTES_PER_SUM))
            end = builder.select(builder.icmp_signed("<", end, steps), end, steps)
            with cgutils.for_range(builder, end, start) as loop:
                weights = self._locate_weights(loop.index, 1)
                indices = [
                    ops.load_vector(weights, block * PERMUTE_LANES, I8, PERMUTE_LANES) for block in blocks
                ]
                rows = [self._locate_row(cell, self.table, 512) for cell in self._locate_cells(loop.index)]
                for (position, block, byte), (pair_sums, upper_sums) in partial_sums.items():
                    products = ops.look_up_bytes(ops.get_address(rows[position], 256 * byte), indices[block])
                    pairs = builder.bitcast(products, word_vector)
                    ops.add_to(pair_sums, pairs)
                    ops.add_to(upper_sums, builder.lshr(pairs, byte_shift))
            for (position, block, byte), (pair_sums, upper_sums) in partial_sums.items():
                upper = builder.load(upper_sums)
                lower = builder.sub(builder.load(pair_sums), builder.shl(upper, byte_shift))
                for vector, half in enumerate(ops.split_halves(lower) + ops.split_halves(upper), 4 * block):
                    shifted = builder.shl(ops.widen_words(half), ops.make_constant(I32, 8 * byte))
                    ops.add_to(self.sums[position][vector], shifted)
