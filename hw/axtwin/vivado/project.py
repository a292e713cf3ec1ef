"""The Vivado project directory for a board."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from axtwin.common.atomic_write import publish_files
from axtwin.common.files import PathLike
from axtwin.spec import overlay
from axtwin.spec.boards import Board, BoardSource, find_board
from axtwin.spec.config import BURST_BEATS, Config
from axtwin.synthesis.configuration import configure
from axtwin.synthesis.export import accelerator_verilog

_RECIPES = Path(__file__).with_name("recipes")
_IP_RECIPES = ("package_ip.tcl",)
_ZYNQ_RECIPES = ("block_design.tcl", "constraints.xdc", "build.tcl")
_RESCALER_DSP_COUNT = 4


@dataclass(frozen=True, repr=False)
class Project:
    """A Vivado project that has been written.

    Attributes
    ----------
    directory : Path
        The directory that contains the files.
    board : Board
        The target board, with the requested clock frequency.
    config : Config
        The accelerator's configuration.
    files : tuple of str
        The file names. The last is the script to run.
    source_sha256 : str
        The SHA-256 of the files' contents.
    """

    directory: Path
    board: Board
    config: Config
    files: tuple[str, ...]
    source_sha256: str

    def summary(self) -> dict[str, Any]:
        """Return the target, the file names and the configuration.

        Returns
        -------
        dict
            The JSON output of ``axtwin hw project``.
        """
        target = {"output": str(self.directory), "board": self.board.name, "part": self.board.part}
        build = {"files": list(self.files), "clock_mhz": self.board.clock_mhz}
        return {**target, **build, **self.config.to_registers(), "pe": self.config.pe.name.lower()}

    def __repr__(self) -> str:
        purpose = (
            "to make the bitstream"
            if self.board.processing_system
            else "to package the IP for your own block design; ours covers Zynq-7000 and Zynq UltraScale+"
        )
        return (
            f"wrote {self.directory}: {self.config}, for a {self.board.name} "
            f"at {self.board.clock_mhz:g} MHz\n"
            f"In that directory, run `vivado -mode batch -source {self.files[-1]}` {purpose}."
        )


def resolve_target(
    array: int | Config | None, board: BoardSource | None, clock_mhz: float | None
) -> tuple[Board, Config]:
    config = array if isinstance(array, Config) else configure(array, board=board)
    board_spec = config.select_default_board() if board is None else find_board(board)
    return board_spec if clock_mhz is None else replace(board_spec, clock_mhz=clock_mhz), config


def count_required_dsps(config: Config) -> int:
    """Count the DSP blocks of the PEs and rescalers. Vivado may map the other products to LUTs."""
    pe_dsp_count = config.array**2 // config.pes_per_dsp * config.exact_multipliers
    return config.lanes * (pe_dsp_count + _RESCALER_DSP_COUNT * config.rescalers)


def write_project(
    output: PathLike,
    array: int | Config | None = None,
    *,
    board: BoardSource | None = None,
    clock_mhz: float | None = None,
) -> Project:
    """Write the Verilog and the Tcl scripts that package it and, for a Zynq, build a bitstream.

    Vivado is not required.

    Parameters
    ----------
    output : path-like
        The directory to write.
    array : int or Config, optional
        The array size, or a result of ``configure``. By default, the default of ``board``, or 8.
    board : str, path-like or Board, optional
        A preset name or a JSON file. By default, the smallest preset that holds the array.
    clock_mhz : float, optional
        The clock frequency. By default, the board's.

    Returns
    -------
    Project
        The directory and its files.

    Raises
    ------
    AxtwinError
        If a value is invalid, the ``rtl`` extra is not installed, or ``output`` cannot be written.
    """
    board_spec, config = resolve_target(array, board, clock_mhz)
    # `Board` rejects special characters, so braces are enough to quote each value in Tcl.
    settings = {
        "part": board_spec.part,
        "processing_system": board_spec.processing_system or "",
        "clock_mhz": f"{board_spec.clock_mhz:g}",
        "top": overlay.TOP,
        "vendor": overlay.VENDOR,
        "library": overlay.LIBRARY,
        "bus_bits": config.bus_bits,
        "burst_beats": BURST_BEATS,
        "dma_length_bits": overlay.DMA_LENGTH_BITS,
        "required_dsp_count": count_required_dsps(config),
    }
    files = {
        f"{overlay.TOP}.v": accelerator_verilog(config).encode(),
        "settings.tcl": "".join(f"set {name} {{{value}}}\n" for name, value in settings.items()).encode(),
    }
    for name in (*_IP_RECIPES, *(_ZYNQ_RECIPES if board_spec.processing_system else ())):
        files[name] = (_RECIPES / name).read_bytes()
    publish_files(output, files)
    source_sha256 = overlay.compute_sha256(b"".join(files.values()))
    return Project(Path(output), board_spec, config, tuple(files), source_sha256)
