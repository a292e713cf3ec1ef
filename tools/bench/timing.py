"""Timers for Python calls and for command lines."""

from __future__ import annotations

import subprocess
import sys
import timeit
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

Key = TypeVar("Key")

# A child's peak memory includes its parent's at the fork, so a small intermediate process starts the command.
_LAUNCHER = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); "
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def time_jobs(jobs: Mapping[Key, Callable[[], object]], round_count: int) -> dict[Key, float]:
    """Return each job's minimum seconds. Rounds are interleaved, so transient load affects all jobs."""
    rounds = [{key: timeit.timeit(job, number=1) for key, job in jobs.items()} for _ in range(round_count)]
    return {key: min(seconds[key] for seconds in rounds) for key in jobs}


def time_command(arguments: str, working_directory: str | Path) -> tuple[float, int]:
    """Run `axtwin` with `arguments` once, and return its seconds and its peak memory in MiB."""
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "axtwin.cli", *arguments.split()]
    process = subprocess.run(command, cwd=working_directory, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"axtwin {arguments} failed:\n{process.stderr}")
    seconds, peak_kib = process.stdout.split()
    return float(seconds), int(peak_kib) // 1024
