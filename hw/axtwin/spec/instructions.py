"""The instructions on the input stream, and the statistics records in DRAM."""

from __future__ import annotations

import enum
import operator
import struct
from functools import reduce

from axtwin.spec.config import CELL_ADDRESS_BITS, round_up
from axtwin.spec.fields import BitField, WordLayout


class Opcode(enum.IntEnum):
    RECEIVE = 1
    LAYER = 2
    SEND = 3
    LOAD = 4
    STORE = 5


class Function(enum.IntEnum):
    """The rescaler's input. ADD and MULTIPLY look up each of the sum's two low bytes in a separate table.

    With either, the result registers move the first pass's sum to the upper of those bytes.
    """

    SUM = 0
    ADD = 1
    MULTIPLY = 2


LOW_COLUMNS = 5  # the widest triangle of partial products that an approximate PE can drop

_SPAN_BITS = CELL_ADDRESS_BITS + 1
OFFSET_BITS = CELL_ADDRESS_BITS + 3

ARITHMETIC = WordLayout(
    BitField("activation_drop", 8, "activation bits that the shadow lane clears"),
    BitField("weight_drop", 8, "weight bits that the shadow lane clears"),
    BitField("column_drop", LOW_COLUMNS, "bit k omits the partial products a_i · w_j with i + j = k"),
    BitField("suppress", 16, "product bits that the bit suppressor clears"),
    BitField("use_circuit", 1, "table and fixed PEs use the circuit's product instead of the exact one"),
    BitField("operands", 2, "the circuit's operands: 0 signed, 1 offset, 2 sign-magnitude, 3 magnitude"),
)

INSTRUCTION = WordLayout(
    BitField("opcode", 4, "1 RECEIVE, 2 LAYER, 3 SEND, 4 LOAD, 5 STORE"),
    BitField("last", 1, "SEND: wait until all earlier work is done, and end the packet"),
    BitField("overlaps", 1, "start while the LAYER before it runs; not for LAYER"),
    BitField("length", _SPAN_BITS, "cells to move; not for LAYER"),
    BitField("source", CELL_ADDRESS_BITS, "LAYER, SEND, STORE: first cell to read"),
    BitField("target", CELL_ADDRESS_BITS, "LAYER, RECEIVE, LOAD: first cell to write"),
    BitField(
        "dram", 24, "DRAM offset of the cells, or of a LAYER's parameters and weights, in units of 256 bytes"
    ),
    BitField("images", 9, "images that share each weight tile", is_count=True),
    BitField("source_plane", CELL_ADDRESS_BITS, "cells from one input image to the next"),
    BitField("passes", 2, "passes over each window; those after the first are exact", is_count=True),
    BitField("second_source", CELL_ADDRESS_BITS, "`source` for the later passes"),
    BitField("second_plane", CELL_ADDRESS_BITS, "`source_plane` for the later passes"),
    BitField("end_y", _SPAN_BITS, "a window row is padding unless its offset is in [0, `end_y`)"),
    BitField("end_x", _SPAN_BITS, "a cell is padding unless its offset in its row is in [0, `end_x`)"),
    BitField(
        "start_y", _SPAN_BITS + 1, "cells from the image's start to the first window's top row", signed=True
    ),
    BitField("start_x", _SPAN_BITS + 1, "cells from a row's start to its first window", signed=True),
    BitField("step_y", _SPAN_BITS + 1, "cells between rows of windows", signed=True),
    BitField("step_x", _SPAN_BITS + 1, "cells between windows in a row", signed=True),
    BitField("taps_y", 16, "rows of a window", is_count=True),
    BitField("taps_x", 16, "runs in a window's row", is_count=True),
    BitField("tap_step_y", _SPAN_BITS, "cells between a window's rows"),
    BitField("tap_step_x", _SPAN_BITS + 1, "cells between the runs of a row", signed=True),
    BitField(
        "run", _SPAN_BITS, "contiguous cells in a run, which enter the array N at a time", is_count=True
    ),
    BitField(
        "tile_step", _SPAN_BITS + 1, "input offset in cells between tiles of N output channels", signed=True
    ),
    BitField("diagonal", 1, "only the PEs on the diagonal hold weights"),
    BitField("reuses_weights", 1, "all of a block's tiles are equal, so only the first is loaded"),
    BitField("last_reads", 4, "a sliding window's width minus 1; 0 if the window does not slide"),
    BitField("step_reads", 4, "pixels read between one sliding window's first pixel and the next one's"),
    BitField("line_delay", 7, "the line buffers' delay, if one tile holds a 3×3 sliding window; otherwise 0"),
    BitField("step_lines", 2, "with `line_delay`, the vertical stride minus 1"),
    BitField("continues", 1, "add to the sums that an earlier LAYER left in the result registers"),
    BitField("first_position", 8, "the first image's position in the result registers"),
    BitField("padding", 8, "the value outside the image", signed=True),
    BitField("row_pixels", _SPAN_BITS, "output pixels in a row", is_count=True),
    BitField("pixels", _SPAN_BITS, "output pixels in an image", is_count=True),
    BitField("block_pixels", 9, "output pixels that share each weight tile", is_count=True),
    BitField("channels", 12, "output channels", is_count=True),
    BitField("target_plane", _SPAN_BITS, "cells from one output image to the next"),
    BitField("target_row", _SPAN_BITS, "cells from one output row to the next"),
    BitField("target_pixel", _SPAN_BITS, "cells from one output pixel to the next"),
    BitField("maximum", 1, "take the maximum of a window's sums instead of their total"),
    BitField("function", 2, "rescale 0 the sum, 1 the sum of two table entries, 2 their product"),
    BitField("rounds_twice", 1, "round twice when rescaling, as a convolution does"),
    BitField("zero_point", 8, "output zero point", signed=True),
    BitField("low", 8, "minimum output", signed=True),
    BitField("high", 8, "maximum output", signed=True),
    *ARITHMETIC,
    BitField("output_drop", 7, "low bits of each output that the shadow lane clears"),
    BitField("fault_bits", 8, "bits of each byte that the fault injector may flip; 0 injects nothing"),
    BitField("flip_weights", 1, "flip the weights, reloaded for each image, instead of the outputs"),
    BitField("fault_key", 64, "the random generator's key, first word in the low bits"),
    BitField("fault_thresholds", 256, "a random value below 32-bit word k flips more than k bits"),
    BitField("fault_image", 32, "index of the first image"),
    BitField("fault_element", 32, "index of the first weight, or index of the first output minus `target`"),
    BitField("fault_step", _SPAN_BITS, "index stride between consecutive weights of a channel"),
    BitField("table", 24, "DRAM offset of the product table, in units of 256 bytes"),
    BitField("first_table_row", 8, "the first row of the product table to load"),
    BitField("table_rows", 9, "rows of the product table to load; the others keep their contents"),
    BitField("lookup_tables", 5, "pairs of tables for `function`: one for all rescalers, or one for each"),
    BitField("parameter_beats", 13, "beats of look-up tables and channel parameters", is_count=True),
    BitField("pass_tiles", 20, "weight tiles in one pass", is_count=True),
    BitField("tile_beats", 24, "beats of weights for N output channels", is_count=True),
    BitField("statistics", 24, "DRAM offset of the records, in units of 256 bytes"),
    BitField("statistics_beats", 24, "beats of records; 0 disables statistics"),
    BitField("accumulate", 1, "add to the records in DRAM instead of replacing them"),
    BitField(
        "weight_zero_point", 8, "for magnitude operands; the input's zero point is `padding`", signed=True
    ),
)

# An instruction ends in a 32-bit word that makes the XOR of all its words equal CHECKSUM.
INSTRUCTION_BYTES = round_up(INSTRUCTION.bits + 32, 128) // 8
CHECKSUM = 0xA7C3_5E19

RECORD = WordLayout(
    BitField("total", 23, "sum of absolute errors"),
    BitField("largest", 8, "maximum absolute error"),
    BitField("wrong", 15, "images on which the lanes differ"),
    BitField("flipped", 18, "bits that differ"),
)
MAX_RECORD_IMAGES = min(
    RECORD["total"].max_value // 255, RECORD["wrong"].max_value, RECORD["flipped"].max_value // 8
)


def encode_instruction(word: int) -> bytes:
    """Serialise the packed fields in `word` and append the checksum word."""
    body = word.to_bytes(INSTRUCTION_BYTES - 4, "little")
    return body + struct.pack(
        "<I", reduce(operator.xor, struct.unpack(f"<{len(body) // 4}I", body), CHECKSUM)
    )


def set_last_flag(instruction: bytes) -> bytes:
    """Return the encoded SEND `instruction` with `last` set, so that it ends its packet."""
    return encode_instruction(int.from_bytes(instruction[:-4], "little") | INSTRUCTION.pack(last=1))
