"""The compiled Yosys module is restored if it is damaged or incomplete."""

import os
from unittest import mock

import pytest

from axtwin.common.yosys_cache import prepare_cache
from tests.support.caches import corrupt_file, with_corruptions

MACHINE_CODE = bytes(range(200))


@pytest.fixture
def compile_into(tmp_path, monkeypatch):
    monkeypatch.setenv("YOWASP_CACHE_DIR", str(tmp_path))
    return mock.Mock(side_effect=lambda directory: (directory / "module").write_bytes(MACHINE_CODE))


@with_corruptions
@pytest.mark.parametrize("name", ["compiled/module", "checksums"])
def test_damaged_yosys_cache_is_restored(compile_into, corrupt, name):
    corrupt_file(prepare_cache(compile_into).parent / name, corrupt)
    assert (prepare_cache(compile_into) / "module").read_bytes() == MACHINE_CODE
    compile_into.reset_mock()
    prepare_cache(compile_into)
    compile_into.assert_not_called()


def test_intact_yosys_cache_is_hashed_only_after_its_metadata_changes(compile_into):
    os.utime(prepare_cache(compile_into) / "module", (0, 0))
    prepare_cache(compile_into)
    with mock.patch("axtwin.common.yosys_cache._hash_contents") as hash_contents:
        prepare_cache(compile_into)
    assert (compile_into.call_count, hash_contents.call_count) == (1, 0)


def test_interrupted_yosys_compilation_leaves_no_entry(compile_into, tmp_path):
    def interrupt_compilation(directory):
        (directory / "module").write_bytes(MACHINE_CODE[:50])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prepare_cache(interrupt_compilation)
    assert list(tmp_path.rglob("module")) == []
    assert (prepare_cache(compile_into) / "module").read_bytes() == MACHINE_CODE
