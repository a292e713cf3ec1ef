"""Packets that read back every layer's output, and the layout of their replies."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.compiler.program import PacketStep, Program, Template, fill_template
from axtwin.multipliers import Multiplier
from axtwin.network import Layer, Plan
from axtwin.spec.config import round_up


class ProbeSegment(NamedTuple):
    layer: Layer
    image: int
    cells: range  # of that image's output
    offset: int  # in the reply


@dataclass
class Probe:
    parts: list[bytes] = field(default_factory=list)
    segments: list[ProbeSegment] = field(default_factory=list)
    reply_bytes: int = 0


def iter_probes(
    program: Program, images: NDArray[np.int8], plan: Plan, tables: Mapping[Multiplier, int], first_image: int
) -> Iterator[Probe]:
    """Yield probes with a normal run's groups and addresses, so a faulty cell corrupts the same values."""
    lanes = program.config.lanes
    max_cells = program.max_part_bytes // lanes
    table_loads = program.plan_table_loads(plan)
    probe = Probe()
    pending = Template()  # buffered, because a packet must end with a SEND
    for step in program.iter_steps(len(images)):
        if step.operation is not program.schedule.output:
            pending += program.encode_step(step, plan, None, True, tables, table_loads)
        tap = program.schedule.taps.get(step.operation)
        if tap is None or tap.layer is None:
            continue
        for group_index, image in enumerate(step.group):
            for start in range(0, len(tap.cells), max_cells):
                cells = tap.cells[start : start + max_cells]
                size = round_up(lanes * len(cells), program.config.bus_bytes)
                if probe.reply_bytes + size > program.max_part_bytes:
                    yield probe
                    probe = Probe()
                send = replace(tap, cells=cells, address=tap.address + group_index * len(tap.cells) + start)
                pending += program.encode_step(
                    PacketStep(send, range(1)), plan, None, True, tables, table_loads
                )
                probe.parts += fill_template(pending, images, first_image)
                probe.segments.append(ProbeSegment(tap.layer, image, cells, probe.reply_bytes))
                probe.reply_bytes += size
                pending.clear()
    if probe.segments:
        yield probe
