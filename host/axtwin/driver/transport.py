"""The driver's interface to a simulated or real accelerator."""

from __future__ import annotations

from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Transport(Protocol):
    transfer_bytes: int  # the maximum size of a transfer, in either direction
    transfer_cycles: int  # the work per transfer that amortises the pause between transfers

    def read_register(self, offset: int) -> int: ...

    def write_register(self, offset: int, value: int) -> None: ...

    def allocate_dram(self, size: int) -> int:
        """Reserve the accelerator's DRAM window and return its bus address, a multiple of 4,096."""

    def write_dram(self, offset: int, values: NDArray[np.uint8]) -> None: ...

    def read_dram(self, offset: int, size: int) -> NDArray[np.uint8]: ...

    def send(self, packet: NDArray[np.uint8], reply_bytes: int) -> None:
        """Queue `packet` and a reply buffer. If `reply_bytes` is 0, the packet shares the previous reply."""

    def is_idle(self) -> bool:
        """Start any queued transfer that is ready, and return whether the accelerator has no work."""

    def receive(self) -> NDArray[np.uint8]:
        """Wait for the oldest unread reply and return it."""

    def close(self) -> None: ...
