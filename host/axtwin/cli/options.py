"""Options that only the command line has, and the commands that are not studies. None is instantiated."""

from __future__ import annotations

from dataclasses import dataclass

from axtwin.studies.common import options as shared
from axtwin.studies.common.options import ARITHMETIC_GROUP, HARDWARE_GROUP, NetworkOptions, PlanOptions
from axtwin.studies.common.schema import Command, CommandOptions, Flag, option

_VERILOG_OUTPUT = option(shared.OUTPUT, "FILE.v", help="the Verilog file", required=True)
_CLOCK = Flag("the clock frequency", "MHZ", names=("--clock-mhz", "--clock"), default_text="the board's")


@dataclass(frozen=True, init=False, repr=False, eq=False, kw_only=True)
class ReportOptions:
    """The keywords of `StudyResult.save`."""

    plot_format: str | None = option("also save each plot of the report as svg, pdf or png", "FORMAT")


@dataclass(frozen=True, init=False, repr=False, eq=False, kw_only=True)
class TableOptions:
    """The keywords of `load_multiplier` that describe a file."""

    operands: str | None = option(shared.OPERANDS)
    layout: str | None = option(shared.LAYOUT)
    sign_magnitude: bool = option(
        "short for `operands='sign-magnitude'`", default=False, group=ARITHMETIC_GROUP
    )
    swap: bool = option(shared.SWAP, default=False)


@dataclass(frozen=True, init=False, repr=False, eq=False, kw_only=True)
class HardwareOptions(TableOptions):
    """The keywords of `configure`."""

    array: int | None = option(shared.ARRAY)
    board: str | None = option(shared.BOARD)
    pe: str | None = option(shared.PE)
    injector: bool = option(shared.INJECTOR, default=True)
    lanes: int = option(shared.LANES, default=2)
    exact_multipliers: bool = option(shared.EXACT_MULTIPLIERS, default=False)


@dataclass(frozen=True, init=False, repr=False, eq=False, kw_only=True)
class BoardOptions(HardwareOptions):
    """The choice between `open_board` and `simulate_board`."""

    bitstream: str | None = option(
        "the bitstream for pynq", "FILE.bit", default_text="the only one here or in bitstreams/"
    )
    simulate: bool = option("run pynq on a simulated board", default=False)


@dataclass(frozen=True, init=False, repr=False, eq=False, kw_only=True)
class InspectOptions(HardwareOptions, PlanOptions, NetworkOptions, CommandOptions):
    command = Command(
        "inspect lenet5 --array 8", "list layers, shapes and MACs; with --array, predict cycles"
    )

    limit: int | None = option("predict for N images", "N", default_text="one batch")
    errors: bool = option("include the cycles that accumulate each neuron's errors", default=False)


@dataclass(frozen=True, init=False, repr=False, eq=False, kw_only=True)
class CompileOptions(TableOptions, PlanOptions, NetworkOptions, CommandOptions):
    command = Command(
        "compile model.onnx --calibrate train.npz -o model.axt",
        "import and quantise a network",
        output=option(shared.OUTPUT, "FILE.axt", help="the int8 network", required=True),
    )

    compensate: str | None = option(shared.COMPENSATE)
    classes: str | None = option(shared.CLASSES)


@dataclass(frozen=True, init=False, repr=False, eq=False, kw_only=True)
class MultipliersOptions(TableOptions, CommandOptions):
    command = Command("multipliers mul8s_1L2N mine.v", "list multipliers with their errors and costs")

    multipliers: str | None = option(
        "the multipliers to list",
        "NAME|FILE",
        default_text="the built-in ones",
        is_positional=True,
        nargs="*",
    )


@dataclass(frozen=True, init=False, repr=False, eq=False, kw_only=True)
class CircuitOptions(HardwareOptions, CommandOptions):
    plan: str | None = option(
        "choose PEs that can run this plan, instead of `pe`", "FILE.json", group=HARDWARE_GROUP
    )


@dataclass(frozen=True, init=False, repr=False, eq=False, kw_only=True)
class VerilogOptions(CircuitOptions):
    command = Command(
        "hw verilog --array 8 -o axtwin.v", "write the accelerator as Verilog", output=_VERILOG_OUTPUT
    )

    block: str | None = option("write only this block, such as array, pe, exact_pe or error_detector", "NAME")


@dataclass(frozen=True, init=False, repr=False, eq=False, kw_only=True)
class MateOptions(CommandOptions):
    command = Command(
        "hw mate -o mate.v", "write MATE's encoder, checker and decoder as Verilog", output=_VERILOG_OUTPUT
    )

    protect: str | None = option("mate or mate-plus", "NAME", default_text="mate")
    synth: str | None = option(
        "also count LUTs and FFs, on xc7 (if no FAMILY is given) or xcup", "FAMILY", nargs="?", const="xc7"
    )


@dataclass(frozen=True, init=False, repr=False, eq=False, kw_only=True)
class SynthOptions(CircuitOptions):
    command = Command("hw synth --board kv260", "count LUTs, FFs, DSPs and memories with Yosys")

    array_only: bool = option("count only the array and its result registers", default=False)
    family: str | None = option("xc7 (7-series) or xcup (UltraScale+)", default_text="the board's, or xc7")


@dataclass(frozen=True, init=False, repr=False, eq=False, kw_only=True)
class ProjectOptions(CircuitOptions):
    command = Command(
        "hw project --board pynq-z2 -o z2",
        "write a Vivado project for a board",
        output=option(
            shared.OUTPUT, help="the directory for the Verilog, Tcl scripts and constraints", required=True
        ),
    )

    clock_mhz: float | None = option(_CLOCK)


@dataclass(frozen=True, init=False, repr=False, eq=False, kw_only=True)
class BitstreamOptions(CircuitOptions):
    command = Command(
        "hw bitstream --board pynq-z2",
        "build a bitstream with Vivado",
        output=option(shared.OUTPUT, help="the directory for the bitstream", default="bitstreams"),
    )

    work: str | None = option("the directory for Vivado's own files", "DIR", default_text="build/vivado")
    clock_mhz: float | None = option(_CLOCK)
