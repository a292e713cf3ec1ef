from __future__ import annotations

from axtwin.compiler.lowering import partition_layer
from axtwin.gateware.types import Instruction
from axtwin.verification.cases import restrict_network
from axtwin.verification.layer_cases import begin_layer
from axtwin.verification.ports import (
    Dut,
    collect_payloads,
    create_rng,
    pack_array,
    pack_fields,
    send_payloads,
    start_and_reset,
    timed_test,
    wait_until,
)
from axtwin.verification.random_graphs import make_random_graph
from axtwin.verification.settings import load_bench_config


@timed_test
async def parameters_come_first_and_later_passes_are_exact(dut: Dut) -> None:
    rng = create_rng()
    config = load_bench_config()
    await start_and_reset(dut, start=0, fetch_data_valid=0, instruction=0, fetch_data_payload=0)
    rows = collect_payloads(dut, "weights", rng)
    entries = collect_payloads(dut, "parameters")
    lookup_entries = collect_payloads(dut, "lookup_entries")
    for kind in ("convolution", "add", "table", "dense", "max pool"):
        network = restrict_network(make_random_graph(rng, max_size=3, kinds=[kind]), config)
        partition = next(
            iter(partition_layer(network.layers[-1], network.get_input_tensors(network.layers[-1]), config))
        )
        tiles = [partition.tiles[0], partition.tiles[-1]]
        expected = []
        for tile in tiles:
            for row_index, row in enumerate(tile.reshape(-1, config.row_beats * config.bus_bytes)):
                is_exact = row_index >= partition.fields["pass_tiles"] * config.array
                expected.append(pack_array(row[: config.array]) | is_exact << 8 * config.array)
        rows.clear()
        entries.clear()
        lookup_entries.clear()
        await begin_layer(dut, pack_fields(Instruction, partition.fields))
        beats = [
            pack_array(beat)
            for section in (partition.parameters, *tiles)
            for beat in section.reshape(-1, config.bus_bytes)
        ]
        await send_payloads(dut, "fetch_data", beats, rng, 0.1)
        await wait_until(dut, lambda: len(rows) == len(expected))  # noqa: B023
        # A layer that reuses its weights has no approximation to disable.
        compared_bits = (1 << 8 * config.array) - 1 if partition.fields.get("reuses_weights") else -1
        assert [row & compared_bits for row in rows] == expected
        lookup_beats = 256 * partition.fields.get("lookup_tables", 0)
        assert lookup_entries == [beat | index << 64 for index, beat in enumerate(beats[:lookup_beats])]
        parameters = partition.parameters[lookup_beats * config.bus_bytes :]
        assert entries == list(
            map(pack_array, parameters.reshape(-1, config.parameter_beats * config.bus_bytes))
        )
