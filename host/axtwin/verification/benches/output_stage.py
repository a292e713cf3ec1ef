from __future__ import annotations

from typing import Any

import cocotb
import numpy as np
from numpy.random import Generator

from axtwin.gateware.result_registers import ResultRegisters, make_address_layout
from axtwin.gateware.types import make_write_layout
from axtwin.golden.arithmetic import rescale
from axtwin.verification.layer_cases import begin_layer, make_layer_case, start_memory_model
from axtwin.verification.ports import (
    Dut,
    collect_payloads,
    count_pulses,
    create_rng,
    generate_pauses,
    pack_array,
    run_cycles,
    start_and_reset,
    timed_test,
    unpack_port,
    wait_until,
)
from axtwin.verification.settings import load_bench_config


async def record_writes(dut: Dut, rng: Generator, memory: dict[int, list[int]]) -> None:
    config = load_bench_config()
    layout = make_write_layout(config)
    stalls = generate_pauses(rng, 0.3)
    while True:
        await run_cycles(dut, has_capacity=not next(stalls))
        if int(dut.write.value[layout["cells"].offset - 1 : layout["count"].offset]):
            write = unpack_port(layout, dut.write)
            for index in range(write.count):
                assert write.address + index not in memory, "a cell was written twice"
                memory[write.address + index] = [write.cells[index][lane] for lane in config.lane_names]


@timed_test
@cocotb.parametrize(kind=["convolution", "grouped", "dense"], iteration=range(2))
async def writes_each_rescaled_sum_to_its_address(dut: Dut, kind: str, iteration: int) -> None:
    rng = create_rng()
    config = load_bench_config()
    case = make_layer_case(rng, config, kind)
    layer = case.layer
    images = case.fields["images"]
    width = config.rescalers
    sums = rng.integers(
        -40_000, 40_000, (images, case.fields["pixels"], layer.output.shape[2], config.lanes), dtype=np.int32
    )
    idle = dict.fromkeys(
        [
            "start",
            "claims_valid",
            "claims_payload",
            "finished",
            "parameters_valid",
            "lookup_entries_valid",
            "results",
            "has_capacity",
            "flips",
        ],
        0,
    )
    await start_and_reset(dut, instruction=case.instruction, **idle)
    await begin_layer(dut, case.instruction)
    for entry in case.partition.parameters.reshape(-1, config.parameter_beats * config.bus_bytes):
        await run_cycles(dut, start=0, parameters_valid=1, parameters_payload=pack_array(entry))
    await run_cycles(dut, parameters_valid=0)

    halves = np.zeros((2, config.block, config.slice_count * width, config.lanes), np.int32)
    memory: dict[int, list[int]] = {}

    def read_results(bits: int) -> Any:
        address = make_address_layout(config).from_bits(bits)
        return halves[address.half, address.position, address.slice * width :][:width]

    start_memory_model(dut, ResultRegisters.read_delay, "address", "results", read_results)
    cocotb.start_soon(record_writes(dut, rng, memory))
    released = count_pulses(dut, "released")
    done = count_pulses(dut, "done")
    comparisons = collect_payloads(dut, "comparisons")
    for block_index, ((channel, pixel, block), payload) in enumerate(
        zip(case.blocks, case.payloads, strict=True)
    ):
        await wait_until(dut, lambda: len(released) > block_index - 2)  # noqa: B023
        block_sums = sums[:, pixel : pixel + block["pixels"], channel : channel + block["channels"]].swapaxes(
            0, 1
        )
        halves[block_index % 2, : block["pixels"] * images, : block["channels"]] = block_sums.reshape(
            -1, block["channels"], config.lanes
        )
        await run_cycles(dut, claims_valid=1, claims_payload=payload)
        await run_cycles(dut, claims_valid=0, finished=1)
        await run_cycles(dut, finished=0)
    await wait_until(dut, lambda: done)

    biased = (
        sums.swapaxes(2, 3) + layer.bias - case.source.zero_point * layer.weights.sum((1, 2, 3), np.int64)
    )
    outputs = np.clip(rescale(biased, layer.rescale) + layer.output.zero_point, *layer.limits).swapaxes(2, 3)
    addresses = (
        case.fields["target"]
        + np.arange(sums.size // config.lanes).reshape(sums.shape[:3])[..., case.partition.region.channels]
    )
    cells = outputs[:, :, case.partition.region.channels].reshape(-1, config.lanes)
    assert memory == dict(zip(addresses.ravel().tolist(), cells.tolist(), strict=True))
    last_images = [item >> 8 * config.lanes * width for item in comparisons]
    assert last_images == ([0] * (images - 1) + [1]) * (len(comparisons) // images)
