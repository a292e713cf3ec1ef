"""Building the argument parser from each command's options class."""

from __future__ import annotations

import argparse
import difflib
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import MISSING, Field
from functools import cache, partial
from typing import Any

from axtwin.cli import commands
from axtwin.cli.options import BoardOptions, ReportOptions, TableOptions
from axtwin.studies.common.schema import CommandOptions, find_studies, get_flag, list_options

_SCALAR_PARSERS = {"int": int, "float": float}


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        import importlib.metadata  # as slow as all the rest of --help

        print(f"axtwin {importlib.metadata.version('axtwin')}")
        parser.exit()


def format_flags(message: str) -> str:
    """Replace each option in backticks by its flag: `fault_rate=0.1` becomes --fault-rate 0.1."""

    def format_flag(match: re.Match[str]) -> str:
        if match[1] not in _get_option_names():
            return match[0]
        value = "" if match[2] in (None, "True") else " " + match[2].strip("'")
        return f"--{match[1].replace('_', '-')}{value}"

    return re.sub(r"`([a-z_]+)(?:=([^`]+))?`", format_flag, message)


def parse_arguments(argv: Sequence[str] | None) -> tuple[commands.Handler, commands.Arguments]:
    """Return the command's handler, and the options that were given."""
    namespace, unknown_arguments = build_parser(sys.argv[1:] if argv is None else argv).parse_known_args(argv)
    arguments = vars(namespace)
    parser = arguments.pop("parser")
    if unknown_arguments:
        flags = re.findall(r"--[a-z-]+", parser.format_help())
        matches = difflib.get_close_matches(unknown_arguments[0].partition("=")[0], flags, n=1)
        hint = f"Did you mean {matches[0]}?" if matches else "See its --help."
        parser.exit(
            2, f"axtwin: error: {parser.prog} does not take {shlex.join(unknown_arguments)}. {hint}\n"
        )
    return arguments.pop("handler"), arguments


def build_parser(argv: Sequence[str] | None = None) -> argparse.ArgumentParser:
    """With `argv`, only the commands that it names get their flags, which shortens start-up."""
    description = "How a neural network on an accelerator copes with approximate arithmetic and faults."
    parser = argparse.ArgumentParser("axtwin", description=description, **_get_parser_settings("demo"))
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for options_type in find_studies().values():
        _add_command(subparsers, options_type, partial(commands.run_study, options_type), argv)
    for options_type, handler in commands.NETWORK_COMMANDS.items():
        _add_command(subparsers, options_type, handler, argv)
    settings = _get_parser_settings("hw project --board pynq-z2 -o z2")
    hardware_parser = subparsers.add_parser(
        "hw", help="generate the circuit", description="Generate the circuit.", **settings
    )
    subparsers = hardware_parser.add_subparsers(required=True, metavar="COMMAND")
    for options_type, handler in commands.HARDWARE_COMMANDS.items():
        _add_command(subparsers, options_type, handler, argv)
    return parser


def _get_parser_settings(example: str) -> dict[str, Any]:
    return {
        "epilog": f"example:\n  axtwin {example}",
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "argument_default": argparse.SUPPRESS,
        "allow_abbrev": False,
    }


def _get_fields(options_type: type[CommandOptions]) -> dict[str, Field[Any]]:
    """Return the command's options by name, with those that only the command line has."""
    fields = {"output": options_type.command.output} if options_type.command.output else {}
    fields |= {field.name: field for field in list_options(options_type)}
    if "backend" in fields:
        fields |= {field.name: field for field in list_options(BoardOptions)}
    elif "multiplier" in fields:
        fields |= {field.name: field for field in list_options(TableOptions)}
    if options_type in find_studies().values() and "output" in fields and options_type.command.saves_report:
        fields |= {field.name: field for field in list_options(ReportOptions)}
    return fields


@cache
def _get_option_names() -> set[str]:
    options_types = [*find_studies().values(), *commands.NETWORK_COMMANDS, *commands.HARDWARE_COMMANDS]
    return {"no_injector"}.union(*map(_get_fields, options_types))


def _add_command(
    subparsers: Any, options_type: type[CommandOptions], handler: commands.Handler, argv: Sequence[str] | None
) -> None:
    command = options_type.command
    description = f"{command.summary[0].upper()}{command.summary[1:]}."
    parser = subparsers.add_parser(
        command.name, help=command.summary, description=description, **_get_parser_settings(command.example)
    )
    if argv is not None and command.name not in argv:
        return
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of text")
    parser.set_defaults(handler=handler, parser=parser)
    if command.output and command.output.default:
        parser.set_defaults(output=command.output.default)
    groups: dict[str | None, Any] = {None: parser}
    for name, field in _get_fields(options_type).items():
        if (group := get_flag(field).group) not in groups:
            groups[group] = parser.add_argument_group(*format_flags(str(group)).split("\n"))
        _add_flag(groups[group], name, field)


def _add_flag(group: Any, name: str, field: Field[Any]) -> None:
    flag = get_flag(field)
    settings: dict[str, Any] = {"help": format_flags(flag.describe(field.default)).replace("%", "%%")}
    if field.type == "bool":
        settings["action"] = "store_false" if field.default else "store_true"
    else:
        settings["type"] = flag.parse or _SCALAR_PARSERS.get(str(field.type).removesuffix(" | None"))
        settings |= {"metavar": flag.metavar, "nargs": flag.nargs, "const": flag.const}
        settings |= {"action": "extend"} if flag.nargs == "+" else {}
    if flag.is_positional:
        group.add_argument(name, **settings)
    else:
        names = flag.names or [f"--{name.replace('_', '-')}"]
        group.add_argument(*names, dest=name, required=flag.required or field.default is MISSING, **settings)
