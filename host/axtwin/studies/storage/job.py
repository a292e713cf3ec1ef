"""The trials of `memory` and `crossbar`, as a resumable job."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.common.processes import count_usable_cores
from axtwin.faults.engine.trials import (
    SubsetJob,
    TrialJob,
    TrialResult,
    WeightStore,
    run_subset_job,
    run_trial_job,
)
from axtwin.network.decision import NAN_CLASS
from axtwin.runtime.runner import AdvanceProgress, Stage
from axtwin.runtime.study_directory import (
    STOPPING_RULE,
    TableJob,
    TablePart,
    hash_arrays,
    list_column_to_matrix,
)
from axtwin.studies.common.options import CampaignOptions
from axtwin.studies.common.provenance import Provenance
from axtwin.studies.common.records import encode_record
from axtwin.studies.common.workload import CampaignInputs, Workload, open_workload
from axtwin.studies.storage import estimation
from axtwin.studies.storage.options import MAX_TRIALS
from axtwin.studies.storage.result import StorageRecord, StorageStudy

MAX_PREDICTIONS = 5 * 10**8  # in a whole study
SUBSET_IMAGES = 16
_MAX_CHUNK_PASSES = 16  # bounds what a kill loses
_MIN_TASKS_PER_CORE = 5  # so that no core idles for long at the end
_MAX_TASK_BYTES = 2**27  # for a task's faulty parameters, and again for its images
_TASK_MACS_PER_PARAMETER = 24_000  # enough work to amortise drawing and packing a trial's weights
_MAX_SUBSET_TASK_TRIALS = 64
_SUBSET_STREAM = 1  # separates the subsets' random stream from the faults'
_PREDICTIONS_TYPE = pa.list_(pa.field("element", pa.int16()))
_COLUMN_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), type(None): pa.string()}
_Study = TypeVar("_Study", bound=StorageStudy)
_Chunk = tuple[int, list[int]]  # a setting's index, and some of its trials


class TrialSpec(NamedTuple):
    setting: Any
    store: WeightStore
    fault_free_index: int | None = None  # of its store's fault-free setting, which itself has None
    unchanged_probability: float = 1.0  # a lower bound on the probability that a trial changes no value


def run_trials(
    study_type: type[_Study],
    options: CampaignOptions,
    inputs: CampaignInputs,
    provenance: Provenance,
    specs: list[TrialSpec],
    full_trial_count: int,
    is_sequential: bool,
    **record_fields: Any,
) -> _Study:
    """Run `full_trial_count` trials of each faulty setting on all the images.

    If `is_sequential`, trials on subsets follow until each interval is narrow. `record_fields` are the fields
    of `StorageRecord` that depend on the study.
    """
    total = sum(1 if spec.fault_free_index is None else full_trial_count for spec in specs)
    if total > MAX_TRIALS or total * len(inputs.data) > MAX_PREDICTIONS:
        raise AxtwinError(
            f"`trials={full_trial_count}` gives {total:,} trials of {len(inputs.data):,} images. A study has "
            f"up to {MAX_TRIALS:,} trials and {MAX_PREDICTIONS:,} predictions"
        )
    settings = [spec.setting._asdict() for spec in specs]
    encoded_settings = json.dumps(encode_record([record_fields["design"], settings])).encode()
    identity = {
        "kind": record_fields["study"],
        "trials": full_trial_count,
        "seed": options.seed,
        STOPPING_RULE: is_sequential and options.confidence,
        "settings": hash_arrays([np.array(encoded_settings)]),
    }
    with open_workload(inputs.model, inputs.data, options.scheduler) as workload:
        record = StorageRecord(
            **workload.collect_record_fields(options, provenance.command, inputs.warnings, identity),
            **record_fields,
            seed=options.seed,
            confidence=options.confidence,
            settings=settings,
            fault_free_indices=[spec.fault_free_index for spec in specs],
            unchanged_probabilities=[spec.unchanged_probability for spec in specs],
        )
        return study_type.from_job(
            StorageJob(workload, specs, record), record, options.output, provenance.files
        )


class StorageJob(TableJob):
    unit = "trial"

    def __init__(self, workload: Workload, specs: list[TrialSpec], record: StorageRecord):
        self._workload = workload
        self._specs = specs
        self._record = record
        self._seed = int(record.seed)
        self._golden = workload.golden_predictions
        self.trial_count = 0 if record.is_sequential else record.full_trial_count
        self._full_counts = [
            1 if spec.fault_free_index is None else record.full_trial_count for spec in specs
        ]
        self._parts: list[list[pa.Table]] = [[] for _ in specs]  # by setting
        self._done_rows: set[int] = set()

        model = workload.model
        self._image_bytes = model.probe_images[0].nbytes
        value_count = sum(parameter.values.size for parameter in model.graph.parameters)
        macs = max(sum(step.macs for step in model.graph.steps), value_count)
        task_images = min(_TASK_MACS_PER_PARAMETER * value_count / macs, _MAX_TASK_BYTES / self._image_bytes)
        self._blocks_per_task = max(1, round(task_images / model.block_size))
        self._tasks_per_pass = -(-len(self._golden) // (self._blocks_per_task * model.block_size))
        balanced_passes = (
            sum(self._full_counts) * self._tasks_per_pass / _MIN_TASKS_PER_CORE / count_usable_cores()
        )
        max_passes = min(_MAX_TASK_BYTES / 4 / value_count, balanced_passes)
        self._chunk_passes = int(np.clip(max_passes, 1, _MAX_CHUNK_PASSES))

    def add_part(self, part: TablePart) -> int:
        done_count = len(self._done_rows)
        indices, starts, counts = np.unique(
            part.table["setting"].to_numpy(), return_index=True, return_counts=True
        )
        for index, start, count in zip(indices.tolist(), starts, counts, strict=True):
            table = part.table.slice(start, count)
            if "images" not in table.column_names:  # format version 1
                reference_index = self._specs[index].fault_free_index
                if reference_index is not None and not self._parts[reference_index]:
                    continue
                counters = table.select(self._record.counter_names).to_pylist()
                results = list(map(TrialResult, counters, list_column_to_matrix(table["predictions"])))
                table = self._build_part(index, table["trial"].to_pylist(), results).table
            trials = table["trial"].to_numpy()
            rows = _get_rows(index, trials, table["is_repeat"].to_numpy())
            is_used = np.array([row not in self._done_rows for row in rows.tolist()])
            is_used &= trials < (self.trial_count or MAX_TRIALS)
            if is_used.any():
                table = table.set_column(0, "row", pa.array(rows))
                self._parts[index].append(table if is_used.all() else table.filter(is_used))
                self._done_rows.update(rows[is_used].tolist())
        return len(self._done_rows) - done_count

    def iter_stages(self) -> Iterator[Stage[TablePart]]:
        chunks = []
        for index, spec in enumerate(self._specs):
            # Trials of one setting share the layers before their first fault, and an unchanged one is free.
            size = int(self._chunk_passes / max(1 - spec.unchanged_probability, 1 / 64))
            chunks += self._split_pending_trials(index, self._full_counts[index], size)
        yield from _create_stages("trials", self._run_full_trials, chunks)
        if not self._record.is_sequential:
            return
        # Rare destructive faults dominate the variance, so many short trials beat a few long ones.
        size = int(
            np.clip(_MAX_TASK_BYTES / 8 / SUBSET_IMAGES / self._image_bytes, 1, _MAX_SUBSET_TASK_TRIALS)
        )
        indices = [index for index, spec in enumerate(self._specs) if spec.fault_free_index is not None]
        for reached_count, count in itertools.pairwise(
            (self._record.full_trial_count, *estimation.CHECKPOINTS)
        ):
            indices = [index for index in indices if not self._has_converged(index, reached_count)]
            chunks = [chunk for index in indices for chunk in self._split_pending_trials(index, count, size)]
            yield from _create_stages("narrowing intervals", self._run_subset_trials, chunks)
        yield from _create_stages("trials", self._run_full_trials, list(self._find_worst_subset_trials()))

    def build_results(self) -> TablePart:
        table = pa.concat_tables(map(self._get_trials, range(len(self._specs))))
        return TablePart(table.set_column(0, "row", pa.array(np.arange(len(table)))), {})

    def _get_trials(self, index: int) -> pa.Table:
        return pa.concat_tables(self._parts[index]).sort_by("row")

    def _get_fault_free_predictions(self, index: int) -> NDArray[Any]:
        """Return them for the setting's store. That store's trial comes first, so its part has been added."""
        if (reference_index := self._specs[index].fault_free_index) is None:
            return self._golden
        return np.asarray(list_column_to_matrix(self._parts[reference_index][0]["predictions"])[0])

    def _split_pending_trials(self, index: int, trial_count: int, size: int) -> list[_Chunk]:
        first_row = _get_rows(index, 0, False)
        trials = [trial for trial in range(trial_count) if first_row + trial not in self._done_rows]
        return [(index, trials[start : start + size]) for start in range(0, len(trials), size)]

    def _has_converged(self, index: int, trial_count: int) -> bool:
        fault_free = float(
            np.mean(self._get_fault_free_predictions(index) == self._workload.reference_classes)
        )
        losses = estimation.compute_losses(self._get_trials(index).slice(0, trial_count))
        accuracy = estimation.estimate_sequential_accuracy(
            losses, fault_free, self._specs[index].unchanged_probability, float(self._record.confidence)
        )
        return estimation.is_narrow(accuracy, fault_free)

    def _find_worst_subset_trials(self) -> Iterator[_Chunk]:
        """Yield each setting's worst trial, to repeat on all the images: a subset's accuracy is noisy."""
        for index, full_count in enumerate(self._full_counts):
            table = self._get_trials(index)
            worst = int(estimation.compute_losses(table).argmax())
            if worst >= full_count and not table["is_repeat"][-1].as_py():
                yield index, [table["trial"][worst].as_py()]

    def _run_full_trials(self, chunks: list[_Chunk], advance: AdvanceProgress) -> Iterator[TablePart]:
        def create_tasks(index: int, trials: list[int]) -> Iterator[TrialJob]:
            spec = self._specs[index]
            faulty_trials = None if spec.fault_free_index is None else trials
            blocks = self._workload.iter_blocks()
            while task_blocks := list(itertools.islice(blocks, self._blocks_per_task)):
                yield TrialJob(spec.store, spec.setting, self._seed, faulty_trials, task_blocks)

        tasks = (task for chunk in chunks for task in create_tasks(*chunk))
        task_results = self._workload.map_tasks(run_trial_job, tasks)
        for index, trials in chunks:
            chunk_results = []
            for results in itertools.islice(task_results, self._tasks_per_pass):
                chunk_results.append(results)
                advance(len(trials) / self._tasks_per_pass)
            yield self._build_part(index, trials, list(map(_join_results, zip(*chunk_results, strict=True))))

    def _run_subset_trials(self, chunks: list[_Chunk], advance: AdvanceProgress) -> Iterator[TablePart]:
        def create_task(chunk: _Chunk, subsets: NDArray[np.intp]) -> SubsetJob:
            spec = self._specs[chunk[0]]
            image_indices, inverse = np.unique(subsets, return_inverse=True)
            images = self._workload.load_inputs(image_indices)
            return SubsetJob(
                spec.store, spec.setting, self._seed, chunk[1], images, inverse.reshape(subsets.shape)
            )

        to_send, to_collect = itertools.tee(self._draw_subsets(trials) for _, trials in chunks)
        task_results = self._workload.map_tasks(run_subset_job, map(create_task, chunks, to_send))
        for (index, trials), subsets, results in zip(chunks, to_collect, task_results, strict=True):
            advance(len(trials))
            yield self._build_part(index, trials, results, subsets)

    def _draw_subsets(self, trials: list[int]) -> NDArray[np.intp]:
        """Return [trial, image]: independent draws with replacement, or all the images if they are few."""
        count = len(self._golden)
        if count <= SUBSET_IMAGES:
            return np.tile(np.arange(count), (len(trials), 1))
        generators = (np.random.default_rng([self._seed, trial, _SUBSET_STREAM, 0]) for trial in trials)
        return np.array([generator.integers(count, size=SUBSET_IMAGES) for generator in generators])

    def _build_part(
        self,
        index: int,
        trials: list[int],
        results: list[TrialResult],
        subsets: NDArray[np.intp] | None = None,
    ) -> TablePart:
        """Return a row for each trial. Without `subsets` they ran on all the images, and keep predictions."""
        count = len(trials)
        images = np.arange(len(self._golden))[None] if subsets is None else subsets
        labels = self._workload.reference_classes[images]
        fault_free = np.broadcast_to(
            self._get_fault_free_predictions(index)[images], (count, images.shape[1])
        )
        predictions = fault_free.astype(np.int16)
        for row, result in enumerate(results):
            if result.predictions is not None:
                predictions[row] = result.predictions
        is_repeat = subsets is None and trials[0] >= self._full_counts[index]
        stored = predictions if subsets is None else predictions[:, :0]
        offsets = np.arange(count + 1, dtype=np.int32) * stored.shape[1]
        setting = self._record.settings[index]
        columns = {
            "row": _get_rows(index, np.array(trials), is_repeat),
            "setting": np.full(count, index),
            **{
                name: pa.array([value] * count, _COLUMN_TYPES[type(value)]) for name, value in setting.items()
            },
            "trial": trials,
            "is_repeat": np.full(count, is_repeat),
            "images": np.full(count, images.shape[1]),
            "fault_free_correct": (fault_free == labels).sum(axis=1),
            "correct": (predictions == labels).sum(axis=1),
            "changed": (predictions != self._golden[images]).sum(axis=1),
            "nan_outputs": (predictions == NAN_CLASS).sum(axis=1),
            **{
                name: [result.counts.get(name, 0) for result in results]
                for name in self._record.counter_names
            },
            "predictions": pa.ListArray.from_arrays(offsets, stored.ravel(), _PREDICTIONS_TYPE),
        }
        return TablePart(pa.table(columns), {})


def _get_rows(setting_index: int, trials: Any, is_repeat: Any) -> Any:
    """Return sort keys that are independent of the trial count, and disjoint from format version 1's."""
    return MAX_TRIALS * (2 * setting_index + 1 + is_repeat) + trials


def _create_stages(description: str, run_chunks: Any, chunks: list[_Chunk]) -> Iterator[Stage[TablePart]]:
    if chunks:
        yield Stage(description, sum(len(trials) for _, trials in chunks), partial(run_chunks, chunks))


def _join_results(results: Sequence[TrialResult]) -> TrialResult:
    """Join one trial's results on consecutive blocks of images."""
    if results[0].predictions is None:
        return results[0]
    return TrialResult(results[0].counts, np.hstack([np.asarray(result.predictions) for result in results]))
