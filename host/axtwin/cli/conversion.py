"""Converting command-line arguments into the objects that the Python API takes."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import axtwin

if TYPE_CHECKING:
    from axtwin.spec.circuit import Circuit

Arguments = dict[str, Any]  # only the options that were given
HARDWARE_OPTIONS = ("array", "board", "pe", "injector", "lanes", "exact_multipliers")
_TABLE_OPTIONS = ("layout", "swap")


def pop_arguments(arguments: Arguments, *names: str) -> Arguments:
    return {name: arguments.pop(name) for name in names if name in arguments}


def _load_multiplier(text: str, table_options: Arguments) -> axtwin.Multiplier:
    """Load SOURCE or SOURCE=MILLIWATTS."""
    match = re.fullmatch(r"(.+)=(\d*\.?\d+)", text)
    source, power_mw = (match[1], float(match[2])) if match else (text, None)
    return axtwin.load_multiplier(source, power_mw=power_mw, **table_options)


def convert_multipliers(arguments: Arguments) -> Arguments:
    """Load the multipliers in `arguments` in place. Return the table options, which also apply to `pe`."""
    from axtwin.multipliers.loader import resolve_operands

    table_options = pop_arguments(arguments, *_TABLE_OPTIONS)
    if table_options and not arguments.keys() & {"multiplier", "multipliers", "proxies", "pe"}:
        raise axtwin.AxtwinError("`layout` and `swap` describe a `multiplier`, and none is given")
    if operands := resolve_operands(arguments.pop("operands", None), arguments.pop("sign_magnitude", False)):
        arguments["operands"] = operands
    if "=" in arguments.get("baseline", ""):
        arguments["baseline"] = _load_multiplier(arguments["baseline"], {})
    if "multiplier" in arguments:
        arguments["multiplier"] = _load_multiplier(arguments["multiplier"], table_options)
    if arguments.get("proxies") == ["none"]:
        arguments["proxies"] = False
    for name in filter(arguments.get, ("multipliers", "proxies")):
        arguments[name] = [_load_multiplier(text, table_options) for text in arguments[name]]
    return table_options


def add_default_multipliers(arguments: Arguments) -> None:
    """List the built-in multipliers explicitly where a table option has to apply to them."""
    if arguments.keys() & _TABLE_OPTIONS:
        arguments.setdefault("multipliers", list(axtwin.MULTIPLIERS))


def pop_config(arguments: Arguments, *other_names: str) -> axtwin.Config:
    table_options = convert_multipliers(arguments)
    hardware_options = pop_arguments(arguments, *HARDWARE_OPTIONS, *other_names)
    return axtwin.configure(**hardware_options, **table_options, operands=arguments.get("operands"))


def _needs_exact_multipliers(arguments: Arguments, circuit: Circuit) -> bool:
    """Return whether the arithmetic options may leave a layer without `circuit`."""
    from axtwin.synthesis.configuration import needs_exact_multipliers

    if "plan" in arguments:
        return needs_exact_multipliers(arguments["plan"], circuit)
    return "multiplier" not in arguments or "layers" in arguments


def convert_backend(arguments: Arguments, default_backend: str) -> None:
    """Replace the hardware and board options by `backend` and `array`. A board option implies pynq."""
    hardware_names = arguments.keys() & HARDWARE_OPTIONS
    board_name = arguments.get("board")
    config = pop_config(arguments) if hardware_names else None
    if not hardware_names:
        convert_multipliers(arguments)
    if config and config.circuit and not config.exact_multipliers and "network" in arguments:
        config = replace(config, exact_multipliers=_needs_exact_multipliers(arguments, config.circuit))
    bitstream = arguments.pop("bitstream", None)
    simulate = arguments.pop("simulate", False)
    if simulate and bitstream is not None:
        raise axtwin.AxtwinError(f"`simulate` takes no `bitstream`, got {bitstream}")
    has_board_option = simulate or bitstream is not None
    backend = arguments.setdefault("backend", "pynq" if has_board_option else default_backend)
    if backend != "pynq":
        if has_board_option:
            raise axtwin.AxtwinError(f"`bitstream` and `simulate` are for the pynq backend, not {backend}")
        arguments |= {"array": config} if config else {}
    elif simulate:
        config = config or axtwin.configure()
        arguments["backend"] = axtwin.simulate_board(board_name or config.select_default_board(), config)
    else:
        board = arguments["backend"] = axtwin.open_board(bitstream)
        if config and (
            ("array" in hardware_names and config.array != board.config.array)
            or ("lanes" in hardware_names and config.lanes != board.config.lanes)
            or ("exact_multipliers" in hardware_names and not board.config.exact_multipliers)
            or ("injector" in hardware_names and board.config.injector)
            or (
                "pe" in hardware_names
                and (config.pe, config.circuit) != (board.config.pe, board.config.circuit)
            )
        ):
            raise axtwin.AxtwinError(
                f"{board.bitstream} holds {board.config}, which conflicts with `array`, `pe`, `lanes`, "
                "`exact_multipliers` or `no_injector`"
            )
