from __future__ import annotations

import cocotb
import numpy as np
from cocotb.triggers import FallingEdge
from cocotbext.axi import AxiStreamBus, AxiStreamSink

from axtwin.gateware.activation_memory import ActivationMemory
from axtwin.gateware.types import Instruction
from axtwin.spec.instructions import Opcode
from axtwin.verification.bus_models import add_stalls
from axtwin.verification.layer_cases import begin_layer, start_memory_model
from axtwin.verification.monitors import monitor_channel
from axtwin.verification.ports import (
    Dut,
    collect_payloads,
    create_rng,
    pack_array,
    pack_fields,
    run_cycles,
    start_and_reset,
    timed_test,
    wait_until,
)
from axtwin.verification.random_networks import draw_int8_array, draw_integer
from axtwin.verification.settings import load_bench_config


@timed_test
@cocotb.parametrize(stall_probability=[0, 0.7])
async def sends_cells_and_ends_packets(dut: Dut, stall_probability: float) -> None:
    rng = create_rng()
    config = load_bench_config()
    sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "output"), dut.clk, dut.rst)
    add_stalls([sink], rng, stall_probability)
    await start_and_reset(dut, start=0, close=0, instruction=0, cells=0, port_busy=0)
    store_data = collect_payloads(dut, "store_data", rng, stall_probability)
    monitor_channel(dut, dut.clk, lambda: False, "output_t", "data", "last")
    memory = draw_int8_array(rng, config.activation_cells, config.lanes)
    bank_offsets = np.arange(config.beat_cells)
    is_port_busy = False

    async def drive_port_busy() -> None:
        nonlocal is_port_busy
        while True:
            await run_cycles(dut, port_busy=(will_be_busy := rng.random() < 0.3))
            await FallingEdge(dut.clk)
            is_port_busy = will_be_busy

    cocotb.start_soon(drive_port_busy())
    start_memory_model(
        dut,
        ActivationMemory.transfer_delay,
        "address",
        "cells",
        lambda address: memory.take(address + bank_offsets, 0, mode="wrap") * (not is_port_busy),
    )

    for closed in (False, True, False):
        expected = b""
        for length in (1, config.beat_cells, draw_integer(rng, 1, 30), 250):
            fields = {
                "source": draw_integer(rng, 0, 500),
                "length": length,
                "last": length == 250 and not closed,
            }
            await begin_layer(dut, pack_fields(Instruction, fields))
            await wait_until(dut, lambda: not dut.busy.value)
            expected += memory[fields["source"] :][:length].tobytes() + bytes(
                -config.lanes * length % config.bus_bytes
            )
        await run_cycles(dut, close=closed)
        await run_cycles(dut, close=0)
        assert (await sink.recv()).tdata == expected + bytes(config.bus_bytes * closed)

    await begin_layer(
        dut, pack_fields(Instruction, {"opcode": Opcode.STORE, "source": 7, "length": 40 * config.beat_cells})
    )
    await wait_until(dut, lambda: len(store_data) == 40)
    assert store_data == list(map(pack_array, memory[7:][: 40 * config.beat_cells].reshape(40, -1)))
    assert sink.idle()
