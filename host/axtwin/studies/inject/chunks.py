"""Running a list of faults in chunks, each distinct fault once."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.faults.engine.injection import InjectionTask
from axtwin.faults.engine.model_under_test import ModelUnderTest
from axtwin.faults.engine.outcomes import OutcomeCounts, OutcomePredictor, merge_outcome_counts
from axtwin.faults.models.definitions import BitFaults, FaultList
from axtwin.runtime.runner import AdvanceProgress
from axtwin.studies.common.workload import Workload

_CHUNK_MACS = {"cpu": 2**40, "cuda": 2**46}  # a few seconds of work, which bounds what a kill loses
_PAIR_MACS = 4000  # the cost of counting one fault's outcome on one image
_OPAQUE_MODEL_MACS = 2**27
# Each chunk repeats the golden run, which costs as much as ten of its faults.
_MIN_CHUNK_FAULTS = 256
_MIN_CHUNK_FULL_PASSES = 32
_MAX_CHUNK_FAULTS = 2**16


class ChunkResult(NamedTuple):
    rows: NDArray[np.intp]
    fault_indices: NDArray[np.intp]  # by row, into `outcomes`; −1 if the fault does not change its word
    multiplicities: NDArray[np.int64]  # the number of rows for each distinct fault
    outcomes: OutcomeCounts


class ChunkRunner:
    def __init__(self, workload: Workload):
        self._workload = workload
        self._model = workload.model
        self._image_count = len(workload.data)

    def split_rows(self, faults: FaultList, rows: NDArray[np.intp]) -> list[NDArray[np.intp]]:
        """Split non-empty `rows` into chunks of similar cost, sorted by word so that duplicates meet."""
        graph = self._model.graph
        tensors = faults.tensor[rows]
        order = np.argsort(
            faults.addresses[rows] if isinstance(faults, BitFaults) else tensors, kind="stable"
        )
        macs = np.array([step.macs for step in graph.steps])
        is_incremental = isinstance(faults, BitFaults) and not graph.is_opaque
        first_steps = (graph.find_first_use(step) or len(macs) for step in graph.parameter_steps)
        costs = np.array([macs[step + is_incremental :].sum() for step in first_steps])
        costs += _OPAQUE_MODEL_MACS if graph.is_opaque else _PAIR_MACS
        min_size = _MIN_CHUNK_FAULTS if is_incremental else _MIN_CHUNK_FULL_PASSES
        sizes = np.clip(
            _CHUNK_MACS[self._model.device] / self._image_count / costs, min_size, _MAX_CHUNK_FAULTS
        )
        cumulative_cost = np.cumsum((1 / sizes)[tensors[order]])  # in chunks
        count = max(1, round(cumulative_cost[-1]))
        boundaries = np.arange(1, count) * cumulative_cost[-1] / count
        return np.split(rows[order], np.searchsorted(cumulative_cost, boundaries, "right"))

    def run_chunks(
        self,
        faults: FaultList,
        chunks: Iterable[NDArray[np.intp]],
        advance: AdvanceProgress,
        predictor: OutcomePredictor | None = None,
        keeps_outputs: bool = False,
    ) -> Iterator[ChunkResult]:
        """Yield each chunk's result. `advance` receives a fractional fault count after each task."""
        to_send, to_collect = itertools.tee((rows, *self._deduplicate(faults[rows])) for rows in chunks)
        tasks = (
            InjectionTask(block, distinct_faults, multiplicities, predictor, keeps_outputs)
            for _, distinct_faults, _, multiplicities in to_send
            for block in self._workload.iter_blocks()
        )
        task_results = self._workload.map_tasks(ModelUnderTest.run_task, tasks)
        block_count = -(-self._image_count // self._model.block_size)

        def iter_block_outcomes(row_count: int) -> Iterator[OutcomeCounts]:
            for outcomes in itertools.islice(task_results, block_count):
                advance(row_count * len(outcomes.golden) / self._image_count)
                yield outcomes

        for rows, _, indices, multiplicities in to_collect:
            outcomes = merge_outcome_counts(iter_block_outcomes(len(rows)))
            yield ChunkResult(rows, indices, multiplicities, outcomes)

    def _deduplicate(self, faults: FaultList) -> tuple[FaultList, NDArray[np.intp], NDArray[np.int64]]:
        if not isinstance(faults, BitFaults):
            return faults, np.arange(len(faults)), np.ones(len(faults), np.int64)
        golden_words, faulty_words = faults.compute_words(self._model.graph.parameters)
        active_rows = np.flatnonzero(golden_words != faulty_words)
        fault_indices = np.full(len(faults), -1)
        _, word_indices = np.unique(faults.addresses[active_rows], return_inverse=True)
        keys = word_indices << 32 | faulty_words[active_rows]
        _, first_rows, fault_indices[active_rows], multiplicities = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        return faults[active_rows[first_rows]], fault_indices, multiplicities
