"""A campaign as a resumable job: from each chunk's outcomes to the rows of faults.parquet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from axtwin.faults.engine.outcomes import (
    FULL_STAGE,
    METRICS,
    NON_CRITICAL,
    OUTCOMES,
    PREDICTED_STAGE,
    VALIDATION_STAGE,
    convert_to_metric_units,
)
from axtwin.faults.models.definitions import BitFaults, FaultList, MassFaults, view_as_values
from axtwin.network.decision import NAN_CLASS
from axtwin.runtime.runner import AdvanceProgress, Stage
from axtwin.runtime.study_directory import TableJob, TablePart, hash_arrays
from axtwin.studies.common.workload import Workload
from axtwin.studies.inject.chunks import ChunkResult, ChunkRunner
from axtwin.studies.inject.separation import fit_predictor
from axtwin.studies.inject.totals import CampaignTotals, ExtremeFault, to_sparse_counts

_LABEL_COLUMNS = ("correct", "nan_correct")
_NAN_COLUMNS = ("nan_outputs", "nan_non_critical")


class InjectionJob(TableJob):
    """`stages` has each fault's stage, and `metric` is the one that predicts outcomes, if any."""

    unit = "fault"

    def __init__(self, workload: Workload, faults: FaultList, stages: NDArray[np.int8], metric: str | None):
        self._workload = workload
        self._graph = workload.model.graph
        self._faults = faults
        self._stages = stages
        self._metric = metric
        # The predictor's stages are drawn from all the faults, so more trials would change them.
        self.trial_count = int(faults.trial.max()) + 1 if isinstance(faults, MassFaults) and not metric else 0
        self._totals = CampaignTotals()
        self._is_done = np.zeros(len(faults), np.bool_)
        # A part of format version 1 lacks this column, and is restored only if it has no NaN.
        self._columns: dict[str, NDArray[Any]] = {"nan_correct": np.zeros(len(faults), np.int32)}

    def get_trial_identity(self, trial_count: int) -> dict[str, Any]:
        columns = self._faults.get_columns().values()
        return {
            "faults": hash_arrays(column.reshape(-1, self.trial_count)[:, :trial_count] for column in columns)
        }

    def add_part(self, part: TablePart) -> int:
        columns = self._decode_part(part.table)
        rows = columns.pop("row")
        totals = CampaignTotals.from_json(part.totals)
        if part.trial_count:
            if (rows % part.trial_count).max() >= self.trial_count:  # its totals cannot be split by trial
                return 0
            row_shift = self.trial_count - part.trial_count  # for each preceding setting
            rows = rows + rows // part.trial_count * row_shift
            for name, fault in totals.extremes.items():
                totals.extremes[name] = fault._replace(
                    row=fault.row + fault.row // part.trial_count * row_shift
                )
        if self._is_done[rows].any():
            return 0
        for name, values in columns.items():
            if name not in self._columns:
                self._columns[name] = np.zeros(len(self._faults), values.dtype)
            self._columns[name][rows] = values
        self._is_done[rows] = True
        self._totals.merge(totals)
        return len(rows)

    def _decode_part(self, table: pa.Table) -> dict[str, NDArray[Any]]:
        """Return the outcome columns of a checkpoint or a finished table, with metrics in their own units."""
        if "row" in table.column_names:
            columns = {name: table[name].to_numpy() for name in table.column_names}
            return columns | {name: convert_to_metric_units(name, columns[name]) for name in METRICS}
        names = {*OUTCOMES, *_LABEL_COLUMNS, *_NAN_COLUMNS, *METRICS}.intersection(table.column_names)
        step_indices = {None: 0} | {step.name: index for index, step in enumerate(self._graph.steps)}
        return {name: table[name].fill_null(0).to_numpy() for name in names} | {
            "row": np.arange(len(table)),
            "furthest": np.array([step_indices[name] for name in table["dies_at"].to_pylist()], np.int32),
        }

    def iter_stages(self) -> Iterator[Stage[TablePart]]:
        for stage in (FULL_STAGE, VALIDATION_STAGE, PREDICTED_STAGE):
            if len(rows := np.flatnonzero((self._stages == stage) & ~self._is_done)):
                yield Stage("injecting", len(rows), partial(self._run_stage, stage, rows))

    def _run_stage(self, stage: int, rows: NDArray[np.intp], advance: AdvanceProgress) -> Iterator[TablePart]:
        predictor = None
        if self._metric and stage == PREDICTED_STAGE:
            predictor = fit_predictor(self._totals.sum_histograms(FULL_STAGE), METRICS.index(self._metric))
        runner = ChunkRunner(self._workload)
        for chunk in runner.run_chunks(
            self._faults, runner.split_rows(self._faults, rows), advance, predictor
        ):
            yield self._build_part(chunk, stage)

    def _build_part(self, chunk: ChunkResult, stage: int) -> TablePart:
        golden = self._workload.golden_predictions
        reference = self._workload.reference_classes
        outcomes = chunk.outcomes

        def expand_to_rows(values: NDArray[Any], inactive_value: Any = 0) -> NDArray[Any]:
            inactive_row = np.full((1, *values.shape[1:]), inactive_value, values.dtype)
            return np.concatenate([values, inactive_row])[chunk.fault_indices]

        faults, images, encoded_classes = outcomes.critical_pairs.T
        classes = np.maximum(encoded_classes, NAN_CLASS)

        def sum_by_row(pair_values: NDArray[Any]) -> NDArray[np.int32]:
            return expand_to_rows(np.bincount(faults, pair_values, len(outcomes.counts)).astype(np.int32))

        correct_changes = (classes == reference[images]).astype(int) - (golden == reference)[images]
        correct = sum_by_row(correct_changes) + np.int32(np.sum(golden == reference))
        columns = {
            "row": chunk.rows,
            **dict(zip(OUTCOMES, expand_to_rows(outcomes.counts, [len(golden), 0, 0]).T, strict=True)),
            "correct": correct,
            "nan_outputs": expand_to_rows(outcomes.nan_outputs.sum(axis=1, dtype=np.int32)),
            "nan_non_critical": expand_to_rows(outcomes.nan_outputs[:, NON_CRITICAL]),
            "nan_correct": sum_by_row(NAN_CLASS - encoded_classes == reference[images]),
            "furthest": expand_to_rows(outcomes.last_masking_steps),
            **dict(zip(METRICS, expand_to_rows(outcomes.max_severities).T, strict=True)),
        }
        totals = CampaignTotals()
        if stage != PREDICTED_STAGE:
            totals.histograms = to_sparse_counts(outcomes.histograms, stage)
            for tensor, counts in outcomes.masking_points.items():
                totals.masking_points.update(to_sparse_counts(counts, tensor))
            shape = (outcomes.golden.shape[1] + 2,) * 3
            flat_keys = np.ravel_multi_index((reference[images], golden[images], classes - NAN_CLASS), shape)
            cells, cell_indices = np.unique(flat_keys, return_inverse=True)
            keys = np.transpose(np.unravel_index(cells, shape)) + np.array([0, 0, NAN_CLASS])
            counts = np.bincount(cell_indices, chunk.multiplicities[faults]).astype(int)
            totals.class_changes.update(dict(zip(map(tuple, keys.tolist()), counts.tolist(), strict=True)))
            for name, ranks in (("worst", correct), ("best", -correct)):
                ties = np.flatnonzero(ranks == ranks.min())
                index = ties[chunk.rows[ties].argmin()]
                pairs = np.maximum(outcomes.critical_pairs[faults == chunk.fault_indices[index]], NAN_CLASS)
                changes = pairs[pairs[:, 1].argsort(), 1:].T.tolist()
                totals.extremes[name] = ExtremeFault(int(ranks[index]), int(chunk.rows[index]), *changes)
        return TablePart(pa.table(columns), totals.to_json())

    def build_results(self) -> TablePart:
        faults = self._faults
        parameters = self._graph.parameters
        outcomes = self._columns
        is_predicted = self._stages == PREDICTED_STAGE
        is_opaque = np.full(len(faults), self._graph.is_opaque)
        columns = {
            "tensor": _encode_names(faults.tensor, [parameter.name for parameter in parameters]),
            "layer": _encode_names(faults.tensor, [parameter.layer for parameter in parameters]),
            "model": _encode_names(faults.model, faults.models),
        }
        columns |= {
            name: values for name, values in faults.get_columns().items() if name not in (*columns, "seed")
        }
        if isinstance(faults, BitFaults):
            word_arrays = faults.compute_words(parameters)
            values = np.empty((2, len(faults)))
            for tensor, rows in faults.group_by_tensor().items():
                with np.errstate(invalid="ignore"):  # a signalling NaN
                    values[:, rows] = [
                        view_as_values(words[rows], parameters[tensor]) for words in word_arrays
                    ]
            columns |= {"golden_value": values[0], "faulty_value": values[1]}
        columns |= {name: outcomes[name] for name in OUTCOMES}
        lacks_labels = is_predicted | (self._workload.data.labels is None)
        columns |= {name: pa.array(outcomes[name], mask=lacks_labels) for name in _LABEL_COLUMNS}
        columns |= {name: pa.array(outcomes[name], mask=is_predicted) for name in _NAN_COLUMNS}
        changes_output = outcomes["non_critical"] + outcomes["critical"] > 0
        lacks_masking_step = changes_output | (outcomes["furthest"] == 0) | is_predicted | is_opaque
        step_names = [step.name for step in self._graph.steps]
        columns["dies_at"] = _encode_names(outcomes["furthest"], step_names, lacks_masking_step)
        columns |= {name: pa.array(outcomes[name], mask=is_opaque) for name in METRICS}
        return TablePart(pa.table(columns | {"predicted": is_predicted}), self._totals.to_json())


def _encode_names(indices: NDArray[Any], names: Sequence[str], is_null: Any = None) -> pa.Array:
    """Return `names[indices]` as a dictionary array."""
    codes = {name: code for code, name in enumerate(dict.fromkeys(names))}
    encoded = np.array([codes[name] for name in names], np.int32)[indices]
    return pa.DictionaryArray.from_arrays(pa.array(encoded, mask=is_null), list(codes))
