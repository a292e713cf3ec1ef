from __future__ import annotations

import cocotb
import numpy as np
from numpy.random import Generator

from axtwin.gateware.statistics import StatisticsJob
from axtwin.gateware.types import Transfer
from axtwin.spec.instructions import RECORD
from axtwin.verification.benches.error_detector import pack_records
from axtwin.verification.ports import (
    Dut,
    collect_payloads,
    count_pulses,
    create_rng,
    pack_array,
    pack_fields,
    run_cycles,
    send_payloads,
    start_and_reset,
    timed_test,
    wait_until,
)
from axtwin.verification.random_networks import draw_int8_array, draw_integer
from axtwin.verification.settings import load_bench_config


def join_records(records: list[int], count: int) -> list[int]:
    return [pack_array(row) for row in np.array(records, np.uint64).reshape(-1, count)]


async def start_bench(dut: Dut, rng: Generator) -> list[list[int]]:
    await start_and_reset(
        dut, jobs_valid=0, records_valid=0, read_data_valid=0, writing=0, read_data_payload=0
    )
    return [collect_payloads(dut, name, rng) for name in ("reads", "writes", "write_data")]


async def run_job(
    dut: Dut, rng: Generator, write_beats: list[int], old_records: list[int] | None, new_records: list[int]
) -> int:
    """Run a job to its last beat and return its transfer. With `old_records=None` it does not accumulate."""
    config = load_bench_config()
    beat_records = config.bus_bytes // 8
    transfer = {"address": draw_integer(rng, 0, 2**20), "beats": len(new_records) // beat_records}
    write_beats.clear()
    cocotb.start_soon(send_payloads(dut, "records", join_records(new_records, config.rescalers), rng))
    cocotb.start_soon(send_payloads(dut, "read_data", join_records(old_records or [], beat_records), rng))
    await send_payloads(
        dut,
        "jobs",
        [pack_fields(StatisticsJob, {"transfer": transfer, "accumulate": old_records is not None})],
        rng,
    )
    await wait_until(dut, lambda: len(write_beats) == transfer["beats"])
    return pack_fields(Transfer, transfer)


@timed_test
async def merged_records_equal_golden_on_all_images(dut: Dut) -> None:
    rng = create_rng()
    config = load_bench_config()
    reads, writes, write_beats = await start_bench(dut, rng)
    overflows = count_pulses(dut, "overflow")
    for accumulate in (True, False, True, True, False):
        golden, shadow = draw_int8_array(rng, 2, 40, config.rescalers * draw_integer(rng, 1, 30))
        old_records = pack_records(golden[:25], shadow[:25])
        new_records = pack_records(golden[25:], shadow[25:])
        reads.clear()
        await run_cycles(dut, writing=1)
        transfer = await run_job(dut, rng, write_beats, old_records if accumulate else None, new_records)
        assert write_beats == join_records(
            pack_records(golden, shadow) if accumulate else new_records, config.bus_bytes // 8
        )
        assert (reads, writes[-1]) == ([transfer] * accumulate, transfer)
        await run_cycles(dut, 10)
        assert dut.busy.value, "busy must stay high until the write responses arrive"
        await run_cycles(dut, 4, writing=0)
        assert not dut.busy.value
    assert not overflows


@timed_test
@cocotb.parametrize(field=["total", "wrong", "flipped"], excess=[0, 1])
async def saturates_and_pulses_overflow(dut: Dut, field: str, excess: int) -> None:
    rng = create_rng()
    config = load_bench_config()
    *_, write_beats = await start_bench(dut, rng)
    overflows = count_pulses(dut, "overflow")
    max_value = RECORD[field].max_value
    count = config.rescalers
    await run_job(
        dut,
        rng,
        write_beats,
        [RECORD.pack(**{field: max_value - 5})] * count,
        [RECORD.pack(**{field: 5 + excess})] * count,
    )
    await run_cycles(dut, 2)
    assert write_beats == join_records([RECORD.pack(**{field: max_value})] * count, config.bus_bytes // 8)
    assert bool(overflows) == bool(excess)
