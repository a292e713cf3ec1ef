from __future__ import annotations

from typing import Any

import cocotb
import numpy as np
from numpy.typing import NDArray

from axtwin.gateware.error_detector import ErrorDetector
from axtwin.golden.arithmetic import compare_lanes
from axtwin.spec.instructions import RECORD
from axtwin.verification.ports import (
    Dut,
    collect_payloads,
    create_rng,
    pack_array,
    run_cycles,
    start_and_reset,
    timed_test,
    wait_until,
)
from axtwin.verification.random_networks import draw_int8_array, draw_integer
from axtwin.verification.settings import load_bench_config


def pack_records(golden: NDArray[Any], shadow: NDArray[Any]) -> list[int]:
    """Return the golden model's statistics of [image, neuron] outputs, packed as in DRAM."""
    by_neuron = np.transpose(compare_lanes(golden, shadow)).tolist()
    return [
        RECORD.pack(**{field.name: value for field, value in zip(RECORD, row, strict=True)})
        for row in by_neuron
    ]


@timed_test
@cocotb.parametrize(max_images=[1, 6])
async def equals_golden_and_loses_nothing_under_back_pressure(dut: Dut, max_images: int) -> None:
    rng = create_rng()
    neuron_count = load_bench_config().rescalers
    groups = [draw_int8_array(rng, draw_integer(rng, 1, max_images), neuron_count, 2) for _ in range(300)]
    for group in groups[::3]:
        group[0, :, 1] = group[0, :, 0]
    groups.append(np.broadcast_to(np.array([-128, 127], np.int8), (256, neuron_count, 2)))
    await start_and_reset(dut, input_valid=0, input_payload=0)
    records = collect_payloads(dut, "records", rng, stall_probability=0.8)

    # The maximum latency: each input arrives `slack` cycles after `has_capacity` was high for it.
    in_flight: list[int | None] = [None] * (ErrorDetector.slack - 1)
    was_full = False
    pending = [
        pack_array(cells) | (i == len(group) - 1) << 16 * neuron_count
        for group in groups
        for i, cells in enumerate(group)
    ]
    while pending or any(item is not None for item in in_flight):
        item = in_flight.pop(0)
        await run_cycles(dut, input_valid=item is not None, input_payload=item or 0)
        was_full |= not dut.has_capacity.value
        in_flight.append(pending.pop(0) if pending and dut.has_capacity.value else None)
    await run_cycles(dut, input_valid=0)
    await wait_until(dut, lambda: len(records) == len(groups))
    assert was_full
    assert records == [
        pack_array(np.array(pack_records(group[..., 0], group[..., 1]), np.uint64)) for group in groups
    ]
