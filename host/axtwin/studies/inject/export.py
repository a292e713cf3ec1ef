"""Exporting every output of every fault, in the layout of the exhaustive LeNet-5 fault data set."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from pyarrow import csv

from axtwin.common.atomic_write import replace_atomically
from axtwin.common.errors import AxtwinError
from axtwin.common.progress import create_progress_bar
from axtwin.faults.models.definitions import BIT_MODELS, BitFaults
from axtwin.faults.models.parameters import STATISTIC_ROLES
from axtwin.network import Network
from axtwin.runtime.runner import AdvanceProgress
from axtwin.studies.common.workload import Workload
from axtwin.studies.inject.chunks import ChunkRunner
from axtwin.studies.inject.result import EXPORT_DIRECTORY_NAME

_WIDTH_DIRECTORIES = {1: "single_faults", 2: "double_adjacent_faults", 3: "triple_adjacent_faults"}
_KINDS = {None: ("bit_flip", "BF"), 0: ("stuck_at_0", "S0"), 1: ("stuck_at_1", "S1")}  # directory and code
_SUFFIXES = {"weight": "w", "bias": "b"}
_ROW_BYTES = 26
_CLASS_BYTES = 13
_OUTPUTS_PER_CHUNK = 2**21


class _ExportFile(NamedTuple):
    path: Path
    tensor_id: int
    fault_code: str
    rows: NDArray[np.intp]


@contextmanager
def export_outputs(directory: Path, workload: Workload, faults: BitFaults) -> Iterator[None]:
    """Check the free space on entry, and write the missing files on exit. An existing file is complete."""
    golden = workload.golden_outputs
    root = directory / EXPORT_DIRECTORY_NAME
    files = [file for file in _iter_files(root, workload, faults) if not file.path.exists()]
    fault_count = sum(len(file.rows) for file in files)
    size = fault_count * len(golden) * (_ROW_BYTES + _CLASS_BYTES * golden.shape[1])
    if size > (free := shutil.disk_usage(directory).free):
        raise AxtwinError(
            f"`export` would write about {size / 1e9:,.1f} GB, and {directory} has {free / 1e9:,.1f} GB free"
        )
    yield
    golden_table = _build_table(workload, 0, "NF", np.array([-1]), np.zeros(1, int), golden[None])
    _write_csv(root / "golden_run.csv", [golden_table])
    with create_progress_bar("exporting", fault_count, "fault") as progress:
        for file in files:
            _write_csv(file.path, _iter_tables(workload, faults, file, progress.update))


def _iter_files(root: Path, workload: Workload, faults: BitFaults) -> Iterator[_ExportFile]:
    parameters = workload.model.graph.parameters
    # Trainable tensors are numbered first, so that their IDs do not depend on batch norm statistics.
    order = np.argsort([parameter.role in STATISTIC_ROLES for parameter in parameters], kind="stable")
    tensor_ids = np.argsort(order) + 1
    for tensor, tensor_rows in faults.group_by_tensor().items():
        stem, dot, suffix = parameters[tensor].name.rpartition(".")
        name = quote(f"{stem}{dot}{_SUFFIXES.get(suffix, suffix) if dot else suffix}.csv", safe="")
        for model_index, model in enumerate(BIT_MODELS.values()):
            kind, code = _KINDS[model.stuck_at]
            if len(rows := tensor_rows[faults.model[tensor_rows] == model_index]):
                path = root / _WIDTH_DIRECTORIES[model.width] / kind / name
                yield _ExportFile(path, int(tensor_ids[tensor]), code, rows)


def _iter_tables(
    workload: Workload, faults: BitFaults, file: _ExportFile, advance: AdvanceProgress
) -> Iterator[pa.Table]:
    golden = workload.golden_outputs
    chunk_count = min(len(file.rows), 1 + len(file.rows) * golden.size // _OUTPUTS_PER_CHUNK)
    for chunk in ChunkRunner(workload).run_chunks(
        faults, np.array_split(file.rows, chunk_count), advance, None, True
    ):
        assert chunk.outcomes.outputs is not None
        outputs = np.concatenate([chunk.outcomes.outputs, golden[None]])[chunk.fault_indices]
        subset = faults[chunk.rows]
        yield _build_table(workload, file.tensor_id, file.fault_code, subset.element, subset.masks, outputs)


def _build_table(
    workload: Workload, tensor_id: int, code: str, elements: NDArray[Any], masks: NDArray[Any], outputs: Any
) -> pa.Table:
    """Return a row for each fault and image. `outputs` is indexed by [fault, image, class]."""
    network = workload.model.network
    labels = workload.data.labels
    fault_count, image_count, class_count = outputs.shape
    logits = torch.from_numpy(outputs.reshape(-1, class_count)).float()
    if class_count == 1:  # a sigmoid is the softmax of 0 and the logit
        logits = torch.nn.functional.pad(logits - workload.model.graph.threshold, (1, 0))
    softmax = (logits * network.tensors[-1].scale if isinstance(network, Network) else logits).softmax(1)
    fault_indices = np.arange(fault_count).repeat(image_count)
    return pa.table(
        {
            "IMGID": np.tile(workload.data.indices, fault_count),
            "TENSORID": np.full(len(fault_indices), tensor_id),
            "ELEMID": elements[fault_indices],
            "MASK": pa.array([f"{mask:08X}" for mask in masks.tolist()]).take(fault_indices),
            "FAULT": pa.repeat(code, len(fault_indices)),
            **{f"SOFTMAX_{index}": column for index, column in enumerate(softmax.T.contiguous().numpy())},
            "PRED": logits.numpy().argmax(axis=1),
            "LABEL": np.tile(np.full(image_count, -1) if labels is None else labels, fault_count),
        }
    )


def _write_csv(path: Path, tables: Iterable[pa.Table]) -> None:
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        for index, table in enumerate(tables):
            options = csv.WriteOptions(include_header=not index, quoting_style="none", quoting_header="none")
            csv.write_csv(table, file, options)
