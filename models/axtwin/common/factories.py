"""Importing Python objects from `module:name` references."""

from __future__ import annotations

import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from axtwin.common.errors import AxtwinError, get_first_line


def is_object_reference(source: object) -> bool:
    is_match = isinstance(source, str) and re.fullmatch(r"[\w.]+:[\w.]+", source) is not None
    return is_match and not Path(str(source)).exists()


@contextmanager
def import_object(reference: str) -> Iterator[Any]:
    """Yield the object `module:name`, with the working directory appended to `sys.path`.

    Any exception from the import or from the block becomes a one-line `AxtwinError`.
    """
    working_directory = os.fspath(Path.cwd())
    sys.path.append(working_directory)
    try:
        yield pkgutil.resolve_name(reference)
    except AxtwinError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {get_first_line(error)}"
        raise AxtwinError(f"cannot use {reference}: {cause}") from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(working_directory)]
