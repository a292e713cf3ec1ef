"""The bus models around the design, from cocotbext-axi."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from typing import Any

import cocotb
import numpy as np
from cocotb.triggers import Timer
from cocotbext.axi import AxiBus, AxiSlave
from numpy.random import Generator
from numpy.typing import NDArray

from axtwin.verification.ports import CLOCK_PERIOD_NS, Dut, generate_pause_runs

BASE = 0x1234_5000


class DramModel:
    """Memory at bus address ``BASE``, with random initial contents, behind cocotbext-axi's AXI4 slave.

    Parameters
    ----------
    dut : cocotb handle
        The design.
    prefix : str
        The prefix of its AXI4 master's ports.
    rng : numpy.random.Generator
        The source of the initial contents.
    size : int
        The size in bytes. An access outside it gets an error response.
    *clocking, **options
        The clock, the reset and the keywords of ``AxiSlave``.

    Attributes
    ----------
    bytes : numpy.ndarray
        The contents.
    returns_errors : bool
        While it is set, every access gets an error response.
    """

    def __init__(
        self, dut: Dut, prefix: str, rng: Generator, size: int, *clocking: Dut, **options: Any
    ) -> None:
        self.bytes = rng.integers(0, 256, size, dtype=np.uint8)
        self.returns_errors = False
        port = AxiSlave(AxiBus.from_prefix(dut, prefix), *clocking, target=self, **options)
        self.channels = list_channels(port)

    def _get_view(self, address: int, length: int) -> NDArray[np.uint8]:
        if self.returns_errors or not BASE <= address <= BASE + len(self.bytes) - length:
            raise OSError(f"cannot access {length} bytes at {address:#x}")
        return self.bytes[address - BASE :][:length]

    async def read(self, address: int, length: int) -> builtins.bytes:
        return self._get_view(address, length).tobytes()

    async def write(self, address: int, data: builtins.bytes) -> None:
        self._get_view(address, len(data))[:] = np.frombuffer(data, np.uint8)


def list_channels(port: Dut) -> list[Any]:
    writes = port.write_if
    reads = port.read_if
    return [writes.aw_channel, writes.w_channel, writes.b_channel, reads.ar_channel, reads.r_channel]


def add_stalls(channels: Iterable[Any], rng: Generator, probability: float) -> None:
    """Pause each channel at random. A timer for each run is cheaper than a task that wakes on every edge."""

    async def toggle_pause(channel: Any, runs: Iterable[tuple[bool, int]]) -> None:
        for is_paused, cycle_count in runs:
            channel.pause = is_paused
            await Timer(cycle_count * CLOCK_PERIOD_NS, "ns")

    for channel in channels if probability else []:
        runs = generate_pause_runs(np.random.default_rng(rng.integers(2**32)), probability)
        cocotb.start_soon(toggle_pause(channel, runs))
