"""The convolution kernel: a tile of output positions by output channels, summed and rescaled in registers.

`window_starts` holds the offset of each position's window and `step_offsets` the offset of each step within a
window, so stride, dilation, groups and multiplier terms all reduce to addressing.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from axtwin.emulator.kernel_cache import cached_njit
from axtwin.emulator.products import ProductEmitter, ProductMode
from axtwin.emulator.vectors import ACCUMULATORS, I8, I32, I64, LANES, VectorBuilder, unpack_arguments

MAX_TILE_POSITIONS = 10  # each needs an address register, and 12 cause spills
_BLOCK_POSITIONS = 192  # positions whose windows stay in cache while all channel tiles are computed

# Rows of `parameters`. Each vector of channels has LANES int64 values in each row.
BIAS, WEIGHT_ZERO_POINT, MULTIPLIER, SHIFT, ROUND_POSITIVE, ROUND_NEGATIVE, PARAMETER_ROWS = range(7)
# Entries of `settings`.
LOW, HIGH, ZERO_POINT, OUTPUT_MASK, CHANNELS, PITCH, SETTING_COUNT = range(7)


class _KernelArrays(NamedTuple):
    """The kernel's arrays. The last tile reads up to MAX_TILE_POSITIONS entries past the last position."""

    source: Any  # bytes
    window_starts: Any
    step_offsets: Any
    weights: Any  # [tile, byte]
    parameters: Any
    settings: Any
    table: Any  # bytes, for the modes that look products up
    window_sums: Any  # int32 by position; empty unless the weights have a zero point
    output: Any


class _TileEmitter:
    """Emits the IR before and after a tile's product loop."""

    def __init__(self, builder: Any, positions: int, vectors: int, parameters: Any):
        self.builder = builder
        self.ops = VectorBuilder(builder)
        self.parameters = parameters
        self.sums = [
            [cgutils.alloca_once(builder, ir.VectorType(I32, LANES)) for _ in range(vectors)]
            for _ in range(positions)
        ]

    def load_parameter(self, vector: int, row: int, element: Any = I64) -> Any:
        values = self.ops.load_vector(self.parameters, (vector * PARAMETER_ROWS + row) * LANES, I64)
        return self.builder.trunc(values, ir.VectorType(element, LANES))

    def initialise_sums(self, window_sums: Any, has_window_sums: Any) -> None:
        """Set each sum to its bias minus the weight zero point times its window sum."""
        builder = self.builder
        ops = self.ops
        for sums in self.sums:
            for vector, total in enumerate(sums):
                builder.store(self.load_parameter(vector, BIAS, I32), total)
        with builder.if_then(has_window_sums, likely=False):
            for position, sums in enumerate(self.sums):
                negated_sum = ops.splat(builder.neg(ops.load_element(window_sums, position)))
                for vector, total in enumerate(sums):
                    zero_points = self.load_parameter(vector, WEIGHT_ZERO_POINT, I32)
                    ops.add_to(total, builder.mul(zero_points, negated_sum))

    def store_outputs(self, settings: Any, output: Any, positions: Any, channels: Any) -> None:
        """Rescale and store the sums of the first `positions` positions and `channels` channels."""
        builder = self.builder
        ops = self.ops
        int64_vector = ir.VectorType(I64, LANES)
        int8_vector = ir.VectorType(I8, LANES)
        low, high = (ops.splat(ops.load_element(settings, limit)) for limit in (LOW, HIGH))
        zero_point = ops.splat(builder.trunc(ops.load_element(settings, ZERO_POINT), I8))
        output_mask = ops.splat(builder.trunc(ops.load_element(settings, OUTPUT_MASK), I8))
        pitch = ops.load_element(settings, PITCH)
        for vector in range(len(self.sums[0])):
            shift, positive_rounding, negative_rounding = (
                self.load_parameter(vector, row) for row in (SHIFT, ROUND_POSITIVE, ROUND_NEGATIVE)
            )
            # Sign-extending from 32 bits lets LLVM use one 32×32-bit multiply instead of a 64-bit one.
            multiplier = builder.sext(self.load_parameter(vector, MULTIPLIER, I32), int64_vector)
            for position, sums in enumerate(self.sums):
                with builder.if_then(builder.icmp_signed(">", positions, I64(position)), likely=True):
                    total = builder.sext(builder.load(sums[vector]), int64_vector)
                    is_negative = builder.icmp_signed("<", total, ops.make_constant(I64, 0))
                    rounding = builder.select(is_negative, negative_rounding, positive_rounding)
                    scaled = builder.ashr(builder.add(builder.mul(total, multiplier), rounding), shift)
                    values = builder.add(builder.trunc(ops.clamp(scaled, low, high), int8_vector), zero_point)
                    offset = builder.add(builder.mul(pitch, I64(position)), I64(vector * LANES))
                    address = ops.get_address(output, offset)
                    values = builder.and_(values, output_mask)
                    ops.store_prefix(values, address, builder.sub(channels, I64(vector * LANES)))


def _count_tile_positions(mode: int, vectors: int) -> int:
    # PERMUTE also holds a table in registers.
    return min(MAX_TILE_POSITIONS, (16 if mode == ProductMode.PERMUTE else ACCUMULATORS) // vectors)


@intrinsic(prefer_literal=True)
def _compute_tile(
    typing_context: Any, mode: Any, vectors: Any, arrays: Any, position: Any, positions: Any, tile: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: list[Any]) -> None:
        views = _KernelArrays(*unpack_arguments(context, builder, arrays, values[2]))
        data = _KernelArrays(*(view.data for view in views))
        position, positions, tile = values[3:]
        product_mode = ProductMode(mode.literal_value)
        vector_count = vectors.literal_value
        position_count = _count_tile_positions(product_mode, vector_count)
        ops = VectorBuilder(builder)

        first_channel = builder.mul(tile, I64(vector_count * LANES))
        parameters = ops.get_address(data.parameters, first_channel, PARAMETER_ROWS)
        emitter = _TileEmitter(builder, position_count, vector_count, parameters)
        has_window_sums = builder.icmp_signed("!=", views.window_sums.nitems, I64(0))
        emitter.initialise_sums(ops.get_address(data.window_sums, position), has_window_sums)

        source = ops.get_address(data.source, first_channel if product_mode.is_depthwise else 0)
        starts = ops.get_address(data.window_starts, position)
        windows = [ops.get_address(source, ops.load_element(starts, row)) for row in range(position_count)]
        tile_bytes = builder.extract_value(views.weights.shape, 1)
        weights = ops.get_address(data.weights, builder.mul(tile, tile_bytes))
        products = ProductEmitter(builder, emitter.sums, windows, data.step_offsets, weights, data.table)
        products.emit_loop(product_mode, views.step_offsets.nitems)

        output_offset = builder.mul(position, ops.load_element(data.settings, PITCH))
        output = ops.get_address(data.output, builder.add(output_offset, first_channel))
        channels = builder.sub(ops.load_element(data.settings, CHANNELS), first_channel)
        emitter.store_outputs(data.settings, output, builder.sub(positions, position), channels)

    return types.void(mode, vectors, arrays, types.int64, types.int64, types.int64), generate


@cache
def get_matrix_kernel(mode: ProductMode, vectors: int) -> Callable[..., None]:
    """Return a kernel that takes the position count and then the fields of `_KernelArrays`."""
    mode_value = int(mode)
    stride = _count_tile_positions(mode, vectors)
    block_positions = _BLOCK_POSITIONS // stride * stride

    def multiply(
        positions: int,
        source: Any,
        starts: Any,
        offsets: Any,
        weights: Any,
        parameters: Any,
        settings: Any,
        table: Any,
        window_sums: Any,
        output: Any,
    ) -> None:
        arrays = (source, starts, offsets, weights, parameters, settings, table, window_sums, output)
        for start in range(0, positions, block_positions):
            for tile in range(len(weights)):
                for position in range(start, min(start + block_positions, positions), stride):
                    _compute_tile(mode_value, vectors, arrays, position, positions, tile)

    # Each variant needs its own symbol name, since cached variants load into one process.
    multiply.__qualname__ = f"multiply_{mode.name.lower()}_{vectors}x{LANES}"
    kernel: Callable[..., None] = cached_njit(nogil=True)(multiply)
    return kernel
