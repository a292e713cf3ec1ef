"""Child processes that are killed, with all their descendants, when the parent exits."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

# Runs "$@", and kills its process group at EOF on stdin, which means that the parent has died.
_SUPERVISOR = """
exec 3<&0 </dev/null
(read -r line <&3; kill -s KILL 0) >/dev/null 2>&1 &
"$@" 3<&-
status=$?
kill $!
wait $! 2>/dev/null
exit $status
"""


@contextmanager
def start_process(command: Sequence[str | Path], **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Start `command` in its own process group, which is killed on leaving the block.

    Its stderr is merged into the `stdout` pipe. `options` go to `subprocess.Popen`.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", _SUPERVISOR, "axtwin", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
        **options,
    ) as process:
        assert process.stdin is not None
        # `communicate` closes stdin, so a duplicate keeps the pipe open.
        parent_descriptor = os.dup(process.stdin.fileno())
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            os.close(parent_descriptor)
            process.wait()


def run_process(
    command: Sequence[str | Path], timeout: float | None = None, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Run `command` to completion through `start_process`."""
    with start_process(command, **options) as process:
        output = process.communicate(timeout=timeout)[0]
    return subprocess.CompletedProcess(command, process.returncode, output)


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
