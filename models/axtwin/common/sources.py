"""Hashing the source files that a module depends on, for the keys of compiled caches."""

from __future__ import annotations

import hashlib
import re
import sys
from functools import cache
from pathlib import Path

# Matches indented imports too. `ast.parse` would add about 0.1 s to every start-up.
_IMPORT = re.compile(rb"\n *(?:from (axtwin\S*) import (\([^)]*|.*)|import (axtwin\S*))")


@cache
def hash_sources(module_name: str) -> str:
    """Return the SHA-256 of the sources in `find_dependencies(module_name)`, as first read."""
    digest = hashlib.sha256()
    for name in sorted(find_dependencies(module_name)):
        digest.update(name.encode() + hashlib.sha256(_read_source(name)).digest())
    return digest.hexdigest()


def find_dependencies(module_name: str) -> set[str]:
    """Return `module_name` and every axtwin module that it imports, transitively. Nothing is imported."""
    visited: set[str] = set()
    pending = {module_name}
    while pending:
        name = pending.pop()
        visited.add(name)
        pending |= _parse_imports(name) - visited
    return visited


@cache
def _parse_imports(module_name: str) -> frozenset[str]:
    names = set()
    for source, members, module in _IMPORT.findall(b"\n" + _read_source(module_name)):
        imported = (source or module).decode()
        names.add(imported)
        if (path := _find_source(imported)) and path.name == "__init__.py":
            names.update(f"{imported}.{member}" for member in re.findall(r"\w+", members.decode()))
    return frozenset(filter(_find_source, names))


@cache
def _read_source(module_name: str) -> bytes:
    path = _find_source(module_name)
    if path is None:
        raise ModuleNotFoundError(f"no source file for module {module_name!r}")
    return path.read_bytes()


@cache
def _find_source(module_name: str) -> Path | None:
    """Unlike `importlib.util.find_spec`, this does not import the parent packages."""
    parts = module_name.split(".")[1:]
    for root in sys.modules["axtwin"].__path__:
        base = Path(root, *parts)
        for path in (base / "__init__.py", base.with_suffix(".py")):
            if path.is_file():
                return path
    return None
