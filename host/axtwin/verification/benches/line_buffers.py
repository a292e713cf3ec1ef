from __future__ import annotations

import cocotb

from axtwin.verification.ports import Dut, create_rng, run_cycles, start_and_reset, timed_test


@timed_test
@cocotb.parametrize(delay=[0, 2, 3, 37, 64])
async def lines_repeat_the_input_after_multiples_of_the_delay(dut: Dut, delay: int) -> None:
    rng = create_rng()
    await start_and_reset(dut, delay=delay, input=0)
    await run_cycles(dut, 2)
    pixels = [int.from_bytes(rng.bytes(len(dut.input) // 8), "little") for _ in range(2 * delay + 80)]
    for cycle, pixel in enumerate(pixels):
        await run_cycles(dut, input=pixel)
        if cycle >= 2 * delay:
            actual = [int(getattr(dut, f"lines_{index}").value) for index in range(3)]
            assert actual == [pixels[cycle - 2 * delay], pixels[cycle - delay], pixel]
