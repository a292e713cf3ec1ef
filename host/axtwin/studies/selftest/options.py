"""The options of `selftest`."""

from __future__ import annotations

from dataclasses import dataclass

import axtwin
from axtwin.spec.config import DEFAULT_ARRAY
from axtwin.studies.common import options as shared
from axtwin.studies.common.schema import Command, CommandOptions, option


@dataclass(frozen=True, eq=False)
class SelftestOptions(CommandOptions):
    command = Command("selftest", "check a board bit for bit, and time it")

    backend: axtwin.BackendSource = option(shared.BACKEND, default="pynq", help="pynq or rtl")
    array: int | axtwin.Config = option(shared.ARRAY, default=DEFAULT_ARRAY)
    multiplier: axtwin.MultiplierSource | None = option(
        shared.MULTIPLIER,
        help="also test this multiplier, such as the circuit of fixed PEs",
        default_text=None,
    )
    operands: str | None = option(shared.OPERANDS)
