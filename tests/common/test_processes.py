"""Child processes: status, output and timeout."""

import subprocess
import time

import pytest

from axtwin.common.processes import run_process


def test_run_process_returns_the_status_and_the_output():
    result = run_process(["sh", "-c", 'cat; echo "$0"; echo error >&2; exit 3', "a $b; c"])
    assert (result.returncode, result.stdout) == (3, "a $b; c\nerror\n")


def test_timeout_ends_the_process():
    start = time.monotonic()
    with pytest.raises(subprocess.TimeoutExpired):
        run_process(["sh", "-c", "sleep 60 & sleep 60"], timeout=0.05)
    assert time.monotonic() - start < 10
