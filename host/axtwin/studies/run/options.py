"""The options of `run`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import axtwin
from axtwin.studies.common import options as shared
from axtwin.studies.common.options import BackendOptions, FaultOptions, InputOptions, PlanOptions
from axtwin.studies.common.schema import Command, CommandOptions, option


@dataclass(frozen=True, eq=False)
class RunOptions(PlanOptions, FaultOptions, BackendOptions, InputOptions, CommandOptions):
    command = Command("run lenet5 --data sample --multiplier mul8s_1L2N", "classify images")

    multiplier: axtwin.MultiplierSource | None = option(shared.MULTIPLIER)
    _: KW_ONLY
    compensate: axtwin.DataSource | None = option(shared.COMPENSATE)
    logits: axtwin.PathLike | None = option("save the int8 outputs before softmax", "FILE.npy")
    waveform: axtwin.PathLike | None = option(
        "record the rtl backend's signals, with a GTKWave layout in FILE.gtkw",
        "FILE.vcd",
        group=shared.HARDWARE_GROUP,
    )
    waveform_layer: str | int | None = option(
        "record only this layer: a name, or an index among the convolution and dense layers",
        "LAYER",
        group=shared.HARDWARE_GROUP,
    )
