"""Atomic writes: a crash leaves no partial file, and a new study backs up the results that it replaces."""

from __future__ import annotations

import filecmp
import itertools
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from axtwin.common import input_guard
from axtwin.common.errors import AxtwinError
from axtwin.common.files import PathLike

CAMPAIGN_RECORD_NAME = "campaign.json"  # marks a directory as reserved for one campaign
TEMPORARY_PREFIX = ".axtwin-"
BACKUP_DIRECTORY_NAME = "earlier"
_LOCK_TIMEOUT_SECONDS = 600  # for another process to finish writing its results
_log = logging.getLogger(__name__)

FileContents = Mapping[str, bytes | Iterable[bytes]]


def check_writable(path: PathLike) -> None:
    """Raise if no file can be written at `path`, so that a long computation can fail early."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise AxtwinError(f"cannot write {path}: it is a directory or a device, not a file")
    ancestor = next(parent for parent in target.parents if parent.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise AxtwinError(f"cannot write {path}: {ancestor} is not a writable directory")


def check_output_directory(directory: PathLike) -> None:
    """Raise if `publish_files` cannot write to `directory`."""
    check_writable(Path(directory, CAMPAIGN_RECORD_NAME))
    if Path(directory, CAMPAIGN_RECORD_NAME).exists():
        raise AxtwinError(f"output directory {directory} already contains a campaign. Choose another")


@contextmanager
def _wrap_write_errors(path: PathLike) -> Iterator[None]:
    """Add `path` to any `OSError`, since errors such as ENOSPC do not include one."""
    try:
        yield
    except OSError as error:
        raise AxtwinError(f"cannot write {path}: {error.strerror or error}") from error


def _sync_file(path: Path) -> None:
    """Flush `path` to disk, so that it survives a power failure after replacing the previous file."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def replace_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block succeeds."""
    check_writable(path)
    target = Path(path).resolve()
    with _wrap_write_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=TEMPORARY_PREFIX) as directory:
            yield (temporary_path := Path(directory, target.name))
            _sync_file(temporary_path)
            temporary_path.replace(target)


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write `contents` by path. No file is replaced until all the temporary files are written."""
    with ExitStack() as stack:
        for path, content in contents.items():
            stack.enter_context(replace_atomically(path)).write_bytes(content)


@contextmanager
def lock_directory(directory: PathLike, timeout: float = 0) -> Iterator[None]:
    """Lock `directory` exclusively, waiting up to `timeout` seconds. The OS unlocks it at process exit."""
    import filelock

    with _wrap_write_errors(directory):
        Path(directory).mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(Path(directory, ".lock")).acquire(timeout)
        except filelock.Timeout:
            raise AxtwinError(f"cannot lock {directory}: another axtwin process is running in it") from None
    with lock:
        yield


def publish_files(directory: PathLike, contents: FileContents, superseded_pattern: str = "") -> None:
    """Lock `directory`, which must not contain a campaign, and call `write_file_set`."""
    check_output_directory(directory)
    with lock_directory(directory, _LOCK_TIMEOUT_SECONDS):
        check_output_directory(directory)
        write_file_set(directory, contents, superseded_pattern)


def write_file_set(directory: PathLike, contents: FileContents, superseded_pattern: str = "") -> None:
    """Write `contents` by file name into `directory`, which the caller must have locked.

    If any existing file would change, all existing files with those names first move to `earlier/N`, with
    those that match the glob `superseded_pattern`.
    """
    targets = [Path(directory, name) for name in contents]
    for target in targets:
        check_writable(target)
    staging_path = Path(directory, f"{TEMPORARY_PREFIX}set")
    try:
        with _wrap_write_errors(directory):
            staging_path.mkdir(exist_ok=True)
            for name, content in contents.items():
                with (staging_path / name).open("wb") as file:
                    file.writelines([content] if isinstance(content, bytes) else content)
                _sync_file(staging_path / name)
            existing = [target for target in targets if target.exists()]
            inputs = [path for path in existing if input_guard.was_read(path)]
            changed = [
                path for path in existing if not filecmp.cmp(path, staging_path / path.name, shallow=False)
            ]
            if conflicts := [path for path in inputs if path in changed]:
                raise AxtwinError(
                    f"cannot write {conflicts[0]}: this command reads it. Choose another output directory"
                )
            if changed:
                superseded = Path(directory).glob(superseded_pattern) if superseded_pattern else ()
                existing += [
                    path for path in superseded if not (path in existing or input_guard.was_read(path))
                ]
                back_up_files(existing, Path(directory, BACKUP_DIRECTORY_NAME))
            for target in targets:
                (staging_path / target.name).replace(target)
    finally:
        shutil.rmtree(staging_path, ignore_errors=True)


def back_up_files(files: list[Path], backup_root: Path) -> None:
    """Move `files` to the first unused numbered subdirectory of `backup_root`."""
    directory = next(path for index in itertools.count(1) if not (path := backup_root / str(index)).exists())
    directory.mkdir(parents=True)
    for file in files:
        file.rename(directory / file.name)
    _log.warning("the previous results are now in %s", directory)
