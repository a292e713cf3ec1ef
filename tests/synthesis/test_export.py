"""`axtwin hw verilog` against the three tools that must accept it."""

import json
import subprocess

import pytest
from amaranth.lib.wiring import In

from axtwin import Config
from axtwin.cli import main
from axtwin.common.yosys import run_yosys
from axtwin.spec.config import ARRAY_SIZES
from axtwin.spec.overlay import TOP
from axtwin.synthesis.export import build_block
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow

DEFAULT_SIZES = (2,)


@pytest.mark.parametrize("protect", ["mate", "mate-plus"])
def test_verilator_accepts_mate_modules(protect, tmp_path, capsys):
    assert main(["hw", "mate", "--protect", protect, "-o", str(tmp_path / "mate.v"), "--json"]) == 0
    modules = json.loads(capsys.readouterr().out)["modules"]
    assert len(modules) == 3
    for module in modules:
        command = ["verilator", "--lint-only", "--top-module", module, "mate.v"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.long
@pytest.mark.parametrize("protect", ["mate", "mate-plus"])
def test_docs_match_mate_resource_counts(protect, tmp_path, capsys):
    assert (
        main(["hw", "mate", "--protect", protect, "-o", str(tmp_path / "mate.v"), "--synth", "--json"]) == 0
    )
    for module, counts in json.loads(capsys.readouterr().out)["resources"].items():
        assert f"| `{module}` | {counts['lut']} | {counts['ff']} |" in (ROOT / "docs/memory.md").read_text()


@pytest.mark.parametrize(
    "array", [n if n in DEFAULT_SIZES else pytest.param(n, marks=pytest.mark.long) for n in ARRAY_SIZES]
)
def test_verilator_icarus_and_yosys_accept_the_accelerator(array, tmp_path):
    assert main(["hw", "verilog", "--array", str(array), "-o", str(tmp_path / "axtwin.v")]) == 0
    for command in (["verilator", "--lint-only"], ["iverilog", "-g2005", "-o", "icarus.out"]):
        result = subprocess.run([*command, "axtwin.v"], cwd=tmp_path, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
    run_yosys(
        [
            "read_verilog axtwin.v",
            f"hierarchy -check -top {TOP}",
            "proc",
            "check -assert",
            "write_json out.json",
        ],
        tmp_path,
    )

    modules = json.loads((tmp_path / "out.json").read_text())["modules"]
    accelerator = build_block(Config.for_array(array))
    assert {name: port["direction"] for name, port in modules[TOP]["ports"].items()} == {
        "_".join(path): "input" if member.flow == In else "output"
        for path, member, _ in accelerator.signature.flatten(accelerator)
    }
    cells = modules[f"{TOP}__array"]["cells"]
    assert sum(name.startswith("exact_") for name in cells) == array**2
    assert sum(name.startswith("approximate_") for name in cells) == array**2
