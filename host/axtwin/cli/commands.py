"""Each command's handler. It calls the Python API, and returns the JSON summary and the text to print."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import axtwin
from axtwin.cli import options
from axtwin.cli.conversion import (
    HARDWARE_OPTIONS,
    add_default_multipliers,
    convert_backend,
    convert_multipliers,
    pop_arguments,
    pop_config,
)
from axtwin.cli.conversion import Arguments as Arguments
from axtwin.common.atomic_write import check_output_directory, check_writable, write_files
from axtwin.studies.common.options import LOAD_OPTION_NAMES, PlanOptions
from axtwin.studies.common.schema import CommandOptions, list_options


class CommandOutput(NamedTuple):
    summary: dict[str, Any]
    text: str
    exit_status: int = 0


Handler = Callable[[Arguments], CommandOutput]
_log = logging.getLogger(__name__)


def _check_output_file(path: str) -> Path:
    """Check `path` before the work starts. `guard_outputs` stops it from replacing an input."""
    check_writable(path)
    if Path(path).exists():
        _log.warning("%s exists, and will be replaced unless this command reads it", path)
    return Path(path)


def _format_result(result: Any, path: Path | None = None) -> CommandOutput:
    if path is None:
        return CommandOutput(result.summary(), str(result), getattr(result, "exit_status", 0))
    return CommandOutput(result.summary() | {"output": str(path)}, f"{result}\n\nwrote {path}")


def run_study(options_type: type[CommandOptions], arguments: Arguments) -> CommandOutput:
    from axtwin.report.plots import check_plot_format

    command = options_type.command
    study_fields = {field.name: field for field in list_options(options_type)}
    check_plot_format(plot_format := arguments.pop("plot_format", None))
    output = arguments.pop("output") if command.output else arguments.get("output")
    if output is None:
        if plot_format:
            raise axtwin.AxtwinError(f"`plot_format={plot_format}` needs an `output` directory")
    elif command.output_kind == "file":
        output = _check_output_file(output)
    elif command.output_kind == "campaign":
        check_writable(Path(output, "report.html"))
    else:
        check_output_directory(output)
    for name in arguments.keys() & {"logits", "waveform"}:
        _check_output_file(arguments[name])
    if "backend" in study_fields:
        if "multipliers" in study_fields:
            add_default_multipliers(arguments)
        convert_backend(arguments, str(study_fields["backend"].default))
    elif "multiplier" in study_fields:
        convert_multipliers(arguments)
    if "operands" not in study_fields:  # it applied to `pe` alone
        arguments.pop("operands", None)
    result = getattr(axtwin, command.name)(**arguments)
    if output is None or not command.saves_report:
        return _format_result(result, output if command.output_kind == "file" else None)
    report_path = result.save(output, plot_format)
    return CommandOutput(
        result.summary() | {"report": str(report_path)}, f"{result}\n\nreport: {report_path}"
    )


def inspect_network(arguments: Arguments) -> CommandOutput:
    network = axtwin.load_network(arguments.pop("network"), **pop_arguments(arguments, *LOAD_OPTION_NAMES))
    if not arguments:
        return _format_result(network)
    from axtwin.studies.common.inputs import build_plan
    from axtwin.synthesis.configuration import needs_exact_multipliers

    table_options = convert_multipliers(arguments)
    hardware_options = pop_arguments(arguments, *HARDWARE_OPTIONS)
    prediction_options = pop_arguments(arguments, "limit", "errors")
    plan = build_plan(network, PlanOptions(**arguments))
    if "pe" in hardware_options:
        config = axtwin.configure(**hardware_options, **table_options, operands=arguments.get("operands"))
        if config.circuit and not config.exact_multipliers and needs_exact_multipliers(plan, config.circuit):
            config = replace(config, exact_multipliers=True)
    else:
        config = axtwin.configure(**hardware_options, plan=plan)
    return _format_result(axtwin.predict(network, config, plan=plan, **prediction_options))


def compile_network(arguments: Arguments) -> CommandOutput:
    path = _check_output_file(arguments.pop("output"))
    source = arguments.pop("network")
    load_options = pop_arguments(arguments, *LOAD_OPTION_NAMES)
    data = arguments.pop("compensate", None)
    classes = arguments.pop("classes", None)
    convert_multipliers(arguments)
    if bool(arguments) != (data is not None):
        raise axtwin.AxtwinError(
            "an .axt file holds no plan, so compile takes `multiplier` or `plan` only together with "
            "`compensate`"
        )
    network = axtwin.load_network(source, **load_options)
    if arguments:
        from axtwin.studies.common.inputs import build_plan

        plan = build_plan(network, PlanOptions(**arguments))
        network = axtwin.compensate(plan, data, classes=classes).network
    axtwin.save_network(network, path)
    return _format_result(network, path)


def list_multipliers(arguments: Arguments) -> CommandOutput:
    arguments = {name: value for name, value in arguments.items() if value}
    add_default_multipliers(arguments)
    convert_multipliers(arguments)
    return _format_result(axtwin.list_multipliers(**arguments))


def write_verilog(arguments: Arguments) -> CommandOutput:
    path = _check_output_file(arguments.pop("output"))
    config = pop_config(arguments, "plan")
    block = arguments.get("block", "accelerator").replace("-", "_")
    write_files({path: axtwin.accelerator_verilog(config, block).encode()})
    module = f"axtwin_{block}"
    summary = {"output": str(path), "module": module, **config.to_registers(), "pe": config.pe.name.lower()}
    return CommandOutput(summary, f"wrote {path}: module {module}, {config}")


def write_mate_verilog(arguments: Arguments) -> CommandOutput:
    path = _check_output_file(arguments.pop("output"))
    result = axtwin.mate_modules(**arguments)
    write_files({path: result.verilog.encode()})
    return _format_result(result, path)


def build_for_board(function_name: str, arguments: Arguments) -> CommandOutput:
    if function_name == "write_project":
        check_output_directory(arguments["output"])
    board = arguments.get("board")
    config = pop_config(arguments, "plan")
    arguments.pop("operands", None)
    return _format_result(getattr(axtwin, function_name)(array=config, board=board, **arguments))


NETWORK_COMMANDS: dict[type[CommandOptions], Handler] = {
    options.InspectOptions: inspect_network,
    options.CompileOptions: compile_network,
    options.MultipliersOptions: list_multipliers,
}
HARDWARE_COMMANDS: dict[type[CommandOptions], Handler] = {
    options.VerilogOptions: write_verilog,
    options.MateOptions: write_mate_verilog,
    options.SynthOptions: partial(build_for_board, "synthesise"),
    options.ProjectOptions: partial(build_for_board, "write_project"),
    options.BitstreamOptions: partial(build_for_board, "build_bitstream"),
}
