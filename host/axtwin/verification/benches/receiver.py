from __future__ import annotations

import cocotb
import numpy as np

from axtwin.gateware.types import Instruction, make_write_layout
from axtwin.spec.instructions import Opcode
from axtwin.verification.layer_cases import begin_layer
from axtwin.verification.ports import (
    Dut,
    create_rng,
    pack_array,
    pack_fields,
    run_cycles,
    send_payloads,
    start_and_reset,
    timed_test,
    unpack_port,
)
from axtwin.verification.settings import load_bench_config


@timed_test
@cocotb.parametrize(opcode=[Opcode.RECEIVE, Opcode.LOAD])
async def writes_its_cells_and_yields_to_layer_writes(dut: Dut, opcode: Opcode) -> None:
    rng = create_rng()
    config = load_bench_config()
    is_load = opcode == Opcode.LOAD
    idle = [
        "start",
        "abort",
        "port_busy",
        "images_valid",
        "load_data_valid",
        "images_payload",
        "load_data_payload",
    ]
    await start_and_reset(dut, instruction=0, **dict.fromkeys(idle, 0))
    for length in (1, config.bus_bytes, 9 * config.bus_bytes + 1):
        values = rng.integers(0, 256, (length, config.lanes if is_load else 1), dtype=np.uint8)
        target = config.activation_cells - length
        memory: dict[int, int] = {}
        was_busy = False
        await begin_layer(
            dut, pack_fields(Instruction, {"opcode": opcode, "target": target, "length": length})
        )
        beats = np.pad(values.ravel(), (0, -values.size % config.bus_bytes)).reshape(-1, config.bus_bytes)
        cocotb.start_soon(
            send_payloads(dut, "load_data" if is_load else "images", map(pack_array, beats), rng)
        )
        while len(memory) < length:
            is_busy = rng.random() < 0.4
            await run_cycles(dut, port_busy=is_busy)
            write = unpack_port(make_write_layout(config), dut.write)
            assert not (was_busy and write.count)
            memory |= {write.address + index: write.cells[index].as_bits() for index in range(write.count)}
            was_busy = is_busy
        assert memory == {
            target + offset: pack_array(np.resize(value, config.lanes)) for offset, value in enumerate(values)
        }
        assert not dut.busy.value
