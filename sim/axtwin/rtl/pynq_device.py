"""A `pynq.Device` whose fabric is the compiled RTL."""

from __future__ import annotations

import ctypes
import shutil
import tempfile
import warnings
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import pynq
from pynq.buffer import PynqBuffer
from pynq.metadata.runtime_metadata_parser import RuntimeMetadataParser
from pynqmetadata.frontends import Metadata

from axtwin.common.errors import AxtwinError
from axtwin.rtl.dma import DmaFaultConfig, DmaModel
from axtwin.rtl.handoff import ACCELERATOR_BASE, DMA_BASE, REGION_BYTES, generate_handoff
from axtwin.rtl.simulation import DRAM_BASE, POISON_BYTE, Simulation
from axtwin.spec.config import Config, round_up
from axtwin.spec.overlay import DMA_LENGTH_BITS
from axtwin.spec.registers import ADDRESS_BITS, PAGE_BITS, REGISTERS

ARMING_MICROSECONDS = 200
POLLING_MICROSECONDS = 10
_CONTIGUOUS_BYTES = 2**29
_PLACEHOLDER_BITSTREAM = (
    b"Not a bitstream. It is a placeholder for the compiled RTL on axtwin's simulated board.\n"
)


class SimulatedDevice(pynq.Device):
    """A simulated board. `bitstream` is a placeholder for `pynq.Overlay`; downloading it resets the RTL.

    The CPU's copy of a buffer is separate from DRAM, like a cache, so a missing flush or invalidate gives
    wrong data. The clock runs only while the host arms the DMA or waits.
    """

    def __init__(
        self,
        config: Config,
        clock_mhz: float,
        dma_length_bits: int = DMA_LENGTH_BITS,
        stall_fraction: float = 0,
    ):
        super().__init__("axtwin")
        self.name = "axtwin"
        self.capabilities = {"REGISTER_RW": True}
        self.timestamp = ""
        self.config = config
        self.clock_mhz = clock_mhz
        self.dma_faults = DmaFaultConfig()
        self._dma_length_bits = dma_length_bits
        self._stall_fraction = stall_fraction
        self.dram = np.zeros(_CONTIGUOUS_BYTES, np.uint8)  # untouched pages use no memory
        self.allocations: dict[int, int] = {}  # buffer sizes by DRAM offset

        directory = Path(tempfile.mkdtemp(prefix="axtwin-"))
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        self.bitstream = directory / "simulated.bit"
        self.bitstream.write_bytes(_PLACEHOLDER_BITSTREAM)
        self.bitstream.with_suffix(".hwh").write_text(
            generate_handoff(config, clock_mhz, dma_length_bits), "utf-8"
        )
        self._reset()

    def set_as_default(self) -> None:
        """Make this PYNQ's active device, for direct calls of `pynq`, unless there is a real board."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No devices found")
            if not pynq.Device.devices:
                pynq.Device.active_device = self

    def _reset(self) -> None:
        self.simulation = Simulation(self.config, stall_fraction=self._stall_fraction)
        self.simulation.attach_dram(self.dram)
        arming_cycles = round(self.clock_mhz * ARMING_MICROSECONDS)
        self._polling_cycles = round(self.clock_mhz * POLLING_MICROSECONDS)
        self.dma = DmaModel(
            self.simulation, self._dma_length_bits, arming_cycles, self._polling_cycles, self.dma_faults
        )

    def get_bitfile_metadata(self, bitfile_name: str, partial: bool = False) -> Any:
        parser = RuntimeMetadataParser(Metadata(input=Path(bitfile_name).with_suffix(".hwh")))
        parser.clock_dict = {}  # there is no PLL to set
        return parser

    def download(self, bitstream: Any, parser: Any = None) -> None:
        if Path(bitstream.bitfile_name).read_bytes() != _PLACEHOLDER_BITSTREAM:
            raise AxtwinError(f"a simulated board loads only its placeholder bitstream, {self.bitstream}")
        self._reset()
        self.post_download(bitstream, parser, self.name)

    def read_registers(self, address: int, length: int) -> bytes:
        return b"".join(self._read(address + offset).to_bytes(4, "little") for offset in range(0, length, 4))

    def write_registers(self, address: int, data: bytes) -> None:
        for index, value in enumerate(np.frombuffer(data, "<u4").tolist()):
            self._write(address + 4 * index, value)

    def _read(self, address: int) -> int:
        if _get_region_base(address) == DMA_BASE:
            return self.dma.read(address - DMA_BASE)
        value = self.simulation.read_register(offset := address % 2**ADDRESS_BITS)
        if value and offset == REGISTERS["busy"].offset:
            self.dma.advance_clock(self._polling_cycles)
        return value

    def _write(self, address: int, value: int) -> None:
        if _get_region_base(address) == DMA_BASE:
            self.dma.write(address - DMA_BASE, value)
        else:
            self.simulation.write_register(address % 2**ADDRESS_BITS, value)

    def allocate(self, shape: Any, dtype: Any, **options: Any) -> Any:
        cpu_copy = np.empty(shape, dtype)
        size = round_up(max(cpu_copy.nbytes, 1), 1 << PAGE_BITS)
        start = 0
        for offset, allocated_bytes in sorted(self.allocations.items()):
            if offset < start + size:
                start = offset + allocated_bytes
        if start + size > len(self.dram):
            raise RuntimeError("the simulated board's contiguous memory is exhausted")
        self.allocations[start] = size
        self.dram[start : start + size] = cpu_copy.reshape(-1).view(np.uint8)[:] = POISON_BYTE
        buffer = PynqBuffer(
            shape, dtype, buffer=cpu_copy, device=self, device_address=DRAM_BASE + start, bo=start
        )
        # With these, `freebuffer` calls `return_pointer` once, and unmaps nothing.
        buffer.freed = True
        buffer.memory = self
        buffer.pointer = DRAM_BASE + start
        buffer.return_to = self
        return buffer

    def return_pointer(self, address: int) -> None:
        del self.allocations[address - DRAM_BASE]

    def flush(self, start: int, offset: int, cpu_address: int, size: int) -> None:
        ctypes.memmove(self._get_dram_pointer(start, offset, size), cpu_address, size)

    def invalidate(self, start: int, offset: int, cpu_address: int, size: int) -> None:
        ctypes.memmove(cpu_address, self._get_dram_pointer(start, offset, size), size)

    def _get_dram_pointer(self, start: int, offset: int, size: int) -> int:
        if not 0 <= offset <= self.allocations.get(start, -1) - size:
            raise AxtwinError(
                f"cannot flush or invalidate {size} bytes at offset {offset}: not in a live buffer"
            )
        return int(self.dram.ctypes.data) + start + offset


def _get_region_base(address: int) -> int:
    if (base := address - address % REGION_BYTES) not in (DMA_BASE, ACCELERATOR_BASE):
        raise AxtwinError(f"address {address:#010x} is not mapped on the simulated board")
    return base
