"""The accelerator's generation parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from axtwin.common.errors import AxtwinError
from axtwin.spec.boards import BOARDS, Board
from axtwin.spec.circuit import OPERANDS, Circuit, PeKind
from axtwin.spec.estimates import USABLE_FRACTION, has_enough_dsps, has_enough_luts, has_enough_memory

ARRAY_SIZES = range(2, 33)
DEFAULT_ARRAY = 8
CELL_ADDRESS_BITS = 20
MAX_BLOCK = 256
MAX_PARAMETER_ENTRIES = 256

BURST_BEATS = 16  # the maximum for a Zynq-7000's AXI3 ports
DRAM_ALIGNMENT = 256  # one burst of the widest bus, so that no burst crosses a 4 KiB page
PARAMETER_BYTES = 9  # a channel's bias (4), multiplier (4) and shift − 1 (1)
RECORD_BYTES = 8  # a neuron's statistics
TABLE_ROW_BYTES = 512  # one weight's products
TABLE_BYTES = 256 * TABLE_ROW_BYTES
DRAM_LATENCY = 40  # cycles, as simulations and predictions assume
LANES = ("golden", "shadow")
LINE_WINDOW = 3  # the height and width of the window that the line buffers serve
LINE_DELAYS = range(2, 65)  # cycles

_TABLE_PRODUCTS = TABLE_BYTES // 2
_ULTRA_RAM_BYTES = 8  # per 72-bit word
_MAX_ROW_TAPS = 5  # without line buffers
FIELDS_SINCE_VERSION_3 = ("lanes", "pes_per_dsp", "exact_multipliers", "operands")


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


@dataclass(frozen=True)
class Config:
    """The parameters from which an accelerator is generated. ``axtwin.configure`` selects them for a board.

    Attributes
    ----------
    array : int
        Array size N, from 2 to 32. Each lane has N×N PEs.
    bus_bytes : int
        Width of both streams and of the DRAM port: 8 or 16.
    activation_cells : int
        Capacity of the activation memory, a multiple of 256. A cell holds one activation of each lane.
    rescalers : int
        Number of neurons rescaled per cycle, up to ``bus_bytes``.
    block : int
        Number of output positions that the result registers hold.
    parameter_entries : int
        Depth of the parameter memory. An entry holds one channel for each rescaler.
    word_cells : int
        Number of cells per word of the activation memory.
    injector : bool
        Whether the fault injector is included.
    pe : PeKind
        Kind of approximate PE.
    circuit : Circuit or None
        The multiplier of a fixed PE. Required if and only if ``pe`` is ``PeKind.FIXED``.
    lanes : int
        2, or 1 for the shadow lane alone, which has no error detector, statistics or injector.
    pes_per_dsp : int
        2 if the PEs of adjacent columns share a DSP block, which needs one lane of mask PEs and an even N.
    exact_multipliers : bool
        Whether every PE can multiply exactly. False needs one lane of fixed PEs.

    Raises
    ------
    AxtwinError
        If a parameter is out of range, or is inconsistent with another.
    """

    array: int
    bus_bytes: int
    activation_cells: int
    rescalers: int
    block: int = MAX_BLOCK
    parameter_entries: int = MAX_PARAMETER_ENTRIES
    word_cells: int = 1
    injector: bool = True
    pe: PeKind = PeKind.MASK
    circuit: Circuit | None = None
    lanes: int = 2
    pes_per_dsp: int = 1
    exact_multipliers: bool = True

    def __post_init__(self) -> None:
        if self.array not in ARRAY_SIZES:
            raise AxtwinError(f"`array` must be from {ARRAY_SIZES[0]} to {ARRAY_SIZES[-1]}, got {self.array}")
        for name, minimum, maximum in (
            ("lanes", 1, 2),
            ("pes_per_dsp", 1, 2),
            ("bus_bytes", 8, 16),
            ("rescalers", self.bus_bytes // RECORD_BYTES, self.bus_bytes),
            ("block", 2, MAX_BLOCK),
            ("parameter_entries", max(2, self.slice_count), MAX_PARAMETER_ENTRIES),
            ("word_cells", 1, _ULTRA_RAM_BYTES // max(self.lanes, 1)),
        ):
            value = getattr(self, name)
            if not minimum <= value <= maximum or value & (value - 1):
                raise AxtwinError(f"{name} must be a power of two from {minimum} to {maximum}, got {value}")
        if self.activation_cells not in range(256, 2**CELL_ADDRESS_BITS + 1, 256):
            raise AxtwinError(
                f"activation_cells must be a multiple of 256 up to {2**CELL_ADDRESS_BITS:,}, "
                f"got {self.activation_cells}"
            )
        if self.pe not in list(PeKind) or (self.pe == PeKind.FIXED) != (self.circuit is not None):
            raise AxtwinError(
                "pe must be a PeKind, with a circuit if and only if it is FIXED, "
                f"got pe={self.pe!r} and circuit={self.circuit}. Use axtwin.configure"
            )
        if self.lanes == 1 and self.injector:
            raise AxtwinError("one lane has no fault injector, got lanes=1 and injector=True")
        if self.pes_per_dsp == 2 and not self._can_share_dsps:
            raise AxtwinError(f"pes_per_dsp=2 needs one lane of mask PEs and an even array size, got {self}")
        if not self.exact_multipliers and (self.lanes, self.pe) != (1, PeKind.FIXED):
            raise AxtwinError(f"exact_multipliers=False needs one lane of fixed PEs, got {self}")

    @classmethod
    def for_board(
        cls,
        board: Board,
        array: int,
        pe: PeKind | Circuit = PeKind.MASK,
        injector: bool = True,
        lanes: int = 2,
        exact_multipliers: bool = True,
    ) -> Config:
        """Create a configuration with a board's memory and bus sizes.

        The board's sizes are for two lanes. One lane gets twice the rescalers and, if they fit, cells.

        Parameters
        ----------
        board : Board
            The board description.
        array : int
            Array size N. It is not checked against the board's resources.
        pe : PeKind or Circuit
            Kind of approximate PE, or the circuit of a fixed PE.
        injector : bool
            Whether to include the fault injector, if there are two lanes.
        lanes : int
            The number of lanes.
        exact_multipliers : bool
            False omits the exact multipliers from one lane of fixed PEs. Other designs keep them.

        Returns
        -------
        Config

        Raises
        ------
        AxtwinError
            If ``array`` or one of the board's sizes is out of range.
        """
        kind, circuit = (PeKind.FIXED, pe) if isinstance(pe, Circuit) else (pe, None)
        if lanes not in (1, 2):
            raise AxtwinError(f"`lanes` must be 1 or 2, got {lanes}")
        cells = board.activation_cells
        if kind == PeKind.TABLE and not board.uram and cells >= 2 * _TABLE_PRODUCTS:
            cells -= _TABLE_PRODUCTS  # the product table takes their block RAM
        rescalers = board.rescalers if lanes == 2 else min(2 * board.rescalers, board.bus_bytes)
        config = cls(
            array,
            board.bus_bytes,
            cells if lanes == 2 else min(2 * cells, 2**CELL_ADDRESS_BITS),
            min(rescalers, 1 << max(array - 1, 1).bit_length()),  # more than the columns would be idle
            word_cells=_ULTRA_RAM_BYTES // lanes if board.uram else 1,
            injector=injector and lanes == 2,
            pe=kind,
            circuit=circuit,
            lanes=lanes,
            exact_multipliers=exact_multipliers or (lanes, kind) != (1, PeKind.FIXED),
        )
        cells = config.activation_cells
        if lanes == 1 and cells & (cells - 1) and not has_enough_memory(config, board, USABLE_FRACTION):
            config = replace(config, activation_cells=cells & (cells - 1))  # without its smallest segment
        shares_dsps = config._can_share_dsps and not has_enough_dsps(config, board)
        return replace(config, pes_per_dsp=2) if shares_dsps else config

    @classmethod
    def for_array(
        cls,
        array: int = DEFAULT_ARRAY,
        pe: PeKind | Circuit = PeKind.MASK,
        injector: bool = True,
        lanes: int = 2,
        exact_multipliers: bool = True,
    ) -> Config:
        """Create a configuration for the smallest preset board that fits the array, or else the largest.

        Parameters
        ----------
        array : int
            Array size N.
        pe : PeKind or Circuit
            Kind of approximate PE, or the circuit of a fixed PE.
        injector : bool
            Whether to include the fault injector, if there are two lanes.
        lanes : int
            The number of lanes.
        exact_multipliers : bool
            False omits the exact multipliers from one lane of fixed PEs. Other designs keep them.

        Returns
        -------
        Config

        Raises
        ------
        AxtwinError
            If ``array`` is out of range.
        """
        options = (array, pe, injector, lanes, exact_multipliers)
        return cls.for_board(cls.for_board(BOARDS["pynq-z2"], *options).select_default_board(), *options)

    def select_default_board(self) -> Board:
        """Select the preset board that ``for_array`` uses for this array size and kind of PE.

        Returns
        -------
        Board
            The smallest preset that is estimated to fit, or else the largest.
        """
        options = (self.array, self.circuit or self.pe, self.injector, self.lanes, self.exact_multipliers)
        candidates = (
            board for board in BOARDS.values() if self.for_board(board, *options).is_estimated_to_fit(board)
        )
        return next(candidates, list(BOARDS.values())[-1])

    def is_estimated_to_fit(self, board: Board) -> bool:
        """Estimate whether the design fits a board. Synthesis is more accurate.

        Parameters
        ----------
        board : Board
            The board whose resources are the limit.

        Returns
        -------
        bool
        """
        return all(check(self, board) for check in (has_enough_dsps, has_enough_memory, has_enough_luts))

    def to_registers(self) -> dict[str, int]:
        """Encode the configuration as the hardware's read-only registers report it.

        Returns
        -------
        dict of str to int
            Values by register name. ``circuit`` and ``operands`` describe a fixed PE's circuit, or are 0.
        """
        values = vars(self) | {"circuit": self.circuit.digest if self.circuit else 0}
        registers = {field.name: int(values[field.name]) for field in fields(self)}
        return registers | {"operands": OPERANDS.index(self.circuit.operands) if self.circuit else 0}

    @classmethod
    def from_registers(cls, values: Mapping[str, int]) -> Config:
        """Decode the result of ``to_registers``.

        Parameters
        ----------
        values : mapping of str to int
            Values by register name. Those that interface version 3 added default to two lanes.

        Returns
        -------
        Config
            For a fixed PE, its ``circuit`` has a digest but no netlist.

        Raises
        ------
        AxtwinError
            If a size is out of range.
        """
        names = (field.name for field in fields(cls))
        options: dict[str, Any] = {
            name: values[name] for name in names if name in values or name not in FIELDS_SINCE_VERSION_3
        }
        options |= {name: bool(options[name]) for name in options.keys() & {"injector", "exact_multipliers"}}
        pe = PeKind(values["pe"])
        operands = OPERANDS[values.get("operands", 0) % len(OPERANDS)]
        options |= {"pe": pe, "circuit": Circuit(values["circuit"], operands) if pe == PeKind.FIXED else None}
        return cls(**options)

    def __str__(self) -> str:
        kind = f"PEs fixed as {self.circuit.name}" if self.circuit else f"{self.pe.name.lower()} PEs"
        size = f"{self.array}×{self.array}"
        if self.lanes == 1:
            return f"one {size} lane with {kind}{' and no exact multipliers' * (not self.exact_multipliers)}"
        return f"{size} with {kind}{' and no fault injector' * (not self.injector)}"

    @property
    def _can_share_dsps(self) -> bool:
        return self.lanes == 1 and self.pe == PeKind.MASK and not self.array % 2

    @property
    def lane_names(self) -> tuple[str, ...]:
        """The lanes, in the order of their bytes in a cell."""
        return LANES[-self.lanes :]

    @property
    def has_line_buffers(self) -> bool:
        """Whether one tile can hold a whole 3×3 depthwise window."""
        return self.array >= LINE_WINDOW**2 and self.pes_per_dsp == 1

    @property
    def sliding_taps(self) -> int:
        """The most weights of one channel in a tile of a sliding depthwise window."""
        return LINE_WINDOW**2 if self.has_line_buffers else min(self.array // self.pes_per_dsp, _MAX_ROW_TAPS)

    @property
    def bus_bits(self) -> int:
        """Bus width in bits."""
        return 8 * self.bus_bytes

    @property
    def bank_count(self) -> int:
        """Activation memory banks: enough to access an array column or a beat in one cycle, unaligned."""
        return max(1 << (self.array - 1).bit_length(), self.bus_bytes)

    @property
    def slice_count(self) -> int:
        """Cycles that the rescalers need to process all of the array's columns."""
        return ceil_div(self.array, max(self.rescalers, 1))

    @property
    def beat_cells(self) -> int:
        """Activation cells per bus beat."""
        return self.bus_bytes // self.lanes

    @property
    def table_row_beats(self) -> int:
        """Bus beats per row of a product table."""
        return TABLE_ROW_BYTES // self.bus_bytes

    @property
    def table_banks(self) -> int:
        """Banks of the on-chip product table: one for each column of the array, rounded up."""
        return 1 << (self.array - 1).bit_length()

    @property
    def row_beats(self) -> int:
        """Bus beats per row of a weight tile."""
        return ceil_div(self.array, self.bus_bytes)

    @property
    def parameter_beats(self) -> int:
        """Bus beats per parameter entry."""
        return ceil_div(self.rescalers * PARAMETER_BYTES, self.bus_bytes)

    @property
    def record_beats(self) -> int:
        """Bus beats per slice of statistics records."""
        return self.rescalers * RECORD_BYTES // self.bus_bytes
