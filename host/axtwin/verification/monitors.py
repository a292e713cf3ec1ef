"""Protocol monitors for AXI channels."""

from __future__ import annotations

from collections.abc import Callable

import cocotb
from cocotb.triggers import RisingEdge

from axtwin.verification.ports import Dut

_MASTER_CHANNELS = {"ar": ("addr", "len", "id"), "aw": ("addr", "len"), "w": ("data", "strb", "last")}


def monitor_channel(
    dut: Dut, clock: Dut, is_in_reset: Callable[[], bool], prefix: str, *fields: str
) -> list[dict[str, int]]:
    """Record a channel's transfers, and fail the test if its payload changes before the handshake.

    Parameters
    ----------
    dut, clock : cocotb handle
        The design, and the clock on whose rising edge the channel is sampled.
    is_in_reset : callable
        Returns whether the reset is active, which may end a pending transfer.
    prefix : str
        The text before ``valid``, ``ready`` and each field in the port names, such as ``"m_axis_t"``.
    *fields : str
        The payload's ports, such as ``"data"`` and ``"last"``. Undefined bits in them fail the test.

    Returns
    -------
    list of dict
        Gains the fields of each transfer while the test runs.
    """
    valid = getattr(dut, prefix + "valid")
    ready = getattr(dut, prefix + "ready")
    ports = {field: getattr(dut, prefix + field) for field in fields}
    transfers = []

    async def sample_channel() -> None:
        pending = None
        while True:
            if pending is None and not valid.value:
                await RisingEdge(valid)
            await RisingEdge(clock)
            payload = {field: int(port.value) for field, port in ports.items()} if valid.value else None
            assert pending in (None, payload), f"{prefix} changed while valid and not ready"
            if payload is not None and ready.value:
                transfers.append(payload)
            pending = None if is_in_reset() or ready.value else payload

    cocotb.start_soon(sample_channel())
    return transfers


def monitor_master(
    dut: Dut, clock: Dut, is_in_reset: Callable[[], bool], prefix: str
) -> dict[str, list[dict[str, int]]]:
    """Monitor the outgoing channels of an AXI4 master, and return their transfers by port prefix."""
    channels = {f"{prefix}_{name}": fields for name, fields in _MASTER_CHANNELS.items()}
    return {
        name: monitor_channel(dut, clock, is_in_reset, name, *fields) for name, fields in channels.items()
    }
