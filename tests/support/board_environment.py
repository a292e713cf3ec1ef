"""Run a module in the Python 3.10 environment that imitates a PYNQ image."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.paths import ROOT

BOARD_BIN_DIRECTORY = Path(sys.prefix, "board/bin")


def run_in_board_environment(*arguments, bin_directory=BOARD_BIN_DIRECTORY):
    assert bin_directory.is_dir(), "run: make test-board"
    environment = os.environ | {"PATH": f"{bin_directory}{os.pathsep}{os.environ['PATH']}"}
    command = [bin_directory / "python", "-m", *arguments]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
