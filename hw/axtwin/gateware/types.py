"""Layouts of the payloads that pass between blocks."""

from __future__ import annotations

from amaranth.hdl import Cat, Value, signed, unsigned
from amaranth.lib import data, wiring

from axtwin.spec.config import BURST_BEATS, CELL_ADDRESS_BITS, DRAM_ALIGNMENT, LANES, Config
from axtwin.spec.fields import WordLayout
from axtwin.spec.instructions import ARITHMETIC, INSTRUCTION, RECORD


def make_word_layout(word: WordLayout) -> data.StructLayout:
    return data.StructLayout(
        {field.name: (signed if field.signed else unsigned)(field.bits) for field in word}
    )


Instruction = make_word_layout(INSTRUCTION)
Arithmetic = make_word_layout(ARITHMETIC)
Record = make_word_layout(RECORD)


def make_lane_layout(bits: int, lanes: int) -> data.StructLayout:
    """Return the layout of one signed value of `bits` in each lane."""
    return data.StructLayout(dict.fromkeys(LANES[-lanes:], signed(bits)))


SignMagnitude = data.StructLayout({"magnitude": 8, "negative": 1})

Parameters = data.StructLayout(
    {"bias": signed(32), "multiplier": 31, "_unused": 1, "shift_less_one": 6, "_spare": 2}
)

# One entry of both look-up tables. Those of rescaler 0 are written to every rescaler.
LookupEntries = data.StructLayout({"entries": data.ArrayLayout(signed(32), 2), "index": 8, "rescaler": 4})

# A range of output pixels of one channel tile, for every image of the instruction. With `flip_weights`, a
# block is issued once for each image, and `more_images` marks all but the last.
Block = data.StructLayout({"pixels": 9, "channels": 6, "ends_tile": 1, "ends_layer": 1, "more_images": 1})

# The first of the outputs in the rescalers: its image index, and its address in the first image.
OutputIndex = data.StructLayout({"image": 9, "address": CELL_ADDRESS_BITS})

# The result registers' command for one vector's sums.
Step = data.StructLayout({"valid": 1, "position": 8, "first": 1, "last": 1, "ends_block": 1})

# DRAM is addressed in bursts from the window's base. The extra top bits prevent a sum from wrapping.
BURST_ADDRESS_BITS = 27
Transfer = data.StructLayout({"address": BURST_ADDRESS_BITS, "beats": 24})


def count_unit_bursts(config: Config) -> int:
    """Count the bursts in `DRAM_ALIGNMENT` bytes, the unit in which instructions address DRAM."""
    return DRAM_ALIGNMENT // (BURST_BEATS * config.bus_bytes)


def make_cells_layout(count: int, lanes: int) -> data.ArrayLayout:
    return data.ArrayLayout(make_lane_layout(8, lanes), count)


def make_sums_layout(lanes: int) -> data.StructLayout:
    return make_lane_layout(32, lanes)


def make_write_layout(config: Config) -> data.StructLayout:
    """Return the layout of a write of the first `count` of `cells`, from `address`; 0 is idle."""
    max_cells = config.bus_bytes
    return data.StructLayout(
        {
            "address": range(config.activation_cells),
            "count": range(max_cells + 1),
            "cells": make_cells_layout(max_cells, config.lanes),
        }
    )


def make_flips_layout(count: int) -> data.ArrayLayout:
    return data.ArrayLayout(8, count)


def make_row_layout(size: int) -> data.StructLayout:
    """Return the layout of a tile's row of `size` weights.

    The shadow lane XORs `weights` with `flips`. `exact` disables its approximation.
    """
    return data.StructLayout(
        {"weights": data.ArrayLayout(signed(8), size), "exact": 1, "flips": make_flips_layout(size)}
    )


def to_sign_magnitude(value: Value, zero_point: Value) -> data.View:
    """Return the sign and magnitude of `value − zero_point`, for int8 operands."""
    difference = value - zero_point
    return data.View(SignMagnitude, Cat(abs(difference)[:8], difference[-1]))


def apply_weight_flips(row: data.View) -> data.View:
    return data.View(row.weights.shape(), row.weights.as_value() ^ row.flips.as_value())


def make_table_layout(config: Config, size: int) -> data.ArrayLayout:
    """Return the layout of one word of products for each of the `size` table PEs in a row."""
    word = data.StructLayout({"word": range(config.table_row_beats), "products": config.bus_bits})
    return data.ArrayLayout(word, size)


def make_flow(payload: object) -> wiring.Signature:
    """Return the signature of a stream without back-pressure.

    It has no `ready`, because Amaranth cannot export a component with a constant port.
    """
    return wiring.Signature({"payload": wiring.Out(payload), "valid": wiring.Out(1)})
