"""The configuration that `verify` tests, and its `config.json`."""

from __future__ import annotations

import json
from dataclasses import replace

from axtwin.common.errors import AxtwinError
from axtwin.common.files import read_json_object, wrap_read_errors
from axtwin.spec.config import FIELDS_SINCE_VERSION_3, Config
from axtwin.studies.common.provenance import CommandBuilder
from axtwin.studies.verify.options import VerifyOptions
from axtwin.synthesis.configuration import configure

CONFIG_FILE = "config.json"


def resolve_config(options: VerifyOptions) -> Config:
    has_sizes = (
        options.board is not None or not options.injector or options.lanes != 2 or options.exact_multipliers
    )
    if isinstance(options.array, Config):
        if has_sizes or options.pe or options.config:
            raise AxtwinError("`array` is a Config, so omit the other hardware options")
        return options.array
    if options.config is not None and (has_sizes or options.array is not None):
        raise AxtwinError(
            "`config` replaces `array`, `board`, `lanes`, `exact_multipliers` and `no_injector`, so omit them"
        )
    config = configure(
        options.array,
        board=options.board,
        pe=options.pe,
        plan=options.plan,
        injector=options.injector,
        lanes=options.lanes,
        exact_multipliers=options.exact_multipliers,
        **options.table_options,
    )
    if options.config is None:
        return config
    with wrap_read_errors(options.config, "a configuration"):
        registers = read_json_object(options.config, str.lower)
        if missing := config.to_registers().keys() - {*registers, *FIELDS_SINCE_VERSION_3}:
            raise AxtwinError(f"missing keys: {', '.join(sorted(missing))}")
        if any(type(value) is not int for value in registers.values()):
            raise AxtwinError("every value must be an integer")
        stored = Config.from_registers(registers)
    if stored.circuit != config.circuit:
        raise AxtwinError(f"`pe` must be the circuit of {options.config}, got {options.pe}")
    return replace(stored, circuit=config.circuit)


def encode_config(config: Config) -> bytes:
    return (json.dumps(config.to_registers(), indent=2) + "\n").encode()


def store_config(builder: CommandBuilder, config: Config) -> None:
    """Replace a `Config` object in the command by files."""
    builder.options["array"] = None
    builder.store_file("config", CONFIG_FILE, encode_config(config))
    if config.circuit and (multiplier := config.circuit.multiplier):
        if multiplier.verilog:
            builder.store_file("pe", "circuit.v", multiplier.verilog.encode())
            builder.options |= {
                "swap": multiplier.is_swapped,
                "operands": None if multiplier.is_signed else multiplier.operands,
            }
        elif multiplier.rows:
            builder.options["pe"] = f"mask:{multiplier.rows.hex()}"
