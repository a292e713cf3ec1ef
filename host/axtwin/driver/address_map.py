"""The DRAM addresses that a design's bus masters can reach, from its hardware handoff (.hwh)."""

from __future__ import annotations

from pathlib import Path
from xml.etree import ElementTree

from axtwin.common.errors import AxtwinError
from axtwin.spec.overlay import ACCELERATOR_IP, DMA_IP

_ADDRESS_LIMIT = 2**32


class AddressMap:
    """PYNQ's parser keeps one range for each slave port, so it cannot say what each master reaches."""

    def __init__(self, handoff_path: Path):
        self._handoff_path = handoff_path
        self._segments: dict[str, list[tuple[int, int]]] = {}  # first and last addresses, by master port
        for module in ElementTree.parse(handoff_path).iter("MODULE"):
            if module.get("VLNV", "").rpartition(":")[0] in (ACCELERATOR_IP, DMA_IP):
                for segment in module.iterfind(".//MEMRANGE[@MEMTYPE='MEMORY']"):
                    master = f"{module.get('INSTANCE')}/{segment.get('MASTERBUSINTERFACE')}"
                    bounds = (int(segment.attrib["BASEVALUE"], 16), int(segment.attrib["HIGHVALUE"], 16))
                    self._segments.setdefault(master, []).append(bounds)

    def check_buffer(self, address: int, size: int) -> None:
        """Raise unless every master port can reach all `size` bytes at `address`."""
        description = f"the board allocated a buffer at {address:#x} to {address + size - 1:#x}"
        if address + size > _ADDRESS_LIMIT:
            raise AxtwinError(f"{description}, but the accelerator's 32-bit addresses end at 4 GiB")
        for master, segments in self._segments.items():
            next_address = address
            for first, last in sorted(segments):
                if first <= next_address <= last:
                    next_address = last + 1
            if next_address < address + size:
                ranges = ", ".join(f"{first:#x} to {last:#x}" for first, last in sorted(segments))
                raise AxtwinError(
                    f"{description}, but {master} in {self._handoff_path.name} reaches only {ranges}. "
                    "Build the bitstream again, with an address map that covers the board's DRAM"
                )
