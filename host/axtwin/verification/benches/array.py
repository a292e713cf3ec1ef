from __future__ import annotations

from typing import Any

import cocotb
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from axtwin.compiler.arithmetic import encode_product_table, get_arithmetic_fields, needs_table
from axtwin.gateware.array import compute_array_delay
from axtwin.gateware.types import Arithmetic, make_table_layout
from axtwin.multipliers import EXACT, MULTIPLIERS, Multiplier
from axtwin.multipliers.multiplier import BYTE_VALUES
from axtwin.spec.circuit import PeKind
from axtwin.spec.pipeline import PRODUCTS_DELAY
from axtwin.verification.layer_cases import get_pe_inputs
from axtwin.verification.pe_pairs import compute_pe_table, get_table_indices
from axtwin.verification.ports import (
    Dut,
    count_pulses,
    create_rng,
    pack_array,
    pack_fields,
    read_array,
    run_cycles,
    send_payloads,
    start_and_reset,
    timed_test,
    wait_until,
)
from axtwin.verification.random_networks import draw_int8_array, draw_integer, make_random_multiplier
from axtwin.verification.settings import load_bench_config, load_bench_settings


def select_multiplier(rng: Generator, iteration: int) -> Multiplier:
    settings = load_bench_settings()
    if not iteration and settings.config.exact_multipliers:
        return EXACT
    if settings.config.pe != PeKind.MASK:
        return settings.multipliers[-iteration % len(settings.multipliers)].with_suppression(
            iteration // 3 * 0x0421
        )
    # 1KVA drops every partial product that a PE can drop individually.
    return MULTIPLIERS["mul8s_1KVA"] if iteration == 1 else make_random_multiplier(rng)


async def write_products(
    dut: Dut, multiplier: Multiplier, weight_indices: NDArray[Any], activation_indices: NDArray[Any]
) -> None:
    """Write the table words that the next row's PEs will read."""
    config = load_bench_config()
    table_words = np.frombuffer(encode_product_table(multiplier), np.uint8).reshape(256, -1, config.bus_bytes)
    for word in set((2 * activation_indices // config.bus_bytes).tolist()):
        writes = [
            {"word": word, "products": pack_array(table_words[index, word])} for index in weight_indices
        ]
        payload = pack_fields(make_table_layout(config, config.array), writes)
        await run_cycles(dut, products_valid=1, products_payload=payload)
    await run_cycles(dut, products_valid=0)


@timed_test
@cocotb.parametrize(iteration=range(5))
async def multiplies_while_the_next_tile_loads(dut: Dut, iteration: int) -> None:
    rng = create_rng()
    config = load_bench_config()
    size = config.array
    multiplier = select_multiplier(rng, iteration)
    loads_tables = needs_table(multiplier, config)
    tile_count, max_vectors = (3, 2) if loads_tables else (12, 2 * size)
    tiles, flips = draw_int8_array(rng, 2, tile_count, size, size)
    vectors = [draw_int8_array(rng, draw_integer(rng, 1, max_vectors), size, config.lanes) for _ in tiles]
    tiles[0] = vectors[0][:] = -128  # the maximum sum
    flips[0 : 1 if config.injector else None] = 0
    exact = (rng.random(tile_count) < 0.3 * config.exact_multipliers).tolist()
    input_zero_point, weight_zero_point = draw_int8_array(rng, 2).tolist()
    fields = get_arithmetic_fields(multiplier, config)
    idle = [
        "swap",
        "vector",
        "diagonal",
        "slides",
        "line_delay",
        "weights_valid",
        "weights_payload",
        "products_valid",
        "products_payload",
    ]
    await start_and_reset(
        dut,
        arithmetic=pack_fields(Arithmetic, fields),
        input_zero_point=input_zero_point,
        weight_zero_point=weight_zero_point,
        in_use=-1,
        **dict.fromkeys(idle, 0),
    )
    loaded = count_pulses(dut, "loaded")

    async def load_tiles() -> None:
        for tile, row in np.ndindex(tile_count, size):
            if loads_tables:
                await wait_until(dut, lambda: dut.weights_ready.value)
                await run_cycles(
                    dut, size + PRODUCTS_DELAY
                )  # the previous tile's last vector still reads this half
                weight_indices = get_table_indices(
                    multiplier, (tiles ^ flips)[tile, row], weight_zero_point, 128
                )
                activation_indices = get_table_indices(
                    multiplier, vectors[tile][:, row, -1], input_zero_point, 0
                )
                await write_products(dut, multiplier, weight_indices, activation_indices)
            payload = (
                pack_array(tiles[tile, row]) | (exact[tile] | pack_array(flips[tile, row]) << 1) << 8 * size
            )
            await send_payloads(dut, "weights", [payload], rng, gap_probability=0.2 * (iteration % 2))

    cocotb.start_soon(load_tiles())
    delay = compute_array_delay(config, size)
    observed: list[Any] = []
    expected: dict[tuple[int, int], Any] = {}  # by cycle and column

    async def sample_cycle(**inputs: int) -> None:
        await run_cycles(dut, **inputs)
        cycle = len(observed)
        observed.append(
            {
                column: read_array(getattr(dut, f"sums_{column}"), np.int32)
                for column in range(size)
                if (cycle, column) in expected
            }
        )

    # With magnitude operands, an exact pass multiplies the weights by the input's zero point.
    has_magnitudes = multiplier.operands == "magnitude" and "operands" in fields
    exact_table = np.tile(input_zero_point * BYTE_VALUES, (256, 1)) if has_magnitudes else EXACT.table
    shadow_tables = (compute_pe_table(multiplier, input_zero_point, weight_zero_point, config), exact_table)
    for tile in range(tile_count):
        while len(loaded) <= tile:
            await sample_cycle(swap=0)
        for index, vector in enumerate(vectors[tile]):
            golden = EXACT.table[vector[:, :1], tiles[tile]].sum(0)
            shadow = shadow_tables[exact[tile]][vector[:, -1:], tiles[tile] ^ flips[tile]].sum(0)
            for column in range(size):
                expected[len(observed) + delay + column, column] = (golden[column], shadow[column])[
                    -config.lanes :
                ]
            await sample_cycle(vector=pack_array(vector), swap=index == 0)
    for _ in range(delay + size):
        await sample_cycle(swap=0)
    for (cycle, column), sums in expected.items():
        assert tuple(observed[cycle][column]) == sums, f"column {column} in cycle {cycle}, with {multiplier}"


@timed_test
@cocotb.parametrize(line_delay=[0, *[5] * load_bench_config().has_line_buffers])
async def each_column_filters_its_own_cell(dut: Dut, line_delay: int) -> None:
    rng = create_rng()
    config = load_bench_config()
    size = config.array
    multiplier = EXACT if config.pe == PeKind.TABLE else select_multiplier(rng, 1)
    tile = draw_int8_array(rng, size, size)
    vectors = draw_int8_array(rng, 30 + 3 * size, size, config.lanes)
    arithmetic = pack_fields(Arithmetic, get_arithmetic_fields(multiplier, config))
    idle = [
        "swap",
        "vector",
        "diagonal",
        "weights_valid",
        "weights_payload",
        "products_valid",
        "weight_zero_point",
    ]
    inputs = {"slides": 1, "line_delay": line_delay, "in_use": -1, "input_zero_point": 3}
    await start_and_reset(dut, arithmetic=arithmetic, **inputs, **dict.fromkeys(idle, 0))
    await send_payloads(dut, "weights", map(pack_array, tile), rng)

    tables = (EXACT.table, compute_pe_table(multiplier, 3, 0, config))[-config.lanes :]
    delay = compute_array_delay(config, size)
    for cycle, vector in enumerate(vectors):
        await run_cycles(dut, vector=pack_array(vector), swap=cycle == 0)
        for column in range(size):
            if (first_cycle := cycle - delay - column) >= 2 * line_delay:
                activations = get_pe_inputs(vectors, first_cycle, config, inputs | {"last_reads": 1})[
                    :, column
                ]
                expected = [
                    table[activations[:, lane], tile[:, column]].sum() for lane, table in enumerate(tables)
                ]
                assert read_array(getattr(dut, f"sums_{column}"), np.int32).tolist() == expected
