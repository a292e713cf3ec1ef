"""The command that repeats a study from its report's directory, and the files that the command names."""

from __future__ import annotations

import importlib.metadata
import json
import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from axtwin.common.factories import is_object_reference
from axtwin.datasets import Dataset
from axtwin.multipliers import Multiplier
from axtwin.multipliers.description import describe_multiplier
from axtwin.network import Network
from axtwin.network.file import encode_network, hash_network
from axtwin.studies.common.options import LOAD_OPTION_NAMES
from axtwin.studies.common.schema import CommandOptions, Flag, get_flag, list_options
from axtwin.zoo.catalogue import ZOO

_DATA_OPTIONS = {"data", "compensate", "calibrate"}


@dataclass(frozen=True)
class Provenance:
    command: str
    files: Mapping[str, bytes] = field(default_factory=dict)
    network: Network | None = None  # if it is int8

    def summary(self) -> dict[str, Any]:
        summary = {"version": importlib.metadata.version("axtwin"), "command": self.command}
        return summary | ({} if self.network is None else {"network_sha256": hash_network(self.network)})


class CommandBuilder:
    """Formats a study's options as a command line.

    An object that no file holds becomes a placeholder in capitals, such as DATA, unless one of the `store_`
    methods replaces it.
    """

    def __init__(self, options: CommandOptions):
        self._name = options.command.name
        self._flags = {item.name: get_flag(item) for item in list_options(type(options))}
        self.options: dict[str, Any] = {}
        for option_field in list_options(type(options)):
            flag = get_flag(option_field)
            value = getattr(options, option_field.name)
            if flag.affects_result and not (np.isscalar(value) and value == option_field.default):
                self.options[option_field.name] = value
        self.files: dict[str, bytes] = {}
        self._network: Network | None = None

    def store_file(self, option: str, file_name: str, content: bytes) -> None:
        self.files[file_name] = content
        self.options[option] = _Verbatim(file_name)

    def store_network(self, network: Network, file_name: str = "network.axt") -> None:
        """Store `network`. The file holds its weights and preprocessing, so their options are dropped."""
        self.store_file("network", file_name, encode_network(network))
        self._network = network
        self.options |= dict.fromkeys(LOAD_OPTION_NAMES)

    def store_multipliers(self, option: str, multipliers: Iterable[Multiplier]) -> None:
        """Name a plain built-in multiplier, and describe any other in a JSON file."""
        names = []
        for index, multiplier in enumerate(multipliers):
            entry = describe_multiplier(multiplier, self._name, self.files)
            names.append(entry["multiplier"] if len(entry) == 1 else f"{self._name}-{option}{index}.json")
            if len(entry) > 1:
                self.files[names[-1]] = (json.dumps(entry, indent=2) + "\n").encode()
        self.options |= {option: names, "operands": None, "baseline": None}

    def store_layers(self, network: Network, names: Collection[str]) -> None:
        """Use a layer's index where its name has a comma or white space, or is a number."""
        self.options["layers"] = [
            layer.name if re.fullmatch(r"[^,\s]*[^,\s\d][^,\s]*", layer.name) else index
            for index, layer in enumerate(network.weighted_layers)
            if layer.name in names
        ]

    def build(self, **overrides: Any) -> Provenance:
        options = self.options | overrides
        if (classes := options.pop("classes", None)) is not None:
            options["classes"] = self._store_classes(classes)
        words = ["axtwin", self._name]
        prefix = ""
        if (network := options.pop("network", None)) is not None:
            words += ["--network"] * (not self._flags["network"].is_positional)
            words.append(_format_path("network", network))
            if is_object_reference(network):  # the module may be in the working directory
                prefix = f"PYTHONPATH={shlex.quote(os.fspath(Path.cwd()))} "
        for name, value in options.items():
            flag = "--" + name.replace("_", "-")
            syntax = self._flags.get(name) or Flag("")
            if value is True or (value is False and name == "injector"):
                words.append(flag if value else syntax.names[0])
            elif value is not None and syntax.nargs == "+":
                paths = [value] if isinstance(value, str | os.PathLike) else value
                words += [flag, *(_format_path(name, path) for path in paths)]
            elif value is not None and value is not False:
                text = (_format_path if syntax.is_path else _format_value)(name, value)
                words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
        return Provenance(prefix + shlex.join([*words, "-o", "repeat"]), self.files, self._network)

    def _store_classes(self, classes: Any) -> str:
        if isinstance(classes, str | os.PathLike):
            return str(Path(classes).absolute())
        entries = dict(classes) if isinstance(classes, Mapping) else list(map(str, classes))
        self.files["classes.json"] = json.dumps(entries, indent=2, default=np.generic.item).encode()
        return "classes.json"


class _Verbatim(str):
    """The name of a file in the report's directory."""


def _format_path(option: str, value: Any) -> str:
    if isinstance(value, _Verbatim):
        return value
    if isinstance(value, Dataset) and option == "data":
        return value.source or option.upper()
    if not isinstance(value, str | os.PathLike):
        return option.upper()
    built_in_names = ZOO if option == "network" else ("sample",) if option in _DATA_OPTIONS else ()
    return str(value if value in built_in_names or is_object_reference(value) else Path(value).absolute())


def _format_value(option: str, value: Any) -> str:
    if isinstance(value, range) and option == "images":
        return f"{value[0]}-{value[-1]}"
    if isinstance(value, os.PathLike) or option == "build_arguments":
        return str(value)
    items = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    # A comma in a layer's name would split it, and the wildcard matches it.
    return ",".join(_format_item(item).replace(",", "?") for item in items) or option.upper()


def _format_item(item: Any) -> str:
    """An integer flag takes no decimal point, and a float32 must keep its exact value."""
    item = item.item() if hasattr(item, "item") else item
    return str(int(item) if isinstance(item, float) and item.is_integer() else item)
