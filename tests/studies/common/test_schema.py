"""A study's command line, signature and documentation derive from its options class."""

import inspect
import json
import os
import shutil
import subprocess
import sys
import typing

import pytest

import axtwin
from axtwin.cli import main
from axtwin.studies.common.schema import find_studies
from tests.support.paths import ROOT

OPTIONS_SOURCE = """from __future__ import annotations
from dataclasses import dataclass
from axtwin.studies.common.schema import Command, CommandOptions, option

@dataclass(frozen=True)
class EchoOptions(CommandOptions):
    command = Command("echo --repeat-count 2", "repeat a word")
    repeat_count: int = option("the number of copies", "N", default=3)
"""
RUN_SOURCE = """from types import SimpleNamespace
from axtwin.studies.common.schema import takes_options
from axtwin.studies.echo.options import EchoOptions

@takes_options(EchoOptions)
def echo(options: EchoOptions) -> SimpleNamespace:
    return SimpleNamespace(summary=lambda: {"text": "a" * options.repeat_count})
"""


def test_new_study_needs_one_package_and_one_export_line(tmp_path):
    package = shutil.copytree(ROOT / "host/axtwin", tmp_path / "axtwin")
    (package / "studies/echo").mkdir()
    (package / "studies/echo/options.py").write_text(OPTIONS_SOURCE)
    (package / "studies/echo/run.py").write_text(RUN_SOURCE)
    with (package / "__init__.pyi").open("a") as stub:
        stub.write("from .studies.echo.run import echo as echo\n")

    def run_command(*arguments):
        command = [sys.executable, "-m", "axtwin.cli", "echo", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True, env=os.environ | {"NO_COLOR": "1"})

    assert "the number of copies (default: 3)" in run_command("--help")
    assert json.loads(run_command("--repeat-count", "5", "--json")) == {"text": "aaaaa"}


@pytest.mark.parametrize(
    "name", [name for name in axtwin.__all__ if inspect.isfunction(getattr(axtwin, name))]
)
def test_public_function_has_type_hints_and_documents_each_parameter(name):
    function = getattr(axtwin, name)
    parameters = inspect.signature(function).parameters
    assert typing.get_type_hints(function).keys() == {*parameters, "return"}
    lines = inspect.getdoc(function).partition("Parameters\n----------\n")[2].splitlines()
    documented = {
        word.strip("* \\")
        for line in lines
        if not line.startswith(" ")
        for word in line.split(" : ")[0].split(",")
    }
    assert parameters.keys() - documented == set()


@pytest.mark.parametrize("name", [name for name in axtwin.__all__ if inspect.isclass(getattr(axtwin, name))])
def test_public_methods_have_type_hints(name):
    for method_name, method in inspect.getmembers(getattr(axtwin, name), inspect.isfunction):
        if not method_name.startswith("_"):
            assert "return" in typing.get_type_hints(method), method_name


@pytest.mark.parametrize("name", find_studies())
def test_study_documents_its_result_and_errors(name):
    assert all(f"{section}\n---" in getattr(axtwin, name).__doc__ for section in ("Returns", "Raises"))


def test_error_names_a_keyword_in_python_and_a_flag_on_the_command_line(capsys):
    with pytest.raises(axtwin.AxtwinError, match=r"^`min_agreement` must be in \[0, 1\], got 7"):
        axtwin.run("lenet5", "sample", min_agreement=7)
    assert main("run lenet5 --data sample --min-agreement 7".split()) == 1
    assert "error: --min-agreement must be in [0, 1], got 7" in capsys.readouterr().err
    assert main("run lenet5 --data sample --layers `id`".split()) == 1
    assert "unknown layer '`id`'" in capsys.readouterr().err
