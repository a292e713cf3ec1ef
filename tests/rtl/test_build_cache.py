"""A cached RTL library is rebuilt if it is damaged, or if anything that built it has changed."""

import ctypes
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

import axtwin
from axtwin.rtl import build
from tests.support.caches import clear_source_caches, corrupt_file, with_corruptions
from tests.support.caches import package_directory as package_directory
from tests.support.paths import ROOT

CONFIG = axtwin.Config.for_array(2)


@pytest.mark.parametrize(
    ("source_path", "is_dependency"),
    [
        ("models/axtwin/network/faults.py", True),
        ("hw/axtwin/gateware/pe.py", True),
        ("host/axtwin/cli/entry.py", False),
    ],
)
@pytest.mark.slow
def test_rtl_key_follows_only_its_own_sources(package_directory, source_path, is_dependency):
    original_key = build._compute_cache_key(CONFIG, ("c++",))
    copy_path = Path(package_directory, *Path(source_path).parts[2:])
    copy_path.parent.mkdir()
    copy_path.write_text((ROOT / source_path).read_text() + "EDITED = True\n")
    clear_source_caches()
    assert (build._compute_cache_key(CONFIG, ("c++",)) != original_key) == is_dependency


@pytest.mark.slow
def test_rtl_key_covers_the_compiler_the_flags_and_the_tools(tmp_path, monkeypatch):
    def compute_key(*options, config=CONFIG):
        build._get_tool_versions.cache_clear()
        return build._compute_cache_key(config, (str(compiler), *options))

    compiler = tmp_path / "compiler"
    compiler.write_text("#!/bin/sh\necho 12.2\n")
    compiler.chmod(0o755)
    keys = [compute_key(), compute_key("-O0"), compute_key(config=replace(CONFIG, injector=False))]
    assert compute_key() == keys[0]
    compiler.write_text("#!/bin/sh\necho 13.1\n")
    keys.append(compute_key())
    monkeypatch.setattr(build, "_FLAGS", ["-O1"])
    keys.append(compute_key())
    monkeypatch.setattr("importlib.metadata.version", lambda name: "99")
    keys.append(compute_key())
    assert len(set(keys)) == len(keys)


@pytest.fixture(scope="module")
def library_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "library.so"
    source = 'extern "C" int get_value() { return 7; }'
    subprocess.run(["c++", "-shared", "-fPIC", "-xc++", "-", "-o", path], input=source, text=True, check=True)
    return path.read_bytes()


@with_corruptions
@pytest.mark.slow
def test_damaged_rtl_library_is_rebuilt_once(library_bytes, tmp_path, monkeypatch, corrupt):
    monkeypatch.setenv("AXTWIN_CACHE", str(tmp_path))
    monkeypatch.setattr(build, "_compile_library", compile_library := mock.Mock(return_value=library_bytes))
    corrupt_file(build.build_simulation_library(CONFIG), corrupt)
    for _ in range(2):
        path = build.build_simulation_library(CONFIG)
        assert compile_library.call_count == 2
    assert ctypes.CDLL(str(path)).get_value() == 7
    assert list(tmp_path.iterdir()) == [path]
