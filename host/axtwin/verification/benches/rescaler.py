from __future__ import annotations

import cocotb
import numpy as np

from axtwin.gateware.rescaler import Rescaler, Settings
from axtwin.golden.arithmetic import rescale
from axtwin.verification.ports import Dut, create_rng, pack_fields, run_cycles, start_and_reset, timed_test
from axtwin.verification.random_networks import draw_integer, make_rescale_edge_cases


@timed_test
@cocotb.parametrize(rounds_twice=[False, True], clamped=[False, True])
async def equals_golden(dut: Dut, rounds_twice: bool, clamped: bool) -> None:
    rng = create_rng()
    sums, scale = make_rescale_edge_cases(rng, 2500, rounds_twice)
    low, high = (draw_integer(rng, -128, 0), draw_integer(rng, 0, 127)) if clamped else (-128, 127)
    zero_point = int(rng.choice([-128, 127])) if clamped else draw_integer(rng, -100, 100)
    settings = {"rounds_twice": rounds_twice, "zero_point": zero_point, "low": low, "high": high}
    await start_and_reset(
        dut, settings=pack_fields(Settings, settings), sum=0, multiplier=0, shift_less_one=0
    )

    results = []
    for case in [*range(len(sums)), *[0] * Rescaler.delay]:
        await run_cycles(
            dut, sum=sums[case], multiplier=scale.multiplier[case], shift_less_one=scale.shift[case] - 1
        )
        results.append(dut.result.value.to_signed())
    np.testing.assert_array_equal(
        results[Rescaler.delay :], np.clip(rescale(sums, scale) + zero_point, low, high)
    )
