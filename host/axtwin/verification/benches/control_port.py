from __future__ import annotations

from typing import Any

from cocotb.triggers import gather
from cocotbext.axi import AxiLiteBus, AxiLiteMaster
from numpy.random import Generator

from axtwin.gateware.control_port import Events
from axtwin.spec import registers
from axtwin.spec.registers import COUNTERS, REGISTERS, Control
from axtwin.verification.bus_models import add_stalls, list_channels
from axtwin.verification.monitors import monitor_channel
from axtwin.verification.ports import (
    Dut,
    count_pulses,
    create_rng,
    pack_fields,
    run_cycles,
    start_and_reset,
    timed_test,
)
from axtwin.verification.settings import load_bench_config


async def connect_master(dut: Dut, rng: Generator) -> Any:
    master = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "bus"), dut.clk, dut.rst)
    add_stalls(list_channels(master), rng, 0.4)
    await start_and_reset(dut, events=0, faults=0b10110, busy=1)
    monitor_channel(dut, dut.clk, lambda: False, "bus_r", "data")
    monitor_channel(dut, dut.clk, lambda: False, "bus_b", "resp")
    return master


async def read_register(master: Any, name: str) -> int:
    register = REGISTERS[name]
    return int.from_bytes((await master.read(register.offset, 4 * register.word_count)).data, "little")


@timed_test
async def read_only_registers_hold_identity_and_config(dut: Dut) -> None:
    master = await connect_master(dut, create_rng())
    expected = {"identity": registers.IDENTITY, "version": registers.VERSION, "faults": 0b10110, "busy": 1}
    expected |= load_bench_config().to_registers()
    await gather(*(master.write_dword(REGISTERS[name].offset, 0xFFFF_FFFF) for name in expected))
    assert list(await gather(*(read_register(master, name) for name in expected))) == list(expected.values())
    assert await master.read_dword(0xFC) == 0


@timed_test
async def dram_window_is_page_aligned_and_honours_byte_strobes(dut: Dut) -> None:
    master = await connect_master(dut, create_rng())
    for name in ("dram_base", "dram_size"):
        await master.write_dword(REGISTERS[name].offset, 0x1234_5678)
        await master.write_byte(REGISTERS[name].offset + 2, 0xAB)
        assert await read_register(master, name) == getattr(dut, name).value == 0x12AB_5000


@timed_test
async def counts_events(dut: Dut) -> None:
    rng = create_rng()
    master = await connect_master(dut, rng)
    resumes = count_pulses(dut, "resume")
    names = [name for name, _ in Events]
    for _ in range(2):
        events = dict(zip(names, rng.random((len(names), 200)) < 0.2, strict=True))
        for cycle in range(200):
            await run_cycles(
                dut, events=pack_fields(Events, {name: bool(events[name][cycle]) for name in names})
            )
        await run_cycles(dut, 3, events=0)
        expected = {name: int(values.sum()) for name, values in events.items()}
        expected["cycles"] = events["output_beat"].nonzero()[0][-1] - events["input_beat"].argmax() + 1
        assert {name: await read_register(master, name) for name in COUNTERS} == {
            name: expected[name] for name in COUNTERS
        }
        await master.write_dword(REGISTERS["control"].offset, Control.CLEAR_COUNTERS)
        await run_cycles(dut, 2)
    assert not resumes
    await master.write_dword(REGISTERS["control"].offset, Control.RESUME)
    await run_cycles(dut, 3)
    assert len(resumes) == 1

    dut.array_busy.value = 2**32 - 1
    await run_cycles(dut, events=pack_fields(Events, {"array_busy": 1}))
    await run_cycles(dut, 3, events=0)
    assert await read_register(master, "array_busy") == 2**32
