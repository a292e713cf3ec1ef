"""The whole accelerator's memory addressing, and its recovery from a reset, bad packets and bus errors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from unittest import mock

import cocotb
import numpy as np
import pytest
from cocotb.task import bridge
from cocotb.triggers import ClockCycles, RisingEdge
from numpy.random import Generator

from axtwin.common.errors import AxtwinError
from axtwin.compiler import Program
from axtwin.driver import Driver
from axtwin.driver.device import DeviceRegisters
from axtwin.multipliers import EXACT
from axtwin.network import Network, Plan
from axtwin.spec.config import Config
from axtwin.spec.instructions import (
    INSTRUCTION,
    INSTRUCTION_BYTES,
    RECORD,
    Opcode,
    encode_instruction,
    set_last_flag,
)
from axtwin.spec.registers import HaltCause
from axtwin.verification.bus_models import BASE
from axtwin.verification.cases import list_test_multipliers, make_random_case, restrict_network
from axtwin.verification.mismatches import run_jobs
from axtwin.verification.ports import Dut
from axtwin.verification.random_graphs import make_random_graph
from axtwin.verification.random_networks import draw_integer, make_random_images
from axtwin.verification.scoreboard import Scoreboard
from axtwin.verification.settings import load_bench_config
from axtwin.verification.testbench import AcceleratorTestbench, open_configured_testbench

timed_test = cocotb.test(timeout_time=1, timeout_unit="ms")  # 100,000 cycles
_HAS_STATISTICS = load_bench_config().lanes == 2
_REPLY_TIMEOUT_CYCLES = 20_000
_SEGMENT_CELLS = 8192  # at most the cells in one block RAM of each bank


def make_instruction(**fields: int) -> bytes:
    return encode_instruction(INSTRUCTION.pack(**fields))


def make_small_network(bench: AcceleratorTestbench, kinds: Sequence[str]) -> Network:
    """Return a network small enough for Icarus, sometimes with more channels than array columns."""
    while True:
        network = make_random_graph(bench.rng, max_size=3, max_channels=bench.config.array + 3, kinds=kinds)
        network = restrict_network(network, bench.config)
        if network.neurons < 300 and Program(network, bench.config).group_size > 1:
            return network


def make_suppressed_plan(network: Network, config: Config, mask: int) -> Plan:
    return Plan.uniform(
        network, EXACT if config.exact_multipliers else list_test_multipliers(config)[0], mask
    )


def make_packet(bench: AcceleratorTestbench, program: Program, image_count: int, slot: int | None) -> bytes:
    images = make_random_images(bench.rng, program.network, image_count)
    *parts, send = program.encode_packet(
        images, make_suppressed_plan(program.network, bench.config, 0x0F00), slot, True, {}
    )
    return b"".join([*parts, set_last_flag(send)])


async def check_against_golden(bench: AcceleratorTestbench, network: Network) -> None:
    case = make_random_case(bench.rng, network, bench.config, batch_count=1)
    await Scoreboard(bench).check_case(replace(case, probed_job_count=0))


@timed_test
async def every_address_bit_and_segment_of_the_activation_memory_works(dut: Dut) -> None:
    bench = await open_configured_testbench(dut)
    bench.timeout_cycles = _REPLY_TIMEOUT_CYCLES
    size = bench.config.activation_cells
    length = bench.config.bank_count * bench.config.word_cells
    powers = [1 << bit for bit in range(size.bit_length())]
    addresses = sorted(
        {min(start, size - length) for start in [*range(0, size, _SEGMENT_CELLS), *powers, size]}
    )
    memory = np.zeros(size, np.uint8)
    parts = []
    for address in addresses:
        memory[address : address + length] = values = bench.rng.integers(0, 256, length, dtype=np.uint8)
        parts += [make_instruction(opcode=Opcode.RECEIVE, target=address, length=length), values.tobytes()]
    for address in addresses:
        parts += [
            make_instruction(opcode=Opcode.SEND, source=address, length=length, last=address == addresses[-1])
        ]
    bench.source.send_nowait(b"".join(parts))
    reply = np.frombuffer(await bench.receive_packet(), np.uint8).reshape(len(addresses), -1)
    for address, cells in zip(addresses, reply, strict=True):
        expected = memory[address : address + length].repeat(bench.config.lanes)
        np.testing.assert_array_equal(cells, expected, f"in the activation memory, from cell {address}")


@timed_test
@cocotb.parametrize(
    port=[
        cocotb.Param(name, name)
        for name in ("s_axis_tready", "m_axi_rvalid", "m_axis_tvalid", *["m_axi_wvalid"] * _HAS_STATISTICS)
    ]
)
async def reset_during_a_batch_clears_all_state(dut: Dut, port: str) -> None:
    bench = await open_configured_testbench(dut, 0.1)
    network = make_small_network(bench, ["convolution", "dense"])
    await bridge(Driver)(network, bench)
    program = Program(network, bench.config)
    packet = make_packet(bench, program, 3, program.dram_bytes if _HAS_STATISTICS else None)
    for _ in range(2):
        bench.source.send_nowait(packet)
    await RisingEdge(getattr(dut, port))
    await ClockCycles(dut.aclk, draw_integer(bench.rng, 0, 30))
    await bench.reset(1)

    device = DeviceRegisters(bench)
    await ClockCycles(dut.aclk, 3)
    assert [await bridge(device.read)(name) for name in ("busy", "faults", "cycles")] == [0, 0, 0]
    await check_against_golden(bench, make_small_network(bench, ["dense"]))


def make_malformed_packets(
    rng: Generator, config: Config, valid_packet: bytes
) -> dict[str, tuple[bytes, HaltCause]]:
    width = config.bus_bytes

    def flip_bit(bit: int) -> bytes:
        return (int.from_bytes(valid_packet, "little") ^ 1 << bit).to_bytes(len(valid_packet), "little")

    receive = make_instruction(opcode=Opcode.RECEIVE, length=3 * width)
    return {
        "a flipped bit": (
            flip_bit(draw_integer(rng, 0, 8 * INSTRUCTION_BYTES - 1)),
            HaltCause.BAD_INSTRUCTION,
        ),
        "noise": (rng.bytes(30 * width), HaltCause.BAD_INSTRUCTION),
        "zeros": (bytes(30 * width), HaltCause.BAD_INSTRUCTION),
        "a lost beat": (valid_packet[width:], HaltCause.BAD_INSTRUCTION),
        "an unknown opcode": (make_instruction(opcode=9, length=1), HaltCause.BAD_INSTRUCTION),
        "a LAYER with zero counts": (make_instruction(opcode=Opcode.LAYER), HaltCause.BAD_INSTRUCTION),
        "a SEND of length 0": (make_instruction(opcode=Opcode.SEND), HaltCause.BAD_INSTRUCTION),
        "a RECEIVE past the end of the memory": (
            make_instruction(opcode=Opcode.RECEIVE, target=config.activation_cells - 1, length=2)
            + bytes(width),
            HaltCause.BAD_INSTRUCTION,
        ),
        "an end inside an instruction": (valid_packet[:-width], HaltCause.TRUNCATED),
        "an end before the data": (receive, HaltCause.TRUNCATED),
        "an end inside the data": (receive + bytes(2 * width), HaltCause.TRUNCATED),
        "a partial last beat of data": (receive + bytes(3 * width - 1), HaltCause.TRUNCATED),
        "a partial last beat of an instruction": (valid_packet[:-1], HaltCause.TRUNCATED),
    }


@timed_test
async def malformed_packet_halts_until_resumed(dut: Dut) -> None:
    bench = await open_configured_testbench(dut, 0.1)
    device = DeviceRegisters(bench)
    network = make_small_network(bench, ["dense"])
    valid_packet = make_packet(bench, Program(network, bench.config), 1, None)
    for name, (packet, fault) in make_malformed_packets(bench.rng, bench.config, valid_packet).items():
        await check_against_golden(bench, network)
        for frame in (packet, valid_packet):
            bench.source.send_nowait(frame)
        assert len(await bench.receive_packet()) == bench.config.bus_bytes, name
        await bench.source.wait()
        assert await bridge(device.read)("faults") == fault, name
        assert bench.sink.empty(), f"a packet ran after {name}"
    await check_against_golden(bench, network)


@timed_test
@cocotb.parametrize(
    cause=[
        cocotb.Param(text, text.split()[-1])
        for text in ("outside", "error response", *["statistics overflowed"] * _HAS_STATISTICS)
    ]
)
async def driver_raises_on_a_hardware_fault(dut: Dut, cause: str) -> None:
    bench = await open_configured_testbench(dut)
    bench.timeout_cycles = _REPLY_TIMEOUT_CYCLES
    network = make_small_network(bench, ["dense"])
    read_dram = bench.dram.read
    first_record = BASE + Program(network, bench.config).dram_bytes
    saturated_record = RECORD.pack(**{field.name: field.max_value for field in RECORD}).to_bytes(8, "little")

    async def read_records(address: int, length: int) -> bytes:
        is_saturated = cause == "statistics overflowed" and address >= first_record
        return saturated_record * (length // 8) if is_saturated else await read_dram(address, length)

    def run_driver() -> None:
        with Driver(network, bench) as driver:
            if cause == "outside":
                DeviceRegisters(bench).write("dram_size", 0)
            bench.dram.returns_errors = cause == "error response"
            jobs = [
                (
                    make_random_images(bench.rng, network, 2),
                    make_suppressed_plan(network, bench.config, 0xFFF0),
                )
            ] * 2
            with pytest.raises(AxtwinError, match=cause):
                run_jobs(driver, jobs)

    with mock.patch.object(bench.dram, "read", read_records):
        await bridge(run_driver)()
        await bench.source.wait()
    bench.dram.returns_errors = False
    await check_against_golden(bench, network)
