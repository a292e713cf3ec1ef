"""The accelerator's resource counts on a Xilinx part, from Yosys."""

from __future__ import annotations

import json
import logging
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabulate import tabulate

from axtwin.common.errors import AxtwinError, make_choice_error
from axtwin.common.yosys import run_yosys
from axtwin.spec.boards import Board, BoardSource, find_board
from axtwin.spec.circuit import CIRCUIT_MODULE
from axtwin.spec.config import Config
from axtwin.spec.overlay import TOP
from axtwin.synthesis.configuration import configure
from axtwin.synthesis.export import accelerator_verilog

FAMILIES = {"xc7": "7-series", "xcup": "UltraScale+"}
RESOURCES = {"lut": "LUT", "ff": "FF", "dsp": "DSP", "bram36": "BRAM36", "uram": "UltraRAM"}
CAVEAT = "Counted by Yosys, before placement; Vivado's counts will differ."

# An allowance for the AXI DMA, the two interconnects and the reset, which Yosys cannot count.
INTERCONNECT_ALLOWANCE = {"lut": 12_000, "ff": 16_000, "dsp": 0, "bram36": 6, "uram": 0}

_ARRAY_BLOCKS = ("array", "result_registers", "circuits")
# The resource and amount for each primitive. Inverters, shift registers and small memories use LUTs.
_COSTS: list[tuple[str, str, float]] = [
    (r"LUT\d|INV|SRL\w+|RAM(32|64)X1S", "lut", 1),
    (r"RAM(32|64)X1D|RAM128X1S", "lut", 2),
    (r"RAM(32|64)M|RAM128X1D|RAM256X1S", "lut", 4),
    (r"RAM32M16|RAM64M8|RAM256X1D|RAM512X1S|RAM64X8SW|RAM32X16DR8", "lut", 8),
    (r"FD[RSCP]E", "ff", 1),
    (r"DSP48E\d", "dsp", 1),
    (r"RAMB18E\d", "bram36", 0.5),
    (r"RAMB36E\d", "bram36", 1),
    (r"URAM288", "uram", 1),
    (rf"CARRY\d|MUXF\d|\$scopeinfo|{TOP}\w+|{CIRCUIT_MODULE}", "lut", 0),
]
_log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Resources:
    """Yosys's resource counts for one configuration, before placement.

    Attributes
    ----------
    config : Config
        The configuration that was synthesised.
    family : str
        ``"xc7"`` or ``"xcup"``.
    board : Board or None
        The board that the counts are compared with.
    blocks : dict of str to dict
        Each block's counts, with the keys ``lut``, ``ff``, ``dsp``, ``bram36`` and ``uram``.
    array_only : bool
        Whether only the array and its result registers were counted.
    """

    config: Config
    family: str
    board: Board | None
    blocks: dict[str, dict[str, float]]
    array_only: bool

    @property
    def total(self) -> dict[str, float]:
        """The counts summed over the blocks."""
        return {name: sum(block[name] for block in self.blocks.values()) for name in RESOURCES}

    @property
    def board_fractions(self) -> dict[str, float] | None:
        """The fraction used of each resource, including the DMA and buses; None without a board."""
        if self.board is None:
            return None
        return {
            name: (used + INTERCONNECT_ALLOWANCE[name]) / max(getattr(self.board, name), 0.5)
            for name, used in self.total.items()
        }

    @property
    def fits(self) -> bool | None:
        """Whether the design fits; None without a board, or if only the array is counted and it fits."""
        if self.board_fractions is None:
            return None
        if max(self.board_fractions.values()) > 1:
            return False
        return None if self.array_only else True

    def summary(self) -> dict[str, Any]:
        """Return the configuration and the counts.

        Returns
        -------
        dict
            The JSON output of ``axtwin hw synth``.
        """
        return {
            "array": self.config.array,
            "lanes": self.config.lanes,
            "pe": self.config.pe.name.lower(),
            "family": self.family,
            "board": self.board and self.board.name,
            "array_only": self.array_only,
            "fits": self.fits,
            **self.total,
            "shares": self.board_fractions,
            "blocks": self.blocks,
        }

    def __repr__(self) -> str:
        def add_row(title: str, amounts: Mapping[str, float], spec: str = ",.10g") -> None:
            rows.append([title, *(format(amount, spec) for amount in amounts.values())])

        rows: list[list[str]] = []
        for block in (*self.blocks.items(), ("total", self.total)):
            add_row(*block)
        if self.array_only:
            pe_count = self.config.array**2
            add_row(
                "a pair of PEs" if self.config.lanes == 2 else "a PE",
                {name: used / pe_count for name, used in self.total.items()},
                ".2f",
            )
        if self.board and self.board_fractions:
            add_row("allowed for the DMA and buses", INTERCONNECT_ALLOWANCE)
            add_row(f"a {self.board.name} has", {name: getattr(self.board, name) for name in RESOURCES})
            add_row("share", self.board_fractions, ".0%")
        table = tabulate(
            rows, ["", *RESOURCES.values()], disable_numparse=True, colalign=["left", *["right"] * 5]
        )
        verdict = {None: "", True: " By these counts it fits.", False: " It does not fit."}[self.fits]
        return f"{self.config}, on {FAMILIES[self.family]}\n\n{table}\n\n{CAVEAT}{verdict}"


def synthesise(
    array: int | Config | None = None,
    *,
    board: BoardSource | None = None,
    family: str | None = None,
    array_only: bool = False,
) -> Resources:
    """Synthesise each block of the accelerator separately with Yosys, and count its resources.

    Parameters
    ----------
    array : int or Config, optional
        The array size, or a result of ``configure``. By default, the default of ``board``, or 8.
    board : str, path-like or Board, optional
        A preset name or a JSON file. The result says whether the design fits it.
    family : {"xc7", "xcup"}, optional
        The Xilinx family. By default, the board's, or ``"xc7"``.
    array_only : bool, default False
        Count only the array and its result registers.

    Returns
    -------
    Resources
        The counts for each block.

    Raises
    ------
    AxtwinError
        If a value is invalid, ``family`` is not the board's, the ``rtl`` extra is not installed, or Yosys
        fails.
    """
    board_spec = None if board is None else find_board(board)
    family = family or (board_spec.family if board_spec else "xc7")
    check_family(family)
    if board_spec and board_spec.family in FAMILIES and family != board_spec.family:
        raise AxtwinError(f"`family` must be {board_spec.family} for {board_spec.name}, got {family}")
    config = array if isinstance(array, Config) else configure(array, board=board)
    verilog = accelerator_verilog(config)
    blocks = [name for name in re.findall(rf"(?m)^module {TOP}__(\w+) ?\(", verilog) if "__" not in name]
    excluded = [name for name in blocks if array_only and name not in _ARRAY_BLOCKS]
    preserved_modules = " ".join(
        [*(f"{TOP}__{name}" for name in blocks), *[CIRCUIT_MODULE] * bool(config.circuit)]
    )

    _log.info("synthesising %s, which takes minutes", config)
    commands = [
        f"setattr -mod -set keep_hierarchy 1 {preserved_modules}",
        *(f"blackbox {TOP}__{name}" for name in excluded),
    ]
    special_modules = {TOP: ("wiring", 1), CIRCUIT_MODULE: ("circuits", config.array**2)}
    counts = {}
    for module, cells in count_xilinx_cells(verilog, TOP, family, commands, config.word_cells > 1).items():
        name, copies = special_modules.get(module, (module.removeprefix(f"{TOP}__"), 1))
        if not array_only or name in _ARRAY_BLOCKS:
            counts[name] = count_resources(cells, copies)
    if missing := {*blocks, *_ARRAY_BLOCKS[:2]} - {*excluded, *counts}:
        raise AxtwinError(f"Yosys reported no cell counts for {', '.join(sorted(missing))}")
    return Resources(config, family, board_spec, counts, array_only)


def check_family(family: str) -> None:
    if family == "versal":
        raise AxtwinError("Yosys has no Versal cells; pass `family='xcup'` for an approximate count")
    if family not in FAMILIES:
        raise make_choice_error("family", family, FAMILIES)


def count_xilinx_cells(
    verilog: str, top: str, family: str, setup_commands: Sequence[str] = (), uses_uram: bool = False
) -> dict[str, dict[str, int]]:
    """Synthesise `verilog` after `setup_commands`, and return each module's count of each primitive."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        Path(temporary_directory, "design.v").write_text(verilog, "utf-8")
        commands = [
            "read_verilog design.v",
            f"hierarchy -top {top}",  # first, since it discards attributes
            *setup_commands,
            f"synth_xilinx -family {family} -top {top} -flatten -noiopad -noclkbuf" + " -uram" * uses_uram,
            "tee -q -o counts.json stat -json",
        ]
        run_yosys(commands, Path(temporary_directory))
        modules = json.loads(Path(temporary_directory, "counts.json").read_text("utf-8"))["modules"]
    return {
        name.lstrip("\\"): statistics["num_cells_by_type"] for name, statistics in sorted(modules.items())
    }


def count_resources(cells: dict[str, int], copies: int = 1) -> dict[str, float]:
    amounts: dict[str, float] = dict.fromkeys(RESOURCES, 0)
    for kind, count in cells.items():
        costs = [(resource, cost) for pattern, resource, cost in _COSTS if re.fullmatch(pattern, kind)]
        if not costs:
            raise AxtwinError(f"Yosys used {count} cells of type {kind}, whose resource cost is unknown")
        amounts[costs[0][0]] += costs[0][1] * count * copies
    return amounts
