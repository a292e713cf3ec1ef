"""A model of AMD's AXI DMA, between simulated DRAM and the RTL's two streams."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.rtl.simulation import DRAM_BASE, Simulation
from axtwin.spec import dma


@dataclass
class DmaChannel:
    control: int = 0
    status: int = dma.HALTED
    address: int = 0
    length: int = 0
    is_active: bool = False
    completion_cycle: int | None = None  # when the status register reports completion


@dataclass
class DmaFaultConfig:
    """Faults that a test can inject into the DMA model."""

    completion_delay: int = 0  # cycles from a transfer's end to its interrupt and idle bit
    stalled_channel: int | None = None  # the channel whose next transfer never moves any data
    error: tuple[int, int] | None = None  # the channel whose next transfer fails, and the status bit


class DmaModel:
    """An AXI DMA in direct register mode.

    The clock advances by `arming_cycles` before each transfer, which models the time that Python needs to
    program a real DMA, and by `polling_cycles` at each status read of an active channel.
    """

    def __init__(
        self,
        simulation: Simulation,
        length_bits: int,
        arming_cycles: int,
        polling_cycles: int,
        faults: DmaFaultConfig,
    ):
        self._simulation = simulation
        self._length_bits = length_bits
        self._faults = faults
        self._arming_cycles = arming_cycles
        self._polling_cycles = polling_cycles
        self.transfers: list[tuple[int, int]] = []  # (channel offset, length)
        self._reset()

    def _reset(self) -> None:
        self._channels = {dma.SENDER: DmaChannel(), dma.RECEIVER: DmaChannel()}
        self._sent_data: NDArray[np.uint8] | None = None
        self._is_receiving = False
        self._simulation.call_harness("drop_packets")

    def read(self, offset: int) -> int:
        channel_offset = offset - offset % dma.RECEIVER
        register = offset % dma.RECEIVER
        channel = self._channels.get(channel_offset, DmaChannel(status=0))
        if register == dma.STATUS and channel.is_active:
            self.advance_clock(self._polling_cycles)
        values = {dma.CONTROL: channel.control, dma.STATUS: channel.status, dma.ADDRESS: channel.address}
        return (values | {dma.LENGTH: channel.length}).get(register, 0)

    def write(self, offset: int, value: int) -> None:
        channel_offset = offset - offset % dma.RECEIVER
        register = offset % dma.RECEIVER
        channel = self._channels[channel_offset]
        if register == dma.CONTROL and value & dma.RESET:
            self._reset()
        elif register == dma.CONTROL and not channel.status & dma.STOP_MASK & ~dma.HALTED:
            channel.control = value
            channel.status = channel.status & ~dma.HALTED if value & dma.RUN else dma.HALTED
        elif register == dma.STATUS:
            channel.status &= ~(value & dma.COMPLETION_INTERRUPT)
        elif register == dma.ADDRESS:
            channel.address = value
        elif register == dma.LENGTH and not channel.status & dma.HALTED:
            self._start_transfer(channel_offset, channel, value % 2**self._length_bits)

    def _start_transfer(self, channel_offset: int, channel: DmaChannel, length: int) -> None:
        if channel.is_active:
            raise AxtwinError(f"DMA channel {channel_offset:#04x} already has an active transfer")
        if not length:
            return
        self.advance_clock(self._arming_cycles)
        self.transfers.append((channel_offset, length))
        channel.length = length
        channel.is_active = True
        channel.status = channel.status & ~dma.IDLE
        faults = self._faults
        if faults.error and faults.error[0] == channel_offset:
            self._halt_channel(channel, faults.error[1])
            faults.error = None
        elif faults.stalled_channel == channel_offset:
            faults.stalled_channel = None
        elif not 0 <= channel.address - DRAM_BASE <= len(self._simulation.dram) - length:
            self._halt_channel(channel, dma.DECODE_ERROR)
        elif channel_offset == dma.SENDER:
            self._sent_data = self._get_buffer(channel).copy()
            self._simulation.stream_in(self._sent_data)
        else:
            self._is_receiving = True
            self._simulation.call_harness(
                "set_receive_capacity", length - length % self._simulation.beat_bytes
            )

    def _get_buffer(self, channel: DmaChannel) -> NDArray[np.uint8]:
        return self._simulation.dram[channel.address - DRAM_BASE :][: channel.length]

    def _halt_channel(self, channel: DmaChannel, error: int) -> None:
        channel.control = 0
        channel.status = dma.HALTED | error
        channel.is_active = False

    def advance_clock(self, cycles: int) -> None:
        simulation = self._simulation
        sender, receiver = self._channels.values()
        simulation.advance_clock(cycles)
        if self._sent_data is not None and not simulation.call_harness("count_unsent_packets"):
            if not np.array_equal(self._sent_data, self._get_buffer(sender)):
                raise AxtwinError("a buffer changed while the DMA was sending it")
            self._sent_data = None
            sender.completion_cycle = simulation.cycle + self._faults.completion_delay
        if self._is_receiving and not simulation.call_harness("get_receive_capacity"):
            self._is_receiving = False
            if (packet := simulation.stream_out(0)) is None:
                self._halt_channel(receiver, dma.INTERNAL_ERROR)  # the packet exceeds the buffer
            else:
                receiver.length = len(packet)
                receiver.completion_cycle = simulation.cycle + self._faults.completion_delay
                self._get_buffer(receiver)[:] = packet
        for channel in (sender, receiver):
            if channel.completion_cycle is not None and channel.completion_cycle <= simulation.cycle:
                channel.status |= dma.IDLE | dma.COMPLETION_INTERRUPT
                channel.is_active = False
                channel.completion_cycle = None
