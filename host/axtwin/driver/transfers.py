"""Splitting of instruction streams into DMA transfers, and validation of replies."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.driver.device import DeviceRegisters
from axtwin.driver.transport import Transport
from axtwin.spec.instructions import set_last_flag


def send_parts(transport: Transport, parts: Sequence[bytes], reply_bytes: int) -> None:
    """Send `parts`, each an instruction with its data, without splitting any. The last must be a SEND."""
    parts = [*parts[:-1], set_last_flag(parts[-1])]
    ends = list(itertools.accumulate(map(len, parts), initial=0))
    start = 0
    while start < len(parts):
        stop = bisect.bisect(ends, ends[start] + transport.transfer_bytes) - 1
        transport.send(np.frombuffer(b"".join(parts[start:stop]), np.uint8), 0 if start else reply_bytes)
        start = stop


def receive_reply(transport: Transport, expected_bytes: int) -> NDArray[np.uint8]:
    reply = transport.receive()
    DeviceRegisters(transport).check_faults()
    if len(reply) != expected_bytes:
        raise AxtwinError(
            f"expected a reply of {expected_bytes:,} bytes from the accelerator, got {len(reply):,}"
        )
    return reply
