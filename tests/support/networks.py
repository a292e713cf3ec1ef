"""Edge-case networks, and comparisons of any backend with the golden model."""

from dataclasses import replace

import numpy as np

import axtwin
from axtwin.golden import GoldenBackend, run_lane
from axtwin.multipliers import Multiplier
from axtwin.network import (
    Batch,
    Dense,
    Network,
    Plan,
    Rescale,
    Tensor,
    Window,
)
from axtwin.verification.mismatches import run_jobs
from axtwin.verification.random_networks import (
    draw_int8_array,
    draw_integer,
    make_noisy_multiplier,
    make_rescale_edge_cases,
)

CIFAR_NORMALISATION = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def make_wide_range_multiplier(rng):
    """Return a multiplier whose products span more than 16 bits after the signs are applied."""
    return Multiplier("wild", rng.bytes(2 * 65536), "sign-magnitude")


def add_weight_zero_points(rng, network):
    layers = [
        replace(layer, weight_zero_points=draw_int8_array(rng, len(layer.bias)) // 8)
        if layer.macs and rng.random() < 0.5
        else layer
        for layer in network.layers
    ]
    return replace(network, layers=tuple(layers))


def assert_equals_golden(backend, jobs):
    """Compare both lanes' logits and all neuron statistics, then the logits of a shadow-only run."""
    outputs, errors = run_jobs(backend, jobs)
    expected_outputs, expected_errors = run_jobs(GoldenBackend(backend.network), jobs)
    for plan, expected_layers in expected_errors.items():
        for actual, expected in zip(errors[plan], expected_layers, strict=True):
            for field, values in vars(expected).items():
                np.testing.assert_array_equal(
                    vars(actual)[field], values, f"{field} of {actual.name} with {plan}"
                )
    for actual, expected in zip(outputs, expected_outputs, strict=True):
        np.testing.assert_array_equal(actual.golden_logits, expected.golden_logits)
        np.testing.assert_array_equal(actual.logits, expected.logits)

    images, plan = jobs[0]
    (shadow_only,) = backend.run([Batch(images, plan)])
    np.testing.assert_array_equal(shadow_only.logits, run_lane(images, plan)[-1].reshape(len(images), -1))
    assert shadow_only.golden_logits is None


def assert_tensors_equal_golden(backend, images, plan):
    network = backend.network
    actual = backend.tensors(images, plan)
    lanes = [run_lane(images, lane_plan)[1:] for lane_plan in (Plan(network), plan)]
    expected = {
        layer.name: pair for layer, *pair in zip(network.layers, *lanes, strict=True) if layer.has_neurons
    }
    assert list(actual) == list(expected)
    for name, pair in expected.items():
        np.testing.assert_array_equal(actual[name], pair, name)


def make_dense_network(weights, bias, rescale, zero_point=0):
    """Return a network of one dense layer. `weights` has axes (output, input)."""
    outputs, inputs = np.shape(weights)
    layer = Dense(
        name="only",
        inputs=(0,),
        output=Tensor((1, 1, outputs), 1.0, 0),
        window=Window((1, 1)),
        weights=np.int8(weights).reshape(outputs, 1, 1, inputs),
        bias=np.int32(bias),
        rescale=rescale,
    )
    return Network("dense", Tensor((1, 1, inputs), 1.0, zero_point), (layer,))


def make_rounding_network(rng, channels, rounds_twice):
    """Return a network whose biases are rescale edge cases, and images that offset them by -1, 0 and 1."""
    sums, rescale = make_rescale_edge_cases(rng, channels, rounds_twice)
    return make_dense_network(np.ones((channels, 1)), sums, rescale), np.int8([-1, 0, 1]).reshape(3, 1, 1, 1)


def make_overflow_network(inputs):
    """Return a network and images of only −128 and 127, with biases that make the 32-bit sums overflow."""
    weights = np.repeat([[-128], [127], [-128], [127]], inputs, axis=1)
    network = make_dense_network(
        weights, [0, 0, 2**31 - 9, 9 - 2**31], Rescale.for_single_rounding([2.0**-24] * 4), zero_point=-7
    )
    return network, np.repeat(np.int8([-128, 127]), inputs).reshape(2, 1, 1, inputs)


def draw_noisy_multiplier(rng):
    """Return a noisy multiplier with a random operand mapping, suppressed with probability 0.5."""
    multiplier = make_noisy_multiplier(rng, rng.choice(["signed", "offset", "sign-magnitude", "magnitude"]))
    return multiplier.with_suppression(draw_integer(rng, 0, 1) * 0x0210)


def load_external_network(shared, name):
    """Return the network in the external file `name`, and 8 input images for it."""
    cifar = shared / "cifar10"
    mnist = shared / "mnist"
    path = shared / "networks" / name
    source = path
    options = {}
    data = mnist if "mnist" in name or "lenet" in name else cifar
    if path.suffix == ".safetensors":
        source = path.stem
        options = {"weights": path}
    if "int8" not in name:
        options |= {"calibrate": axtwin.load_data(data).first(100)} | (
            CIFAR_NORMALISATION if "resnet20" in name else {}
        )
        options |= {"divide": 1} if "mlperf" in name else {}
    network = axtwin.load_network(source, **options)
    if "vww" in name:
        pixels = axtwin.load_data(cifar).first(8).arranged((32, 32, 3)).repeat(3, 1).repeat(3, 2)
        return network, network.quantise_input(pixels)
    return network, next(
        axtwin.load_data(shared / "kws/kws01_test.npz" if "kws" in name else data).inputs(network, 8)
    )
