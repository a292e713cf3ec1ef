from __future__ import annotations

import cocotb
import numpy as np

from axtwin.gateware.array import compute_array_delay
from axtwin.gateware.weight_sums import WeightSums
from axtwin.golden.arithmetic import wrap_to_int32
from axtwin.verification.ports import (
    Dut,
    create_rng,
    pack_array,
    read_array,
    run_cycles,
    start_and_reset,
    timed_test,
)
from axtwin.verification.random_networks import draw_int8_array, draw_integer
from axtwin.verification.settings import load_bench_config


@timed_test
@cocotb.parametrize(zero_point=[-128, 37])
async def subtracts_the_zero_point_term_of_each_tiles_flips(dut: Dut, zero_point: int) -> None:
    rng = create_rng()
    config = load_bench_config()
    size = config.array
    delay = compute_array_delay(config, size)
    weights, flips = draw_int8_array(rng, 2, 10, size, size)
    weights[:2] = np.array([-128, 127])[:, None, None]  # the largest changes of both signs
    flips[:2] = -1
    changes = ((weights ^ flips).astype(np.int64) - weights).sum(1)
    await start_and_reset(dut, zero_point=zero_point, rows_valid=0, rows_payload=0, swap=0)

    # Each cycle's inputs, and the tile that its vector uses. The next tile loads meanwhile.
    schedule: list[tuple[dict[str, int], int]] = []
    for tile in range(len(weights)):
        for row in range(size):
            payload = pack_array(weights[tile, row]) | pack_array(flips[tile, row]) << 8 * size + 1
            schedule.append(({"rows_valid": 1, "rows_payload": payload}, tile - 1))
            schedule += [({}, tile - 1)] * (tile % 2 * draw_integer(rng, 0, 2))
        schedule.append(({"swap": 1}, tile))
    schedule += [({}, len(weights) - 1)] * (delay + size + 2)
    sums = rng.integers(-(2**31), 2**31, (len(schedule), size, 2), dtype=np.int32)
    for cycle, (inputs, _) in enumerate(schedule):
        columns = {f"input_{column}": pack_array(sums[cycle, column]) for column in range(size)}
        await run_cycles(dut, **{"rows_valid": 0, "swap": 0} | inputs | columns)
        for column in range(size):
            vector_cycle = cycle - WeightSums.delay - delay - column
            if vector_cycle >= 0 and (tile := schedule[vector_cycle][1]) >= 0:
                correction = np.array([0, zero_point * changes[tile, column]])
                expected = wrap_to_int32(sums[cycle - WeightSums.delay, column] - correction)
                actual = read_array(getattr(dut, f"output_{column}"), np.int32)
                assert actual.tolist() == expected.tolist(), f"column {column} of tile {tile}"
