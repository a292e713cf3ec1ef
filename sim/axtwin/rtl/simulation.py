"""The ctypes binding of the compiled RTL and its harness."""

from __future__ import annotations

import ctypes
import weakref
from ctypes import c_char_p, c_double, c_size_t, c_uint32, c_uint64, c_void_p

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.rtl.build import build_simulation_library
from axtwin.spec.config import DRAM_LATENCY, Config

DRAM_BASE = 0x1000_0000
POISON_BYTE = 0xA5  # nonzero, to expose reads of uninitialised memory
CYCLES_PER_CALL = 1000  # Python handles Ctrl-C only between calls, and the largest array is slow

# Result and argument types. Every function also takes the board pointer as its first argument.
_FUNCTIONS: dict[str, tuple[type | None, list[type]]] = {
    "close": (None, []),
    "attach_dram": (None, [c_void_p, c_uint64, c_uint64, c_uint64]),
    "read_register": (c_uint32, [c_uint32]),
    "write_register": (None, [c_uint32, c_uint32]),
    "send": (None, [c_void_p, c_size_t]),
    "count_unsent_packets": (c_size_t, []),
    "set_receive_capacity": (None, [c_uint64]),
    "get_receive_capacity": (c_uint64, []),
    "drop_packets": (None, []),
    "advance": (None, [c_uint64]),
    "run": (c_size_t, [c_uint64]),
    "receive": (None, [c_void_p]),
    "get_cycle": (c_uint64, []),
    "get_idle_cycles": (c_uint64, []),
}
_WAVEFORM_FUNCTIONS: dict[str, tuple[type | None, list[type]]] = {
    "open_waveform": (None, [c_uint32]),
    "queue_layer": (None, [c_uint32]),
    "get_waveform_text": (c_char_p, []),
    "clear_waveform_text": (None, []),
}


class Simulation:
    """The compiled RTL. Each DMA and DRAM channel pauses at random for `stall_fraction` of the cycles."""

    has_probes = False

    def __init__(self, config: Config, dram_latency: int = DRAM_LATENCY, stall_fraction: float = 0):
        library = ctypes.CDLL(str(build_simulation_library(config, self.has_probes)))
        signatures = _FUNCTIONS | (_WAVEFORM_FUNCTIONS if self.has_probes else {})
        self._functions = {name: getattr(library, f"board_{name}") for name in signatures}
        for name, (result, arguments) in signatures.items():
            self._functions[name].restype = result
            self._functions[name].argtypes = [c_void_p, *arguments]
        library.board_open.restype = c_void_p
        board = library.board_open(c_double(stall_fraction))
        if not board:
            raise AxtwinError("the RTL has a combinational loop, which the simulation does not support")
        self._board = board
        self._release = weakref.finalize(self, self._functions["close"], board)
        self.beat_bytes = config.bus_bytes
        self._dram_latency = dram_latency
        self.dram = np.zeros(0, np.uint8)

    def call_harness(self, name: str, *arguments: int) -> int:
        """Call the harness function `board_<name>`."""
        if not self._release.alive:
            raise AxtwinError("the RTL simulation has been closed")
        result: int = self._functions[name](self._board, *arguments)
        return result

    @property
    def cycle(self) -> int:
        return self.call_harness("get_cycle")

    def advance_clock(self, cycles: int) -> None:
        for start in range(0, cycles, CYCLES_PER_CALL):
            self.call_harness("advance", min(CYCLES_PER_CALL, cycles - start))

    def read_register(self, offset: int) -> int:
        return self.call_harness("read_register", offset)

    def write_register(self, offset: int, value: int) -> None:
        self.call_harness("write_register", offset, value)

    def attach_dram(self, dram: NDArray[np.uint8]) -> None:
        self.dram = dram
        self.call_harness("attach_dram", dram.ctypes.data, DRAM_BASE, len(dram), self._dram_latency)

    def stream_in(self, packet: NDArray[np.uint8]) -> None:
        if not packet.size or packet.nbytes % self.beat_bytes:
            raise AxtwinError(
                f"packet size must be a positive multiple of {self.beat_bytes}, got {packet.nbytes}"
            )
        packet = np.ascontiguousarray(packet)
        self.call_harness("send", packet.ctypes.data, packet.nbytes)

    def stream_out(self, cycles: int) -> NDArray[np.uint8] | None:
        """Return the oldest output packet, or None if there is none after running for at most `cycles`."""
        if not (size := self.call_harness("run", cycles)):
            return None
        packet = np.empty(size, np.uint8)
        self.call_harness("receive", packet.ctypes.data)
        return packet

    def close(self) -> None:
        self._release()
