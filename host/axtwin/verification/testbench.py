"""The accelerator's ports in cocotb, as a transport for the production driver."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any

import numpy as np
from cocotb.task import bridge, resume
from cocotb.triggers import ClockCycles, RisingEdge, SimTimeoutError, with_timeout
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiStreamBus, AxiStreamSink, AxiStreamSource
from numpy.typing import NDArray

from axtwin.driver import Driver
from axtwin.driver.device import DeviceRegisters
from axtwin.network import BatchOutputs, Plan
from axtwin.spec.config import Config
from axtwin.verification.bus_models import BASE, DramModel, add_stalls, list_channels
from axtwin.verification.mismatches import run_jobs
from axtwin.verification.monitors import monitor_channel, monitor_master
from axtwin.verification.ports import CLOCK_PERIOD_NS, Dut, create_rng, start_clock
from axtwin.verification.settings import load_bench_settings

_REGISTER_TIMEOUT_CYCLES = 2000


class AcceleratorTestbench:
    """The clock, the reset, and a bus model and monitor on every port of the accelerator.

    Create it with ``open``. Its blocking methods, from ``read_register`` on, are the production driver's
    transport, so call them through ``cocotb.task.bridge``.

    Attributes
    ----------
    config : Config
        The configuration in the design's registers.
    registers : cocotbext.axi.AxiLiteMaster
        The model on ``s_axi``.
    source : cocotbext.axi.AxiStreamSource
        The model on ``s_axis``.
    sink : cocotbext.axi.AxiStreamSink
        The model on ``m_axis``.
    dram : DramModel
        The model on ``m_axi``.
    transfers : dict of str to list
        The monitors' records of ``m_axis_t``, ``m_axi_ar``, ``m_axi_aw`` and ``m_axi_w``.
    rng : numpy.random.Generator
        Seeded from cocotb's seed and the test's name.
    timeout_cycles : int
        The longest wait for a reply. ``Scoreboard`` sets it from the predicted cycles.
    """

    transfer_bytes = 2**32
    transfer_cycles = 0
    config: Config

    def __init__(self, dut: Dut, stall_probability: float) -> None:
        start_clock(dut.aclk)
        self.dut = dut
        self.stall_probability = stall_probability
        self.timeout_cycles = 10**8
        self.rng = create_rng()
        clocking = (dut.aclk, dut.aresetn, False)  # the reset is active low
        self.registers = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi"), *clocking)
        self.source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), *clocking)
        self.sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), *clocking)
        self.dram = DramModel(dut, "m_axi", self.rng, 4096, dut.aclk, dut.aresetn, reset_active_level=False)
        channels = [self.source, self.sink, *self.dram.channels, *list_channels(self.registers)]
        add_stalls(channels, self.rng, stall_probability)
        self.transfers: dict[str, list[dict[str, int]]] = {}

    @classmethod
    async def open(
        cls, dut: Dut, stall_probability: float = 0, reset_cycles: int = 2
    ) -> AcceleratorTestbench:
        """Start a 100 MHz clock, reset the design, and read its configuration.

        Parameters
        ----------
        dut : cocotb handle
            A module with the ports of ``axtwin_accelerator``.
        stall_probability : float
            The fraction of the cycles in which each bus model pauses, below 1.
        reset_cycles : int
            The length of the reset.

        Returns
        -------
        AcceleratorTestbench

        Raises
        ------
        AxtwinError
            If the design's identity or version register is wrong.
        """
        self = cls(dut, stall_probability)
        await self.reset(reset_cycles)
        clocking = (dut, dut.aclk, lambda: not dut.aresetn.value)
        self.transfers = monitor_master(*clocking, "m_axi")
        self.transfers["m_axis_t"] = monitor_channel(*clocking, "m_axis_t", "data", "last")
        self.config = await bridge(DeviceRegisters(self).read_config)()
        return self

    async def reset(self, cycles: int) -> None:
        """Hold ``aresetn`` low for ``cycles``, and discard the bus models' queued transfers."""
        self.dut.aresetn.value = 0
        await ClockCycles(self.dut.aclk, cycles)
        for model in (self.source, self.sink, *self.dram.channels):
            model.clear()
        self.dut.aresetn.value = 1
        await RisingEdge(self.dut.aclk)

    async def run(self, images: NDArray[np.int8], plan: Plan) -> BatchOutputs:
        """Run a batch of int8 ``images`` through the production driver, and return both lanes' logits."""

        def run_batch() -> BatchOutputs:
            with Driver(plan.network, self) as driver:
                return run_jobs(driver, [(images, plan)])[0][0]

        return await bridge(run_batch)()

    async def receive_packet(self) -> bytes:
        """Return the next packet on ``m_axis``. Fail the test after ``timeout_cycles``."""
        return bytes((await _wait_for(self.sink.recv(), self.timeout_cycles, "a packet on m_axis")).tdata)

    @resume
    async def read_register(self, offset: int) -> int:
        access = self.registers.read_dword(offset)
        return int(await _wait_for(access, _REGISTER_TIMEOUT_CYCLES, "a read response on s_axi"))

    @resume
    async def write_register(self, offset: int, value: int) -> None:
        access = self.registers.write_dword(offset, value)
        await _wait_for(access, _REGISTER_TIMEOUT_CYCLES, "a write response on s_axi")

    def allocate_dram(self, size: int) -> int:
        self.dram.bytes = np.frombuffer(bytearray(self.rng.bytes(size)), np.uint8)
        return BASE

    def write_dram(self, offset: int, values: NDArray[np.uint8]) -> None:
        self.dram.bytes[offset : offset + len(values)] = values

    def read_dram(self, offset: int, size: int) -> NDArray[np.uint8]:
        return np.array(self.dram.bytes[offset : offset + size])

    @resume
    async def send(self, packet: NDArray[np.uint8], reply_bytes: int) -> None:
        self.source.send_nowait(packet.tobytes())

    def is_idle(self) -> bool:
        return bool(self.source.idle())

    @resume
    async def receive(self) -> NDArray[np.uint8]:
        return np.frombuffer(await self.receive_packet(), np.uint8)

    def close(self) -> None:
        """Do nothing, so that the next driver can use the same testbench."""


async def open_configured_testbench(dut: Dut, stall_probability: float = 0) -> AcceleratorTestbench:
    """Open a testbench in a regression, and check the design's registers against its configuration."""
    settings = load_bench_settings()
    expected = settings.config.to_registers()
    hint = "Give the `array`, `board`, `pe`, `lanes` and `no_injector` options with which it was generated"
    if (width := len(dut.s_axis_tdata)) != settings.config.bus_bits:
        raise AssertionError(f"s_axis_tdata has {width} bits, expected {settings.config.bus_bits}. {hint}")
    testbench = await AcceleratorTestbench.open(dut, stall_probability, settings.reset_cycles)
    for name, value in testbench.config.to_registers().items():
        if value != expected[name]:
            raise AssertionError(
                f"the design's {name} register is {value}, expected {expected[name]}. {hint}"
            )
    testbench.config = settings.config  # it also has a fixed PE's multiplier
    return testbench


async def _wait_for(operation: Coroutine[Any, Any, Any], cycles: int, description: str) -> Any:
    try:
        return await with_timeout(operation, cycles * CLOCK_PERIOD_NS, "ns")
    except SimTimeoutError:
        raise AssertionError(f"timeout: waited {cycles:,} cycles for {description}") from None
