from __future__ import annotations

import cocotb
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from axtwin.gateware.activation_memory import ActivationMemory
from axtwin.gateware.types import Step
from axtwin.golden import run_lane
from axtwin.golden.arithmetic import rescale
from axtwin.network import Network, Plan
from axtwin.verification.layer_cases import (
    LayerCase,
    begin_layer,
    get_pe_inputs,
    make_layer_case,
    start_memory_model,
)
from axtwin.verification.ports import (
    Dut,
    create_rng,
    read_resolved,
    run_cycles,
    send_payloads,
    start_and_reset,
    timed_test,
    unpack_port,
)
from axtwin.verification.random_networks import draw_int8_array
from axtwin.verification.settings import load_bench_config


async def collect_vectors(
    dut: Dut, rng: Generator, case: LayerCase, delays_release: bool
) -> list[NDArray[np.int64]]:
    """Model the array and the output stage with random delays. Return each block's inputs to the PEs.

    Their axes are (tile, position, row, column, lane).
    """
    await begin_layer(dut, case.instruction)
    cocotb.start_soon(send_payloads(dut, "blocks", case.payloads, rng))
    config = load_bench_config()
    vectors: list[NDArray[np.int8]] = []
    steps: list[tuple[int, int, int, int]] = []  # of (cycle, tile, position, ends_block)
    loading = True
    claimed = 0
    block_count = 0
    tile = -1
    while block_count < len(case.blocks) or claimed or len(vectors) < steps[-1][0] + config.array:
        # Delaying the release until `results_stall` checks that the walker does stall.
        may_release = not delays_release or dut.results_stall.value or block_count == len(case.blocks)
        loaded = loading and rng.random() < 0.4
        released = claimed > 0 and bool(may_release) and rng.random() < 0.1
        await run_cycles(dut, loaded=loaded, released=released)
        claimed += int(dut.claims_valid.value) - released
        assert claimed <= 2
        step = unpack_port(Step, dut.step)
        if dut.swap.value:
            assert not loading, "a tile was used before it had loaded"
            tile += 1
        loading = bool(dut.swap.value) or (loading and not loaded)
        if step.valid:
            assert step.first == (tile == 0)
            steps.append((len(vectors), tile, step.position, block_count))
            block_count += step.ends_block
            tile = -1 if step.ends_block else tile
        vectors.append(
            np.frombuffer(read_resolved(dut.vector).to_bytes(len(dut.vector) // 8, "little"), np.int8)
        )

    history = np.array(vectors, np.int64).reshape(len(vectors), config.array, -1)
    blocks = [
        np.full(
            (
                case.fields["pass_tiles"],
                block["pixels"] * case.fields["images"],
                config.array,
                config.array,
                config.lanes,
            ),
            1000,
        )
        for *_, block in case.blocks
    ]
    for cycle, tile, position, block_index in steps:
        blocks[block_index][tile, position] = get_pe_inputs(history, cycle, config, case.fields)
    return blocks


@timed_test
@cocotb.parametrize(
    kind=[cocotb.Param(name, name) for name in ("convolution", "grouped", "depthwise", "3x3", "dense")],
    iteration=range(3),
)
async def vectors_times_tiles_equal_golden(dut: Dut, kind: str, iteration: int) -> None:
    rng = create_rng()
    config = load_bench_config()
    case = make_layer_case(rng, config, kind)
    layer = case.layer
    images = case.fields["images"]
    size = config.array
    inputs = draw_int8_array(rng, config.lanes, images, *case.source.shape)
    memory = draw_int8_array(rng, config.activation_cells, config.lanes)
    memory[case.fields["source"] :][: inputs[0].size] = inputs.reshape(config.lanes, -1).T
    await start_and_reset(
        dut, start=0, blocks_valid=0, blocks_payload=0, loaded=0, released=0, instruction=0, cells=0
    )
    bank_offsets = np.arange(config.bank_count)
    start_memory_model(
        dut,
        ActivationMemory.read_delay,
        "address",
        "cells",
        lambda address: memory.take(address + bank_offsets, 0, mode="wrap"),
    )

    sums = np.zeros((config.lanes, images, case.fields["pixels"], layer.output.shape[2]), np.int64)
    block_vectors = await collect_vectors(dut, rng, case, delays_release=iteration > 0)
    for (channel, pixel, block), vectors in zip(case.blocks, block_vectors, strict=True):
        weights = case.partition.tiles[channel // size].view(np.int8).reshape(len(vectors), size, -1)
        block_sums = np.einsum(
            "tprcl,trc->lpc",
            vectors[..., : block["channels"], :] - case.source.zero_point,
            weights[..., : block["channels"]],
        )
        block_index = np.s_[:, :, pixel : pixel + block["pixels"], channel : channel + block["channels"]]
        sums[block_index] = block_sums.reshape(config.lanes, block["pixels"], images, -1).swapaxes(1, 2)
    outputs = np.clip(rescale(sums + layer.bias, layer.rescale) + layer.output.zero_point, *layer.limits)
    expected = run_lane(inputs.reshape(-1, *case.source.shape), Plan(Network("one", case.source, (layer,))))[
        -1
    ]
    channels = case.partition.region.channels
    np.testing.assert_array_equal(outputs[..., channels], expected.reshape(outputs.shape)[..., channels])
