"""The options of `train`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import axtwin
from axtwin.studies.common import options as shared
from axtwin.studies.common.options import ModelOptions, SelectionOptions
from axtwin.studies.common.schema import REQUIRED, Command, CommandOptions, option


@dataclass(frozen=True, eq=False)
class TrainOptions(SelectionOptions, ModelOptions, CommandOptions):
    command = Command(
        "train resnet8 --data cifar10/ --augment -o resnet8.axt",
        "train a network of the zoo",
        output_kind="file",
    )

    network: axtwin.NetworkSource = option(
        shared.NETWORK,
        default=REQUIRED,
        help="a zoo name such as resnet8, or module:factory",
        python_help="Also a torch module, which is copied.",
    )
    data: axtwin.DataSource = option(shared.DATA, default=REQUIRED)
    _: KW_ONLY
    epochs: int = option("passes over the images", "N", default=10)
    learning_rate: float = option("the peak of the one-cycle schedule", "RATE", default=0.005)
    augment: bool = option("mirror and shift the images at random", default=False)
    seed: int = option("the random seed of the initial weights and the image order", default=0)
    output: axtwin.PathLike | None = option(
        shared.OUTPUT,
        "FILE",
        help="float weights as .safetensors, or the int8 network as .axt",
        required=True,
    )
