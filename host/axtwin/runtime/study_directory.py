"""A study's output directory. Every file is written atomically, so a study can stop at any moment.

campaign.json identifies the study, parts/ holds its checkpoints, and its table appears when it has finished.
"""

from __future__ import annotations

import hashlib
import json
import logging
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from axtwin.common.atomic_write import (
    BACKUP_DIRECTORY_NAME,
    CAMPAIGN_RECORD_NAME,
    TEMPORARY_PREFIX,
    FileContents,
    back_up_files,
    check_writable,
    lock_directory,
    replace_atomically,
    write_file_set,
    write_files,
)
from axtwin.common.errors import AxtwinError
from axtwin.common.files import PathLike, wrap_read_errors
from axtwin.runtime.checkpoints import CheckpointStore, PartFormat
from axtwin.runtime.runner import ResumableJob, run_resumable

FORMAT_VERSION = 2
STOPPING_RULE = "stopping rule"  # an identity key: whether trials continue until the interval is narrow
_PARTS_NAME = "parts"
_TOTALS_KEY = b"axtwin.totals"
_log = logging.getLogger(__name__)


class DirectoryLayout(NamedTuple):
    kind: str
    table_name: str
    report_names: tuple[str, ...]  # the files derived from the table, besides report.html and summary.json
    subdirectory_patterns: tuple[str, ...] = ()  # where else the study writes


class TablePart(NamedTuple):
    """A checkpoint, or a finished study's whole table."""

    table: pa.Table
    totals: dict[str, Any]  # aggregates that the rows do not contain, as JSON
    trial_count: int = 0  # of the study that numbered the rows; 0 means the current study


class TableJob(ResumableJob[TablePart], ABC):
    """A job whose `add_part` also accepts the parts and the finished table of another `trial_count`."""

    trial_count: int  # 0 if trials cannot be added

    def get_trial_identity(self, trial_count: int) -> dict[str, Any]:
        """Return the identity entries that depend on the number of trials."""
        return {"trials": trial_count}

    @abstractmethod
    def build_results(self) -> TablePart:
        """Return the whole table, once every part has been added."""


def hash_arrays(arrays: Iterable[NDArray[Any] | None]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()


def list_column_to_matrix(column: pa.ChunkedArray) -> NDArray[Any]:
    items = column.combine_chunks().flatten().to_numpy(zero_copy_only=False)
    return np.asarray(items).reshape(len(column), -1)


def open_part_store(directory: Path | None, trial_count: int = 0) -> CheckpointStore[TablePart]:
    """Return a store of files named ROW-TRIALS. Format version 1 and jobs without trials omit -TRIALS."""

    def get_name(part: TablePart) -> str:
        return f"{part.table['row'][0].as_py():09}-{part.trial_count or trial_count}".removesuffix("-0")

    def read_part(path: Path) -> TablePart:
        return _read_table(path)._replace(trial_count=_parse_trial_count(path))

    part_format = PartFormat(".parquet", get_name, read_part, _write_table)
    return CheckpointStore(directory and directory / _PARTS_NAME, part_format)


class StudyDirectory:
    """The directory of one study, identified by `record`, which is the JSON object for campaign.json."""

    def __init__(self, path: PathLike, layout: DirectoryLayout, record: dict[str, Any], version: int):
        self._path = Path(path)
        self._layout = layout
        self._record: dict[str, Any] = record | {"kind": layout.kind, "version": version}
        self._record_path = self._path / CAMPAIGN_RECORD_NAME
        self._table_path = self._path / layout.table_name

    def read_results(self) -> TablePart:
        if not self._table_path.exists():
            raise AxtwinError(f"the campaign in {self._path} is unfinished. The same command resumes it")
        return _read_table(self._table_path)

    def run_job(self, job: TableJob, context: AbstractContextManager[object]) -> TablePart:
        """Run the trials that the directory lacks. `context` is entered while the directory is locked."""
        with self._lock(job) as finished_count, context:
            if self._table_path.exists() and not finished_count:
                results = self.read_results()
            else:
                if finished_count:
                    _log.info("extending from %s to %s trials", finished_count, job.trial_count)
                    job.add_part(self.read_results()._replace(trial_count=finished_count))
                run_resumable(job, open_part_store(self._path, job.trial_count))
                results = job.build_results()
                with replace_atomically(self._table_path) as temporary_path:
                    _write_table(temporary_path, results)
                    if finished_count:
                        self._back_up_results()
                        self._write_record()
            self._clear_parts(job.trial_count)
            return results

    def save_results(self, results: TablePart, contents: FileContents) -> None:
        with self._lock(None):
            if not self._table_path.exists():
                with replace_atomically(self._table_path) as temporary_path:
                    _write_table(temporary_path, results)
            self._clear_parts(0)
            write_file_set(self._path, contents)

    @contextmanager
    def _lock(self, job: TableJob | None) -> Iterator[int]:
        """Lock the directory, and yield the trial count of a finished study that `job` extends, or 0.

        Such a study keeps its record until its table is replaced. Any other record is replaced now.
        """
        check_writable(self._record_path)
        self._check_identity(job)
        with lock_directory(self._path):
            stored_count = self._check_identity(job)
            for pattern in ("", f"{_PARTS_NAME}/", *self._layout.subdirectory_patterns):
                for stale_directory in list(self._path.glob(f"{pattern}{TEMPORARY_PREFIX}*")):
                    shutil.rmtree(stale_directory, ignore_errors=True)
            if self._record_path.exists() and read_record(self._path)["version"] < self._record["version"]:
                self._invalidate_version_1_results()
            for path in self._list_parts():
                if stored_count and not _parse_trial_count(path):
                    path.rename(path.with_stem(f"{path.stem}-{stored_count}"))
            finished_count = stored_count if self._table_path.exists() else 0
            if not finished_count:
                self._write_record()
            yield finished_count

    def _check_identity(self, job: TableJob | None) -> int:
        """Refuse another study. Return the stored trial count if `job` only adds trials to it, or else 0."""
        if not self._record_path.exists():
            for name in (self._layout.table_name, _PARTS_NAME):
                if (self._path / name).exists():
                    raise AxtwinError(
                        f"{self._path} has {name} but no {CAMPAIGN_RECORD_NAME}. Choose another directory"
                    )
            return 0
        identity = self._record["identity"]
        stored = read_record(self._path)
        if stored["version"] == 1:  # it does not record whether its number of trials was the default
            stored["identity"][STOPPING_RULE] = identity.get(STOPPING_RULE)
        differences = [key for key, value in identity.items() if stored["identity"].get(key) != value]
        if stored["version"] > self._record["version"]:
            differences.append("format version")
        if not differences:
            return 0
        hint = ""
        if job and job.trial_count:
            hint = "; only `trials` may change, and only increase"
            differences.sort(key=job.get_trial_identity(1).__contains__)
            if differences[0] in job.get_trial_identity(1):
                for count in range(1, job.trial_count):
                    if job.get_trial_identity(count).items() <= stored["identity"].items():
                        return count
        raise AxtwinError(
            f"{self._path} contains another campaign, which differs in its {differences[0]}{hint}. Choose "
            "another directory"
        )

    def _invalidate_version_1_results(self) -> None:
        """Remove the results that format version 2 computes differently, so that they run again."""

        def has_nan(table: pa.Table) -> bool:
            return "nan_outputs" in table.column_names and any(table["nan_outputs"].to_pylist())

        store = open_part_store(self._path)
        for part in store.load_parts():
            if has_nan(part.table):
                Path(self._path, _PARTS_NAME, f"{store.format.get_name(part)}.parquet").unlink()
        is_sequential = self._record["identity"].get(STOPPING_RULE)
        if self._table_path.exists() and (is_sequential or has_nan(self.read_results().table)):
            self._back_up_results()

    def _back_up_results(self) -> None:
        """Move the results to earlier/N. The record is copied, so that a crash leaves a valid directory."""
        names = (self._layout.table_name, "report.html", "summary.json", *self._layout.report_names)
        paths = [path for name in names if (path := self._path / name).exists()]
        with tempfile.TemporaryDirectory(dir=self._path, prefix=TEMPORARY_PREFIX) as temporary_directory:
            record_copy = Path(temporary_directory, CAMPAIGN_RECORD_NAME)
            write_files({record_copy: self._record_path.read_bytes()})
            back_up_files([record_copy, *paths], self._path / BACKUP_DIRECTORY_NAME)

    def _list_parts(self) -> list[Path]:
        return list(self._path.glob(f"{_PARTS_NAME}/*.parquet"))

    def _clear_parts(self, trial_count: int) -> None:
        """Delete the checkpoints, unless some belong to an interrupted run with more trials."""
        if all(_parse_trial_count(path) <= trial_count for path in self._list_parts()):
            open_part_store(self._path).clear()

    def _write_record(self) -> None:
        record = self._record | {"checksum": _compute_checksum(self._record)}
        write_files({self._record_path: json.dumps(record).encode()})


def read_record(directory: PathLike) -> dict[str, Any]:
    """Return the JSON object in campaign.json, after verifying its format version and checksum."""
    if not (path := Path(directory, CAMPAIGN_RECORD_NAME)).exists():
        raise AxtwinError(f"{directory} contains no campaign: it has no {CAMPAIGN_RECORD_NAME}")
    with wrap_read_errors(path, "a campaign's record"):
        record: dict[str, Any] = json.loads(path.read_bytes())
        if record["version"] > FORMAT_VERSION:
            raise AxtwinError(f"it has format version {record['version']}, which needs a newer axtwin")
        if (expected := record.pop("checksum", None)) and expected != (actual := _compute_checksum(record)):
            raise AxtwinError(f"checksum mismatch: expected {expected}, got {actual}")
        return record


def _compute_checksum(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()


def _parse_trial_count(path: Path) -> int:
    suffix = path.stem.partition("-")[2]
    return int(suffix) if suffix.isdecimal() else 0


def _write_table(path: Path, part: TablePart) -> None:
    table = part.table.replace_schema_metadata({_TOTALS_KEY: json.dumps(part.totals)})
    names = [column.name for column in table.schema if pa.types.is_dictionary(column.type)]
    with path.open("wb") as file:
        parquet.write_table(table, file, use_dictionary=names, write_page_checksum=True, compression="zstd")


def _read_table(path: Path) -> TablePart:
    with (
        wrap_read_errors(path, "a campaign's results"),
        parquet.ParquetFile(path, page_checksum_verification=True) as file,
    ):
        table = file.read()
        return TablePart(table.replace_schema_metadata(), json.loads(table.schema.metadata[_TOTALS_KEY]))
