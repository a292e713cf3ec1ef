import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import axtwin
from tests.support.paths import ROOT

# `make test` puts Icarus and Verilator beside the virtual environment's own programs.
os.environ["PATH"] = f"{Path(sys.prefix, 'simulators', 'bin')}{os.pathsep}{os.environ['PATH']}"
# conda-forge's Verilator names conda's compiler, which is not installed.
os.environ["MAKEFLAGS"] = "CXX=c++ LINK=c++ AR=ar"

MISSING_DATA_REASON = "the third-party test data is not"

# A background job starts with SIGINT ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--benches", help="for test_benches.py: BENCH[.TEST],… instead of each test's own selection"
    )


def pytest_terminal_summary(terminalreporter):
    """State how many tests were skipped for lack of the third-party data, also in GitHub's job summary."""
    skip_reasons = [str(report.longrepr) for report in terminalreporter.stats.get("skipped", [])]
    if skip_count := sum(MISSING_DATA_REASON in reason for reason in skip_reasons):
        message = (
            f"{skip_count} tests were skipped because they need third-party networks and data sets in "
            "../shared/data. docs/development.md lists them."
        )
        terminalreporter.write_line(message, yellow=True)
        if summary_path := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(summary_path).open("a") as summary:
                print(message, file=summary)


@pytest.fixture(scope="session")
def shared():
    """The directory of third-party data, which is not part of the project."""
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip(f"{MISSING_DATA_REASON} at {directory}")
    return directory


@pytest.fixture(scope="session")
def lenet5():
    return axtwin.load_network("lenet5")


@pytest.fixture(scope="session")
def images(lenet5):
    return lenet5.quantise_input(axtwin.load_data("sample").arranged(lenet5.input.shape))
