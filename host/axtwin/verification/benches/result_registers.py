from __future__ import annotations

from typing import Any

import cocotb
import numpy as np
from numpy.typing import NDArray

from axtwin.gateware.result_registers import ResultRegisters, make_address_layout
from axtwin.gateware.types import Step
from axtwin.golden.arithmetic import wrap_to_int32
from axtwin.verification.ports import (
    Dut,
    count_pulses,
    create_rng,
    pack_array,
    pack_fields,
    read_array,
    run_cycles,
    start_and_reset,
    timed_test,
)
from axtwin.verification.random_networks import draw_integer
from axtwin.verification.settings import load_bench_config


async def drive_sums(dut: Dut, sums: NDArray[Any]) -> None:
    """Drive `sums`, [tile, position, column, lane], with a skew of one cycle for each column."""
    tiles, positions, columns, _ = sums.shape
    period = max(positions, 6)
    for cycle in range(tiles * period + columns + ResultRegisters.lead + 4):
        tile, position = divmod(cycle, period)
        last = tile == tiles - 1
        step = {
            "position": position,
            "first": tile == 0,
            "last": last,
            "ends_block": last and position == positions - 1,
        }
        inputs = {"step": pack_fields(Step, step | {"valid": tile < tiles and position < positions})}
        for column in range(columns):
            tile, position = divmod(cycle - ResultRegisters.lead - column, period)
            inputs[f"sums_{column}"] = pack_array(sums[tile % tiles, position % positions, column])
        await run_cycles(dut, **inputs)


@timed_test
@cocotb.parametrize(maximum=[False, True])
async def combines_tiles_in_alternate_halves(dut: Dut, maximum: bool) -> None:
    rng = create_rng()
    config = load_bench_config()
    await start_and_reset(dut, maximum=maximum, shifts=0, step=0, address=0)
    finished = count_pulses(dut, "finished")
    limit = 128 if maximum else 2**31
    for pair in range(4):
        expected = []
        for positions in (draw_integer(rng, 1, config.block), config.block if pair else 1):
            sums = rng.integers(
                -limit,
                limit,
                (draw_integer(rng, 1, 4), positions, config.array, config.lanes),
                dtype=np.int32,
            )
            await drive_sums(dut, sums)
            expected.append(sums.max(0) if maximum else wrap_to_int32(sums.sum(0, dtype=np.int64)))
        assert len(finished) == 2 * pair + 2

        for half, block in enumerate(expected):
            for position, slice_index in np.ndindex(len(block), config.slice_count):
                address = pack_fields(
                    make_address_layout(config), {"position": position, "half": half, "slice": slice_index}
                )
                await run_cycles(dut, ResultRegisters.read_delay + 1, address=address)
                expected_values = block[position, slice_index * config.rescalers :][: config.rescalers]
                np.testing.assert_array_equal(
                    read_array(dut.results, np.int32)[: expected_values.size], expected_values.ravel()
                )


@timed_test
async def shifts_the_first_operand_to_the_second_byte(dut: Dut) -> None:
    config = load_bench_config()
    await start_and_reset(dut, maximum=0, shifts=1, step=0, address=0)
    sums = create_rng().integers(-128, 128, (2, config.block, config.array, config.lanes), dtype=np.int32)
    await drive_sums(dut, sums)
    for position, expected in enumerate((256 * sums[0] + sums[1])[:, : config.rescalers].astype(np.int16)):
        await run_cycles(dut, ResultRegisters.read_delay + 1, address=position)
        np.testing.assert_array_equal(
            read_array(dut.results, np.int16)[::2][: expected.size], expected.ravel()
        )
