"""The options of `demo`."""

from __future__ import annotations

from dataclasses import dataclass

from axtwin.spec.config import DEFAULT_ARRAY
from axtwin.studies.common import options as shared
from axtwin.studies.common.schema import Command, CommandOptions, option


@dataclass(frozen=True, eq=False)
class DemoOptions(CommandOptions):
    command = Command(
        "demo",
        "assess the bundled LeNet-5, and check it on the simulated RTL",
        output=option(shared.OUTPUT, default="build/demo"),
    )

    array: int = option(shared.ARRAY, default=DEFAULT_ARRAY, default_text=None, group=None, python_help="")
