"""The benches of a configuration, the patterns that select their tests, and their division into jobs."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from axtwin.common.errors import make_choice_error
from axtwin.spec.config import Config
from axtwin.synthesis.blocks import MATE_BLOCKS, list_blocks
from axtwin.verification.cases import NetworkCase
from axtwin.verification.settings import BenchSettings

CASE_BENCHES = ("layers", "networks")  # the user's network, and the generated ones
TOP_BENCHES = (*CASE_BENCHES, "accelerator")
_JOBS_PER_BENCH = 4  # a constant, so that results do not depend on the core count


@dataclass(frozen=True)
class BenchJob:
    """One run of the simulator."""

    settings: BenchSettings
    test_patterns: tuple[str, ...]

    @property
    def design(self) -> str:
        return "accelerator" if self.settings.bench in TOP_BENCHES else self.settings.bench

    @property
    def module(self) -> str:
        bench = self.settings.bench
        name = "networks" if bench in CASE_BENCHES else "mate" if bench in MATE_BLOCKS else bench
        return f"axtwin.verification.benches.{name}"

    @property
    def test_filter(self) -> str:
        return rf"^{re.escape(self.module)}\.(?:{'|'.join(map(translate_pattern, self.test_patterns))})"

    def selects_case(self, name: str) -> bool:
        return re.match(self.test_filter, f"{self.module}.equals_golden/case={name}") is not None


def translate_pattern(pattern: str) -> str:
    """Return the regular expression for a wildcard pattern. A test's name also selects its parameters."""
    return f"{fnmatch.translate(pattern)}|{fnmatch.translate(pattern + '/*')}"


def list_benches(config: Config, has_layers: bool, has_sources: bool) -> list[str]:
    """Return the default benches, roughly the longest first. `pe` also covers `exact_pe`."""
    benches = [name for name in TOP_BENCHES if has_layers or name != "layers"]
    blocks = [] if has_sources else ["pe", *list_blocks(config)]
    return [name for name in dict.fromkeys([*benches, *blocks]) if name != "exact_pe"]


def select_tests(benches: Sequence[str], patterns: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return the test patterns of each of `benches` that a BENCH or BENCH.TEST in `patterns` selects."""
    selection = dict.fromkeys(benches, tuple[str, ...]())
    for pattern in patterns:
        bench_pattern, _, test_pattern = pattern.partition(".")
        if not (matches := fnmatch.filter(benches, bench_pattern)):
            raise make_choice_error("bench", bench_pattern, benches)
        selection |= {bench: (*selection[bench], test_pattern or "*") for bench in matches}
    return {bench: test_patterns for bench, test_patterns in selection.items() if test_patterns}


def split_cases(job: BenchJob, cases: Mapping[str, NetworkCase]) -> list[BenchJob]:
    """Distribute the `cases` that `job` selects over jobs of similar length."""
    cycles = {
        name: case.predict_cycles(job.settings.config)
        for name, case in cases.items()
        if job.selects_case(name)
    }
    groups: list[list[str]] = [[] for _ in range(_JOBS_PER_BENCH)]
    for name in sorted(cycles, key=cycles.__getitem__, reverse=True):
        min(groups, key=lambda group: sum(map(cycles.__getitem__, group))).append(name)
    return [
        replace(
            job, settings=replace(job.settings, cases={name: cases[name] for name in cases if name in group})
        )
        for group in groups
        if group
    ]
