"""The manual's examples run, its links resolve, its generated pages are current, and its site builds."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import axtwin
from axtwin.cli import main
from axtwin.cli.parser import parse_arguments
from axtwin.datasets import readers
from axtwin.studies.common.schema import find_studies
from tests.support import fixtures
from tests.support.board_environment import run_in_board_environment
from tests.support.paths import ROOT
from tools.reproduce.page import PAGE, render

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BOARD_PAGE = ROOT / "docs/board.md"
# These take from ten seconds to minutes each, so only make test-long runs them.
LONG_COMMAND = re.compile(
    r"hw (synth|verilog|project|bitstream)|--synth|--pe table|--table|--reuse|--sweep|-o memory|--export"
    r"|^verify|--waveform"
)


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def find_commands(page, program="axtwin"):
    lines = re.findall(rf"^{program} (.*)", "".join(find_code_blocks(page, "sh")), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def is_long_command(command):
    return bool(LONG_COMMAND.search(" ".join(command)))


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    fixtures.write_all(directory := tmp_path_factory.mktemp("examples"))
    sample = axtwin.load_data("sample").first(64)
    np.savez(directory / "sample.npz", x=sample.images, y=sample.labels)
    return directory


@pytest.fixture
def use_example_files(example_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "examples"))
    monkeypatch.setenv("PATH", f"{example_files / 'bin'}{os.pathsep}{os.environ['PATH']}")
    with mock.patch.dict(axtwin.PROTECTIONS):  # one example adds to it
        yield


@pytest.mark.slow
@pytest.mark.xdist_group("rtl8")
@pytest.mark.usefixtures("use_example_files")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, example_files, monkeypatch):
    monkeypatch.setattr(readers, "SAMPLE_FILE", example_files / "sample.npz")
    exec("\n".join(find_code_blocks(page, "python")), {"__name__": __name__})
    for command in find_commands(page):
        parse_arguments(command)
        assert page == BOARD_PAGE or is_long_command(command) or main(command) == 0, command
    for language, command in (
        ("json", "run lenet5 --data sample --plan"),
        ("csv", "spiking --grid 2 --trials 1 --refine 0 --traces"),
    ):
        for content in find_code_blocks(page, language):
            Path(f"example.{language}").write_text(content)
            assert main([*command.split(), f"example.{language}"]) == 0


@pytest.mark.long
@pytest.mark.usefixtures("use_example_files")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(map(is_long_command, find_commands(page)))],
    ids=lambda page: page.name,
)
def test_long_examples_run(page):
    for command in find_commands(page):
        assert main(command) == 0, command


@pytest.mark.long
def test_board_examples_run_on_the_simulated_board(tmp_path):
    lines = [f"assert main({command}) == 0" for command in find_commands(BOARD_PAGE)]
    run_in_board_environment(
        "tests.board.run_examples",
        "\n".join([f"import os; os.chdir({str(tmp_path)!r})", *lines, *find_code_blocks(BOARD_PAGE, "py")]),
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_make_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked_path = page.parent / (target or page.name)
        assert linked_path.exists()
        headings = re.findall(r"^#+ (.*)", linked_path.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for command in find_commands(page, "make"):
        assert re.search(rf"^{command[0]}:", (ROOT / "Makefile").read_text(), re.M)


def test_generated_pages_are_current():
    page = runpy.run_path(str(ROOT / "tools/interface_tables.py"))["render_page"]()
    assert (ROOT / "docs/interface.md").read_text() == page, "run: make docs"
    assert PAGE.read_text() == render(), "run: make docs"


@pytest.mark.slow
def test_site_builds_without_warnings_and_documents_every_export_and_study(tmp_path):
    command = [sys.executable, "-m", "sphinx", "-W", "--quiet", ROOT / "docs", tmp_path]
    build = subprocess.run(command, capture_output=True, text=True)
    assert build.returncode == 0, build.stderr
    html = "".join(path.read_text() for path in tmp_path.glob("reference/*.html"))
    expected_ids = {
        *(f"axtwin.{name}" for name in axtwin.__all__),
        *(f"cmdoption-axtwin-{name}-json" for name in [*find_studies(), "hw-project"]),
        "axtwin.gateware.accelerator.Accelerator",
    }
    assert expected_ids - set(re.findall(r'id="([^"]+)"', html)) == set()
