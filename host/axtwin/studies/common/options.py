"""Options that several commands share, so that each has one name and one meaning."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import axtwin
from axtwin.spec.boards import BOARDS
from axtwin.spec.config import ARRAY_SIZES, DEFAULT_ARRAY
from axtwin.studies.common.parsers import (
    parse_bit_ranges,
    parse_floats,
    parse_image_range,
    parse_integers,
    parse_mask,
    parse_names,
)
from axtwin.studies.common.schema import REQUIRED, Flag, option

_NETWORK = "network options\nPixels become (p / divide − mean) / std. An .axt file stores these three values."
ARITHMETIC_GROUP = "arithmetic options"
FAULT_GROUP = "fault options"
HARDWARE_GROUP = "accelerator options"
_LAYER_SYNTAX = "names, wildcards, or indices from 0 among the convolution and dense layers"

NETWORK: Flag = Flag(
    "an .axt, .tflite or .onnx file, a zoo name such as lenet5, or module:factory",
    "NET",
    python_help="Also a `Network` or a torch module.",
    is_positional=True,
    is_path=True,
)
DATA: Flag = Flag(
    "sample, MNIST or CIFAR files, an .npz or .npy file, or a directory of images by class",
    python_help="Also anything else that `load_data` accepts.",
    is_path=True,
)
CLASSES: Flag = Flag(
    "the class directories' names, in the order of the network's outputs",
    "FILE",
    python_help="Also a list of names, or a mapping from name to output index.",
)
LAYERS: Flag = Flag(_LAYER_SYNTAX, "LAYER,…", parse_names, ("--layers", "--layer"), ARITHMETIC_GROUP, "all")
STORED_LAYERS: Flag = replace(
    LAYERS,
    help=f"{_LAYER_SYNTAX}; also single tensors, as in '*.bias'",
    group=FAULT_GROUP,
    default_text="all trainable parameters",
)
MULTIPLIER: Flag = Flag(
    "a built-in name, a table, Verilog, mask:HEX or module:function",
    "NAME|FILE",
    group=ARITHMETIC_GROUP,
    default_text="exact",
    python_help="Also a `Multiplier`, an array or a function.",
)
MULTIPLIERS: Flag = Flag(
    "the multipliers to try",
    "NAME|FILE[=MW],…",
    parse_names,
    ("--multipliers", "--multiplier"),
    ARITHMETIC_GROUP,
    "the built-in ones",
)
SUPPRESS: Flag = Flag("product bits to clear, such as 0x0300", "MASK", parse_mask, group=ARITHMETIC_GROUP)
BITS: Flag = Flag("keep the top N bits of each output", "N", group=ARITHMETIC_GROUP)
OPERANDS: Flag = Flag(
    "how an unsigned circuit receives int8 values: magnitude, offset or sign-magnitude",
    "MAPPING",
    group=ARITHMETIC_GROUP,
    default_text="magnitude",
)
LAYOUT: Flag = Flag(
    "the layout of a table: signed, signed-ascending or unsigned",
    group=ARITHMETIC_GROUP,
    default_text="inferred",
)
SWAP: Flag = Flag("put the weight on operand A and the activation on B", group=ARITHMETIC_GROUP)
COMPENSATE: Flag = Flag("images on which to fit weights and biases to the multipliers", "DATA", is_path=True)
FAULT_BITS: Flag = Flag(
    "the bits that can fail, such as 7 or 0-3; 0 is the least significant",
    "BIT,…",
    parse_bit_ranges,
    group=FAULT_GROUP,
    default_text="all",
)
SEED: Flag = Flag("the random seed of the faults")
CONFIDENCE: Flag = Flag("the confidence level of the intervals", "C")
DEFAULT_CONFIDENCE = 0.99
ARRAY: Flag = Flag(
    f"array size, {ARRAY_SIZES[0]} to {ARRAY_SIZES[-1]}",
    "N",
    int,
    group=HARDWARE_GROUP,
    default_text=f"the board's, or {DEFAULT_ARRAY}",
    python_help="Also a `Config` from `configure`.",
    affects_result=False,
)
BOARD: Flag = Flag(
    f"sets the memory and bus sizes: {', '.join(BOARDS)} or FILE.json", "NAME", group=HARDWARE_GROUP
)
PE: Flag = Flag(
    "mask, table, or one circuit: FILE.v, a built-in multiplier or mask:HEX",
    "KIND",
    group=HARDWARE_GROUP,
    default_text="mask",
)
INJECTOR: Flag = Flag(
    "omit the fault injector",
    names=("--no-injector",),
    group=HARDWARE_GROUP,
    python_help="In Python, False omits it.",
)
LANES: Flag = Flag(
    "2 to assess, or 1 to ship: the shadow lane alone, with no error detector or injector",
    "1|2",
    int,
    group=HARDWARE_GROUP,
)
EXACT_MULTIPLIERS: Flag = Flag(
    "keep an exact multiplier in each fixed PE of one lane, even if the plan needs none", group=HARDWARE_GROUP
)
BACKEND: Flag = Flag(
    "emulator, golden, rtl or pynq",
    python_help="Also a board from `open_board` or `simulate_board`.",
    affects_result=False,
)
DEVICE: Flag = Flag("cpu or cuda")
SCHEDULER: Flag = Flag("distribute the work over this Dask cluster", "ADDRESS", affects_result=False)
OUTPUT: Flag = Flag(
    "the directory for report.html and the data files", "DIR", names=("-o", "--output"), affects_result=False
)
CHECKPOINT_OUTPUT: Flag = replace(
    OUTPUT,
    help="the directory for checkpoints and results; the same command resumes there",
    python_help="The result's `save` writes the report.",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelOptions:
    """The keywords of `load_network`, except `calibrate`."""

    weights: axtwin.PathLike | None = option(
        "safetensors or a checkpoint, for a zoo name or a torch model", "FILE", group=_NETWORK, is_path=True
    )
    divide: float | None = option(
        "the pixel divisor", group=_NETWORK, default_text="255 for pixels, 1 for other values"
    )
    mean: float | Sequence[float] | None = option(
        "one value, or one for each channel", parse=parse_floats, group=_NETWORK, default_text="0"
    )
    std: float | Sequence[float] | None = option(
        "one value, or one for each channel", parse=parse_floats, group=_NETWORK, default_text="1"
    )
    input_shape: Sequence[int] | None = option(
        "for a model with a dynamic input shape", "H,W,C", parse=parse_integers, group=_NETWORK
    )
    min_agreement: float | None = option(
        "the minimum fraction of the float predictions that quantisation must keep",
        "A",
        group=_NETWORK,
        default_text=0.7,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class CalibrationOptions(ModelOptions):
    """The keywords of `load_network`."""

    calibrate: axtwin.DataSource | None = option(
        "images on which to quantise a float network", "DATA", group=_NETWORK, is_path=True
    )

    @property
    def load_options(self) -> dict[str, Any]:
        """The keywords for `load_network`."""
        return {name: getattr(self, name) for name in LOAD_OPTION_NAMES}


LOAD_OPTION_NAMES = tuple(field.name for field in fields(CalibrationOptions))


@dataclass(frozen=True, eq=False)
class NetworkOptions(CalibrationOptions):
    """A network, and the keywords of `load_network`."""

    network: axtwin.NetworkSource = option(NETWORK, default=REQUIRED)


@dataclass(frozen=True, eq=False, kw_only=True)
class SelectionOptions:
    """The images to use, and their labels."""

    images: range | None = option("use these images, such as 200-249", "FIRST-LAST", parse=parse_image_range)
    limit: int | None = option("use the first N images; from data sorted by class, some of every class", "N")
    classes: axtwin.ClassesSource | None = option(CLASSES)


@dataclass(frozen=True, eq=False)
class InputOptions(SelectionOptions, NetworkOptions):
    """A network and a data set."""

    data: axtwin.DataSource = option(DATA, default=REQUIRED)


@dataclass(frozen=True, eq=False, kw_only=True)
class BackendOptions:
    """Where an int8 network runs."""

    backend: axtwin.BackendSource = option(BACKEND, default="emulator")
    array: int | axtwin.Config = option(ARRAY, default=DEFAULT_ARRAY)
    device: str = option(DEVICE, default="cpu", help="where the emulator runs: cpu or cuda")


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiplierOptions:
    """The keywords of `load_multiplier` that apply to every multiplier of a study."""

    operands: str | None = option(OPERANDS)
    baseline: axtwin.BaselineSource | None = option(
        "the reference power for energy savings",
        "MW|NAME|FILE",
        group=ARITHMETIC_GROUP,
        default_text="the exact circuit of the same signedness",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class PlanOptions(MultiplierOptions):
    """One plan: the same arithmetic in several layers, or a plan file."""

    layers: axtwin.LayerSource | None = option(LAYERS)
    multiplier: axtwin.MultiplierSource | None = option(MULTIPLIER)
    suppress: int | None = option(SUPPRESS)
    bits: int | None = option(BITS)
    plan: axtwin.PlanSource | None = option(
        "the arithmetic of each layer, instead of `multiplier`, `suppress`, `bits` and `layers`",
        "FILE.json",
        group=ARITHMETIC_GROUP,
        python_help="Also a `Plan`.",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class FaultOptions:
    """Transient bit flips."""

    fault_rate: float | None = option(
        "the probability that a bit flips, for each image: 1e-6 to 0.5", "R", group=FAULT_GROUP
    )
    target: str | None = option(
        "which values' bits flip: outputs or weights", group=FAULT_GROUP, default_text="outputs"
    )
    fault_bits: Collection[int] | None = option(FAULT_BITS)
    seed: int | None = option(SEED, group=FAULT_GROUP, default_text="0")


@dataclass(frozen=True, eq=False, kw_only=True)
class CampaignOptions(InputOptions):
    """The options of every study of faults in stored parameters."""

    seed: int = option(SEED, default=0)
    confidence: float = option(CONFIDENCE, default=DEFAULT_CONFIDENCE)
    output: axtwin.PathLike | None = option(CHECKPOINT_OUTPUT)
    device: str = option(DEVICE, default="cpu")
    scheduler: str | None = option(SCHEDULER)
