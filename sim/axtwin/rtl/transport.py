"""The driver's transport to the compiled RTL."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.rtl.simulation import CYCLES_PER_CALL, DRAM_BASE, POISON_BYTE, Simulation

_TIMEOUT_CYCLES = 200_000  # without bus activity; the array loads weights far more often than this


class SimulatedTransport(Simulation):
    """An ideal transport: the DMA is always armed, and the clock runs only while the host waits."""

    transfer_bytes = 2**32
    transfer_cycles = 0

    def allocate_dram(self, size: int) -> int:
        self.attach_dram(np.full(size, POISON_BYTE, np.uint8))
        return DRAM_BASE

    def write_dram(self, offset: int, values: NDArray[np.uint8]) -> None:
        self.dram[offset : offset + len(values)] = values

    def read_dram(self, offset: int, size: int) -> NDArray[np.uint8]:
        return self.dram[offset : offset + size].copy()

    def send(self, packet: NDArray[np.uint8], reply_bytes: int) -> None:
        self.stream_in(packet)

    def is_idle(self) -> bool:
        return not self.call_harness("count_unsent_packets")

    def receive(self) -> NDArray[np.uint8]:
        while (packet := self.stream_out(CYCLES_PER_CALL)) is None:
            if self.call_harness("get_idle_cycles") > _TIMEOUT_CYCLES:
                raise AxtwinError(f"timeout: the simulated buses were idle for {_TIMEOUT_CYCLES:,} cycles")
        return packet
