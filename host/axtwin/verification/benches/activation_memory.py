from __future__ import annotations

import numpy as np

from axtwin.gateware.activation_memory import ActivationMemory
from axtwin.gateware.types import make_write_layout
from axtwin.verification.ports import (
    Dut,
    create_rng,
    pack_array,
    read_array,
    run_cycles,
    start_and_reset,
    timed_test,
)
from axtwin.verification.random_networks import draw_integer
from axtwin.verification.settings import load_bench_config


@timed_test
async def reads_and_writes_at_any_address(dut: Dut) -> None:
    rng = create_rng()
    config = load_bench_config()
    size = config.activation_cells
    max_cells = config.bus_bytes
    layout = make_write_layout(config)
    cell_type = np.dtype(f"u{config.lanes}")
    model = np.zeros(size, cell_type)
    await start_and_reset(dut, write=0, address=0)

    def pack_write(address: int, count: int) -> int:
        cells = np.frombuffer(rng.bytes(max_cells * config.lanes), cell_type)
        model[address : address + count] = cells[:count]
        return int(address | count << layout["count"].offset | pack_array(cells) << layout["cells"].offset)

    for address in range(0, size, max_cells):
        await run_cycles(dut, write=pack_write(address, max_cells))
    await run_cycles(dut, ActivationMemory.write_delay, write=0)
    expected = []
    expected_transfers = {}  # by cycle
    write_address = 0
    previous_write_address = 0
    visible = model.copy()
    for cycle in range(1500):
        address = previous_write_address if cycle % 2 else draw_integer(rng, 0, size - config.bank_count)
        expected.append(visible.take(address + np.arange(config.bank_count)))
        previous_write_address = min(write_address, size - config.bank_count)
        visible = model.copy()
        write_address = draw_integer(rng, 0, size - 1)
        count = draw_integer(rng, 0, min(max_cells, size - write_address)) * (rng.random() < 0.7)
        if not count and write_address + config.beat_cells <= size:
            expected_transfers[cycle + ActivationMemory.transfer_delay] = model[write_address:][
                : config.beat_cells
            ].copy()
        await run_cycles(dut, address=address, write=pack_write(write_address, count))
        if cycle in expected_transfers:
            np.testing.assert_array_equal(
                read_array(dut.transfer_cells, cell_type), expected_transfers[cycle]
            )
        if cycle >= ActivationMemory.read_delay:
            np.testing.assert_array_equal(
                read_array(dut.cells, cell_type), expected[cycle - ActivationMemory.read_delay]
            )
