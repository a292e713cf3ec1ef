"""User-facing errors.

A message names an option in backticks, as `fault_rate` or `divide=255`. The command line shows it as a flag.
"""

from __future__ import annotations

import difflib
import importlib.util
import shlex
import sys
from collections.abc import Iterable
from typing import Any

_MAX_INTEGER = 2**63 - 1


class AxtwinError(Exception):
    """An invalid input or a failure that the user can act on. The command line prints no traceback for it."""


def make_choice_error(kind: str, name: object, choices: Iterable[str]) -> AxtwinError:
    """Return the error for a `name` that is not in `choices`, suggesting the closest match."""
    choices = list(choices)
    matches = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {matches[0]}?" if matches else ""
    return AxtwinError(f"unknown {kind} {str(name)!r}.{hint} Valid choices: {', '.join(choices)}")


def check_integer(option: str, value: Any, minimum: int, maximum: int = _MAX_INTEGER) -> int:
    """Return `value` as an int in [`minimum`, `maximum`]. It may be an integral float or a NumPy scalar."""
    if not (hasattr(value, "__int__") and minimum <= value <= maximum and value % 1 == 0):
        is_unbounded = maximum == _MAX_INTEGER and not (isinstance(value, int) and value > maximum)
        bounds = f"of at least {minimum}" if is_unbounded else f"from {minimum} to {maximum:,}"
        raise AxtwinError(f"`{option}` must be an integer {bounds}, got {value}")
    return int(value)


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise an error with the install command if one of `modules` is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is not None:
            continue
        if module == "ai_edge_litert" and sys.version_info >= (3, 15):
            raise AxtwinError(
                f"{purpose} needs LiteRT, which has no build for Python 3.15. Install axtwin[{extra}] on "
                "Python 3.14, and there `axtwin compile` the model into an .axt file, which runs anywhere"
            )
        if module == "cocotb" and sys.version_info >= (3, 15):
            raise AxtwinError(
                f"{purpose} needs cocotb, which has no build for Python 3.15. Install axtwin[{extra}] on "
                "Python 3.14"
            )
        # This interpreter's pip finds axtwin installed, so it fetches only the extra's dependencies.
        raise AxtwinError(
            f"{purpose} needs {module}, which is not installed. "
            f"Run: {shlex.quote(sys.executable)} -m pip install 'axtwin[{extra}]'"
        )


def require_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        cause = "torch finds no GPU" if torch.version.cuda else "this build of torch has no CUDA"
        raise AxtwinError(f"cannot use `device='cuda'`: {cause}. Omit it to run on the CPU")


def get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
