"""The planted bugs stay in step with the gateware's source and with the test names."""

import subprocess
import sys

import pytest

from tests.support.paths import ROOT
from tools.plant_bugs import BUGS, TEST_DIRECTORIES, plant_bug


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.description)
def test_original_text_occurs_once_and_the_mutant_compiles(bug):
    assert (ROOT / bug.path).read_text("utf-8").count(bug.original) == 1
    compile(plant_bug(bug), bug.path, "exec")


@pytest.mark.slow
def test_each_selection_matches_a_test():
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "not long", *TEST_DIRECTORIES]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    for selection in {bug.test_selection for bug in BUGS}:
        keywords = selection.partition(": ")[0].split(" and ")
        assert any(all(word in test_id for word in keywords) for test_id in output.splitlines()), selection
