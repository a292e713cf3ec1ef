"""The table of misclassification rate (MCR) over the three kinds of failure: its grid and interpolation."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from axtwin.common.errors import AxtwinError, check_integer
from axtwin.common.lazy_types import DataFrame
from axtwin.report.data_frames import create_data_frame
from axtwin.spiking_network.network import NeuronFailures
from axtwin.stats.intervals import Estimate

Grid = list[list[int]]  # the simulated failure counts on each axis

AXIS_NAMES = ("silent_inputs", "silent_outputs", "frozen_outputs")  # column names and JSON keys
TABLE_COLUMNS = (*AXIS_NAMES, "mcr", "mcr_low", "mcr_high")
MAX_AXIS_POINTS = 1025
MCR_TOLERANCE = 1e-9  # so that rounding does not fail an MCR that equals the limit
_NEGLIGIBLE_FRACTION = 1e-3  # of the chips; a gap that contains no more is not refined


def create_uniform_grid(max_failures: NeuronFailures, point_counts: Any) -> Grid:
    if np.size(point_counts) not in (1, 3):
        raise AxtwinError(
            f"`grid` needs one point count, or one for each of the three axes, got {point_counts}"
        )
    counts = (check_integer("grid", count, 2, MAX_AXIS_POINTS) for count in np.resize(point_counts, 3))
    return [
        np.unique(np.rint(np.linspace(0, maximum, count)).astype(int)).tolist()
        for maximum, count in zip(max_failures, counts, strict=True)
    ]


def list_points(grid: Grid | None, requested: NeuronFailures) -> list[NeuronFailures]:
    """Return the grid's points in table order, then `requested` unless it is one of them."""
    return list(
        dict.fromkeys([*map(NeuronFailures._make, itertools.product(*grid) if grid else ()), requested])
    )


def refine_axis(axis: Sequence[int], fractions: NDArray[np.float64], added_count: int) -> list[int]:
    """Greedily add the points that most shorten the gaps that chips lie in. `fractions` is by count."""
    points = np.array(axis)
    cumulative = np.append(0, fractions.cumsum())
    for _ in range(added_count):
        candidates = np.setdiff1d(np.arange(len(fractions)), points)
        gap_indices = np.searchsorted(points, candidates)
        low = points[gap_indices - 1]
        high = points[gap_indices]
        gap_mass = cumulative[high] - cumulative[low + 1]
        if not (is_significant := gap_mass > _NEGLIGIBLE_FRACTION).any():
            break
        left_mass = cumulative[candidates] - cumulative[low + 1]
        right_mass = cumulative[high] - cumulative[candidates + 1]
        gains = gap_mass * (high - low) - left_mass * (candidates - low) - right_mass * (high - candidates)
        points = np.union1d(points, candidates[np.argmax(gains * is_significant)])
    return list(map(int, points))


@dataclass(frozen=True, eq=False, repr=False)
class McrTable:
    """MCR by failure counts. Call it with ``silent_inputs``, ``silent_outputs`` and ``frozen_outputs``.

    The counts may be arrays. A count outside the grid raises ``AxtwinError``.

    Attributes
    ----------
    grid : list of list of int
        The simulated counts on each axis.
    values : numpy.ndarray
        Indexed by the three axes, and then by mean, lower bound and upper bound.
    """

    grid: Grid
    values: NDArray[np.float64]

    def __call__(
        self, silent_inputs: ArrayLike = 0, silent_outputs: ArrayLike = 0, frozen_outputs: ArrayLike = 0
    ) -> Any:
        return self.interpolate(silent_inputs, silent_outputs, frozen_outputs)[..., 0][()]

    def estimate(self, silent_inputs: int = 0, silent_outputs: int = 0, frozen_outputs: int = 0) -> Estimate:
        """Return MCR with an interval that covers the runs' variance, but not the interpolation error."""
        return Estimate(*self.interpolate(silent_inputs, silent_outputs, frozen_outputs).tolist())

    def find_tolerated_failures(self, limit: float) -> NeuronFailures | None:
        """Return each kind's maximum count, alone, with MCR within ``limit``; None if 0 exceeds it."""
        curves = (
            self(**{name: np.arange(axis[-1] + 1)}) for name, axis in zip(AXIS_NAMES, self.grid, strict=True)
        )
        maxima = NeuronFailures(*(int(np.cumprod(mcr <= limit + MCR_TOLERANCE).sum()) - 1 for mcr in curves))
        return maxima if min(maxima) >= 0 else None

    def interpolate(self, *counts: ArrayLike) -> NDArray[np.float64]:
        """Interpolate the mean and both bounds trilinearly at the three ``counts``."""
        neighbours = []
        for name, axis, count in zip(AXIS_NAMES, self.grid, map(np.asarray, counts), strict=True):
            if not ((count >= 0) & (count <= axis[-1])).all():
                raise AxtwinError(f"`{name}` must be from 0 to {axis[-1]} in this table, got {count}")
            position = np.interp(count, axis, np.arange(len(axis)))
            low = np.minimum(position.astype(int), len(axis) - 2)
            neighbours.append([(low, low + 1 - position), (low + 1, position - low)])
        corners = (
            self.values[i, j, k] * (a * b * c)[..., None]
            for (i, a), (j, b), (k, c) in itertools.product(*neighbours)
        )
        return np.asarray(sum(corners)).clip(0, 1)

    def list_rows(self) -> list[tuple[Any, ...]]:
        """Return the rows of ``table.csv``."""
        values = self.values.reshape(-1, 3).tolist()
        return [(*point, *mcr) for point, mcr in zip(itertools.product(*self.grid), values, strict=True)]

    def to_pandas(self) -> DataFrame:
        """Return a row for each grid point, with the columns of ``table.csv``."""
        return create_data_frame(self.list_rows(), TABLE_COLUMNS)

    def __repr__(self) -> str:
        return f"a table of MCR at {' × '.join(str(len(axis)) for axis in self.grid)} points"
