from __future__ import annotations

import cocotb
import numpy as np

from axtwin.gateware.elementwise import Elementwise
from axtwin.golden.arithmetic import wrap_to_int32
from axtwin.spec.instructions import Function
from axtwin.verification.ports import Dut, create_rng, pack_array, run_cycles, start_and_reset, timed_test


@timed_test
@cocotb.parametrize(function=list(Function))
async def adds_the_bias_and_combines_table_entries(dut: Dut, function: Function) -> None:
    rng = create_rng()
    limit = 256 if function == Function.MULTIPLY else 2**31
    tables = rng.integers(-limit, limit, (256, 2), dtype=np.int32)
    await start_and_reset(dut, function=function, sum=0, bias=0, tables_valid=0)
    for index, entries in enumerate(tables):
        await run_cycles(dut, tables_valid=1, tables_payload=index | pack_array(entries) << 8)
    await run_cycles(dut, Elementwise.delay, tables_valid=0, tables_payload=0)

    sums, biases = rng.integers(-(2**31), 2**31, (2, 600))
    results = []
    for case in [*range(len(sums)), *[0] * Elementwise.delay]:
        await run_cycles(dut, sum=sums[case], bias=biases[case])
        results.append(dut.result.value.to_signed())
    left, right = (tables[(sums + biases) >> 8 * byte & 0xFF, byte].astype(np.int64) for byte in range(2))
    expected = {Function.SUM: sums + biases, Function.ADD: left + right, Function.MULTIPLY: left * right}
    np.testing.assert_array_equal(results[Elementwise.delay :], wrap_to_int32(expected[function]))
