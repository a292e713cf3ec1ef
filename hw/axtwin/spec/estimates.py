"""Rough resource estimates, fitted to Yosys's counts, which select default sizes without synthesis."""

from __future__ import annotations

from typing import TYPE_CHECKING

from axtwin.spec.boards import Board
from axtwin.spec.circuit import PeKind

if TYPE_CHECKING:
    from axtwin.spec.config import Config

USABLE_FRACTION = 0.85
_OTHER_BRAM = 14  # for FIFOs, the parameter memory and the AXI DMA
_TABLE_BRAM = 32
_OTHER_LUTS = 19_000  # the control, the AXI DMA and the interconnect
_PE_LUTS = {PeKind.MASK: 60, PeKind.TABLE: 430, PeKind.FIXED: 160}
_RESCALER_LUTS = 500
_INJECTOR_COLUMN_LUTS = 1000


def has_enough_dsps(config: Config, board: Board) -> bool:
    pe_count = config.lanes * config.array**2 * config.exact_multipliers
    dsp = (
        pe_count // config.pes_per_dsp
        + 5 * config.lanes * config.rescalers
        + 2 * config.array * config.injector
    )
    return dsp <= USABLE_FRACTION * board.dsp


def has_enough_memory(config: Config, board: Board, fraction: float = 1) -> bool:
    bram = config.lanes * (config.array + config.rescalers) + _OTHER_BRAM
    bram += 0 if board.uram else config.lanes * config.activation_cells // 4096
    return bram + _TABLE_BRAM * (config.pe == PeKind.TABLE) <= fraction * board.bram36


def has_enough_luts(config: Config, board: Board) -> bool:
    luts = _PE_LUTS[config.pe] * config.array**2 + _RESCALER_LUTS * config.lanes * config.rescalers
    return (
        luts + _INJECTOR_COLUMN_LUTS * config.array * config.injector + _OTHER_LUTS
        <= USABLE_FRACTION * board.lut
    )
