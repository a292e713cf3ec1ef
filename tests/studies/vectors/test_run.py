"""Test vectors, as a Verilog testbench reads them."""

import json
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

import axtwin
from axtwin.cli import main
from axtwin.verification.random_networks import make_noisy_multiplier, make_random_images, make_random_network
from tests.support.networks import add_weight_zero_points


def run_testbench(directory):
    """Return the counts of outputs and of differences. `$readmemh` prints a warning if a length is wrong."""
    subprocess.run(["iverilog", Path(__file__).with_name("layer_testbench.v")], cwd=directory, check=True)
    output = subprocess.run(
        ["vvp", "a.out"], cwd=directory, check=True, capture_output=True, text=True
    ).stdout
    return list(map(int, output.split()))


@pytest.mark.slow
@pytest.mark.parametrize("operands", ["signed", "magnitude"])
@pytest.mark.parametrize("kind", ["convolution", "grouped", "depthwise", "dense"])
def test_verilog_testbench_reproduces_the_sums_and_outputs(kind, operands, tmp_path):
    rng = np.random.default_rng([len(kind), len(operands)])
    network = add_weight_zero_points(
        rng, make_random_network(rng, 7, 6, kinds=["convolution", "max pool", kind])
    )
    images = make_random_images(rng, network, 3)
    multiplier = make_noisy_multiplier(rng, operands)
    result = axtwin.vectors(network, images, 1, multiplier, suppress=0x0012, bits=7)
    result.save(tmp_path)
    assert run_testbench(tmp_path) == [3 * network.layers[2].output.size, 0]

    with axtwin.open_backend(network, "golden") as backend:
        tensors = backend.tensors(images, axtwin.Plan.uniform(network, multiplier, 0x0012, 1, bits=7))
    np.testing.assert_array_equal(result.arrays["inputs"], tensors["layer1"].golden)
    np.testing.assert_array_equal(
        [result.arrays["expected_exact"], result.arrays["expected"]], tensors["layer2"]
    )


@pytest.mark.slow
def test_command_writes_vectors_that_its_recorded_command_repeats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = (
        "vectors lenet5 --data sample --layer fc3 --limit 2 --multiplier 1KX5 --swap --suppress 3 -o out"
    )
    assert main(command.split()) == 0
    assert run_testbench("out") == [20, 0]
    monkeypatch.chdir("out")
    assert main(shlex.split(json.loads(Path("summary.json").read_text())["record"]["command"])[1:]) == 0
    assert all(path.read_bytes() == Path("repeat", path).read_bytes() for path in Path().glob("*.hex"))


def test_layer_without_weights_and_too_many_values_are_rejected(lenet5, monkeypatch):
    with pytest.raises(axtwin.AxtwinError, match="has no multiplier"):
        axtwin.vectors(lenet5, "sample", lenet5.layers[1].name)
    monkeypatch.setattr("axtwin.studies.vectors.run._MAX_VALUES", 5000)
    with pytest.raises(axtwin.AxtwinError, match="5,488 inputs and outputs"):
        axtwin.vectors(lenet5, "sample", 0, limit=1)
