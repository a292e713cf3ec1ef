"""A worker process: it claims jobs in its working directory, builds their designs and simulates them."""

from __future__ import annotations

import json
import pickle
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from cocotb_tools.runner import Runner, get_runner
from filelock import FileLock

from axtwin.synthesis.blocks import BLOCKS, MATE_BLOCKS
from axtwin.synthesis.export import to_verilog
from axtwin.verification.jobs import BenchJob
from axtwin.verification.pe_pairs import PePairs
from axtwin.verification.ports import CLOCK_PERIOD_NS
from axtwin.verification.regression import (
    REGRESSION_FILE,
    RESULT_FILE,
    BenchJobResult,
    BenchOutcome,
    Regression,
)
from axtwin.verification.settings import COVERAGE_FILE, SETTINGS_VARIABLE
from axtwin.verification.simulators import prepare_build

_WAVEFORM_SUFFIXES = (".fst", ".vcd", ".wlf", ".fsdb", ".vpd", ".asdb", ".mxd")
_LOG_EXCERPT_CHARACTERS = 1500
_ENVIRONMENT = {
    "COCOTB_MAX_FAILURES": "1",
    # By default cocotb rewrites the assertions of every imported module, which takes seconds.
    "COCOTB_REWRITE_ASSERTION_FILES": "verification/benches/*.py",
    "COCOTB_ANSI_OUTPUT": "0",
    "PYTHONWARNINGS": "ignore",
}


class _JobRunner:
    def __init__(self, regression: Regression, job: BenchJob, directory: Path):
        self._regression = regression
        self._job = job
        self._directory = directory
        self._top = regression.sources.top if regression.sources else f"axtwin_{job.design}"

    def run_job(self) -> BenchJobResult:
        """Simulate the job, and repeat a failure with a waveform, which would slow a passing run."""
        directory = self._directory / "first"
        outcomes = self._simulate(self._job, directory)
        lines = "".join(path.read_text("utf-8") for path in directory.glob(COVERAGE_FILE)).splitlines()
        hits = Counter((group, name) for line in lines for group, name in json.loads(line))
        outcomes = [self._repeat_failure(item) if item.status == "failed" else item for item in outcomes]
        return BenchJobResult(outcomes, _read_logs(directory), hits)

    def _repeat_failure(self, failure: BenchOutcome) -> BenchOutcome:
        """Run the test alone, or the whole job if the failure depends on state that earlier tests left."""
        attempts = [
            (failure.name, replace(self._job, test_patterns=(failure.test,))),
            (failure.bench, self._job),
        ]
        for index, (selection, job) in enumerate(attempts if failure.traceback else ()):
            outcomes = self._simulate(
                job, directory := self._directory / f"repeat-{index}", has_waveform=True
            )
            if any((item.test, item.status) == (failure.test, "failed") for item in outcomes):
                waveforms = (path for path in directory.iterdir() if path.suffix in _WAVEFORM_SUFFIXES)
                return replace(failure, selection=selection, waveform=next(waveforms, None))
        return replace(failure, selection=failure.bench)

    def _simulate(self, job: BenchJob, directory: Path, has_waveform: bool = False) -> list[BenchOutcome]:
        directory.mkdir()
        (settings_path := directory / "settings.pickle").write_bytes(pickle.dumps(job.settings))
        results_path = directory / "results.xml"
        stage = "build"
        # The runner's exit status does not say whether tests failed, so the results file decides.
        with suppress(RuntimeError, SystemExit):
            runner = self._build(directory / "build.log", has_waveform)
            stage = "simulation"
            runner.test(
                job.module,
                self._top,
                hdl_toplevel_lang="verilog",
                seed=self._regression.seed,
                test_filter=job.test_filter,
                plusargs=[f"+dumpfile_path={directory / 'dump.fst'}"],  # for Icarus
                waves=has_waveform,
                extra_env=_ENVIRONMENT | {SETTINGS_VARIABLE: str(settings_path)},
                test_dir=directory,
                results_xml=str(results_path),
                log_file=directory / "simulation.log",
            )
        if results_path.exists():
            return list(_parse_results(job.settings.bench, results_path))
        log = _read_logs(directory)
        excerpt = log[:_LOG_EXCERPT_CHARACTERS] if stage == "build" else log[-_LOG_EXCERPT_CHARACTERS:]
        return [BenchOutcome(job.settings.bench, stage, "failed", message=f"the {stage} failed:\n{excerpt}")]

    def _build(self, log_path: Path, has_waveform: bool) -> Runner:
        """Build the design, or reuse the build of an earlier job."""
        regression = self._regression
        sources = regression.sources
        source_directory = self._directory.with_name(self._job.design)
        source_directory.mkdir(exist_ok=True)
        runner = get_runner(regression.simulator)
        with FileLock(source_directory / "lock"):
            paths = [source_directory / name for name in (sources.files if sources else ["design.v"])]
            for path in paths:
                if not path.exists():
                    path.write_bytes(
                        sources.files[path.name] if sources else self._generate_verilog().encode()
                    )
            arguments = prepare_build(
                regression.simulator, self._top, paths, self._job.design == "accelerator"
            )
            runner.build(
                sources=paths,
                includes=sources.include_directories if sources else (),
                hdl_toplevel=self._top,
                build_args=[*arguments, *regression.build_arguments],
                build_dir=source_directory / ("traced" if has_waveform else "plain"),
                timescale=("1ns", "1ps"),
                waves=has_waveform,
                log_file=log_path,
            )
        return runner

    def _generate_verilog(self) -> str:
        name = self._job.design
        config = self._job.settings.config
        component = MATE_BLOCKS[name]() if name in MATE_BLOCKS else (BLOCKS | {"pe": PePairs})[name](config)
        return to_verilog(component, self._top, config.circuit)


def _read_logs(directory: Path) -> str:
    """Return the simulation's log, or that of the build if no simulation started."""
    return max(directory.glob("*.log")).read_text("utf-8", "replace")


def _parse_results(bench: str, path: Path) -> Iterator[BenchOutcome]:
    has_failed = False
    for case in ElementTree.parse(path).iter("testcase"):
        properties = {item.attrib["name"]: item.attrib["value"] for item in case.iter("property")}
        cycles = round(float(properties.get("sim_time_duration", 0)) / CLOCK_PERIOD_NS)
        outcome = BenchOutcome(bench, case.attrib["name"], "passed", float(case.attrib["time"]), cycles)
        failure = next((child for child in case if child.tag in ("failure", "error")), None)
        if has_failed or case.find("skipped") is not None:
            outcome = replace(outcome, status="skipped")
        elif failure is not None:
            has_failed = True
            message = failure.get("message", "").strip() or failure.get("type", "no message")
            outcome = replace(outcome, status="failed", message=message, traceback=failure.text or message)
        yield outcome


def main() -> None:
    regression: Regression = pickle.loads(Path(REGRESSION_FILE).read_bytes())
    for index, job in enumerate(regression.jobs):
        try:
            (directory := Path(f"job-{index}").absolute()).mkdir()
        except FileExistsError:  # another worker has claimed it
            continue
        result = _JobRunner(regression, job, directory).run_job()
        (directory / RESULT_FILE).write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    main()
