"""Opening the directory of a finished study."""

from __future__ import annotations

import importlib
import inspect
from pathlib import Path
from typing import Any

from axtwin.common.errors import require_extra
from axtwin.common.files import PathLike, wrap_read_errors
from axtwin.studies.common.schema import find_studies


def load_study(directory: PathLike) -> Any:
    """Open a finished study.

    Parameters
    ----------
    directory : path-like
        The ``output`` of ``inject``, ``memory``, ``crossbar`` or ``spiking``, or where its result was saved.

    Returns
    -------
    Campaign, MemoryStudy, CrossbarStudy or SpikingStudy
        The result that the study returned.

    Raises
    ------
    AxtwinError
        If the directory contains no study, or one that is unfinished, damaged or of a newer format.
    """
    require_extra("inject", "Opening a campaign", "pyarrow")
    from axtwin.runtime.study_directory import StudyDirectory, read_record
    from axtwin.studies.common.stored_result import StoredResult

    stored_record = read_record(directory)
    name = stored_record.get("study", stored_record.get("kind", "inject"))  # early records have neither key
    with wrap_read_errors(directory, "a campaign"):
        extra, *modules = find_studies()[name].command.extra
    require_extra(extra, f"Opening {directory}", *modules)
    with wrap_read_errors(directory, "a campaign"):
        module = importlib.import_module(f"axtwin.studies.{name}.result")
        (result_type,) = (
            candidate
            for _, candidate in inspect.getmembers(module, inspect.isclass)
            if candidate.__module__ == module.__name__ and issubclass(candidate, StoredResult)
        )
        record = result_type.decode_record(stored_record)
    version = stored_record["version"]
    results = StudyDirectory(directory, result_type.layout, stored_record, version).read_results()
    paths = (Path(directory, Path(file_name).name) for file_name in stored_record.get("input_files", ()))
    input_files = {path.name: path.read_bytes() for path in paths if path.is_file()}
    return result_type(record, results.table, results.totals, input_files, version)
