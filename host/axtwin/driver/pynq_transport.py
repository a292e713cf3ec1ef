"""The driver's transport to a PYNQ overlay: its registers, its AXI DMA, and buffers from `allocate`."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pynq
import pynq.lib
from numpy.typing import NDArray
from pynq.pl_server import global_state

from axtwin.common.errors import AxtwinError, get_first_line
from axtwin.driver.address_map import AddressMap
from axtwin.driver.device import DeviceRegisters
from axtwin.driver.watchdog import Watchdog
from axtwin.spec import dma
from axtwin.spec.overlay import ACCELERATOR_IP, DMA_IP

TIMEOUT_SECONDS = 2.0  # without any progress
_TRANSFER_SECONDS = 0.025  # work per transfer; arming both channels from Python takes under 2% of this
_BUFFER_BYTES = 2**21
_BUFFER_PAIR_COUNT = 3  # one running, one ready, and one being filled
_POLLS_PER_CHECK = 500
_MAX_IDLE_POLLS = 100


@dataclass
class _BufferPair:
    """The input and output DMA buffers of one transfer."""

    packet: Any
    reply: Any
    packet_bytes: int = 0  # nonzero until sent
    reply_bytes: int = 0  # nonzero until received


def find_ip(overlay: Any, vlnv: str) -> Any:
    matches = [ip for ip in overlay.ip_dict.values() if ip["type"].startswith(f"{vlnv}:")]
    if len(matches) != 1:
        raise AxtwinError(
            f"{overlay.bitfile_name} is not an axtwin design: it needs one {vlnv}, and has {len(matches)}"
        )
    return matches[0]


def _read_global_state() -> Any:
    """Return PYNQ's record of the last bitstream that any process has loaded."""
    return global_state.load_global_state() if global_state.global_state_file_exists() else None


class PynqTransport:
    """A transport for a newly downloaded overlay. `close` calls `on_close` last.

    It polls the DMA and uses no interrupt. PYNQ's `wait` has no timeout, so it is called only on a channel
    that has finished.
    """

    def __init__(
        self, overlay: Any, address_map: AddressMap, clock_mhz: float, on_close: Callable[[], object]
    ):
        self._address_map = address_map
        self._watchdog: Watchdog | None = None
        self._overlay = overlay
        self._on_close = on_close
        self._registers = pynq.DefaultIP(find_ip(overlay, ACCELERATOR_IP))
        self._device = DeviceRegisters(self)
        self._is_open = True
        self._global_state = _read_global_state()
        self.config = self._device.read_config()  # first, because PYNQ hangs if the DMA is absent
        description = find_ip(overlay, DMA_IP)
        if int(description["parameters"]["c_include_sg"]):
            raise AxtwinError("the design's AXI DMA must have its scatter-gather engine turned off")
        self._dma: Any = pynq.lib.DMA(description)
        self._sender = self._dma.sendchannel
        self._receiver = self._dma.recvchannel
        if self._sender is None or self._receiver is None:
            raise AxtwinError("the design's AXI DMA must have both its read and its write channel")

        self.transfer_bytes = min(int(self._dma.buffer_max_size), _BUFFER_BYTES)
        self.transfer_cycles = round(_TRANSFER_SECONDS * clock_mhz * 1e6)
        self._buffer_pairs: list[_BufferPair] = []
        self._ready: deque[_BufferPair] = deque()
        self._sending: _BufferPair | None = None
        self._receiving: _BufferPair | None = None
        self._replies: deque[NDArray[np.uint8]] = deque()

    def _check_loaded(self) -> None:
        """Raise if the overlay is unavailable: accessing an unmapped address kills or hangs the process."""
        if not self._is_open:
            raise AxtwinError(
                "this backend has been closed. A board runs one backend at a time: open it again"
            )
        if not self._overlay.is_loaded():
            raise AxtwinError("another overlay has been loaded on the board. Open the backend again")

    def read_register(self, offset: int) -> int:
        self._check_loaded()
        return int(self._registers.read(offset))

    def write_register(self, offset: int, value: int) -> None:
        self._check_loaded()
        self._registers.write(offset, value)

    def _allocate(self, size: int) -> Any:
        try:
            buffer = pynq.allocate((size,), np.uint8, target=self._overlay.device)
        except RuntimeError as error:
            raise AxtwinError(
                f"cannot allocate {size / 2**20:,.1f} MiB of contiguous memory ({get_first_line(error)}). "
                "Shut other notebooks down, or raise cma= among the kernel's boot arguments"
            ) from error
        self._address_map.check_buffer(int(buffer.device_address), size)
        return buffer

    def allocate_dram(self, size: int) -> int:
        self._buffer_pairs = [
            _BufferPair(self._allocate(self.transfer_bytes), self._allocate(self.transfer_bytes))
            for _ in range(_BUFFER_PAIR_COUNT)
        ]
        self._window = self._allocate(size)
        self._watchdog = Watchdog(self._stop_if_loaded)
        return int(self._window.device_address)

    def write_dram(self, offset: int, values: NDArray[np.uint8]) -> None:
        self._check_loaded()
        view = self._window[offset : offset + len(values)]
        view[:] = values
        view.flush()

    def read_dram(self, offset: int, size: int) -> NDArray[np.uint8]:
        self._service_dma()  # keep the DMA busy during the slow read-back of statistics
        view = self._window[offset : offset + size]
        view.invalidate()
        return np.array(view)

    def send(self, packet: NDArray[np.uint8], reply_bytes: int) -> None:
        def get_free_buffers() -> list[_BufferPair]:
            return [
                buffers for buffers in self._buffer_pairs if not (buffers.packet_bytes or buffers.reply_bytes)
            ]

        self._wait_until(get_free_buffers)
        buffers = get_free_buffers()[0]
        buffers.packet[: len(packet)] = packet
        buffers.packet_bytes = len(packet)
        buffers.reply_bytes = reply_bytes
        self._ready.append(buffers)
        self._service_dma()

    def is_idle(self) -> bool:
        self._service_dma()
        return self._receiving is None

    def receive(self) -> NDArray[np.uint8]:
        self._wait_until(lambda: self._replies)
        return self._replies.popleft()

    def _service_dma(self) -> None:
        """Collect finished transfers. Start the next before copying a reply, to minimise the pause."""
        self._check_loaded()
        completed = None
        size = 0
        if self._receiving and self._has_finished(self._receiver, dma.RECEIVER):
            completed = self._receiving
            size = self._receiver.transferred
            self._receiving = None
        if self._sending and self._has_finished(self._sender, dma.SENDER):
            self._sending.packet_bytes = 0
            self._sending = None
        if self._ready and not self._sending and not (self._receiving and self._ready[0].reply_bytes):
            buffers = self._sending = self._ready.popleft()
            if buffers.reply_bytes:
                self._receiving = buffers
                self._receiver.transfer(buffers.reply[: buffers.reply_bytes])
            self._sender.transfer(buffers.packet[: buffers.packet_bytes])  # PYNQ flushes it
        if completed:
            self._replies.append(np.array(completed.reply[:size]))
            completed.reply_bytes = 0

    def _has_finished(self, channel: Any, offset: int) -> bool:
        status = self._dma.read(offset + dma.STATUS)
        if status & dma.STOP_MASK:
            self._device.check_faults()
            cause = next(text for bit, text in dma.STOP_DESCRIPTIONS.items() if status & bit)
            direction = "sending to" if offset == dma.SENDER else "receiving from"
            raise AxtwinError(
                f"the DMA stopped while {direction} the accelerator: {cause}. Open the backend again"
            )
        if status & dma.IDLE:
            channel.wait()  # invalidates the reply's cache lines and reads its length
        return bool(status & dma.IDLE)

    def _read_progress(self) -> tuple[int, int]:
        return self._device.read("instructions"), self._device.read("array_busy")

    def _wait_until(self, condition: Callable[[], object]) -> None:
        """Poll until `condition` is true. Raise if the progress counters are constant for TIMEOUT_SECONDS."""
        progress = None
        progress_time = 0.0
        for poll in itertools.count(1):
            self._service_dma()
            if condition():
                return
            if poll % _POLLS_PER_CHECK:
                continue
            if progress != (progress := self._read_progress()):
                progress_time = time.monotonic()
            elif time.monotonic() - progress_time >= TIMEOUT_SECONDS:
                self._device.check_faults()
                dma_state = "is sending it instructions" if self._sending else "is waiting for its reply"
                raise AxtwinError(
                    f"timeout: the accelerator made no progress for {TIMEOUT_SECONDS:g} s, while the DMA "
                    f"{dma_state}. Open the backend again, which resets the board, and run `axtwin selftest`"
                )

    def close(self) -> None:
        if not self._is_open:
            return
        is_fabric_stopped = False
        try:
            self._stop_if_loaded()
            is_fabric_stopped = True
        finally:
            self._is_open = False
            if self._watchdog:
                self._watchdog.close(is_fabric_stopped)
            # PYNQ frees a buffer with its last reference. `freebuffer` would unmap it under any view of it.
            for buffers in self._buffer_pairs:
                buffers.packet = buffers.reply = None
            self._window = self._dma = self._sender = self._receiver = None
            self._on_close()

    def _stop_if_loaded(self) -> None:
        """Stop the fabric unless another overlay has replaced this one.

        `is_loaded` sees only this process's downloads, and in the watchdog only those before the fork.
        """
        if self._overlay.is_loaded() and _read_global_state() in (None, self._global_state):
            self._stop()

    def _stop(self) -> None:
        """Stop all of the fabric's DRAM writes, because Linux reuses freed buffers immediately."""
        self._device.write("dram_size", 0)
        self._dma.write(dma.CONTROL, dma.RESET)  # of both channels, once their bursts have ended
        progress = None
        idle_polls = 0
        while idle_polls < _MAX_IDLE_POLLS and (
            self._device.read("busy") or self._dma.read(dma.CONTROL) & dma.RESET
        ):
            idle_polls = 0 if progress != (progress := self._read_progress()) else idle_polls + 1
