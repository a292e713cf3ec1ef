"""Print docs/interface.md from `axtwin.spec`."""

from __future__ import annotations

from collections.abc import Iterable

from axtwin.spec.fields import WordLayout
from axtwin.spec.instructions import CHECKSUM, INSTRUCTION, INSTRUCTION_BYTES, MAX_RECORD_IMAGES, RECORD
from axtwin.spec.registers import HALT_DESCRIPTIONS, REGISTERS


def format_table(headers: str, rows: Iterable[tuple[object, ...]]) -> str:
    titles = headers.split()
    return "\n".join(
        "| " + " | ".join(map(str, row)) + " |" for row in (titles, ["---"] * len(titles), *rows)
    )


def format_fields(layout: WordLayout) -> str:
    rows = []
    for field in layout:
        low = layout.offsets[field.name]
        note = " (signed)" if field.signed else " (not 0)" if field.is_count else ""
        rows.append((f"{low + field.bits - 1}:{low}", f"`{field.name}`", field.description + note))
    return format_table("bits field meaning", rows)


def render_page() -> str:
    registers = [
        (f"{r.offset:#04x}", f"`{name}`", 32 * r.word_count, r.access, r.description)
        for name, r in REGISTERS.items()
    ]
    faults = [
        (fault.bit_length() - 1, f"`{fault.name}`", meaning) for fault, meaning in HALT_DESCRIPTIONS.items()
    ]
    return f"""# Registers and instructions

`make docs` writes this page from `hw/axtwin/spec/`.
[The accelerator](accelerator.md) describes the architecture.

## Registers

{format_table("offset register bits access meaning", registers)}

A 64-bit counter has its low word first. While it runs, read high, low, high,
and repeat if the high words differ.

## Faults

{format_table("bit fault meaning", faults)}

## Instructions

An instruction is {INSTRUCTION_BYTES} bytes, little-endian.
Its last 32-bit word makes the XOR of all its words {CHECKSUM:#010x}.
RECEIVE is followed by `length` bytes, padded to a whole beat.
SEND returns one byte per cell for each lane, golden then shadow, padded likewise.
LOAD and STORE move cells in that form from and to DRAM, once all earlier statistics are written.
The fields from `images` on apply only to LAYER.

{format_fields(INSTRUCTION)}

## Statistics records

A neuron has one 64-bit record in DRAM, which cannot overflow within {MAX_RECORD_IMAGES:,} images.

{format_fields(RECORD)}
"""


if __name__ == "__main__":
    print(render_page(), end="")
