"""Run import-linter, which needs the package in one directory, on a merged copy of the four."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as merged:
        for directory in ("host", "sim", "hw", "models"):
            shutil.copytree(
                ROOT / directory, merged, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__")
            )
        shutil.copy(ROOT / "pyproject.toml", merged)
        linter = Path(sys.executable).with_name("lint-imports")
        sys.exit(subprocess.run([linter, "--no-cache"], cwd=merged).returncode)
