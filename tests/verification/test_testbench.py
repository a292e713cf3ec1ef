"""The manual's example of a user's own cocotb test."""

import re

import pytest
from cocotb_tools.check_results import get_results

from tests.support.paths import ROOT


@pytest.mark.slow
def test_documented_cocotb_test_passes(tmp_path, monkeypatch):
    test_module, script = re.findall(r"```py\n(.*?)```", (ROOT / "docs/verification.md").read_text(), re.S)
    (tmp_path / "test_mine.py").write_text(test_module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("COCOTB_REWRITE_ASSERTION_FILES", "test_mine.py")
    exec(script, namespace := {})
    assert get_results(namespace["results"]) == (1, 0)
