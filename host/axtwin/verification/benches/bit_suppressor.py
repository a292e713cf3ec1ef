from __future__ import annotations

import cocotb
from cocotb.triggers import Timer

from axtwin.multipliers import EXACT
from axtwin.verification.ports import Dut, create_rng, drive_ports
from axtwin.verification.random_networks import draw_int8_array


@cocotb.test()
async def clears_the_masked_bits(dut: Dut) -> None:
    rng = create_rng()
    for mask in [0, 0xFFFF, *(1 << bit for bit in range(16)), *rng.integers(0, 2**16, 30).tolist()]:
        table = EXACT.with_suppression(mask).table
        for a, w in draw_int8_array(rng, 40, 2):
            drive_ports(dut, product=EXACT.table[a, w], mask=mask)
            await Timer(1, "ns")
            assert dut.result.value.to_signed() == table[a, w], f"{a} × {w} with mask {mask:#x}"
