"""Board descriptions: the presets, and a loader for user-defined JSON files."""

from __future__ import annotations

import os
import re
from dataclasses import MISSING, dataclass, fields
from pathlib import Path

from axtwin.common.errors import AxtwinError, make_choice_error
from axtwin.common.files import PathLike, read_json_object, wrap_read_errors

CLOCK_RANGE_MHZ = (10, 500)
_NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"  # safe in Tcl and as a file name


@dataclass(frozen=True, kw_only=True)
class Board:
    """An FPGA part's resources, and the accelerator parameters used on it."""

    name: str
    part: str  # Vivado part name
    lut: int
    ff: int
    dsp: int
    bram36: int
    uram: int = 0
    # Default accelerator parameters, for two lanes.
    array: int
    bus_bytes: int
    activation_cells: int
    rescalers: int
    clock_mhz: float

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type == "str":
                if not (isinstance(value, str) and re.fullmatch(_NAME_PATTERN, value)):
                    raise AxtwinError(
                        f"{field.name} must contain only letters, digits, '.', '_' and '-', got {value!r}"
                    )
            elif type(value) not in ((int, float) if field.type == "float" else (int,)) or value < 0:
                kind = "a number" if field.type == "float" else "an integer"
                raise AxtwinError(f"{field.name} must be {kind} and not negative, got {value!r}")
        minimum, maximum = CLOCK_RANGE_MHZ
        if not minimum <= self.clock_mhz <= maximum:
            raise AxtwinError(f"the clock must be from {minimum} to {maximum} MHz, got {self.clock_mhz}")

    def _matches_series(self, series: str) -> bool:
        return re.match(f"x[caq]r?({series})", self.part, re.IGNORECASE) is not None

    @property
    def family(self) -> str:
        """The device family in Yosys's naming. Yosys itself does not support "versal"."""
        if self._matches_series("7"):
            return "xc7"
        return "versal" if self._matches_series(r"2?v[cehmp]\d") else "xcup"

    @property
    def processing_system(self) -> str | None:
        """The Vivado IP name of the ARM subsystem, or None if the block design lacks support for the part."""
        if self._matches_series("7z"):
            return "processing_system7"
        return "zynq_ultra_ps_e" if self._matches_series(r"zu|k2\d") else None


def _make_presets(*rows: tuple[str | float, ...]) -> dict[str, Board]:
    names = [field.name for field in fields(Board)]
    return {str(row[0]): Board(**dict(zip(names, row, strict=True))) for row in rows}  # type: ignore[arg-type]


# In order of size. 166.667 MHz divides both 1,000 and 1,500 MHz, the two settings of the I/O PLL.
BOARDS = _make_presets(
    ("pynq-z2", "xc7z020clg400-1", 53_200, 106_400, 220, 140, 0, 8, 8, 11 * 2**14, 2, 100),
    ("pynq-z1", "xc7z020clg400-1", 53_200, 106_400, 220, 140, 0, 8, 8, 11 * 2**14, 2, 100),
    ("ultra96", "xczu3eg-sbva484-1-e", 70_560, 141_120, 360, 216, 0, 8, 16, 2**18, 4, 166.667),
    ("kv260", "xck26-sfvc784-2LV-c", 117_120, 234_240, 1_248, 144, 64, 16, 16, 2**19, 16, 166.667),
    ("zcu104", "xczu7ev-ffvc1156-2-e", 230_400, 460_800, 1_728, 312, 96, 16, 16, 2**19, 16, 166.667),
)

BoardSource = Board | PathLike


def find_board(source: BoardSource) -> Board:
    """Resolve `source`, which is a `Board`, a preset name or the path of a JSON file."""
    if isinstance(source, Board):
        return source
    name = os.fspath(source)
    if name.lower() in BOARDS:
        return BOARDS[name.lower()]
    if Path(name).suffix.lower() != ".json":
        raise make_choice_error("board", name, (*BOARDS, "FILE.json"))
    with wrap_read_errors(name, "a board description"):
        entries = read_json_object(name, str.lower)
        defaults = {field.name: field.default for field in fields(Board)}
        for key in entries.keys() - defaults.keys():
            raise make_choice_error("key", key, defaults)
        if missing := [key for key, default in defaults.items() if default is MISSING and key not in entries]:
            raise AxtwinError(f"missing keys: {', '.join(missing)}")
        entries |= {key: value.strip() for key, value in entries.items() if isinstance(value, str)}
        return Board(**entries)
