"""The options of `vectors`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import axtwin
from axtwin.studies.common import options as shared
from axtwin.studies.common.options import InputOptions
from axtwin.studies.common.schema import REQUIRED, Command, CommandOptions, option


@dataclass(frozen=True, eq=False)
class VectorsOptions(InputOptions, CommandOptions):
    command = Command(
        "vectors lenet5 --data sample --layer conv2 --limit 4 -o vectors",
        "write one layer's inputs, weights and expected outputs for $readmemh",
        output=option(shared.OUTPUT, required=True),
    )

    layer: str | int = option(
        "a convolution or dense layer: its name, or its index from 0", "LAYER", default=REQUIRED
    )
    multiplier: axtwin.MultiplierSource | None = option(shared.MULTIPLIER)
    _: KW_ONLY
    operands: str | None = option(shared.OPERANDS)
    suppress: int = option(shared.SUPPRESS, default=0)
    bits: int = option(shared.BITS, default=8)
