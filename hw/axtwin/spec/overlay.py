"""The interface between the Vivado build and the host: block design names and the bitstream manifest."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from axtwin.common.errors import AxtwinError
from axtwin.common.files import read_json_object, wrap_read_errors
from axtwin.spec.boards import BOARDS, CLOCK_RANGE_MHZ
from axtwin.spec.config import Config

TOP = "axtwin_accelerator"
VENDOR = "axtwin"
LIBRARY = "ip"
ACCELERATOR_IP = f"{VENDOR}:{LIBRARY}:{TOP}"
DMA_IP = "xilinx.com:ip:axi_dma"
DMA_LENGTH_BITS = 26
ZYNQ_7000_DRAM_BYTES = 2**30  # the processing system's maximum

MANIFEST_FORMAT = 1


@dataclass(frozen=True)
class Manifest:
    """A bitstream's build metadata, stored as NAME.json beside NAME.bit and NAME.hwh."""

    board: str
    part: str
    config: dict[str, int]  # from Config.to_registers
    interface_version: int
    clock_mhz: float  # at which timing was met
    slack_ns: float
    source_sha256: str  # of the Verilog, the Tcl and the constraints
    bit_sha256: str
    hwh_sha256: str
    axtwin_version: str
    vivado_version: str

    def format_build_command(self) -> str:
        """Return the command that builds this design. The manifest does not name a board or circuit file."""
        config = Config.from_registers(self.config)
        words = [
            "--board",
            self.board if self.board in BOARDS else "BOARD.json",
            "--array",
            str(config.array),
        ]
        words += ["--pe", "CIRCUIT.v" if config.circuit else config.pe.name.lower()]
        words += ["--lanes", "1"] if config.lanes == 1 else ["--no-injector"] * (not config.injector)
        words += ["--exact-multipliers"] * bool(
            config.lanes == 1 and config.circuit and config.exact_multipliers
        )
        return " ".join(["axtwin hw bitstream", *words, f"--clock {self.clock_mhz:g}"])

    def to_bytes(self) -> bytes:
        return (json.dumps({"format": MANIFEST_FORMAT} | asdict(self), indent=2) + "\n").encode()


def compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_manifest(bitstream: Path) -> Manifest | None:
    """Read the manifest of `bitstream`, and verify the checksums of its .bit and .hwh files.

    Return None if there is no manifest, as for a user-built design.
    """
    path = bitstream.with_suffix(".json")
    if not path.exists():
        return None
    with wrap_read_errors(path, "a bitstream manifest"):
        entries = read_json_object(path)
        if (format_version := entries.pop("format", None)) != MANIFEST_FORMAT:
            raise AxtwinError(f"format must be {MANIFEST_FORMAT}, got {format_version}")
        manifest = Manifest(**entries)
        if not CLOCK_RANGE_MHZ[0] / 2 <= manifest.clock_mhz <= 2 * CLOCK_RANGE_MHZ[1]:
            raise AxtwinError(f"clock_mhz is out of range: {manifest.clock_mhz}")
    for file, expected in ((bitstream, manifest.bit_sha256), (path.with_suffix(".hwh"), manifest.hwh_sha256)):
        if compute_sha256(file.read_bytes()) != expected:
            raise AxtwinError(
                f"{file} does not match its checksum in {path.name}: it is corrupt or from another build. "
                "Copy the .bit, .hwh and .json of one build together"
            )
    return manifest
