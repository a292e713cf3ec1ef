"""The exact and the approximate PE on all 65,536 inputs of each multiplier."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import cocotb
import numpy as np

from axtwin.compiler.arithmetic import encode_product_table, get_arithmetic_fields, needs_table
from axtwin.gateware.array import compute_array_delay
from axtwin.gateware.types import Arithmetic
from axtwin.multipliers import EXACT, Multiplier
from axtwin.spec.pipeline import PRODUCTS_DELAY
from axtwin.verification.pe_pairs import COPIES, compute_pe_table, get_table_indices
from axtwin.verification.ports import (
    Dut,
    pack_array,
    pack_fields,
    read_array,
    run_cycles,
    start_and_reset,
    timed_test,
)
from axtwin.verification.settings import load_bench_config, load_bench_settings

ACTIVATIONS = np.arange(-128, 128, dtype=np.int8)


def iter_cases() -> Iterator[Any]:
    """Yield multipliers and zero points. Magnitudes reach 255 with −128, and have both signs with 5."""
    multipliers = load_bench_settings().multipliers
    for index, multiplier in enumerate([*multipliers, multipliers[-1].with_suppression(0x8A51)]):
        for zero_point in (-128, 5) if multiplier.operands == "magnitude" else (0,):
            name = re.sub(r"\W+", "_", f"{index}_{multiplier}", flags=re.ASCII).strip("_")
            yield cocotb.Param((multiplier, zero_point), name + "_signs" * (zero_point == 5))


@timed_test
@cocotb.parametrize(case=list(iter_cases()))
async def equals_the_table_on_all_65536_inputs(dut: Dut, case: tuple[Multiplier, int]) -> None:
    multiplier, zero_point = case
    config = load_bench_config()
    size = config.pes_per_dsp
    delay = compute_array_delay(config, size) + size - 1
    arithmetic = pack_fields(Arithmetic, get_arithmetic_fields(multiplier, config))
    idle = dict.fromkeys(["load", "swap", "activation", "weights", "write", "word", "products"], 0)
    await start_and_reset(dut, arithmetic=arithmetic, zero_point=zero_point, **idle)
    await run_cycles(dut, PRODUCTS_DELAY)
    table_words = np.frombuffer(encode_product_table(multiplier), np.uint8).reshape(256, -1, config.bus_bytes)
    tables = {
        "exact": EXACT.table,
        "approximate": compute_pe_table(multiplier, zero_point, zero_point, config),
    }
    tables = dict(list(tables.items())[-config.lanes :])
    # PEs that share a DSP block meet every weight in both positions, beside weights of either sign.
    weight_sets = np.concatenate([np.roll(ACTIVATIONS * np.int8(75), shift) for shift in range(size)])
    for weights in weight_sets.reshape(-1, COPIES):
        for word in range(config.table_row_beats * needs_table(multiplier, config)):
            products = table_words[get_table_indices(multiplier, weights, zero_point, 128), word]
            await run_cycles(dut, write=1, word=word, products=pack_array(products))
        await run_cycles(dut, weights=pack_array(weights), load=1, write=0)
        await run_cycles(dut, size - 1, weights=0)
        sums = []
        for cycle in range(256 + delay):
            inputs = {"load": 0, "swap": cycle == 0} if cycle < 2 else {}
            await run_cycles(dut, activation=cycle % 256 ^ 0x80, **inputs)
            sums.append(read_array(dut.sums, np.int32).reshape(COPIES, -1))
        for (kind, table), actual in zip(
            tables.items(), np.moveaxis(np.array(sums[delay:]), -1, 0), strict=True
        ):
            expected = table[ACTIVATIONS[:, None], weights]
            for row, copy in np.argwhere(actual != expected):
                raise AssertionError(
                    f"with {multiplier} and zero points {zero_point}, the {kind} PE gives "
                    f"{actual[row, copy]} for activation {ACTIVATIONS[row]} and weight {weights[copy]}, "
                    f"expected {expected[row, copy]}"
                )
