"""Depthwise layers, whose windows slide through the array's columns."""

from dataclasses import replace

import numpy as np
import pytest

import axtwin
from axtwin import Config, Faults, Plan
from axtwin.compiler import Program
from axtwin.compiler.timing import list_task_runs
from axtwin.network import Add, Convolution, Mean, Network, Rescale, Tensor, Window
from axtwin.verification.random_networks import draw_int8_array, make_random_images, make_weighted_layer
from tests.support.measured_cycles import assert_cycles_predicted
from tests.support.networks import assert_equals_golden, load_external_network
from tests.support.seed import SEED

# Each stage's expansion, output channels, block count and stride.
MOBILENET_V2_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def make_depthwise_network(rng, shape, window):
    source = Tensor(shape, 1.0, 3)
    layer = make_weighted_layer(
        rng, Convolution, source, window, shape[2], shape[2], name="window", inputs=(0,)
    )
    return Network("depthwise", source, (layer,))


@pytest.mark.parametrize(
    ("options", "kernel", "max_cycles"),
    [({"array": 16}, 3, 1.5), ({"array": 16}, 5, 6), ({"lanes": 1}, 3, 3.5)],
    ids=["line buffers", "5x5", "shared DSP blocks"],
)
def test_a_tile_of_outputs_takes_far_fewer_cycles_than_its_window_has_weights(options, kernel, max_cycles):
    config = axtwin.configure(board="kv260", **options)
    window = Window((kernel, kernel), padding=(kernel // 2,) * 4)
    network = make_depthwise_network(np.random.default_rng(0), (28, 28, 256), window)
    cycles = axtwin.predict(network, config, limit=1).layers["window"]
    assert cycles <= max_cycles * network.neurons / config.array


def make_mobilenet_v2(rng):
    """Return the architecture of MobileNetV2 at 224×224. Cycles do not depend on the weights."""
    tensors = [Tensor((224, 224, 3), 1.0, 0)]
    layers = []

    def append_layer(layer):
        layers.append(replace(layer, name=f"layer{len(layers)}"))
        tensors.append(layer.output)

    def append_convolution(channels, kernel=1, stride=1, groups=1):
        window = Window((kernel, kernel), (stride, stride), padding=(kernel // 2,) * 4)
        append_layer(
            make_weighted_layer(
                rng, Convolution, tensors[-1], window, channels, groups, name="", inputs=(len(layers),)
            )
        )

    append_convolution(32, 3, 2)
    scale = Rescale.for_double_rounding([0.5])
    for expansion, channels, count, stride in MOBILENET_V2_STAGES:
        for index in range(count):
            first_tensor = len(layers)
            width = expansion * tensors[-1].shape[2]
            if expansion > 1:
                append_convolution(width)
            append_convolution(width, 3, 1 if index else stride, groups=width)
            append_convolution(channels)
            if index:
                append_layer(
                    Add(
                        name="",
                        inputs=(first_tensor, len(layers)),
                        output=tensors[-1],
                        left=scale,
                        right=scale,
                        rescale=scale,
                    )
                )
    append_convolution(1280)
    output = replace(tensors[-1], shape=(1, 1, 1280))
    append_layer(Mean(name="", inputs=(len(layers),), output=output, window=Window((7, 7)), rescale=scale))
    append_convolution(1000)
    return Network("MobileNetV2", tensors[0], tuple(layers))


def test_mobilenet_v2_is_predicted_to_reach_45_percent_utilisation_on_a_kv260():
    network = make_mobilenet_v2(np.random.default_rng(0))
    assert network.macs == 300_774_272  # the 300 million of its paper
    assert axtwin.predict(network, axtwin.configure(board="kv260"), limit=16).utilisation >= 0.45


@pytest.mark.long
@pytest.mark.parametrize("target", ["outputs", "weights"])
def test_line_buffers_equal_golden_in_strips_and_with_faults_in_split_groups(target):
    rng = np.random.default_rng(SEED)
    config = Config(9, 16, 2**15, 4, block=64, word_cells=4)
    instruction_counts = []
    for stride in np.ndindex(3, 3):
        window = Window((3, 3), (stride[0] + 1, stride[1] + 1), padding=tuple(rng.integers(0, 2, 4).tolist()))
        network = make_depthwise_network(rng, (7, 70, 11), window)
        if sum(stride) % 2:
            network = replace(
                network, layers=(replace(network.layers[0], weight_zero_points=draw_int8_array(rng, 11)),)
            )
        plan = Plan.uniform(network, "mul8s_1KVA", faults=Faults(0.1, target))
        program = Program(network, config)
        instruction_counts += [
            len(list_task_runs(program, plan, step, 1, {})) for step in program.iter_steps(3)
        ]
        with axtwin.open_backend(network, "rtl", config) as rtl:
            assert_equals_golden(rtl, [(make_random_images(rng, network, 3), plan)])
    assert max(instruction_counts) > 1


@pytest.mark.long
def test_mobilenet_reaches_50_percent_utilisation_on_a_kv260(shared):
    network, images = load_external_network(shared, "mobilenet_vww_int8.tflite")
    config = axtwin.configure(board="kv260")
    plan = Plan.uniform(network, "mul8s_1KX5")
    with axtwin.open_backend(network, "rtl", config) as rtl:
        assert_equals_golden(rtl, [(np.concatenate([images, images[:, ::-1]]), plan)])
        assert rtl.measurements()["utilisation"] >= 0.5
    assert_cycles_predicted(plan, config, 16, errors=False)
