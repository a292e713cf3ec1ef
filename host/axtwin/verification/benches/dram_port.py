from __future__ import annotations

import cocotb
import numpy as np
from cocotb.triggers import gather
from numpy.typing import NDArray

from axtwin.gateware.types import Transfer
from axtwin.spec.circuit import PeKind
from axtwin.spec.config import BURST_BEATS
from axtwin.verification.bus_models import BASE, DramModel, add_stalls
from axtwin.verification.monitors import monitor_master
from axtwin.verification.ports import (
    Dut,
    collect_payloads,
    count_pulses,
    create_rng,
    pack_array,
    pack_fields,
    run_cycles,
    send_payloads,
    start_and_reset,
    timed_test,
    wait_until,
)
from axtwin.verification.random_networks import draw_integer
from axtwin.verification.settings import load_bench_config

BURSTS = 128  # in the window; the memory is twice that size


class DramPortBench:
    def __init__(self, dut: Dut, stall_probability: float) -> None:
        self.dut = dut
        self.rng = create_rng()
        config = load_bench_config()
        self.size = BURSTS * BURST_BEATS * config.bus_bytes
        self.readers = range(2 + (config.pe == PeKind.TABLE))
        self.dram = DramModel(dut, "bus", self.rng, 2 * self.size, dut.clk, dut.rst)
        self.beats = self.dram.bytes.reshape(-1, config.bus_bytes)
        add_stalls(self.dram.channels, self.rng, stall_probability)
        self.data: list[list[int]] = []
        self.window_faults: list[bool] = []
        self.errors: list[bool] = []

    @classmethod
    async def open(cls, dut: Dut, stall_probability: float) -> DramPortBench:
        self = cls(dut, stall_probability)
        streams = [*(f"reads_{reader}" for reader in self.readers), "writes", "write_data"]
        idle = {f"{name}_{section}": 0 for name in streams for section in ("valid", "payload")}
        await start_and_reset(dut, base=BASE, size=self.size, **idle)
        monitor_master(dut, dut.clk, lambda: False, "bus")
        self.data = [
            collect_payloads(dut, f"read_data_{reader}", self.rng, 2 * stall_probability)
            for reader in self.readers
        ]
        self.window_faults = count_pulses(dut, "out_of_window")
        self.errors = count_pulses(dut, "bus_error")
        return self

    async def read(self, reader: int, address: int, count: int) -> list[int]:
        self.data[reader].clear()
        await send_payloads(
            self.dut,
            f"reads_{reader}",
            [pack_fields(Transfer, {"address": address, "beats": count})],
            self.rng,
        )
        await wait_until(self.dut, lambda: len(self.data[reader]) == count)
        return self.data[reader]

    async def write(self, address: int, count: int) -> NDArray[np.uint8]:
        values = self.rng.integers(0, 256, (count, self.beats.shape[1]), dtype=np.uint8)
        await send_payloads(
            self.dut, "writes", [pack_fields(Transfer, {"address": address, "beats": count})], self.rng
        )
        await send_payloads(self.dut, "write_data", map(pack_array, values), self.rng, gap_probability=0.1)
        await wait_until(self.dut, lambda: not self.dut.writing.value)
        return values


@timed_test
@cocotb.parametrize(stall_probability=[0, 0.4])
async def readers_and_a_writer_run_concurrently(dut: Dut, stall_probability: float) -> None:
    port = await DramPortBench.open(dut, stall_probability)
    lengths = [1, 15, 16, 17, 32, 300]
    expected = port.beats.copy()

    async def run_reads(reader: int) -> None:
        for count in port.rng.permutation(lengths).tolist():
            address = draw_integer(port.rng, 0, 40)
            expected_values = [pack_array(beat) for beat in expected[address * BURST_BEATS :][:count]]
            assert await port.read(reader, address, count) == expected_values

    async def run_writes() -> None:
        for count in lengths:
            address = draw_integer(port.rng, 64, 100)
            expected[address * BURST_BEATS :][:count] = await port.write(address, count)
            np.testing.assert_array_equal(port.beats, expected)

    await gather(*map(run_reads, port.readers), run_writes())
    assert (port.window_faults, port.errors) == ([], [])


@timed_test
async def bursts_outside_the_window_are_redirected(dut: Dut) -> None:
    port = await DramPortBench.open(dut, 0.2)
    expected = port.beats.copy()
    values = await port.write(BURSTS - 1, 40)
    expected[(BURSTS - 1) * BURST_BEATS :][:BURST_BEATS] = values[:BURST_BEATS]
    np.testing.assert_array_equal(port.beats, expected)
    assert len(port.window_faults) == 2
    assert await port.read(0, 2**27 - 1, 3) == [pack_array(beat) for beat in expected[:3]]
    assert len(port.window_faults) == 3


@timed_test
async def error_responses_are_reported(dut: Dut) -> None:
    port = await DramPortBench.open(dut, 0)
    port.dram.returns_errors = True
    await port.read(1, 0, 2)
    assert len(port.errors) == 2
    await port.write(0, 2)
    await run_cycles(dut, 2)
    assert len(port.errors) == 3
