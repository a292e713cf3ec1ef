"""A cached kernel is recompiled if it is damaged, or if any source that built it has changed."""

import importlib
import re
import shutil
import sys

import pytest

import axtwin
from tests.support.caches import clear_source_caches, corrupt_file, find_modules, with_corruptions
from tests.support.caches import package_directory as package_directory

KERNEL_MODULE = """
from axtwin.emulator.kernel_cache import cached_njit
from axtwin.probe_constant import OFFSET

@cached_njit()
def add_offset(value):
    return value + OFFSET
"""


@pytest.fixture
def import_kernel(package_directory, monkeypatch):
    def reimport_kernel(offset=1):
        (package_directory / "probe_constant.py").write_text(f"OFFSET = {offset}\n")
        clear_source_caches()
        importlib.invalidate_caches()
        unload_modules()
        return importlib.import_module("axtwin.probe_kernel").add_offset

    def unload_modules():
        for name in ("probe_kernel", "probe_constant"):
            sys.modules.pop(f"axtwin.{name}", None)
            vars(axtwin).pop(name, None)

    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    (package_directory / "probe_kernel.py").write_text(KERNEL_MODULE)
    yield reimport_kernel
    unload_modules()


@with_corruptions
def test_damaged_kernel_is_recompiled_once(import_kernel, package_directory, corrupt):
    assert import_kernel()(2) == 3
    (path,) = (package_directory / "__pycache__").iterdir()
    corrupt_file(path, corrupt)
    for expected_hits in (0, 1):
        kernel = import_kernel()
        assert (kernel(2), kernel.stats.cache_hits.total()) == (3, expected_hits)


def test_kernel_of_another_signature_is_never_loaded(import_kernel, package_directory):
    kernel = import_kernel()
    assert (kernel(2), kernel(0.5)) == (3, 1.5)
    first, second = (package_directory / "__pycache__").iterdir()
    shutil.copy(first, second)
    kernel = import_kernel()
    assert (kernel(2), kernel(0.5), kernel.stats.cache_hits.total()) == (3, 1.5, 1)


def test_kernel_is_recompiled_when_an_imported_constant_changes(import_kernel):
    assert [import_kernel(offset)(2) for offset in (1, 5)] == [3, 7]


def test_no_kernel_uses_numbas_unchecked_cache():
    names = [name for name, path in find_modules().items() if re.search(r"\bcache=True", path.read_text())]
    assert names == ["axtwin.emulator.kernel_cache"], "only its docstring may contain cache=True"
