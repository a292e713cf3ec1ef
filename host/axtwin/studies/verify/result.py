"""The result of `verify`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tabulate import tabulate

from axtwin.common.atomic_write import FileContents, publish_files
from axtwin.common.files import PathLike
from axtwin.common.lazy_types import DataFrame
from axtwin.report.csv_files import encode_csv
from axtwin.report.data_frames import create_data_frame
from axtwin.report.html import Page
from axtwin.spec.config import Config
from axtwin.studies.common.provenance import Provenance
from axtwin.studies.common.result import StudyResult
from axtwin.studies.verify.hardware import CONFIG_FILE, encode_config
from axtwin.studies.verify.junit import encode_junit
from axtwin.verification.coverage import FunctionalCoverage
from axtwin.verification.regression import BenchOutcome

_STATUSES = ("passed", "failed", "skipped")
_TEST_COLUMNS = ("bench", "test", "status", "seconds", "cycles")


@dataclass(frozen=True, repr=False)
class Verification(StudyResult):
    """The result of a cocotb regression.

    Attributes
    ----------
    config : Config
        The configuration that was tested.
    simulator : str
        The simulator's name, with the version of Icarus or Verilator.
    seed : int
        The seed of the stimulus.
    verilog : tuple of str
        The user's files. It is empty for generated Verilog.
    outcomes : tuple of BenchOutcome
        Each test's outcome.
    coverage : FunctionalCoverage
        The bins that the passed tests of the ``networks`` and ``layers`` benches reached.
    seconds : float
        The wall time.
    directory : pathlib.Path
        The directory of the report and the waveforms.
    """

    config: Config
    simulator: str
    seed: int
    verilog: tuple[str, ...]
    outcomes: tuple[BenchOutcome, ...]
    coverage: FunctionalCoverage
    seconds: float
    directory: Path
    _log: str
    _provenance: Provenance
    _repeat_commands: dict[str, str]  # by selection

    @property
    def failures(self) -> list[BenchOutcome]:
        """The outcomes of the failed tests."""
        return [outcome for outcome in self.outcomes if outcome.status == "failed"]

    @property
    def passed(self) -> int:
        """The number of tests that passed."""
        return sum(outcome.status == "passed" for outcome in self.outcomes)

    @property
    def failed(self) -> int:
        """The number of tests that failed."""
        return len(self.failures)

    @property
    def exit_status(self) -> int:
        """The command's exit status: 1 if a test failed, and otherwise 0."""
        return int(bool(self.failures))

    def to_pandas(self) -> DataFrame:
        """Return a row for each test."""
        return create_data_frame(self._list_tests())

    def summary(self) -> dict[str, Any]:
        """Return the object that ``--json`` prints."""
        missed_bins = self.coverage.get_missed_bins()
        return {
            "passed": self.passed,
            "failed": self.failed,
            "skipped": len(self.outcomes) - self.passed - self.failed,
            "seed": self.seed,
            "simulator": self.simulator,
            "seconds": self.seconds,
            "config": self.config.to_registers() | {"pe": self.config.pe.name.lower()},
            "verilog": self.verilog,
            "coverage": {
                "bins": len(self.coverage.bins),
                "reached": len(self.coverage.bins) - len(missed_bins),
                "missed": [f"{group}: {name}" for group, name in missed_bins],
            },
            "failures": list(map(self._describe_failure, self.failures)),
            "tests": self._list_tests(),
            "report": str(self.directory / "report.html"),
            "record": self._provenance.summary(),
        }

    def _list_tests(self) -> list[dict[str, Any]]:
        return [{name: getattr(outcome, name) for name in _TEST_COLUMNS} for outcome in self.outcomes]

    def _describe_failure(self, failure: BenchOutcome) -> dict[str, Any]:
        return {
            "test": failure.name,
            "message": failure.message,
            "seed": self.seed,
            "waveform": failure.waveform and str(self.directory / name_waveform(failure)),
            "command": self._repeat_commands[failure.selection],
        }

    def _format_failure(self, failure: BenchOutcome) -> str:
        entries = self._describe_failure(failure)
        waveform = f"waveform: {entries['waveform']}\n" * bool(failure.waveform)
        heading = f"{failure.name} failed with seed {self.seed}."
        return f"{heading}\n{failure.message}\n{waveform}repeat it: {entries['command']}"

    def _tabulate_benches(self) -> list[list[str]]:
        totals: dict[str, Counter[str]] = {}
        for outcome in self.outcomes:
            totals.setdefault(outcome.bench, Counter()).update({outcome.status: 1, "cycles": outcome.cycles})
        columns = (*_STATUSES, "cycles")
        return [
            ["bench", *columns],
            *([name, *(f"{total[key]:,}" for key in columns)] for name, total in totals.items()),
        ]

    def _format_title(self) -> str:
        return f"{self.config}, in {Path(self.verilog[0]).name}" if self.verilog else str(self.config)

    def _list_findings(self) -> list[str]:
        summary = self.summary()
        counts = ", ".join(
            f"{summary[status]:,} {status}" for status in _STATUSES if summary[status] or status == "failed"
        )
        findings = [f"{counts}, in {self.simulator} with seed {self.seed}."]
        if self.coverage.hits:
            findings.append("Functional coverage: {reached} of {bins} bins.".format(**summary["coverage"]))
        return findings

    def _get_page(self) -> Page:
        context = {
            "summary": self.summary(),
            "findings": self._list_findings(),
            "benches": self._tabulate_benches(),
        }
        return Page("studies/verify/report.html", f"Verification of {self._format_title()}", context)

    def _encode_files(self) -> FileContents:
        return {
            "junit.xml": encode_junit(self.outcomes, self._format_failure),
            "coverage.csv": encode_csv(["group", "bin", "networks"], self.coverage.list_rows()),
            "simulation.log": self._log.encode(),
            CONFIG_FILE: encode_config(self.config),
            **self._provenance.files,
            **{name_waveform(item): _read_chunks(item.waveform) for item in self.failures if item.waveform},
        }

    def _write_files(self, directory: PathLike, contents: FileContents) -> None:
        publish_files(directory, contents, superseded_pattern="failure-*")

    def __repr__(self) -> str:
        header, *rows = self._tabulate_benches()
        table = tabulate(rows, header, disable_numparse=True, colalign=["left", *["right"] * 4])
        failures = {failure.message: failure for failure in reversed(self.failures)}
        parts = [self._format_title(), table, *map(self._format_failure, reversed(failures.values()))]
        return "\n\n".join(
            [*parts, "\n".join([*self._list_findings(), f"report: {self.directory / 'report.html'}"])]
        )


def name_waveform(failure: BenchOutcome) -> str:
    suffix = failure.waveform.suffix if failure.waveform else ""
    return "failure-" + re.sub(r"\W+", "-", failure.name) + suffix


def _read_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, 2**20), b"")
