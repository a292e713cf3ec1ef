"""Running jobs in worker processes, and the records that the workers return."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from axtwin.common.errors import AxtwinError
from axtwin.common.processes import count_usable_cores, start_process
from axtwin.common.progress import create_progress_bar
from axtwin.common.yosys import compile_yosys
from axtwin.verification.coverage import Bin
from axtwin.verification.jobs import BenchJob
from axtwin.verification.sources import DesignSources

REGRESSION_FILE = "regression.pickle"
RESULT_FILE = "result.pickle"
# cocotb's runner lets these override its arguments, and PYTHONOPTIMIZE would remove the assertions.
_REMOVED_VARIABLES = ("COCOTB_", "PYTEST_", "PYTHONOPTIMIZE", "WAVES", "GUI", "RANDOM_SEED")
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Regression:
    jobs: Sequence[BenchJob]
    simulator: str
    seed: int
    sources: DesignSources | None = None  # by default each job generates its design
    build_arguments: Sequence[str] = ()


@dataclass(frozen=True)
class BenchOutcome:
    """The outcome of one cocotb test.

    Attributes
    ----------
    bench, test : str
        The names of the bench and of its test.
    status : {"passed", "failed", "skipped"}
        A simulation skips its remaining tests after a failure.
    seconds : float
        The wall time.
    cycles : int
        The simulated clock cycles.
    message, traceback : str
        The cause of a failure. For a wrong result, the message has the first layer and neuron.
    selection : str
        The value of ``tests`` that repeats a failure.
    waveform : pathlib.Path or None
        The waveform of a failure.
    """

    bench: str
    test: str
    status: str
    seconds: float = 0
    cycles: int = 0
    message: str = ""
    traceback: str = ""
    selection: str = ""
    waveform: Path | None = None

    @property
    def name(self) -> str:
        """The test's name as ``BENCH.TEST``."""
        return f"{self.bench}.{self.test}"


@dataclass(frozen=True)
class BenchJobResult:
    outcomes: list[BenchOutcome]
    log: str
    hits: Counter[Bin] = field(default_factory=Counter)


def run_regression(regression: Regression, directory: Path) -> list[BenchJobResult]:
    """Run the jobs on every core. `directory` is private and empty, and receives the waveforms."""
    if regression.sources is None:
        compile_yosys()
    (directory / REGRESSION_FILE).write_bytes(pickle.dumps(regression))
    result_paths = [directory / f"job-{index}" / RESULT_FILE for index in range(len(regression.jobs))]
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(_REMOVED_VARIABLES)
    }
    environment |= {
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        "TMPDIR": str(directory),
    }
    command = [sys.executable, "-m", "axtwin.verification.worker"]
    with ExitStack() as stack, create_progress_bar("verify", len(result_paths), "job") as progress:
        for worker in [
            stack.enter_context(start_process(command, cwd=directory, env=environment))
            for _ in result_paths[: count_usable_cores()]
        ]:
            while worker.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    output = worker.communicate(timeout=_POLL_SECONDS)[0]
                progress.update(sum(path.exists() for path in result_paths) - progress.n)
            if worker.returncode:
                raise AxtwinError(
                    f"a worker process exited with status {worker.returncode}: {output[-2000:]}"
                )
    return [pickle.loads(path.read_bytes()) for path in result_paths]
