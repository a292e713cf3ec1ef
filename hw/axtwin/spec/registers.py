"""The AXI4-Lite register map."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from axtwin.spec.config import Config

IDENTITY = int.from_bytes(b"AXTW", "big")
VERSION = 3
ADDRESS_BITS = 8
PAGE_BITS = 12


class Control(enum.IntFlag):
    RESUME = 1
    CLEAR_COUNTERS = 2


class HaltCause(enum.IntFlag):
    BAD_INSTRUCTION = 1
    TRUNCATED = 2
    OUT_OF_WINDOW = 4
    BUS_ERROR = 8
    OVERFLOW = 16


HALT_DESCRIPTIONS = {
    HaltCause.BAD_INSTRUCTION: "an instruction had a wrong checksum, an unknown opcode or an invalid size",
    HaltCause.TRUNCATED: "an input packet ended inside an instruction or its data",
    HaltCause.OUT_OF_WINDOW: "an instruction accessed an address outside the DRAM window",
    HaltCause.BUS_ERROR: "DRAM returned an error response",
    HaltCause.OVERFLOW: "a neuron's statistics overflowed",
}

COUNTERS = {
    "cycles": "cycles from the first input beat to the latest output beat",
    "instructions": "instructions started",
    "array_busy": "cycles in which a vector entered the array",
    "weights_stall": "cycles that the array waited for a weight tile",
    "results_stall": "cycles that the array waited for the rescalers",
    "pipeline_stall": "cycles at the start and end of a layer, in which the array had no block",
    "transfer_stall": "cycles in which no layer ran and activations moved",
    "input_stall": "cycles in which no layer ran and the rest of a packet was awaited",
    "statistics_stall": "cycles that the rescalers waited for DRAM",
    "output_stall": "cycles that an output beat waited to be accepted",
}

CONFIG_REGISTERS = list(Config.for_array().to_registers())


@dataclass(frozen=True)
class Register:
    offset: int
    word_count: int  # 32-bit words, least significant first
    access: str
    description: str


def _assign_offsets(*rows: tuple[str, int, str, str]) -> dict[str, Register]:
    registers = {}
    offset = 0
    for name, words, access, description in rows:
        registers[name] = Register(offset, words, access, description)
        offset += 4 * words
    return registers


REGISTERS = _assign_offsets(
    ("identity", 1, "r", f"{IDENTITY:#010x}"),
    ("version", 1, "r", f"interface version: {VERSION}"),
    ("control", 1, "w", "bit 0 clears the faults and resumes, once halted; bit 1 clears the counters"),
    ("faults", 1, "r", "the causes of a halt"),
    ("busy", 1, "r", "1 while an instruction or its statistics are in progress"),
    ("dram_base", 1, "rw", "bus address of the DRAM window; its low 12 bits are zero"),
    ("dram_size", 1, "rw", "bytes in the DRAM window; its low 12 bits are zero"),
    *(
        (name, 1, "r", f"`Config.{name}`")
        for name in CONFIG_REGISTERS
        if name not in ("pe", "circuit", "operands")
    ),
    ("pe", 1, "r", "the approximate PEs: 0 mask, 1 table, 2 fixed"),
    ("circuit", 2, "r", "a digest of a fixed PE's products"),
    *((name, 2, "r", description) for name, description in COUNTERS.items()),
    ("operands", 1, "r", "a fixed PE's operands, coded as in an instruction"),
)
