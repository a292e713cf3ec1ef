"""The base classes of results that own a directory: a typed record of what ran, and a table."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeVar, get_type_hints

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from axtwin.common.atomic_write import FileContents
from axtwin.common.files import PathLike
from axtwin.report.setup_text import describe_agreement
from axtwin.runtime.runner import run_resumable
from axtwin.runtime.study_directory import (
    FORMAT_VERSION,
    DirectoryLayout,
    StudyDirectory,
    TableJob,
    TablePart,
    open_part_store,
)
from axtwin.studies.common.records import WorkloadRecord, decode_record, encode_record
from axtwin.studies.common.result import StudyResult

_Self = TypeVar("_Self", bound="StoredResult")


@dataclass(frozen=True, eq=False, repr=False)
class StoredResult(StudyResult):
    """A result that ``load_study`` can open.

    Attributes
    ----------
    record : dataclass
        The contents of ``campaign.json``. Each subclass annotates its own type.
    table : pyarrow.Table
        A row for each fault, trial or run.
    """

    layout: ClassVar[DirectoryLayout]

    record: Any
    table: pa.Table
    stored_totals: dict[str, Any]
    input_files: Mapping[str, bytes]  # the files that the record's command names
    format_version: int = FORMAT_VERSION

    @classmethod
    def from_job(
        cls: type[_Self],
        job: TableJob,
        record: Any,
        output: PathLike | None,
        input_files: Mapping[str, bytes],
        context: AbstractContextManager[object] | None = None,
    ) -> _Self:
        """Run ``job``. With ``output``, resume there, and enter ``context`` while it is locked."""
        stored_record = encode_record(record)
        if output is None:
            run_resumable(job, open_part_store(None))
            results = job.build_results()
        else:
            directory = StudyDirectory(output, cls.layout, stored_record, FORMAT_VERSION)
            results = directory.run_job(job, context or nullcontext())
        return cls(cls.decode_record(stored_record), results.table, results.totals, input_files)

    @classmethod
    def decode_record(cls, stored_record: dict[str, Any]) -> Any:
        """Convert the JSON object of `campaign.json` to the type of the subclass's `record` field."""
        return decode_record(get_type_hints(cls)["record"], stored_record)

    def _write_files(self, directory: PathLike, contents: FileContents) -> None:
        record = encode_record(self.record) | {"input_files": list(self.input_files)}
        StudyDirectory(directory, self.layout, record, self.format_version).save_results(
            TablePart(self.table, self.stored_totals), {**contents, **self.input_files}
        )


class WorkloadResult(StoredResult):
    """A stored result in which a network classifies images."""

    record: WorkloadRecord

    @property
    def images(self) -> int:
        """The number of images."""
        return len(self.record.golden_predictions)

    @property
    def counts_nan_as_wrong(self) -> bool:
        """False for format version 1, which took the first NaN output as the prediction."""
        return self.format_version != 1

    @property
    def golden_accuracy(self) -> float | None:
        """The accuracy without faults, or None without labels."""
        return None if self.record.labels is None else self._golden_correct_count / self.images

    @cached_property
    def _reference_classes(self) -> NDArray[np.int64]:
        return np.array(self.record.labels or self.record.golden_predictions)

    @cached_property
    def _golden_correct_count(self) -> int:
        return int(np.sum(self._reference_classes == self.record.golden_predictions))

    def describe_agreement(self) -> list[str]:
        """Return a sentence on the int8 network's agreement with the float one, if that was measured."""
        return describe_agreement(self.record.float_agreement, self.record.agreement_image_count or 0)

    def _summarise_provenance(self) -> dict[str, Any]:
        record = self.record
        if record.command is None:
            return {}
        provenance = {"version": record.axtwin_version, "command": record.command}
        return {
            "float_agreement": record.float_agreement,
            "record": provenance | {"network_sha256": record.network_sha256},
        }
