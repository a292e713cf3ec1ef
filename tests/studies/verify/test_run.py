"""`axtwin verify` as a user's CI runs it: edited Verilog, its failure reports, and its options."""

import json
import re
import shlex
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import axtwin
from axtwin.cli import main
from axtwin.cli.parser import parse_arguments
from axtwin.common.yosys import run_yosys
from axtwin.verification.random_networks import make_random_images, make_random_network
from tests.support.paths import ROOT

SUMS = "networks.*sums_[12]"
# The module, a regular expression and its replacement, and the default tests that detect the mutation.
MUTATIONS = {
    "exact-product-bit-0": (
        "__array__exact_1_0",
        r"<= product_wire;",
        "<= product_wire & 16'hfffe;",
        "networks.*sums_0",
    ),
    "approximate-product-bit-0": (
        "__array__approximate_0_1",
        r"<= product_wire;",
        "<= product_wire | 1;",
        "networks.*sums_0",
    ),
    "suppressor-bit-15": ("__array__approximate_1_1__suppressor", r"~ mask", "~ (mask & 16'h7fff)", SUMS),
    "dropped-partial-products": ("__array__approximate_1_0", r"correction <= .*", "correction <= 0;", SUMS),
    "largest-error": ("__detector", r"= error > ", "= error < ", SUMS),
    "rescaler": ("__outputs__shadow_rescaler_1", r" \* ", " + ", "networks.*random_[0-5]"),
    "flip-generator": ("__injector__generator", r" \^ ", " | ", "networks.*random_[0-5]"),
    "weight-sums": ("__weight_sums", r" \* ", " + ", "networks.*random_[0-5]"),
    "scheduler": ("__scheduler", r" \+ ", " - ", SUMS),
    "memory-segment": ("__activations", r" == ", " != ", "accelerator.every_address*"),
    "checksum": ("__sequencer", r"checksum == \S+;", "1;", "accelerator.malformed*"),
    "no-last-flag": (
        "",
        r"(?s)\{ m_axis_tlast,(.*)",
        r"{ unused,\1assign m_axis_tlast = 0;\n",
        "networks.*sums_0",
    ),
}


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def verilog():
    return axtwin.accelerator_verilog(axtwin.configure(2))


def write_mutant(verilog, name):
    module, pattern, replacement, _ = MUTATIONS[name]
    start = re.search(rf"(?m)^module axtwin_accelerator{module} ?\(", verilog).start()
    stop = verilog.index("endmodule", start)
    body, count = re.subn(pattern, replacement, verilog[start:stop], count=1)
    assert count == 1
    Path("my edit.v").write_text(verilog[:start] + body + verilog[stop:])


def run_command(capsys, *words):
    status = main([*words, "--json"])
    return status, json.loads(capsys.readouterr().out)


@pytest.mark.slow
def test_failure_has_the_neuron_the_seed_a_waveform_and_a_command_that_repeats_it(
    verilog, capsys, monkeypatch
):
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    monkeypatch.setenv("COCOTB_TEST_FILTER", "no_such_test")
    write_mutant(verilog, "exact-product-bit-0")
    options = [
        "verify",
        "--array",
        "2",
        "--verilog",
        "my edit.v",
        "--tests",
        "networks.*sums_0",
        "--seed",
        "7",
    ]
    status, summary = run_command(capsys, *options, "-o", "out")
    (failure,) = summary["failures"]
    assert (status, summary["passed"], summary["failed"], failure["seed"]) == (1, 0, 1, 7)
    assert re.search(
        r"differs is 'sums', .* channel [0246]: its output in the golden lane", failure["message"]
    )
    assert Path(failure["waveform"]).stat().st_size > 1000
    junit_text = ElementTree.parse("out/junit.xml").find(".//failure").text
    assert all(failure[key] in junit_text for key in ("message", "waveform", "command"))
    assert "Failures" in Path("out/report.html").read_text()

    monkeypatch.chdir("out")
    status, repeated = run_command(capsys, *shlex.split(failure["command"])[1:])
    assert (status, [item["message"] for item in repeated["failures"]]) == (1, [failure["message"]])

    monkeypatch.chdir("..")
    Path("my edit.v").write_text(verilog)
    status, summary = run_command(capsys, *options, "-o", "out")
    assert (status, summary["passed"], summary["failed"]) == (0, 1, 0)
    assert [path.parent for path in Path("out").rglob("failure-*") if "repeat" not in path.parts] == [
        Path("out/earlier/1")
    ]


@pytest.mark.long
@pytest.mark.parametrize("name", MUTATIONS)
def test_mutation_fails_a_test(verilog, name):
    write_mutant(verilog, name)
    result = axtwin.verify(array=2, verilog="my edit.v", tests=MUTATIONS[name][3])
    assert result.failed
    assert all(failure.waveform.is_file() for failure in result.failures)


@pytest.mark.long
def test_yosys_netlist_passes(verilog, tmp_path):
    Path("axtwin.v").write_text(verilog)
    synthesis = "synth_xilinx -family xc7 -top axtwin_accelerator -flatten"
    run_yosys(["read_verilog axtwin.v", synthesis, "write_verilog -noattr netlist.v"], tmp_path)
    result = axtwin.verify(array=2, verilog="netlist.v", simulator="verilator")
    assert not result.failed, result
    assert {group for group, _ in result.coverage.get_missed_bins()} <= {"counter"}


@pytest.mark.slow
def test_wrong_size_and_syntax_error_are_failures_that_name_the_cause(verilog):
    Path("two.v").write_text(verilog)
    (failure,) = axtwin.verify(array=3, verilog="two.v", tests="accelerator.malformed*").failures
    assert "array register is 2, expected 3" in failure.message
    Path("broken.v").write_text("module axtwin_accelerator(input a);\n  assign = ;\nendmodule\n")
    (failure,) = axtwin.verify(array=2, verilog="broken.v", tests="accelerator").failures
    assert re.search(r"(?s)the build failed.*broken\.v:2", failure.message)


@pytest.mark.slow
def test_selection_of_no_test_fails_and_a_config_object_is_stored_for_the_command(capsys):
    config = axtwin.Config(2, bus_bytes=8, activation_cells=512, rescalers=1, block=4)
    result = axtwin.verify(array=config, tests=["scheduler", "bit_suppressor.no_such_test"], output="out")
    assert (result.passed, [item.message for item in result.failures]) == (
        1,
        ["no test matches 'bit_suppressor.no_such_test'"],
    )
    assert "--config config.json" in result.summary()["record"]["command"]
    _, summary = run_command(capsys, "verify", "--config", "out/config.json", "--tests", "bit_suppressor")
    assert summary["config"] == result.summary()["config"]


@pytest.mark.slow
def test_each_selected_layer_of_a_network_is_a_test(verilog):
    rng = np.random.default_rng(0)
    network = make_random_network(rng, 4, 3, kinds=["convolution", "max pool", "dense"])
    Path("two.v").write_text(verilog)
    data = make_random_images(rng, network, 3)
    result = axtwin.verify(
        array=2, verilog="two.v", network=network, data=data, layers=1, limit=2, tests="layers"
    )
    assert [(item.name, item.status) for item in result.outcomes] == [
        ("layers.equals_golden/case=2_layer2", "passed")
    ]
    assert result.coverage.hits["layer", "dense"] == result.coverage.hits["multiplier", "mul8s_1KX5"] == 1
    assert list(result.to_pandas()) == ["bench", "test", "status", "seconds", "cycles"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--simulator ghdl", "unknown Verilog simulator 'ghdl'"),
        ("--simulator questa", "cannot use --simulator questa: vsim"),
        ("--tests arrray", "unknown bench 'arrray'. Did you mean array?"),
        ("--tests table_loader", "unknown bench 'table_loader'"),
        ("--network lenet5", "need both --network and --data"),
        ("--network lenet5 --data sample --array 2 --limit 500", "the limit is 20,000,000"),
        ("--pe 1L2N --multiplier 1KV8", "fixed as another circuit"),
        ("--config config.json --array 3", "--config replaces --array"),
        ("--seed -1", "--seed must be an integer"),
    ],
)
def test_invalid_option_is_rejected_before_any_simulation(options, message, capsys):
    assert main(["verify", *options.split()]) == 1
    assert message in capsys.readouterr().err
    assert not Path("build").exists()


@pytest.mark.parametrize(
    ("simulator", "command"), [(None, "apt install iverilog"), ("verilator", "conda-forge verilator")]
)
def test_missing_simulator_gets_its_install_command(simulator, command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(axtwin.AxtwinError, match=command):
        axtwin.verify(simulator=simulator)


@pytest.mark.slow
def test_workflows_pass_actionlint():
    (recipe,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/verification.md").read_text(), re.S)
    Path("verify.yml").write_text(recipe)
    result = subprocess.run(
        ["actionlint", "verify.yml", *ROOT.glob(".github/workflows/*")], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    (command,) = re.findall(r"run: axtwin (.*)", recipe)
    parse_arguments(shlex.split(command))
