"""Failure counts from flip-flop traces, by comparison with the typical run at each falling clock edge."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.common.files import PathLike, wrap_read_errors
from axtwin.common.tables import parse_float, read_table
from axtwin.spiking_network.chips import (
    MONTE_CARLO_COLUMNS,
    Chip,
    ChipSample,
    VariationLevel,
    collect_chips,
    parse_level,
)

_COLUMNS = {
    **MONTE_CARLO_COLUMNS,
    "chip": ("die", "global", *MONTE_CARLO_COLUMNS["global"]),
    "neuron": ("local", "local point"),
    "time": ("t", "time (s)", "time (ns)"),
    "clock": ("clk", "v(clk)", "v(clock)"),
}
_TYPICAL = "typical"
_DEFAULT_WILDCARDS = {"integrate": "*integrat*", "learn": "*learn*"}
_UNKNOWN = 2  # logic levels other than 0 and 1
_ABSENT = 3
_HYSTERESIS = 0.2  # fractions of the clock's swing
_OVERSHOOT = 0.5

Wildcards = str | Sequence[str] | None
LogicLevels = NDArray[np.int8]  # [edge, flip-flop]


class _RunKey(NamedTuple):
    variation: VariationLevel
    global_point: str
    chip: str
    neuron: str

    def __str__(self) -> str:
        if self.chip == _TYPICAL:
            return "the typical run"
        return f"chip {self.chip}, neuron {self.neuron}" + f" at {self.variation}" * (self.variation != "")


class _TraceRow(NamedTuple):
    key: _RunKey
    time: float
    clock: float
    cells: list[str]


class _FlipFlopColumns:
    """Selects the flip-flop columns. No column is ignored by default, because that could hide failures."""

    def __init__(self, integrate: Wildcards, learn: Wildcards):
        self._wildcards = {"integrate": integrate, "learn": learn}
        self.names: list[str] = []
        self.learning = slice(0)

    def _match_columns(self, function: str, columns: dict[int, str]) -> list[int]:
        if (wildcards := self._wildcards[function]) is None:
            wildcards = _DEFAULT_WILDCARDS[function]
        indices = []
        for wildcard in [wildcards] if isinstance(wildcards, str) else wildcards:
            pattern = wildcard.lower().replace("[", "[[]")  # a bracket is literal, as in q[3]
            matches = [index for index, name in columns.items() if fnmatchcase(name.lower(), pattern)]
            if not matches:
                raise AxtwinError(f"no column matches {wildcard}; name the columns with `{function}_columns`")
            indices += matches
        return list(dict.fromkeys(indices))

    def select_columns(self, columns: dict[int, str]) -> list[int]:
        """Return the indices of the integration flip-flops, followed by those of the learning flip-flops."""
        integrate, learn = (self._match_columns(function, columns) for function in self._wildcards)
        if ambiguous := [columns[index] for index in integrate if index in learn]:
            raise AxtwinError(f"column {ambiguous[0]} matches both `integrate_columns` and `learn_columns`")
        unmatched = [columns[index] for index in columns.keys() - {*integrate, *learn}]
        if unmatched and None in self._wildcards.values():
            raise AxtwinError(
                f"column {unmatched[0]} may be a flip-flop. Name all flip-flops with `integrate_columns` and "
                "`learn_columns`; other columns are then ignored"
            )
        self.names = [columns[index] for index in integrate + learn]
        self.learning = slice(len(integrate), None)
        return integrate + learn

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.learning.start), self.learning


def read_traces(
    traces: PathLike, integrate_columns: Wildcards = None, learn_columns: Wildcards = None
) -> ChipSample:
    """Read a CSV file with one row per sample, and count each chip's failed neurons."""
    flip_flops = _FlipFlopColumns(integrate_columns, learn_columns)
    runs = dict[_RunKey, LogicLevels]()
    rows = read_table(
        traces,
        "samples",
        _COLUMNS,
        ("chip", "neuron", "time", "clock"),
        _parse_row,
        flip_flops.select_columns,
    )
    for key, group in itertools.groupby(rows, lambda row: row.key):
        run_rows = list(group)
        with wrap_read_errors(traces, "traces"):
            if key in runs:
                raise AxtwinError(f"{key} appears twice; the rows of each run must be contiguous")
            runs[key] = _sample_falling_edges(key, run_rows, flip_flops)
    with wrap_read_errors(traces, "traces"):
        return ChipSample.from_chips(
            Path(traces).name, collect_chips(traces, _count_failures(runs, flip_flops))
        )


@lru_cache(1)
def _make_run_key(variation: str, global_point: str, chip: str, neuron: str) -> _RunKey:
    is_typical = chip.lower() == _TYPICAL
    if not chip or not (neuron or is_typical):
        raise AxtwinError(f"chip and neuron must not be empty, got {chip!r} and {neuron!r}")
    return _RunKey(parse_level(variation), global_point, _TYPICAL if is_typical else chip, neuron)


def _parse_row(cells: list[str]) -> _TraceRow:
    time = parse_float(cells[4])
    clock = parse_float(cells[5])
    if time is None or clock is None:
        raise AxtwinError(f"time and clock must be numbers, got {cells[4]!r} and {cells[5]!r}")
    return _TraceRow(_make_run_key(*cells[:4]), time, clock, cells[6:])


def _sample_falling_edges(key: _RunKey, rows: list[_TraceRow], flip_flops: _FlipFlopColumns) -> LogicLevels:
    """Return the logic levels at each falling edge. Supplies vary, so each run's clock sets its threshold."""
    times, clock = np.array([row[1:3] for row in rows]).T
    if (np.diff(times) < 0).any():
        raise AxtwinError(f"time decreases in {key}, after {times[np.argmax(np.diff(times) < 0)]:g}")
    swing = np.ptp(clock)
    middle = clock.min() + swing / 2
    settled = np.flatnonzero(abs(clock - middle) > _HYSTERESIS * swing)
    is_high = clock[settled] > middle
    if not len(edges := settled[1:][is_high[:-1] & ~is_high[1:]]):
        raise AxtwinError(f"the clock has no falling edge in {key}")

    @lru_cache(None)
    def parse_logic_level(cell: str) -> int | None:
        if cell.lower() in ("", "x", "z"):
            return _UNKNOWN if cell else _ABSENT
        value = parse_float(cell)
        if value is None or abs(value - middle) > (0.5 + _OVERSHOOT) * swing:
            return None
        return int(value > middle)

    samples = [list(map(parse_logic_level, rows[edge].cells)) for edge in edges]
    for edge, levels in zip(edges, samples, strict=True):
        if None in levels:
            index = levels.index(None)
            raise AxtwinError(
                f"{flip_flops.names[index]} is {rows[edge].cells[index]!r} in {key}, not a logic level for a "
                f"clock from {clock.min():g} to {clock.max():g}. Give each flip-flop a column, in the "
                "clock's units"
            )
    bits = np.array(samples, np.int8)
    absent = bits == _ABSENT
    if absent[:, flip_flops.learning].all():  # an input neuron
        absent[:, flip_flops.learning] = False
    if absent.any():
        raise AxtwinError(f"{flip_flops.names[absent.any(axis=0).argmax()]} has an empty cell in {key}")
    return bits


def _collect_typical_runs(
    runs: dict[_RunKey, LogicLevels], flip_flops: _FlipFlopColumns
) -> dict[str, LogicLevels]:
    """Return the logic levels of the typical runs, by neuron."""
    typical: dict[str, LogicLevels] = {}
    for key, bits in runs.items():
        if key.chip == _TYPICAL and not np.array_equal(typical.setdefault(key.neuron, bits), bits):
            raise AxtwinError(f"two typical runs of neuron {key.neuron!r} differ")
    if not typical or all(key.chip == _TYPICAL for key in runs):
        raise AxtwinError(f"expected a run whose chip is {_TYPICAL}, and at least one other run")
    for function, columns in zip(_DEFAULT_WILDCARDS, flip_flops.slices, strict=True):
        if not all(any((bits[:, columns] == value).any() for bits in typical.values()) for value in (0, 1)):
            raise AxtwinError(
                f"the typical run's {function} flip-flops never change level, so they cannot show a failure. "
                "Check that they are in the clock's units"
            )
    return typical


def _count_failures(runs: dict[_RunKey, LogicLevels], flip_flops: _FlipFlopColumns) -> Iterable[Chip]:
    typical = _collect_typical_runs(runs, flip_flops)
    chips = dict[tuple[VariationLevel, str, str], NDArray[np.int64]]()
    for key, bits in runs.items():
        if key.chip == _TYPICAL:
            continue
        expected = next(iter(typical.values())) if len(typical) == 1 else typical.get(key.neuron)
        if expected is None:
            raise AxtwinError(f"{key} has no typical run. Give one for all neurons, or one for each")
        if len(bits) != len(expected):
            raise AxtwinError(f"{key} has {len(bits)} falling edges, but the typical run has {len(expected)}")
        can_learn = bits[0, -1] != _ABSENT
        if can_learn and expected[0, -1] == _ABSENT:
            raise AxtwinError(f"{key} has learning flip-flops, but its typical run has none")
        differs = (bits != expected) & (expected != _UNKNOWN) & (bits != _ABSENT)
        integrate, learn = (differs[:, columns].any() for columns in flip_flops.slices)
        chips[key[:3]] = chips.get(key[:3], 0) + np.array([integrate, 1, learn, can_learn])
    for chip_key, counts in chips.items():
        if not counts[3]:
            raise AxtwinError(f"no neuron of chip {chip_key[2]} has learning flip-flops")
        yield Chip(*chip_key, *counts.tolist())
