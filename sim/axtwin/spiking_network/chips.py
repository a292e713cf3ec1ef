"""Failure counts of chips, and the reader for counts from a circuit simulation."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.common.files import PathLike
from axtwin.common.tables import parse_float, parse_integer, read_table
from axtwin.spiking_network.network import SpikingNetwork

MAX_CHIPS = 10**6
MAX_LEVELS = 100
MAX_SIMULATED_NEURONS = 10**5
# Columns of both counts files and traces files, with their accepted aliases.
MONTE_CARLO_COLUMNS = {"variation": ("sigma", "corner"), "global": ("global point",)}
_COLUMNS = {
    **MONTE_CARLO_COLUMNS,
    "chip": ("die",),
    "integrate": ("integration", "integration failures", "failed to integrate"),
    "learn": ("learning", "learning failures", "failed to learn"),
    "neurons": ("local points",),
}
_RECORD_KEYS = ("source", "is_illustrative", "levels", "independent", "names", "counts")  # a stored format

VariationLevel = float | str  # a number, or the name of a process corner


class Chip(NamedTuple):
    """One chip's numbers of failed and of simulated neurons, for integration and for learning."""

    variation: VariationLevel
    global_point: str  # chips with the same global point are not independent
    name: str
    integrate_failures: int
    integrate_simulated: int
    learn_failures: int
    learn_simulated: int


@dataclass(frozen=True, eq=False)
class ChipSample:
    """The failure counts of a sample of chips, at one or more levels of variation.

    Attributes
    ----------
    source : str
        Name of the file or model that produced the counts.
    is_illustrative : bool
        Whether the counts come from the built-in delay model, which represents no real process.
    levels : list of float or str
        The levels of variation, as numbers or as names of process corners.
    independent : list of float
        Effective number of independent chips at each level.
    names : list of str
        Name of each chip.
    counts : numpy.ndarray
        One row per chip: the index of its level, then the numbers of failed and of simulated neurons for
        integration, then the same two for learning.
    """

    source: str
    is_illustrative: bool
    levels: list[VariationLevel]
    independent: list[float]
    names: list[str]
    counts: NDArray[np.int64]

    @classmethod
    def from_chips(cls, source: str, chips: Sequence[Chip], is_illustrative: bool = False) -> ChipSample:
        """Group chips by their level of variation.

        Parameters
        ----------
        source : str
            Name of the file or model that produced the counts.
        chips : sequence of Chip
            The chips of all levels.
        is_illustrative : bool
            Whether the counts come from the built-in delay model.

        Returns
        -------
        ChipSample

        Raises
        ------
        AxtwinError
            If there are over 100 levels, some chips have no level, or the levels mix numbers and names.
        """
        levels = list(dict.fromkeys(chip.variation for chip in chips))
        if len(levels) > MAX_LEVELS:
            raise AxtwinError(
                f"{source} has {len(levels):,} levels of variation; the maximum is {MAX_LEVELS}. A level "
                "is the setting of a whole Monte Carlo run, not the value drawn for one chip"
            )
        if len(levels) > 1 and "" in levels:
            raise AxtwinError(f"{source} has a variation for only some chips; give one in every row")
        if not (corner_names := [level for level in levels if isinstance(level, str)]):
            levels.sort()
        elif len(corner_names) < len(levels):
            raise AxtwinError(f"{source} mixes numeric variations with the name {corner_names[0]!r}")
        level_indices = {level: index for index, level in enumerate(levels)}
        groups = [Counter[object]() for _ in levels]
        for index, chip in enumerate(chips):
            groups[level_indices[chip.variation]][chip.global_point or index] += 1
        # Kish's effective sample size, treating the chips of one global point as perfectly correlated.
        independent = [group.total() ** 2 / sum(size**2 for size in group.values()) for group in groups]
        counts = np.array([(level_indices[chip.variation], *chip[3:]) for chip in chips], np.int64)
        return cls(source, is_illustrative, levels, independent, [chip.name for chip in chips], counts)

    def to_record(self) -> dict[str, Any]:
        """Return the sample as stored in ``campaign.json``.

        Returns
        -------
        dict
            JSON-serialisable values, for `from_record`.
        """
        values = (self.source, self.is_illustrative, self.levels, self.independent, self.names)
        return dict(zip(_RECORD_KEYS, (*values, self.counts.tolist()), strict=True))

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> ChipSample:
        """Restore a stored sample.

        Parameters
        ----------
        record : dict
            A result of `to_record`.

        Returns
        -------
        ChipSample
        """
        source, is_illustrative, levels, independent, names, counts = (record[key] for key in _RECORD_KEYS)
        return cls(source, is_illustrative, levels, independent, names, np.array(counts, np.int64))


def parse_level(cell: str) -> VariationLevel:
    number = parse_float(cell)
    return cell if number is None else float(f"{number:.12g}")


def collect_chips(path: PathLike, chips: Iterable[Chip]) -> list[Chip]:
    if len(collected := list(itertools.islice(chips, MAX_CHIPS + 1))) > MAX_CHIPS:
        raise AxtwinError(f"{path} lists more than {MAX_CHIPS:,} chips")
    return collected


def read_counts(path: PathLike, network: SpikingNetwork) -> ChipSample:
    """Read a CSV file with one row of failure counts per chip."""
    seen_keys: set[tuple[VariationLevel, str, str]] = set()
    neurons_cell_states: set[bool] = set()

    def parse_count(column: str, cell: str, minimum: int, maximum: int) -> int:
        if (number := parse_integer(cell)) is None or not minimum <= number <= maximum:
            raise AxtwinError(f"{column} must be an integer from {minimum} to {maximum:,}, got {cell!r}")
        return number

    def parse_row(cells: list[str]) -> Chip:
        variation, point, name, integrate, learn, neurons = cells
        if (key := (parse_level(variation), point, name)) in seen_keys:
            raise AxtwinError(f"duplicate row for chip {name}; sum its neurons in one row")
        if name:
            seen_keys.add(key)
        neurons_cell_states.add(bool(neurons))
        if len(neurons_cell_states) > 1:
            raise AxtwinError("the neurons column is empty in only some rows; fill in every row")
        integrate_total = network.inputs + network.outputs
        learn_total = network.outputs
        if neurons:
            integrate_total = learn_total = parse_count("neurons", neurons, 1, MAX_SIMULATED_NEURONS)
        integrate_failures = parse_count("integrate", integrate, 0, integrate_total)
        learn_failures = parse_count("learn", learn, 0, learn_total)
        return Chip(*key, integrate_failures, integrate_total, learn_failures, learn_total)

    chips = collect_chips(path, read_table(path, "chips", _COLUMNS, ("integrate", "learn"), parse_row))
    sample = ChipSample.from_chips(Path(path).name, chips)
    if not seen_keys and sum(sample.independent) < len(chips) and sample.counts[:, [1, 3]].max() == 1:
        raise AxtwinError(
            f"the rows of {path} could be chips or single neurons, as no count exceeds 1. Name each chip in "
            "a chip column, or sum each global point's neurons in one row"
        )
    return sample
