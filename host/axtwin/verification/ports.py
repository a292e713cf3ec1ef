"""Driving and sampling the ports of a design under test.

A bench sets inputs and awaits a rising edge. It then reads the outputs of the cycle that the edge ends.
"""

from __future__ import annotations

import itertools
import logging
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import RisingEdge
from numpy.random import Generator
from numpy.typing import NDArray

Dut = Any  # a cocotb handle, whose ports are attributes
timed_test = cocotb.test(timeout_time=3, timeout_unit="ms")  # 300,000 cycles
CLOCK_PERIOD_NS = 10
_RUN_LENGTHS = (1, 1, 1, 2, 5, 20)


def create_rng() -> Generator:
    """Seed a generator from `random`, which cocotb seeds from the run's seed and the test's name."""
    return np.random.default_rng(random.getrandbits(64))


def drive_ports(dut: Dut, **values: Any) -> None:
    for name, value in values.items():
        port = getattr(dut, name)
        port.value = int(value) & ((1 << len(port)) - 1)


async def run_cycles(dut: Dut, count: int = 1, **values: Any) -> None:
    drive_ports(dut, **values)
    for _ in range(count):
        await RisingEdge(dut.clk)


def start_clock(port: Dut) -> None:
    """Toggle `port` from cocotb's C++ clock, which is faster than its default Python task."""
    logging.getLogger(f"cocotb.{cocotb.top._name}").setLevel(logging.WARNING)  # bus models log every beat
    Clock(port, CLOCK_PERIOD_NS, "ns", impl="gpi").start(start_high=False)


async def start_and_reset(dut: Dut, **values: Any) -> None:
    start_clock(dut.clk)
    await run_cycles(dut, 2, rst=1, **values)
    drive_ports(dut, rst=0)


def pack_fields(layout: Any, values: Any) -> int:
    return int(layout.const(values).as_bits())


def read_resolved(port: Dut) -> int:
    """Read `port` as an integer, with zeros for undefined bits."""
    return int(port.value.resolve("zeros"))


def unpack_port(layout: Any, port: Dut) -> Any:
    return layout.from_bits(read_resolved(port))


def pack_array(values: Any) -> int:
    """Return an array's bytes as one integer, with the first element in the low bits."""
    return int.from_bytes(np.ascontiguousarray(values).tobytes(), "little")


def read_array(port: Dut, dtype: Any) -> NDArray[Any]:
    """Read `port` as an array of `dtype`, with the first element in the low bits."""
    value = port.value
    return np.frombuffer(int(value).to_bytes(len(value) // 8, "little"), dtype)


def generate_pause_runs(rng: Generator, probability: float) -> Iterator[tuple[bool, int]]:
    """Yield (is_paused, cycle count) pairs. Pauses come in runs, so that queues fill and drain."""
    while True:
        yield bool(rng.random() < probability), _RUN_LENGTHS[rng.integers(len(_RUN_LENGTHS))]


def generate_pauses(rng: Generator, probability: float) -> Iterator[bool]:
    """Yield whether to pause in each cycle."""
    for is_paused, cycle_count in generate_pause_runs(rng, probability):
        yield from [is_paused] * cycle_count


async def send_payloads(
    dut: Dut, name: str, payloads: Iterable[Any], rng: Generator, gap_probability: float = 0.3
) -> None:
    """Send `payloads` on the Amaranth stream `name`."""
    pauses = generate_pauses(rng, gap_probability)
    for payload in payloads:
        while next(pauses):
            await run_cycles(dut)
        await run_cycles(dut, **{f"{name}_valid": 1, f"{name}_payload": payload})
        while not getattr(dut, f"{name}_ready").value:
            await run_cycles(dut)
        drive_ports(dut, **{f"{name}_valid": 0})


def collect_payloads(
    dut: Dut, name: str, rng: Generator | None = None, stall_probability: float = 0.3
) -> list[int]:
    """Return a list that receives the payloads of the stream `name`. Without `rng` it is never stalled."""
    payloads = []

    async def receive_payloads() -> None:
        for is_paused in generate_pauses(rng, stall_probability) if rng else itertools.repeat(False):
            ready = not is_paused
            await run_cycles(dut, **({} if rng is None else {f"{name}_ready": ready}))
            if ready and getattr(dut, f"{name}_valid").value:
                payloads.append(int(getattr(dut, f"{name}_payload").value))

    cocotb.start_soon(receive_payloads())
    return payloads


def count_pulses(dut: Dut, name: str) -> list[bool]:
    """Return a list that gains an item in each cycle in which the port `name` is high."""
    pulses = []

    async def record_pulses() -> None:
        while True:
            await run_cycles(dut)
            if getattr(dut, name).value:
                pulses.append(True)

    cocotb.start_soon(record_pulses())
    return pulses


async def wait_until(dut: Dut, condition: Callable[[], object]) -> None:
    await run_cycles(dut)
    while not condition():
        await run_cycles(dut)
