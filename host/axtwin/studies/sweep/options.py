"""The options of `sweep`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import axtwin
from axtwin.common.errors import AxtwinError, check_integer
from axtwin.studies.common import options as shared
from axtwin.studies.common.options import BackendOptions, InputOptions, MultiplierOptions
from axtwin.studies.common.parsers import parse_integers
from axtwin.studies.common.schema import Command, CommandOptions, option


@dataclass(frozen=True, eq=False)
class SweepOptions(MultiplierOptions, BackendOptions, InputOptions, CommandOptions):
    command = Command(
        "sweep lenet5 --data sample --fine -o sweep", "compare multipliers by accuracy, time and energy"
    )

    multipliers: Iterable[axtwin.MultiplierSource] | None = option(shared.MULTIPLIERS)
    _: KW_ONLY
    fine: bool = option("also try each multiplier in one layer at a time", default=False)
    layers: axtwin.LayerSource | None = option(shared.LAYERS)
    bits: int | Iterable[int] = option(shared.BITS, "N,…", default=8, parse=parse_integers)
    suppress: int = option(shared.SUPPRESS, default=0)
    compensate: axtwin.DataSource | None = option(shared.COMPENSATE)
    output: axtwin.PathLike | None = option(shared.CHECKPOINT_OUTPUT, required=True)
    scheduler: str | None = option(shared.SCHEDULER)

    def __post_init__(self) -> None:
        if not self.bit_widths:
            raise AxtwinError(f"`bits` must have at least one width, got {self.bits}")

    @cached_property
    def bit_widths(self) -> list[int]:
        widths = self.bits if isinstance(self.bits, Iterable) else [self.bits]
        return [check_integer("bits", width, 1, 8) for width in widths]
