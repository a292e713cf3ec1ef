"""The options of `assess`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import axtwin
from axtwin.common.errors import AxtwinError, check_integer
from axtwin.studies.common import options as shared
from axtwin.studies.common.options import BackendOptions, FaultOptions, InputOptions, PlanOptions
from axtwin.studies.common.parsers import parse_names
from axtwin.studies.common.schema import Command, CommandOptions, option

_MAX_TRIALS = 100_000


@dataclass(frozen=True, eq=False)
class AssessOptions(PlanOptions, FaultOptions, BackendOptions, InputOptions, CommandOptions):
    command = Command(
        "assess lenet5 --data sample --layer conv1 --fault-rate 0.1 -o conv1",
        "compromise a layer, and report each neuron's error",
        output=option(shared.OUTPUT, required=True),
    )

    layers: axtwin.LayerSource | None = option(shared.LAYERS, default_text="each in turn, to rank them")
    multiplier: axtwin.MultiplierSource | None = option(shared.MULTIPLIER)
    _: KW_ONLY
    trials: int | None = option(
        "passes over the images", "T", group=shared.FAULT_GROUP, default_text="5, down to 2 for many images"
    )
    proxies: bool | Iterable[axtwin.MultiplierSource] = option(
        "candidate multipliers for imitating the faults",
        "NAME|FILE,…|none",
        default=True,
        parse=parse_names,
        group=shared.FAULT_GROUP,
        default_text="the built-in ones",
        python_help="False runs no proxies.",
    )
    threshold: float = option("the normalized error above which a neuron is critical", default=0.7)
    harden: axtwin.PathLike | int | Iterable[Sequence[Any]] | None = option(
        "neurons to protect: a list, or a layer's critical neurons",
        "FILE.csv|LAYER",
        python_help="Also tuples of layer, row, column and channel.",
    )

    def __post_init__(self) -> None:
        has_faults = self.fault_rate is not None
        is_approximate = any(
            value is not None for value in (self.multiplier, self.suppress, self.bits, self.plan)
        )
        if not has_faults and not is_approximate:
            raise AxtwinError("one of `fault_rate`, `multiplier`, `suppress`, `bits` and `plan` is required")
        if has_faults and is_approximate:
            raise AxtwinError(
                f"`fault_rate={self.fault_rate}` selects its own approximate arithmetic for comparison, so "
                "give it alone. `proxies` lists the candidate multipliers, and a plan file can combine "
                "faults and a multiplier in one layer"
            )
        if not has_faults and not isinstance(self.proxies, bool):
            raise AxtwinError("`proxies` imitate faults, but there is no fault rate: pass `fault_rate`")
        if self.trials is not None:
            check_integer("trials", self.trials, 1, _MAX_TRIALS)
        if not 0 <= self.threshold <= 1:
            raise AxtwinError(f"`threshold` must be a normalized error from 0 to 1, got {self.threshold}")
