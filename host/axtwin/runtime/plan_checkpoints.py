"""Resumable evaluation of plans: one .npz checkpoint for each plan, keyed by a hash of all its inputs."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.common.arrays import open_npz
from axtwin.common.atomic_write import check_output_directory, lock_directory
from axtwin.common.errors import AxtwinError
from axtwin.common.files import PathLike, wrap_read_errors
from axtwin.datasets import Dataset
from axtwin.network import Network, Plan
from axtwin.network.file import hash_network
from axtwin.network.plan_file import describe_plan
from axtwin.runtime.backends import BackendConfig
from axtwin.runtime.checkpoints import CheckpointStore, PartFormat
from axtwin.runtime.evaluation import PlanEvaluator, cache_dataset, hash_dataset
from axtwin.runtime.runner import AdvanceProgress, Stage, run_resumable

ReduceLogits = Callable[[NDArray[np.int8]], NDArray[Any]]
_log = logging.getLogger(__name__)


class PlanOutput(NamedTuple):
    key: str
    values: NDArray[Any]  # the logits, after any reduction
    seconds: float


def _read_output(path: Path) -> PlanOutput:
    with wrap_read_errors(path, "a checkpoint"), open_npz(path) as arrays:
        return PlanOutput(str(arrays["key"]), arrays["values"], float(arrays["seconds"]))


def _write_output(path: Path, output: PlanOutput) -> None:
    np.savez(path, key=output.key, values=output.values, seconds=output.seconds)


_FORMAT = PartFormat(".npz", lambda output: output.key, _read_output, _write_output)


def _hash_json(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()


@contextmanager
def open_checkpoints(output: PathLike | None, *identity: Any) -> Iterator[Path | None]:
    """Lock and yield the checkpoint directory, within `output`, of the study that `identity` identifies.

    Yield None without an `output`, or while another process runs the same study there.
    """
    directory = None
    with ExitStack() as stack:
        if output is not None:
            check_output_directory(output)
            directory = Path(output, f"checkpoints-{_hash_json(*identity)[:16]}").absolute()
            try:
                stack.enter_context(lock_directory(directory))
            except AxtwinError as error:
                _log.warning("%s; continuing without checkpoints", error)
                directory = None
        yield directory


def clear_checkpoints(directory: Path | None) -> None:
    """Delete `directory`, unless another process holds its lock."""
    if directory and directory.exists():
        with suppress(AxtwinError), lock_directory(directory):
            CheckpointStore(directory, _FORMAT).clear()


class ResumableEvaluator:
    """Runs plans on one data set, and skips those that have a checkpoint in `directory`."""

    def __init__(
        self, network: Network, data: Dataset, backend_config: BackendConfig, directory: Path | None
    ):
        data = cache_dataset(network, data)
        self._evaluator = PlanEvaluator(network, data, backend_config)
        self._directory = directory
        self._data_sha256 = directory and hash_dataset(network, data)
        self._hash_network = cache(hash_network)

    def run_groups(
        self, groups: Sequence[Sequence[Plan]], stage_name: str, reduce_logits: ReduceLogits = np.asarray
    ) -> list[PlanOutput]:
        """Return each plan's output. Calls with the same `stage_name` must pass the same `reduce_logits`."""
        keyed_groups = [
            {self._compute_key(plan, group_index, index): plan for index, plan in enumerate(group)}
            for group_index, group in enumerate(groups)
        ]
        job = _PlanJob(self._evaluator, keyed_groups, stage_name, reduce_logits)
        run_resumable(job, CheckpointStore(self._directory and self._directory / stage_name, _FORMAT))
        return [job.outputs[key] for group in keyed_groups for key in group]

    def _compute_key(self, plan: Plan, *position: int) -> str:
        """Equal plans differ in `position`, so that each has its own run time."""
        if self._directory is None:
            return str(position)
        entries, files = describe_plan(plan, "plan")
        file_hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        return _hash_json(position, self._data_sha256, self._hash_network(plan.network), entries, file_hashes)


class _PlanJob:
    unit = "plan"

    def __init__(
        self, evaluator: PlanEvaluator, groups: list[dict[str, Plan]], name: str, reduce_logits: ReduceLogits
    ):
        self._evaluator = evaluator
        self._groups = groups
        self._name = name
        self._reduce_logits = reduce_logits
        self.outputs: dict[str, PlanOutput] = {}

    def add_part(self, part: PlanOutput) -> int:
        self.outputs[part.key] = part
        return any(part.key in group for group in self._groups)

    def iter_stages(self) -> Iterator[Stage[PlanOutput]]:
        keys = [key for group in self._groups for key in group if key not in self.outputs]
        groups = [[group[key] for key in group if key not in self.outputs] for group in self._groups]

        def run_pending(advance: AdvanceProgress) -> Iterator[PlanOutput]:
            for key, (logits, seconds) in zip(keys, self._evaluator.iter_timed_logits(groups), strict=True):
                advance(1)
                yield PlanOutput(key, self._reduce_logits(logits), seconds)

        if keys:
            yield Stage(self._name, len(keys), run_pending)
