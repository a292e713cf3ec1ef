"""Helpers for the tests of compiled caches."""

import sys
from functools import cache

import pytest

import axtwin
from axtwin.common import sources
from tests.support.paths import ROOT


def flip_middle_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "garbage": lambda content: content[::-1],
    "bit-flip": flip_middle_bit,
}

with_corruptions = pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)


def corrupt_file(path, corrupt):
    content = corrupt(path.read_bytes())
    path.unlink()  # this process may have it mapped
    path.write_bytes(content)


def clear_source_caches():
    for function in (
        sources.hash_sources,
        sources._parse_imports,
        sources._read_source,
        sources._find_source,
    ):
        function.cache_clear()


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    """Files here take precedence over the package's own."""
    (directory := tmp_path / "axtwin").mkdir()
    monkeypatch.setattr(axtwin, "__path__", [str(directory), *axtwin.__path__])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield directory
    clear_source_caches()


@cache
def find_modules():
    """Return each module's path by its name."""
    modules = {}
    for root in ROOT.glob("*/axtwin"):
        for path in root.rglob("*.py"):
            name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            modules[name.removesuffix(".__init__")] = path
    return modules
