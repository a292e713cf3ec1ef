"""Run tests/board and the notebooks in the PYNQ-like environment that `make test` installs."""

import json
import subprocess
import sys

import pytest

from tests.support.board_environment import run_in_board_environment
from tests.support.paths import ROOT

BUILD = ROOT / "build"
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("rtl8")]


@pytest.mark.parametrize("file", sorted(ROOT.glob("tests/board/test_*.py")), ids=lambda file: file.stem)
def test_board_tests_pass(file):
    run_in_board_environment("pytest", file, f"--junitxml={BUILD}/junit/board-{file.stem}.xml")


@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda file: file.stem)
def test_notebooks_run_on_the_simulated_board_with_one_line_changed(notebook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = json.loads(notebook.read_text())["cells"]
    assert not any(cell.get("outputs") for cell in cells), (
        "stored outputs could be mistaken for hardware results"
    )
    workstation_cells = [
        cell
        for cell in cells
        if cell["cell_type"] == "code" and "workstation" in cell["metadata"].get("tags", [])
    ]
    exec("\n".join("".join(cell["source"]) for cell in workstation_cells), {})

    (executed_path := BUILD / "notebooks" / notebook.name).parent.mkdir(parents=True, exist_ok=True)
    run_in_board_environment("tests.board.run_notebook", notebook, executed_path, tmp_path)
    outputs = [
        output
        for cell in json.loads(executed_path.read_text())["cells"]
        for output in cell.get("outputs", [])
    ]
    assert any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.long
def test_long_board_tests_pass():
    run_in_board_environment("pytest", "tests/board", "-m", "long")


@pytest.mark.long
@pytest.mark.parametrize(("package_set", "pynq_version"), [("board", "3.0.1"), ("newer-board", "4.0.0")])
def test_board_tests_pass_with_other_pynq_releases(package_set, pynq_version, tmp_path):
    subprocess.run([sys.executable, ROOT / "tools/install_programs.py", package_set, tmp_path], check=True)
    packages = [f"pynq=={pynq_version}", "numpy<2", "pytest", "--editable", f"{ROOT}[pynq,rtl]"]
    subprocess.run(
        [BUILD / "uv/bin/uv", "pip", "install", "--python", tmp_path / "bin/python", *packages], check=True
    )
    run_in_board_environment(
        "pytest", "tests/board", "-m", "long or not long", bin_directory=tmp_path / "bin"
    )
