"""The GPU kernels, on a GPU if there is one and otherwise in Triton's interpreter."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import axtwin
from axtwin import Plan
from axtwin.verification.random_networks import (
    make_random_images,
    make_random_jobs,
    make_random_network,
    make_random_plan,
)
from tests.support.networks import (
    add_weight_zero_points,
    assert_equals_golden,
    assert_tensors_equal_golden,
    make_rounding_network,
    make_wide_range_multiplier,
)
from tests.support.paths import ROOT
from tests.support.reference_faults import DEVICE, get_outcome_counts

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported
interpreter = pytest.importorskip("triton.runtime.interpreter")
pytestmark = pytest.mark.slow

EVERY_LAYER_PATH = ROOT / "tests/stored/every_layer_v1.axt"


@pytest.fixture(autouse=True)
def lower_row_threshold(monkeypatch):
    """Exercise the row kernel in all but the smallest layers."""
    monkeypatch.setattr("axtwin.emulator.gpu_convolution.MIN_ROW_POSITIONS", 8)


@pytest.fixture(autouse=True)
def disable_overflow_conditions(monkeypatch):
    """The interpreter spends over half its time on overflow conditions that only debug mode asserts."""
    builder = interpreter.interpreter_builder
    assert not builder.options.debug
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))


def open_gpu_backend(network):
    return axtwin.open_backend(network, device="cuda")


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_equal_golden(seed):
    rng = np.random.default_rng(seed)
    network = add_weight_zero_points(rng, make_random_network(rng, max_size=7, max_channels=9))
    plans = [make_random_plan(rng, network), Plan.uniform(network, make_wide_range_multiplier(rng))]
    assert_equals_golden(
        open_gpu_backend(network), [(make_random_images(rng, network, 5), plan) for plan in plans]
    )


@pytest.mark.parametrize(
    "suppress", [0, pytest.param(0x0101, marks=[pytest.mark.long] * (not torch.cuda.is_available()))]
)
def test_wide_and_deep_layers_span_several_tiles(suppress):
    rng = np.random.default_rng(3)
    network = make_random_network(rng, max_channels=150, kinds=["convolution", "grouped"])
    assert max(layer.output.shape[2] for layer in network.layers) > 64
    plan = Plan.uniform(network, "mul8s_1KX5", suppress)
    assert_equals_golden(open_gpu_backend(network), [(make_random_images(rng, network, 9), plan)])


@pytest.mark.parametrize("kinds", [["convolution", "depthwise"], ["grouped", "dense"]])
def test_magnitude_operands_equal_golden(kinds):
    rng = np.random.default_rng(4)
    network = add_weight_zero_points(rng, make_random_network(rng, max_size=5, max_channels=6, kinds=kinds))
    plan = Plan.uniform(network, replace(make_wide_range_multiplier(rng), operands="magnitude"))
    assert any(layer.weight_zero_points is not None for layer in network.weighted_layers)
    assert_equals_golden(open_gpu_backend(network), [(make_random_images(rng, network, 3), plan)])


def test_errors_accumulate_across_comparison_programs():
    rng = np.random.default_rng(0)
    network = make_random_network(rng, max_size=3, max_channels=4, kinds=["dense"])
    assert_equals_golden(
        open_gpu_backend(network), [(make_random_images(rng, network, 150), Plan.uniform(network, "1L2N"))]
    )


def test_every_kind_of_layer_equals_golden_in_any_number_of_chunks():
    backend = open_gpu_backend(axtwin.load_network(EVERY_LAYER_PATH))
    backend.batch_size = 2
    assert_equals_golden(backend, make_random_jobs(np.random.default_rng(1), backend.network, batch_count=1))
    assert_tensors_equal_golden(
        backend, *make_random_jobs(np.random.default_rng(2), backend.network, max_images=1)[0]
    )


@pytest.mark.parametrize("rounds_twice", [False, True])
def test_rounding_equals_golden(rounds_twice):
    network, images = make_rounding_network(np.random.default_rng(0), 600, rounds_twice)
    assert_equals_golden(open_gpu_backend(network), [(images, Plan(network))])


def test_protected_neurons_equal_golden():
    rng = np.random.default_rng(0)
    network = make_random_network(rng, max_size=4, max_channels=4, kinds=["convolution", "max pool", "dense"])
    plan = Plan(network, {0: axtwin.Faults(0.2)})
    batches = [
        axtwin.Batch(
            make_random_images(rng, network, 3), plan, None, False, 2**32 - 3, {"layer1": np.arange(2)}
        )
    ]
    actual, expected = (
        next(backend.run(batches))
        for backend in (open_gpu_backend(network), axtwin.open_backend(network, "golden"))
    )
    np.testing.assert_array_equal(actual.logits, expected.logits)


def test_int8_campaign_equals_cpu_campaign(monkeypatch):
    rng = np.random.default_rng(1)
    network = make_random_network(
        rng, max_size=4, max_channels=4, depth=3, kinds=["convolution", "grouped", "dense"]
    )
    job = partial(axtwin.inject, network, make_random_images(rng, network, 3), sample=30)
    expected = get_outcome_counts(job())
    monkeypatch.setattr("axtwin.faults.graph.steps._KERNEL_DEVICES", ())
    np.testing.assert_array_equal(get_outcome_counts(job(device=DEVICE)), expected)
    assert expected.any(axis=0)[:2].all()


def run_without_interpreter(*arguments, **settings):
    environment = os.environ | {"TRITON_INTERPRET": "0", **settings}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, cwd=ROOT, capture_output=True, text=True
    )


def test_cuda_device_is_rejected_without_a_gpu():
    command = "-m axtwin.cli run lenet5 --data sample --device cuda"
    result = run_without_interpreter(*command.split(), CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert "cannot use --device cuda" in result.stderr


def test_every_kernel_compiles_for_an_h100_and_masks_use_its_tensor_cores(tmp_path):
    result = run_without_interpreter(
        "-m", "tests.support.compile_for_h100", str(EVERY_LAYER_PATH), TRITON_CACHE_DIR=str(tmp_path)
    )
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.splitlines()) == {
        "convolve_by_terms with int8 tensor cores",
        "convolve_by_lookups",
        "write_rows",
        "convolve_by_rows",
        "accumulate_errors",
        "apply_pooling",
        "apply_binary",
        "flip_bits",
    }
