"""The options of `search`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass

import axtwin
from axtwin.common.errors import AxtwinError, check_integer
from axtwin.studies.common import options as shared
from axtwin.studies.common.options import BackendOptions, InputOptions, MultiplierOptions
from axtwin.studies.common.schema import REQUIRED, Command, CommandOptions, option


@dataclass(frozen=True, eq=False)
class SearchOptions(MultiplierOptions, BackendOptions, InputOptions, CommandOptions):
    command = Command(
        "search lenet5 --data sample --max-loss 0.02 -o search",
        "find the lowest-energy multiplier for each layer",
    )

    max_loss: float = option(
        "the accepted loss of accuracy, as a fraction: 0.01 is one point", "L", default=REQUIRED
    )
    multipliers: Iterable[axtwin.MultiplierSource] | None = option(shared.MULTIPLIERS)
    _: KW_ONLY
    layers: axtwin.LayerSource | None = option(shared.LAYERS)
    compensate: axtwin.DataSource | None = option(shared.COMPENSATE)
    seed: int = option("the random seed of the split into choosing and held-out images", default=0)
    output: axtwin.PathLike | None = option(shared.CHECKPOINT_OUTPUT, required=True)
    scheduler: str | None = option(shared.SCHEDULER)

    def __post_init__(self) -> None:
        if not 0 <= self.max_loss < 1:
            raise AxtwinError(
                f"`max_loss` must be a fraction in [0, 1), such as 0.01 for one point, got {self.max_loss}"
            )
        check_integer("seed", self.seed, 0)
