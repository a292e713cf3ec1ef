"""The trials at each combination of failure counts, as a resumable job."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from axtwin.common.processes import count_usable_cores
from axtwin.runtime.executor import open_executor
from axtwin.runtime.runner import AdvanceProgress, Stage
from axtwin.runtime.study_directory import TableJob, TablePart, list_column_to_matrix
from axtwin.spiking_network.network import NeuronFailures, SpikingNetwork, SpikingTrial
from axtwin.studies.spiking.table import AXIS_NAMES

_TASK_WORK = 5 * 10**9  # pixels presented × outputs: about a second, which bounds an interrupt's latency
_MIN_TASK_RUNS = 16  # amortises generating the input spikes, which a task's runs share
_CHECKPOINT_SECONDS = 2  # bounds what a kill loses, besides the running tasks


class _SimulationTask(NamedTuple):
    seed: int
    trial: int
    points: list[NeuronFailures]  # with the same number of silent inputs


def _simulate_runs(network: SpikingNetwork, task: _SimulationTask) -> NDArray[np.bool_]:
    """Return which patterns were learned, as [point, pattern]."""
    trial = SpikingTrial(network, task.seed, task.trial, task.points[0].silent_inputs)
    learned = np.zeros((len(task.points), len(network.patterns) + 1), np.bool_)  # the last absorbs match −1
    for row, point in zip(learned, task.points, strict=True):
        row[trial.run(point.silent_outputs, point.frozen_outputs).matches] = True
    return learned[:, :-1]


class SpikingJob(TableJob):
    """The table has a row for each trial of each point, in that order."""

    unit = "run"

    def __init__(
        self,
        network: SpikingNetwork,
        points: Sequence[NeuronFailures],
        trial_count: int,
        seed: int,
        scheduler: str | None,
    ):
        self.trial_count = trial_count
        self._network = network
        self._points = points
        self._seed = seed
        self._scheduler = scheduler
        self._point_indices = {tuple(point): index for index, point in enumerate(points)}
        self._failure_counts = np.array(points, np.int64)
        self._learned = np.zeros((len(points) * trial_count, len(network.patterns)), np.bool_)
        self._is_done = np.zeros(len(self._learned), np.bool_)

    def add_part(self, part: TablePart) -> int:
        """Take the needed runs from any table of the same network and seed."""
        points = zip(*(part.table[name].to_pylist() for name in AXIS_NAMES), strict=True)
        indices = np.array([self._point_indices.get(point, -1) for point in points])
        trials = part.table["trial"].to_numpy()
        is_used = (indices >= 0) & (trials < self.trial_count)
        rows = (indices * self.trial_count + trials)[is_used]
        self._learned[rows] = list_column_to_matrix(part.table["learned"])[is_used]
        self._is_done[rows] = True
        return len(rows)

    def iter_stages(self) -> Iterator[Stage[TablePart]]:
        yield Stage("runs", int(np.sum(~self._is_done)), self._run_pending)

    def build_results(self) -> TablePart:
        return self._build_part(np.arange(len(self._learned)), self._learned)

    def _run_pending(self, advance: AdvanceProgress) -> Iterator[TablePart]:
        chunks = list(self._iter_chunks())
        tasks = (
            _SimulationTask(
                self._seed,
                int(rows[0] % self.trial_count),
                [self._points[index] for index in rows // self.trial_count],
            )
            for rows in chunks
        )
        unsaved = []
        checkpoint_time = time.monotonic()
        with open_executor(self._network, self._scheduler, count_usable_cores()) as mapper:
            for rows, learned in zip(chunks, mapper(_simulate_runs, tasks), strict=True):
                unsaved.append((rows, learned))
                advance(len(rows))
                if rows is chunks[-1] or time.monotonic() - checkpoint_time > _CHECKPOINT_SECONDS:
                    yield self._build_part(*map(np.concatenate, zip(*unsaved, strict=True)))
                    unsaved = []
                    checkpoint_time = time.monotonic()

    def _iter_chunks(self) -> Iterator[NDArray[np.intp]]:
        network = self._network
        run_work = network.patterns.intensity.size * (network.epochs or 1) * network.outputs
        size = max(_MIN_TASK_RUNS, _TASK_WORK // run_work)
        for silent_inputs in np.unique(self._failure_counts[:, 0]):
            first_rows = np.flatnonzero(self._failure_counts[:, 0] == silent_inputs) * self.trial_count
            for trial in range(self.trial_count):
                rows = (first_rows + trial)[~self._is_done[first_rows + trial]]
                yield from (rows[start : start + size] for start in range(0, len(rows), size))

    def _build_part(self, rows: NDArray[np.intp], learned: NDArray[np.bool_]) -> TablePart:
        # Parquet names a list's items "element", so a table equals itself after a round trip.
        list_type = pa.list_(pa.field("element", pa.bool_()), learned.shape[1])
        columns = {
            "row": rows,
            **dict(zip(AXIS_NAMES, self._failure_counts[rows // self.trial_count].T, strict=True)),
            "trial": rows % self.trial_count,
            "missed": (~learned).sum(axis=1),
            "learned": pa.FixedSizeListArray.from_arrays(learned.ravel(), type=list_type),
        }
        return TablePart(pa.table(columns), {})
