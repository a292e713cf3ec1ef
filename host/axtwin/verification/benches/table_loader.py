from __future__ import annotations

import cocotb
import numpy as np

from axtwin.gateware.types import Instruction, Transfer, make_table_layout
from axtwin.spec.circuit import OPERANDS
from axtwin.spec.config import BURST_BEATS, DRAM_ALIGNMENT, TABLE_ROW_BYTES
from axtwin.spec.pipeline import PRODUCTS_DELAY, count_settling_cycles
from axtwin.verification.layer_cases import begin_layer
from axtwin.verification.ports import (
    Dut,
    collect_payloads,
    create_rng,
    pack_array,
    pack_fields,
    run_cycles,
    send_payloads,
    start_and_reset,
    timed_test,
    unpack_port,
)
from axtwin.verification.random_networks import draw_integer
from axtwin.verification.settings import load_bench_config

_SHORT_LOAD_ROWS = 8


@timed_test
@cocotb.parametrize(
    (
        ("operands", "use_circuit", "row_count"),
        [("signed", True, 256), ("magnitude", True, _SHORT_LOAD_ROWS), ("signed", False, 0)],
    )
)
async def each_pe_gets_the_products_of_its_flipped_weight(
    dut: Dut, operands: str, use_circuit: bool, row_count: int
) -> None:
    rng = create_rng()
    config = load_bench_config()
    size = config.array
    table_address = draw_integer(rng, 0, 2**20)
    first_row = draw_integer(rng, 0, 50) * (row_count == _SHORT_LOAD_ROWS)
    zero_point = draw_integer(rng, -60, 60)
    fields = {"table": table_address, "first_table_row": first_row, "table_rows": row_count}
    fields |= {
        "weight_zero_point": zero_point,
        "operands": OPERANDS.index(operands),
        "use_circuit": use_circuit,
    }
    idle = [
        "start",
        "input_valid",
        "input_payload",
        "fetch_data_valid",
        "fetch_data_payload",
        "weights_ready",
    ]
    await start_and_reset(dut, instruction=0, **dict.fromkeys(idle, 0))
    fetches = collect_payloads(dut, "fetches", rng)
    await begin_layer(dut, pack_fields(Instruction, fields))

    # An exact row, then rows that need products.
    table = rng.integers(0, 256, (256, config.table_row_beats, config.bus_bytes), dtype=np.uint8)
    table_rows = first_row + rng.integers(0, row_count or 256, (7, size))
    weights = table_rows - 128
    if operands == "magnitude":
        weights = zero_point + table_rows * rng.choice([-1, 1], table_rows.shape)
    flips = rng.integers(-128, 128, weights.shape, dtype=np.int8)
    payloads = [
        pack_array(weights[row].astype(np.int8) ^ flips[row])
        | (int(row == 0) | pack_array(flips[row]) << 1) << 8 * size
        for row in range(len(weights))
    ]
    beats = map(pack_array, table[first_row:][:row_count].reshape(-1, config.bus_bytes))
    cocotb.start_soon(send_payloads(dut, "fetch_data", beats, rng, gap_probability=0.05))
    cocotb.start_soon(send_payloads(dut, "input", payloads, rng))

    rows: list[int] = []
    next_rows = [0] * PRODUCTS_DELAY  # in each cycle
    products: list[list[dict[int, int]]] = [
        [{} for _ in range(size)] for _ in payloads
    ]  # by row, column and word
    ready_cycles = 0
    while next_rows[-PRODUCTS_DELAY] < len(payloads):
        await run_cycles(dut, weights_ready=ready_cycles >= 0)
        if dut.products_valid.value:
            assert ready_cycles >= count_settling_cycles(size) + PRODUCTS_DELAY or next_rows[
                -PRODUCTS_DELAY
            ] < len(rows)
            for column, write in enumerate(
                unpack_port(make_table_layout(config, size), dut.products_payload)
            ):
                products[next_rows[-PRODUCTS_DELAY]][column][write.word] = write.products
        next_rows.append(len(rows))
        ready_cycles += 1
        if dut.weights_valid.value and dut.weights_ready.value:
            rows.append(int(dut.weights_payload.value))
            ready_cycles = (
                ready_cycles if len(rows) % 3 else -draw_integer(rng, 1, 20)
            )  # a tile waits for its swap

    assert rows == payloads
    for row, column in np.ndindex(table_rows.shape):
        words = table[table_rows[row, column]] if row and use_circuit else ()
        assert products[row][column] == dict(enumerate(map(pack_array, words))), f"row {row}, column {column}"
    address = (table_address * DRAM_ALIGNMENT + first_row * TABLE_ROW_BYTES) // (
        BURST_BEATS * config.bus_bytes
    )
    transfer = pack_fields(Transfer, {"address": address, "beats": row_count * config.table_row_beats})
    assert fetches == [transfer] * bool(row_count)
