from __future__ import annotations

from dataclasses import replace

import cocotb
import numpy as np
from numpy.random import Generator

from axtwin.compiler.arithmetic import get_fault_fields
from axtwin.compiler.lowering import partition_layer
from axtwin.compiler.schedule import LayerTask
from axtwin.gateware.fault_injector import FaultInjector
from axtwin.gateware.types import OutputIndex
from axtwin.golden.flips import draw_flip_masks
from axtwin.network import Faults
from axtwin.verification.layer_cases import LayerCase, begin_layer, make_layer_case
from axtwin.verification.ports import (
    Dut,
    collect_payloads,
    create_rng,
    pack_array,
    pack_fields,
    read_resolved,
    run_cycles,
    send_payloads,
    start_and_reset,
    timed_test,
    wait_until,
)
from axtwin.verification.random_networks import draw_int8_array, draw_integer
from axtwin.verification.settings import load_bench_config

_MAX_ROWS = 3000


async def begin_faulty_layer(dut: Dut, rng: Generator, case: LayerCase, faults: Faults) -> int:
    """Start `case` with `faults`, and return the index of its first image."""
    first_image = draw_integer(rng, 0, 2**31)
    task = LayerTask(case.layer, case.fields, 0, 0, 0, first_output=0)
    case.fields |= get_fault_fields(faults, task) | {"fault_image": first_image}
    await start_and_reset(dut, start=0, instruction=0, output_index=0, input_valid=0, input_payload=0)
    await begin_layer(dut, case.instruction)
    return first_image


def count_rows(case: LayerCase) -> int:
    return int(
        len(case.blocks) * case.fields["images"] * case.fields["tile_beats"] // load_bench_config().row_beats
    )


@timed_test
async def output_masks_equal_golden_and_weights_pass_unchanged(dut: Dut) -> None:
    rng = create_rng()
    config = load_bench_config()
    case = make_layer_case(rng, config, "convolution")
    faults = Faults(0.2, "outputs", [0, 3, 6, 7], seed=draw_integer(rng, 0, 99))
    first_image = await begin_faulty_layer(dut, rng, case, faults)
    masks = draw_flip_masks(faults, case.layer.name, first_image, 256, 1000 + config.rescalers)
    payloads = list(map(pack_array, draw_int8_array(rng, 50, config.array)))
    rows = collect_payloads(dut, "weights", rng)
    cocotb.start_soon(send_payloads(dut, "input", payloads, rng))

    indices = rng.integers(0, (256, 1000), (300, 2)).tolist()
    actual = []
    for image, element in indices + indices[: FaultInjector.delay]:
        index = {"image": image, "address": case.fields["target"] + element}
        await run_cycles(dut, output_index=pack_fields(OutputIndex, index))
        actual.append(read_resolved(dut.flips))
    expected = [pack_array(masks[image, element:][: config.rescalers]) for image, element in indices]
    assert actual[FaultInjector.delay :] == expected
    await wait_until(dut, lambda: len(rows) == len(payloads))
    assert rows == payloads


@timed_test
@cocotb.parametrize(kind=["convolution", "depthwise", "dense"], has_zero_points=[False, True])
async def weight_masks_equal_golden_in_the_order_of_the_tiles(
    dut: Dut, kind: str, has_zero_points: bool
) -> None:
    rng = create_rng()
    config = load_bench_config()
    size = config.array
    while count_rows(case := make_layer_case(rng, config, kind, has_zero_points)) > _MAX_ROWS:
        pass
    layer = case.layer
    faults = Faults(0.3, "weights", seed=draw_integer(rng, 0, 99))
    first_image = await begin_faulty_layer(dut, rng, case, faults)

    # The compiler lays the masks out as it does the weights. The passes for a zero point have no flips.
    masks = draw_flip_masks(faults, layer.name, first_image, case.fields["images"], layer.weights.size)
    mask_tiles = []
    for image_masks in masks.reshape(len(masks), *layer.weights.shape[1:], -1):
        mask_layer = replace(layer, weights=np.moveaxis(image_masks, -1, 0))
        tiles = next(iter(partition_layer(mask_layer, [case.source], config))).tiles
        mask_tiles.append(
            tiles.reshape(len(tiles), -1, config.row_beats * config.bus_bytes)[..., :size].copy()
        )
        mask_tiles[-1][:, case.fields["pass_tiles"] * size :] = 0
    expected = []
    is_used = []
    for channel, _, block in case.blocks:
        for tiles in mask_tiles:
            expected += list(tiles[channel // size])
            is_used += [np.arange(size) < block["channels"]] * tiles.shape[1]

    payloads = list(map(pack_array, draw_int8_array(rng, len(expected), size)))
    rows = collect_payloads(dut, "weights", rng, stall_probability=0.2)
    await send_payloads(dut, "input", payloads, rng, gap_probability=0.1)
    await wait_until(dut, lambda: len(rows) == len(payloads))
    assert [row % 2 ** (8 * size + 1) for row in rows] == payloads
    actual = [list((row >> 8 * size + 1).to_bytes(size, "little")) for row in rows]
    np.testing.assert_array_equal(np.array(actual) * is_used, expected)
    assert not read_resolved(dut.flips)
