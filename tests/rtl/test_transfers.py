"""Activations in DRAM: transfers that overlap the array's work, and inputs in chunks."""

from dataclasses import replace

import numpy as np
import pytest

from axtwin import Batch, Config, Faults, NetworkErrors, Plan
from axtwin.compiler import Program
from axtwin.compiler.schedule import DataMove
from axtwin.driver import Driver
from axtwin.golden import run_lane
from axtwin.network import (
    AveragePool,
    Constant,
    Convolution,
    Dense,
    MaxPool,
    Multiply,
    Network,
    Rescale,
    Tensor,
    Window,
)
from axtwin.rtl import SimulatedTransport
from axtwin.verification.random_networks import draw_int8_array, make_random_images, make_weighted_layer
from tests.support.measured_cycles import assert_cycles_predicted
from tests.support.networks import assert_equals_golden
from tests.support.rtl_marks import USES_3X3
from tests.support.seed import SEED

pytestmark = [pytest.mark.slow, USES_3X3]
CONFIG = Config.for_array(3)


def make_convolution_network(rng):
    tensors = [Tensor((48, 16, 6), 1.0, -7)]
    layers = []
    for index, window in enumerate([Window((3, 3), padding=(1, 1, 1, 1))] * 2 + [Window((2, 2), (8, 8))]):
        layers.append(
            make_weighted_layer(
                rng, Convolution, tensors[-1], window, 6, name=f"layer{index}", inputs=(index,)
            )
        )
        tensors.append(layers[-1].output)
    return Network("spilled", tensors[0], tuple(layers))


def test_most_loads_and_stores_overlap_a_layer():
    rng = np.random.default_rng(SEED)
    network = make_convolution_network(rng)
    config = replace(CONFIG, activation_cells=8192)
    jobs = [(make_random_images(rng, network, 1), Plan.uniform(network, "mul8s_1L2N"))]
    moves = [
        step.operation
        for step in Program(network, config).get_variant(has_statistics=False).iter_steps(1)
        if isinstance(step.operation, DataMove) and step.operation.layer in network.layers[:2]
    ]
    moved_beats = sum(len(move.cells) for move in moves) / config.beat_cells
    assert moved_beats > 3000
    with Driver(network, SimulatedTransport(CONFIG), config.activation_cells) as driver:
        assert_equals_golden(driver, jobs)
    cycles = assert_cycles_predicted(jobs[0][1], config, 1, errors=False, hardware=CONFIG)
    resident_cycles = assert_cycles_predicted(jobs[0][1], CONFIG, 1, errors=False)
    assert sum(cycles[name] - resident_cycles[name] for name in ("layer0", "layer1")) < 0.75 * moved_beats


@pytest.mark.parametrize("kind", [Dense, MaxPool, AveragePool])
def test_an_input_larger_than_the_memory_equals_golden(kind):
    rng = np.random.default_rng(SEED)
    source = Tensor((11, 13, 8), 1.0, 5)
    window = Window(source.shape[:2])
    fields = {"name": "global", "inputs": (0,)}
    if kind is Dense:
        layer = make_weighted_layer(rng, Dense, source, window, 7, **fields)
        layer = replace(layer, weight_zero_points=draw_int8_array(rng, 7) // 8)
    else:
        layer = kind(output=replace(source, shape=(1, 1, 8)), window=window, **fields)
    network = Network("chunks", source, (layer,))
    plans = (
        [Plan.uniform(network, "mul8s_1KX5", faults=Faults(0.1, target)) for target in ("outputs", "weights")]
        if kind is Dense
        else [Plan(network)]
    )
    images = make_random_images(rng, network, 5)
    images = (
        images
        if kind is not MaxPool
        else np.minimum(
            images, rng.integers(-100, 0, images.shape) + (rng.random(images.shape) < 0.01) * 100
        ).astype(np.int8)
    )
    with Driver(network, SimulatedTransport(CONFIG), activation_cells=1024) as driver:
        assert_equals_golden(driver, [(images, plan) for plan in plans])


def test_runs_with_and_without_statistics_alternate_between_their_programs():
    rng = np.random.default_rng(SEED)
    network = make_convolution_network(rng)
    program = Program(network, replace(CONFIG, activation_cells=8192))
    assert program.get_variant(has_statistics=False).group_size < program.group_size
    plan = Plan.uniform(network, "mul8s_1L2N")
    images = make_random_images(rng, network, 2)
    with Driver(network, SimulatedTransport(CONFIG), 8192) as driver:
        outputs = list(
            driver.run(Batch(images, plan, errors) for errors in (None, NetworkErrors(plan), None))
        )
    for output in outputs:
        np.testing.assert_array_equal(output.logits, run_lane(images, plan)[-1].reshape(2, -1))


def test_chunks_of_a_constant_limit_the_group_to_their_positions():
    rng = np.random.default_rng(SEED)
    source = Tensor((1, 1, 7), 1.0, 5)
    constant = Constant(
        name="constant",
        inputs=(),
        output=Tensor((1, 1, 1200), 1.0, 0),
        values=draw_int8_array(rng, 1, 1, 1200),
    )
    dense = make_weighted_layer(rng, Dense, constant.output, Window((1, 1)), 7, name="dense", inputs=(1,))
    product = Multiply(
        name="product", inputs=(0, 2), output=source, rescale=Rescale.for_double_rounding([0.01])
    )
    network = Network("constant chunks", source, (constant, dense, product))
    with Driver(network, SimulatedTransport(CONFIG), activation_cells=2048) as driver:
        assert_equals_golden(driver, [(make_random_images(rng, network, 6), Plan(network))])
