"""What a bench needs to know about its run, passed to the simulator's process in a temporary file."""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from axtwin.multipliers import Multiplier
from axtwin.spec.config import Config
from axtwin.verification.cases import NetworkCase

SETTINGS_VARIABLE = "AXTWIN_BENCH_SETTINGS"
COVERAGE_FILE = "coverage.jsonl"  # each passed case's bins, in the simulator's working directory


@dataclass(frozen=True)
class BenchSettings:
    config: Config
    multipliers: tuple[Multiplier, ...]  # the PEs of `config` support all of them
    bench: str = ""
    cases: Mapping[str, NetworkCase] = field(default_factory=dict)
    reset_cycles: int = 2
    mate_word_count: int = 1200


@cache
def load_bench_settings() -> BenchSettings:
    settings: BenchSettings = pickle.loads(Path(os.environ[SETTINGS_VARIABLE]).read_bytes())
    return settings


def load_bench_config() -> Config:
    return load_bench_settings().config
