"""The CPU emulator against the golden model."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

import axtwin
from axtwin import MULTIPLIERS, Batch, Multiplier, NetworkErrors, Plan
from axtwin.emulator import Emulator, backend
from axtwin.emulator.vectors import HAS_BYTE_DOT
from axtwin.network import Rescale
from axtwin.verification.mismatches import run_jobs
from axtwin.verification.random_networks import (
    draw_integer,
    make_random_images,
    make_random_jobs,
    make_random_network,
    make_random_plan,
)
from tests.support.networks import (
    add_weight_zero_points,
    assert_equals_golden,
    assert_tensors_equal_golden,
    draw_noisy_multiplier,
    make_dense_network,
    make_overflow_network,
    make_rounding_network,
    make_wide_range_multiplier,
)
from tests.support.paths import ROOT


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_random_networks_equal_golden(seed):
    rng = np.random.default_rng(seed)
    for _ in range(15):
        network = make_random_network(rng, max_channels=40)
        with Emulator(network) as emulator:
            assert_equals_golden(emulator, make_random_jobs(rng, network))


@pytest.mark.slow
def test_any_mask_equals_golden():
    rng = np.random.default_rng(0)
    for rows in [bytes(8), *(rng.bytes(8) for _ in range(10))]:
        network = make_random_network(rng)
        plans = [
            Plan.uniform(network, Multiplier.from_mask("any", rows), suppress) for suppress in (0, 0x4181)
        ]
        assert_equals_golden(
            Emulator(network), [(make_random_images(rng, network, 2), plan) for plan in plans]
        )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_any_table_and_weight_zero_points_equal_golden(seed, monkeypatch):
    monkeypatch.setattr(backend, "_ROW_BUDGET_BYTES", [2**28, 0][seed % 2])
    rng = np.random.default_rng(seed)
    for _ in range(10):
        network = add_weight_zero_points(rng, make_random_network(rng, max_size=6, max_channels=140))
        plans = [
            Plan.uniform(network, draw_noisy_multiplier(rng)),
            Plan.uniform(network, make_wide_range_multiplier(rng)),
            make_random_plan(rng, network),
        ]
        assert_equals_golden(
            Emulator(network),
            [(make_random_images(rng, network, draw_integer(rng, 1, 4)), plan) for plan in plans],
        )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_every_kind_of_layer_equals_golden_in_both_lanes(seed):
    network = axtwin.load_network(ROOT / "tests/stored/every_layer_v1.axt")
    rng = np.random.default_rng(seed)
    assert_equals_golden(Emulator(network), make_random_jobs(rng, network, max_images=20))


@pytest.mark.parametrize("rounds_twice", [False, True])
def test_rounding_equals_golden(rounds_twice):
    network, images = make_rounding_network(np.random.default_rng(0), 3000, rounds_twice)
    assert_equals_golden(Emulator(network), [(images, Plan(network))])


@pytest.mark.slow
def test_extreme_operands_wrap_without_saturating():
    network, images = make_overflow_network(140_000)
    plans = [Plan(network), Plan.uniform(network, suppress=0x8000)]
    assert_equals_golden(Emulator(network), [(images, plan) for plan in plans])


@pytest.mark.parametrize("suppress", [0, 0x0C03])
@pytest.mark.slow
def test_lenet5_equals_golden_with_every_multiplier(lenet5, images, suppress):
    jobs = [(images[i : i + 6], Plan.uniform(lenet5, name, suppress)) for i, name in enumerate(MULTIPLIERS)]
    assert_equals_golden(Emulator(lenet5), jobs)


def test_results_are_independent_of_threads_and_batch_sizes(lenet5, images):
    plan = Plan.uniform(lenet5, "mul8s_1KX5", layers=["conv2", "fc2"])
    (expected,), expected_errors = run_jobs(Emulator(lenet5, threads=1), [(images, plan)])
    outputs, errors = run_jobs(
        Emulator(lenet5, threads=5), [(batch, plan) for batch in np.split(images, [1, 3, 400])]
    )
    np.testing.assert_array_equal(np.concatenate([batch.logits for batch in outputs]), expected.logits)
    assert list(errors[plan]) == list(expected_errors[plan])
    assert not errors[plan]["pool1"].total.any()
    assert errors[plan]["pool1"].images == 1000


def test_maximum_error_on_many_images_does_not_overflow_counters():
    """Suppressing the sign bit changes the product −127 to 32,641."""
    plan = Plan.uniform(
        make_dense_network([[127]], [-10], Rescale.for_single_rounding([1.0])), suppress=0x8000
    )
    errors = NetworkErrors(plan)
    list(Emulator(plan.network).run([Batch(np.full((70_000, 1, 1, 1), -1, np.int8), plan, errors)]))
    layer_errors = errors["only"]
    assert [layer_errors.total.item(), layer_errors.wrong.item(), layer_errors.flipped.item()] == [
        255 * 70_000,
        70_000,
        8 * 70_000,
    ]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="restricts x86 features")
@pytest.mark.parametrize(
    ("cpu", "features"), [("haswell", "+avx,+avx2"), pytest.param("x86-64", "+sse2", marks=pytest.mark.long)]
)
@pytest.mark.slow
def test_older_instruction_sets_are_bit_exact(cpu, features, tmp_path):
    """SSE2 has no vector dot product here, so it exercises the portable path that ARM uses."""
    if cpu == "haswell" and not HAS_BYTE_DOT:
        pytest.skip("this processor has no VNNI, so the other tests cover the 16-bit path")
    overrides = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    check = (
        "from axtwin.emulator.vectors import HAS_BYTE_DOT, LANES; assert (HAS_BYTE_DOT, LANES) == (False, 8)"
    )
    tests = ["-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "golden or extreme"]
    for arguments in (["-c", check], tests):
        result = subprocess.run(
            [sys.executable, *arguments], env=os.environ | overrides, cwd=ROOT, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("backend", ["emulator", "golden"])
def test_tensors_of_both_lanes_are_readable(backend):
    rng = np.random.default_rng(0)
    network = axtwin.load_network(ROOT / "tests/stored/every_layer_v1.axt")
    images = make_random_images(rng, network, 2)
    plan = Plan.uniform(network, "1L2N")
    with axtwin.open_backend(network, backend) as opened_backend:
        assert_tensors_equal_golden(opened_backend, images, plan)
        batch_tensors = opened_backend.tensors(images, plan)
        image_tensors = opened_backend.tensors(images[1], plan)
    assert any(lanes.error.any() for lanes in image_tensors.values())
    for name, lanes in image_tensors.items():
        np.testing.assert_array_equal(
            lanes.error, batch_tensors[name].shadow[1].astype(int) - batch_tensors[name].golden[1]
        )
