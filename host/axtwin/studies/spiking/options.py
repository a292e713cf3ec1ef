"""The options of `spiking`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import axtwin
from axtwin.common.errors import AxtwinError
from axtwin.studies.common import options as shared
from axtwin.studies.common.parsers import parse_floats, parse_integers, parse_names
from axtwin.studies.common.schema import Command, CommandOptions, option

DEFAULT_TRIALS = 20
DEFAULT_REFINE = 4
DEFAULT_MAX_MCR = 0.05
DEFAULT_GRID = (25, 10, 10)  # MCR is steepest along the silent inputs
_CHIP_SOURCES = ("counts", "traces", "variation")
# Options that have no effect without one of these sources of chips.
_REQUIRED_SOURCES = {
    "integrate_columns": ("traces",),
    "learn_columns": ("traces",),
    "chips": ("variation",),
    "refine": _CHIP_SOURCES,
}
_network_option = partial(option, group="network options")
_failure_option = partial(option, metavar="N", default=0, group="failed neurons")
_table_option = partial(option, group="the table of misclassification rate (MCR) over those three")
_chip_option = partial(option, group="chips and their yield")


@dataclass(frozen=True, eq=False)
class SpikingOptions(CommandOptions):
    command = Command(
        "spiking --silent-outputs 12 --frozen-outputs 3 -o spiking",
        "simulate neuron failures in a spiking network that learns letters",
        output_kind="campaign",
        extra=("spiking", "numba", "pyarrow"),
    )

    patterns: axtwin.PathLike | Any = _network_option(
        "one image for each pattern",
        "DIR",
        default_text="the 26 letters",
        python_help="Also arrays.",
        is_path=True,
    )
    _: KW_ONLY
    size: int | Sequence[int] | None = _network_option(
        "the size of a pattern; each pixel is an input neuron",
        "HxW",
        parse=parse_integers,
        default_text="32x32",
    )
    outputs: int | None = _network_option("output neurons", "N", default_text=36)
    inhibitory: int | None = _network_option(
        "inhibitory neurons: one for the outputs, the rest for the inputs", "N", default_text=6
    )
    epochs: int | None = _network_option(
        "presentations of each pattern; 0 skips training", "N", default_text=10
    )
    match: float | None = _network_option(
        "the minimum correlation for a learned pattern", "R", default_text=0.7
    )
    silent_inputs: int = _failure_option("inputs that fail to integrate")
    silent_outputs: int = _failure_option("outputs that fail to integrate")
    frozen_outputs: int = _failure_option("outputs that fail to learn, and still fire")
    table: bool = _table_option("build the MCR table; chips imply this", default=False)
    grid: int | Sequence[int] | None = _table_option(
        "evenly spaced points on each axis",
        "AxBxC",
        parse=parse_integers,
        default_text="x".join(map(str, DEFAULT_GRID)),
    )
    reuse: axtwin.PathLike | axtwin.StudyResult | None = _table_option(
        "take the network, the grid and the runs of an earlier study", "DIR", is_path=True
    )
    counts: axtwin.PathLike | None = _chip_option(
        "each chip's failed neurons, in the columns integrate and learn", "FILE.csv", is_path=True
    )
    traces: axtwin.PathLike | None = _chip_option(
        "flip-flop traces, with the columns chip, neuron, time and clock", "FILE.csv", is_path=True
    )
    integrate_columns: str | Sequence[str] | None = _chip_option(
        "the integration flip-flops in `traces`", "NAME,…", parse=parse_names, default_text="'*integrat*'"
    )
    learn_columns: str | Sequence[str] | None = _chip_option(
        "the learning flip-flops in `traces`", "NAME,…", parse=parse_names, default_text="'*learn*'"
    )
    variation: float | Sequence[float] | None = _chip_option(
        "levels for the illustrative delay model, such as 0.05,0.1", "SIGMA,…", parse=parse_floats
    )
    chips: int | None = _chip_option("chips for each level of `variation`", "N", default_text=1000)
    refine: int | None = _chip_option(
        "grid points to add to each axis where the chips lie", "N", default_text=DEFAULT_REFINE
    )
    max_mcr: float | None = _chip_option(
        "the maximum MCR of a passing chip", "M", default_text=DEFAULT_MAX_MCR
    )
    trials: int | None = option("trials for each number of failures", "T", default_text=DEFAULT_TRIALS)
    seed: int | None = option(shared.SEED, default_text="0")
    confidence: float = option(shared.CONFIDENCE, default=shared.DEFAULT_CONFIDENCE)
    output: axtwin.PathLike | None = option(shared.CHECKPOINT_OUTPUT)
    scheduler: str | None = option(shared.SCHEDULER)

    def __post_init__(self) -> None:
        sources = self.get_specified(*_CHIP_SOURCES)
        if len(sources) > 1:
            raise AxtwinError(
                f"give only one of `counts`, `traces` and `variation`, got `{'` and `'.join(sources)}`"
            )
        for name in self.get_specified(*_REQUIRED_SOURCES):
            if sources.keys().isdisjoint(_REQUIRED_SOURCES[name]):
                raise AxtwinError(f"`{name}` needs `{'` or `'.join(_REQUIRED_SOURCES[name])}`")
        if self.max_mcr is not None and not 0 <= self.max_mcr < 1:
            raise AxtwinError(f"`max_mcr` must be a fraction in [0, 1), such as 0.05, got {self.max_mcr}")

    def get_specified(self, *names: str) -> dict[str, Any]:
        """Return those of the options `names` that are not None."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}
