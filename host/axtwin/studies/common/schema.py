"""Declaring options once, as dataclass fields. Flags, help, defaults and signatures derive from them."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections import ChainMap
from collections.abc import Callable
from dataclasses import MISSING, Field, dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal, ParamSpec, TypeVar, cast, get_type_hints

from axtwin.common.errors import AxtwinError

_Parameters = ParamSpec("_Parameters")
_Options = TypeVar("_Options")
_Result = TypeVar("_Result")
REQUIRED: Any = MISSING
INJECT_EXTRA = ("inject", "numba", "pyarrow", "torch")


@dataclass(frozen=True)
class Flag:
    """An option's command-line syntax and documentation."""

    help: str  # names other options in backticks
    metavar: str | None = None
    parse: Callable[[str], Any] | None = None  # by default int, float or str, from the field's annotation
    names: tuple[str, ...] = ()  # by default the field's name with hyphens
    group: str | None = None  # a title in --help, and optionally a description on a second line
    default_text: object = None  # the effective default of a field whose default is None
    python_help: str = ""  # what only the Python keyword accepts
    required: bool = False  # on the command line, although the field has a default
    is_positional: bool = False  # on the command line
    nargs: str | None = None
    const: str | None = None
    is_path: bool = False  # a report's command makes it absolute
    affects_result: bool = True  # if not, a report's command omits it

    def describe(self, default: Any) -> str:
        """Return the help with the default."""
        default = self.default_text or default
        if isinstance(default, tuple):
            default = ",".join(f"{value:g}" for value in default)
        has_default = default not in (None, MISSING, "") and not isinstance(default, bool)
        return f"{self.help} (default: {default})" if has_default else self.help


@dataclass(frozen=True)
class Command:
    """A command's name and description."""

    example: str  # starts with its name
    summary: str
    output: Field[Any] | None = None  # -o where it is no Python keyword: the command line saves there
    # What `output` is. The command line saves a report, also into a campaign's directory, which refuses other
    # studies. The function itself writes a file or a directory.
    output_kind: Literal["report", "campaign", "file", "directory"] = "report"
    extra: tuple[str, ...] = ()  # the extra that it needs, then the modules that the extra installs

    @property
    def name(self) -> str:
        return self.example.removeprefix("hw ").split()[0]

    @property
    def saves_report(self) -> bool:
        return self.output_kind in ("report", "campaign")


class CommandOptions:
    """Base class of a command's options dataclass."""

    command: ClassVar[Command]


def option(flag: Flag | str, metavar: str | None = None, *, default: Any = None, **changes: Any) -> Any:
    """Declare a field from its help text or from a shared `Flag`. `changes` are attributes of `Flag`."""
    flag = Flag(flag) if isinstance(flag, str) else flag
    flag = dataclasses.replace(flag, metavar=metavar or flag.metavar, **changes)
    return dataclasses.field(default=default, metadata={"flag": flag})


def get_flag(field: Field[Any]) -> Flag:
    flag: Flag = field.metadata["flag"]
    return flag


def list_options(options_type: Any) -> list[Field[Any]]:
    """Return the positional fields, then the class's own fields, then those of each base class."""
    fields = {field.name: field for field in dataclasses.fields(options_type)}
    names = [name for name, field in fields.items() if not field.kw_only]
    names += [name for base in options_type.__mro__ for name in inspect.get_annotations(base)]
    return [fields[name] for name in dict.fromkeys(names) if name in fields]


@functools.cache
def find_studies() -> dict[str, type[CommandOptions]]:
    """Return the options class of each package in `axtwin.studies` that has a run.py."""
    names = sorted(path.parent.name for path in Path(__file__).parents[1].glob("*/run.py"))
    return {
        name: resolve_name(f"axtwin.studies.{name}.options:{name.title().replace('_', '')}Options")
        for name in names
    }


def takes_options(
    options_type: Callable[_Parameters, _Options],
) -> Callable[[Callable[[_Options], _Result]], Callable[_Parameters, _Result]]:
    """Give a function of one options object the signature and parameter docs of `options_type`."""

    def decorate(run_study: Callable[[_Options], _Result]) -> Callable[_Parameters, _Result]:
        fields = {field.name: field for field in list_options(options_type)}

        @functools.wraps(run_study, ("__module__", "__name__", "__qualname__"))
        def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
            for name in keywords.keys() - fields.keys():
                raise AxtwinError(f"{run_study.__name__} has no option {name!r}. help() lists its options")
            return run_study(options_type(*arguments, **keywords))

        # On Python 3.10, get_type_hints rejects a class that has a KW_ONLY marker.
        hints = ChainMap(
            *(inspect.get_annotations(base, eval_str=True) for base in cast(type, options_type).__mro__)
        )
        result_type = get_type_hints(run_study)["return"]
        parameters = inspect.signature(options_type).parameters
        call.__annotations__ = {name: hints[name] for name in fields} | {"return": result_type}
        vars(call)["__signature__"] = inspect.Signature(
            [parameters[name] for name in fields], return_annotation=result_type
        )
        docs = "".join(map(_document_parameter, fields.values()))
        call.__doc__ = (inspect.getdoc(run_study) or "").replace(
            "Returns\n---", f"Parameters\n----------\n{docs}\nReturns\n---", 1
        )
        return call

    return decorate


def _document_parameter(field: Field[Any]) -> str:
    flag = get_flag(field)
    text = f"{flag.describe(field.default)}. {flag.python_help}".rstrip().replace("`", "``")
    return f"{field.name} : {str(field.type).replace('axtwin.', '')}\n    {text[0].upper()}{text[1:]}\n"
