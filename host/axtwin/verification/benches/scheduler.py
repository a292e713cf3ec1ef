from __future__ import annotations

from axtwin.gateware.types import Transfer, count_unit_bursts
from axtwin.spec.config import BURST_BEATS, ceil_div
from axtwin.verification.layer_cases import begin_layer, make_layer_case
from axtwin.verification.ports import (
    Dut,
    collect_payloads,
    create_rng,
    pack_fields,
    start_and_reset,
    timed_test,
    wait_until,
)
from axtwin.verification.settings import load_bench_config


@timed_test
async def fetches_each_tile_for_each_block(dut: Dut) -> None:
    rng = create_rng()
    config = load_bench_config()
    await start_and_reset(dut, start=0, instruction=0)
    blocks, fetches = (collect_payloads(dut, name, rng) for name in ("blocks", "fetches"))
    for kind in ("convolution", "dense", "max pool", "convolution"):
        case = make_layer_case(rng, config, kind)
        blocks.clear()
        fetches.clear()
        await begin_layer(dut, case.instruction)
        await wait_until(dut, lambda: len(blocks) == len(case.blocks))  # noqa: B023

        fields = case.fields
        first = case.fields["dram"] * count_unit_bursts(config)
        first_tile = first + ceil_div(case.partition.parameters.size, BURST_BEATS * config.bus_bytes)
        stride = ceil_div(fields["tile_beats"], BURST_BEATS)
        transfers = [(first, fields["parameter_beats"])]
        transfers += [
            (first_tile + channel // config.array * stride, fields["tile_beats"])
            for channel, *_ in case.blocks
        ]
        assert fetches == [
            pack_fields(Transfer, {"address": address, "beats": count}) for address, count in transfers
        ]
        assert blocks == case.payloads
