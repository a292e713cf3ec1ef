"""The order in which instructions start. The accelerator's bench has the malformed streams."""

from __future__ import annotations

from typing import Any

import cocotb
from cocotbext.axi import AxiStreamBus, AxiStreamSource
from numpy.random import Generator

from axtwin.gateware.statistics import StatisticsJob
from axtwin.gateware.types import count_unit_bursts
from axtwin.spec.instructions import INSTRUCTION, Opcode, encode_instruction
from axtwin.spec.registers import HaltCause
from axtwin.verification.bus_models import add_stalls
from axtwin.verification.ports import (
    Dut,
    collect_payloads,
    count_pulses,
    create_rng,
    pack_fields,
    run_cycles,
    start_and_reset,
    timed_test,
    wait_until,
)
from axtwin.verification.settings import load_bench_config

COUNTS = {field.name: 1 for field in INSTRUCTION if field.is_count}


async def connect_source(dut: Dut, rng: Generator) -> Any:
    source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "input"), dut.clk, dut.rst)
    add_stalls([source], rng, 0.3)
    idle = [
        "layer_done",
        "statistics_busy",
        "sending",
        "receiving",
        "writing",
        "raised_faults",
        "resume",
        "images_ready",
    ]
    await start_and_reset(dut, jobs_ready=1, last_images=0, **dict.fromkeys(idle, 0))
    return source


@timed_test
@cocotb.parametrize(
    (
        ("opcode", "flags", "start_port", "wait_level"),
        [
            (Opcode.SEND, (), "start_send", 1),
            (Opcode.SEND, ("overlaps",), "start_send", 0),
            (Opcode.SEND, ("overlaps", "last"), "start_send", 2),
            (Opcode.RECEIVE, (), "start_receive", 1),
            (Opcode.RECEIVE, ("overlaps",), "start_receive", 0),
            (Opcode.LOAD, (), "loads_valid", 2),
            (Opcode.LOAD, ("overlaps",), "loads_valid", 2),
            (Opcode.STORE, (), "stores_valid", 2),
        ],
    )
)
async def transfer_waits_for_the_layer_and_statistics_according_to_its_flags(
    dut: Dut, opcode: Opcode, flags: tuple[str, ...], start_port: str, wait_level: int
) -> None:
    """`wait_level` is 0 for no wait, 1 for the layer, and 2 for the layer and its statistics."""
    source = await connect_source(dut, create_rng())
    starts = count_pulses(dut, start_port)
    move = INSTRUCTION.pack(opcode=opcode, length=1, **dict.fromkeys(flags, 1))
    source.send_nowait(
        encode_instruction(INSTRUCTION.pack(opcode=Opcode.LAYER, **COUNTS))
        + encode_instruction(move)
        + bytes(16)
    )
    await run_cycles(dut, 500, statistics_busy=1)
    assert len(starts) == (wait_level < 1)
    await run_cycles(dut, layer_done=1)
    await run_cycles(dut, 20, layer_done=0)
    assert len(starts) == (wait_level < 2)
    await run_cycles(dut, 20, statistics_busy=0)
    assert len(starts) == 1


@timed_test
@cocotb.parametrize(
    (("opcode", "start_port"), [(Opcode.LOAD, "loads_valid"), (Opcode.STORE, "stores_valid")])
)
async def dram_transfer_overlaps_a_layer_without_statistics(
    dut: Dut, opcode: Opcode, start_port: str
) -> None:
    source = await connect_source(dut, create_rng())
    starts = count_pulses(dut, start_port)
    words = [
        INSTRUCTION.pack(opcode=Opcode.LAYER, **COUNTS),
        INSTRUCTION.pack(opcode=opcode, length=1, overlaps=1),
    ]
    source.send_nowait(b"".join(map(encode_instruction, words)))
    await run_cycles(dut, 500)
    assert (len(starts), dut.running.value) == (1, 1)


@timed_test
async def instructions_start_in_order_and_a_fault_drains_the_layer(dut: Dut) -> None:
    rng = create_rng()
    source = await connect_source(dut, rng)
    layers, sends, closes = (
        count_pulses(dut, name) for name in ("start_layer", "start_send", "close_packet")
    )
    jobs = collect_payloads(dut, "jobs")
    has_statistics = load_bench_config().lanes == 2
    layer = INSTRUCTION.pack(
        opcode=Opcode.LAYER, statistics=7, statistics_beats=9 * has_statistics, accumulate=1, **COUNTS
    )
    sending = [INSTRUCTION.pack(opcode=Opcode.SEND, length=1, last=last) for last in (0, 1)]
    source.send_nowait(b"".join(map(encode_instruction, [layer, *sending, layer, sending[1]])))

    await wait_until(dut, lambda: layers)
    await run_cycles(dut, 200, statistics_busy=1)
    assert (len(layers), len(sends), dut.layer.value) == (1, 0, layer)
    assert (
        jobs
        == [
            pack_fields(
                StatisticsJob,
                {
                    "transfer": {"address": 7 * count_unit_bursts(load_bench_config()), "beats": 9},
                    "accumulate": 1,
                },
            )
        ]
        * has_statistics
    )
    await run_cycles(dut, layer_done=1)
    await run_cycles(dut, 400, layer_done=0)
    assert len(sends) == 1, "only a packet's last SEND waits for the statistics"
    await run_cycles(dut, statistics_busy=0)
    await wait_until(dut, lambda: len(layers) == 2)

    await run_cycles(dut, raised_faults=HaltCause.OVERFLOW)
    await run_cycles(dut, 500, raised_faults=0)
    assert not closes, "a fault lets the running layer end"
    await run_cycles(dut, layer_done=1)
    await run_cycles(dut, 300, layer_done=0)
    assert (len(sends), len(closes), dut.faults.value, dut.busy.value) == (2, 1, HaltCause.OVERFLOW, 0)
    assert source.idle()
