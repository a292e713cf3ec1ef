"""The batch build of a bitstream with Vivado."""

from __future__ import annotations

import importlib.metadata
import logging
import os
import shutil
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from axtwin.common.atomic_write import check_output_directory, publish_files
from axtwin.common.errors import AxtwinError
from axtwin.common.files import PathLike
from axtwin.common.processes import start_process
from axtwin.spec import registers
from axtwin.spec.boards import Board, BoardSource
from axtwin.spec.config import Config
from axtwin.spec.overlay import Manifest, compute_sha256
from axtwin.synthesis.configuration import configure
from axtwin.vivado.project import count_required_dsps, resolve_target, write_project

_log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Bitstream:
    """A bitstream that met timing.

    Attributes
    ----------
    path : Path
        The ``.bit`` file. The ``.hwh`` and ``.json`` files are beside it.
    manifest : Manifest
        The contents of the ``.json`` file: the configuration, timing, hashes and tool versions.
    dsp_count : int
        The DSP blocks that Vivado used.
    required_dsp_count : int
        The DSP blocks that the PEs and rescalers need.
    """

    path: Path
    manifest: Manifest
    dsp_count: int
    required_dsp_count: int

    def summary(self) -> dict[str, Any]:
        """Return the path, the manifest and the DSP counts.

        Returns
        -------
        dict
            The JSON output of ``axtwin hw bitstream``.
        """
        counts = {"dsp_count": self.dsp_count, "required_dsp_count": self.required_dsp_count}
        return {"bitstream": str(self.path)} | asdict(self.manifest) | counts

    def __repr__(self) -> str:
        return (
            f"wrote {self.path}, with its .hwh and .json: timing is met at {self.manifest.clock_mhz:g} MHz, "
            f"with {self.manifest.slack_ns:g} ns to spare. It uses {self.dsp_count} DSP blocks; "
            f"the PEs and rescalers need {self.required_dsp_count}"
        )


def build_bitstream(
    output: PathLike = "bitstreams",
    array: int | Config | None = None,
    *,
    board: BoardSource | None = None,
    clock_mhz: float | None = None,
    work: PathLike = "build/vivado",
) -> Bitstream:
    """Build a bitstream for a Zynq board with Vivado.

    Parameters
    ----------
    output : path-like, default "bitstreams"
        The directory for the ``.bit``, ``.hwh`` and ``.json`` files. It changes only if the build meets
        timing.
    array : int or Config, optional
        The array size, or a result of ``configure``. By default, the default of ``board``, or 8.
    board : str, path-like or Board, optional
        A preset name or a JSON file. By default, the smallest preset that holds the array.
    clock_mhz : float, optional
        The clock frequency. By default, the board's.
    work : path-like, default "build/vivado"
        The directory under which Vivado's project is created.

    Returns
    -------
    Bitstream
        The bitstream's path and manifest.

    Raises
    ------
    AxtwinError
        If a value is invalid, the board is not a Zynq, Vivado is not found, or the build fails, misses timing
        or uses too few DSP blocks.
    """
    board_spec, config = resolve_target(array, board, clock_mhz)
    if not board_spec.processing_system:
        raise AxtwinError(
            f"`board` must be a Zynq-7000 or Zynq UltraScale+ for a bitstream, got {board_spec.part}. "
            "`axtwin hw project` writes its Verilog and IP"
        )
    vivado = _find_vivado(board_spec)
    name = _make_bitstream_name(board_spec, config)
    check_output_directory(output)
    project = write_project(Path(work, name), config, board=board_spec)
    result_directory = project.directory / "out"
    log_path = project.directory / "vivado.log"
    _log.info("Vivado is building %s for a %s in %s", config, board_spec.name, project.directory)
    (result_directory / "result.txt").unlink(missing_ok=True)
    command = [vivado, "-mode", "batch", "-notrace", "-nojournal", "-source", "build.tcl"]
    with start_process(command, cwd=project.directory) as process:
        errors = []
        for line in process.stdout or ():
            sys.stderr.write(line)
            errors += [line.removeprefix("ERROR:").strip()] * line.startswith("ERROR:")
        process.wait()
    if process.returncode or not (result_directory / "result.txt").exists():
        cause = errors[0] if errors else f"exit status {process.returncode}"
        raise AxtwinError(f"Vivado built no bitstream: {cause}. Its log is {log_path}")

    period, slack, dsp_count, version = (result_directory / "result.txt").read_text("utf-8").split(maxsplit=3)
    bit, hwh = ((result_directory / f"axtwin.{suffix}").read_bytes() for suffix in ("bit", "hwh"))
    manifest = Manifest(
        board=board_spec.name,
        part=board_spec.part,
        config=config.to_registers(),
        interface_version=registers.VERSION,
        clock_mhz=round(1000 / float(period), 3),
        slack_ns=float(slack),
        source_sha256=project.source_sha256,
        bit_sha256=compute_sha256(bit),
        hwh_sha256=compute_sha256(hwh),
        axtwin_version=importlib.metadata.version("axtwin"),
        vivado_version=version.strip(),
    )
    publish_files(output, {f"{name}.bit": bit, f"{name}.hwh": hwh, f"{name}.json": manifest.to_bytes()})
    return Bitstream(Path(output, f"{name}.bit"), manifest, int(dsp_count), count_required_dsps(config))


def _find_vivado(board: Board) -> str:
    installation = os.environ.get("XILINX_VIVADO")
    if program := shutil.which("vivado") or (
        installation and shutil.which("vivado", path=Path(installation, "bin"))
    ):
        return program
    family = "Zynq-7000" if board.processing_system == "processing_system7" else "Zynq UltraScale+ MPSoC"
    raise AxtwinError(
        f"Vivado was not found. Install AMD Vivado with support for {family}"
        f"{' and Kria' * board.part.startswith('xck')} devices: 2022.1 for PYNQ 3.0.1, 2024.1 for PYNQ 3.1 "
        "or 2025.2 for PYNQ 4.0. Then source its settings64.sh. To build on another machine, copy the output "
        "of `axtwin hw project` to it"
    )


def _make_bitstream_name(board: Board, config: Config) -> str:
    """Return a name that is unique to the configuration, so that no build replaces a different one."""
    kind = f"fixed-{config.circuit.digest >> 32:08x}" if config.circuit else config.pe.name.lower()
    name = f"{board.name}-{config.array}x{config.array}-{kind}"
    name += "-one-lane" if config.lanes == 1 else "-no-injector" * (not config.injector)
    if config != configure(
        config.array,
        board=board,
        pe=config.circuit or config.pe,
        injector=config.injector,
        lanes=config.lanes,
    ):
        name += f"-{compute_sha256(repr(config.to_registers()).encode())[:8]}"
    return name
