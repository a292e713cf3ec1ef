"""The golden model against independent references: LiteRT's reference kernels, torch and exact fractions."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch

from axtwin.golden import run_lane
from axtwin.golden.arithmetic import compare_lanes, rescale
from axtwin.multipliers import MULTIPLIERS
from axtwin.network import AveragePool, Convolution, Dense, MaxPool, Network, Plan, Rescale, Tensor, Window
from axtwin.verification.random_networks import (
    draw_int8_array,
    draw_integer,
    make_random_multiplier,
    make_random_network,
    make_random_window,
    make_rescale_edge_cases,
)
from tests.support.litert_reference import make_dense_options, make_window_options, run_operator
from tests.support.networks import make_dense_network


def run_golden_layer(layer, source, images, multiplier="exact"):
    network = Network("one", source, (layer,))
    return run_lane(images, Plan.uniform(network, multiplier))[-1]


def make_litert_window(rng, shape, dilated=True):
    """Return a window that LiteRT supports: unpadded, or padded to an output size of ceil(size / stride)."""
    window = make_random_window(rng, shape, padded=False)
    window = window if dilated else replace(window, dilation=(1, 1))
    if rng.random() < 0.4:
        return window
    padding = []
    for length, size, stride, dilation in zip(
        shape[:2], window.size, window.stride, window.dilation, strict=True
    ):
        total = max(0, (math.ceil(length / stride) - 1) * stride + (size - 1) * dilation + 1 - length)
        padding += [total // 2, total - total // 2]
    return replace(window, padding=tuple(padding))


def draw_scales(rng, count, style):
    """Return random scales. Powers of two and small integer ratios put many sums on a rounding tie."""
    choices = {
        "any": rng.uniform(0.3, 3, count),
        "powers": 2.0 ** rng.integers(-2, 3, count),
        "thirds": rng.choice([1, 3, 6, 7], count),
    }
    return choices[style].astype(np.float32).astype(np.float64)


@pytest.mark.parametrize("style", ["any", "powers", "thirds"])
@pytest.mark.parametrize("operator", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
@pytest.mark.slow
def test_weighted_layers_equal_litert(operator, style):
    unsaturated = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        channels = draw_integer(rng, 1, 6)
        input_scale, output_scale = draw_scales(rng, 2, style)
        source = Tensor(
            (draw_integer(rng, 1, 7), draw_integer(rng, 1, 7), channels),
            input_scale,
            draw_integer(rng, -128, 127),
        )
        is_dense = operator == "FULLY_CONNECTED"
        is_depthwise = operator == "DEPTHWISE_CONV_2D"
        window = Window(source.shape[:2]) if is_dense else make_litert_window(rng, source.shape)
        outputs = channels if is_depthwise else draw_integer(rng, 2, 9)
        output = Tensor(
            (*window.get_output_size(*source.shape[:2]), outputs), output_scale, draw_integer(rng, -50, 50)
        )
        # Rescale factors range from over 1, with tiny weights, to 2^-36, where only a huge bias is visible.
        exponent = rng.choice([0, 3, 6, 9, 12, 23, 36])
        weights = np.maximum(
            draw_int8_array(rng, outputs, *window.size, 1 if is_depthwise else channels), -127
        ) >> max(0, 7 - exponent)
        weights = weights.astype(np.int8)
        weight_scales = draw_scales(rng, outputs, style) / 2.0**exponent
        bias = rng.integers(-1, 2, outputs) * rng.integers(0, 2 ** min(exponent + 6, 30), outputs)
        make_rescale = Rescale.for_single_rounding if is_dense else Rescale.for_double_rounding
        layer = (Dense if is_dense else Convolution)(
            name="layer", inputs=(0,), output=output, window=window, groups=channels if is_depthwise else 1,
            weights=weights, bias=bias.astype(np.int32),
            rescale=make_rescale(input_scale * weight_scales / output_scale),
        )  # fmt: skip
        images = draw_int8_array(rng, 100, *source.shape)

        litert_weights = (
            weights.reshape(outputs, -1) if is_dense else weights.swapaxes(0, 3) if is_depthwise else weights
        )
        constants = [
            (litert_weights, weight_scales, 3 * is_depthwise),
            (layer.bias, input_scale * weight_scales, 0),
        ]
        options = (
            make_dense_options()
            if is_dense
            else make_window_options("DepthwiseConv2D" if is_depthwise else "Conv2D", window)
        )
        expected = run_operator(operator, options, images, source, output, constants)
        np.testing.assert_array_equal(run_golden_layer(layer, source, images), expected, f"seed {seed}")
        unsaturated += np.mean(np.abs(expected.astype(int)) < 127)
    assert unsaturated > 15


@pytest.mark.parametrize(("operator", "kind"), [("MAX_POOL_2D", MaxPool), ("AVERAGE_POOL_2D", AveragePool)])
@pytest.mark.slow
def test_pooling_equals_litert(operator, kind):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        source = Tensor(
            (draw_integer(rng, 1, 8), draw_integer(rng, 1, 8), 3), 0.5, draw_integer(rng, -128, 127)
        )
        window = make_litert_window(rng, source.shape, dilated=False)
        window = window if kind is MaxPool else replace(window, padding=(0, 0, 0, 0))
        output = replace(source, shape=(*window.get_output_size(*source.shape[:2]), 3))
        images = draw_int8_array(rng, 30, *source.shape)
        expected = run_operator(operator, make_window_options("Pool2D", window), images, source, output)
        layer = kind(name="layer", inputs=(0,), output=output, window=window)
        np.testing.assert_array_equal(run_golden_layer(layer, source, images), expected, f"seed {seed}")


@pytest.mark.parametrize("seed", range(25))
def test_approximate_convolution_equals_sum_of_bitwise_torch_convolutions(seed):
    """This checks the operand order, the grouping, and that padding passes through the multiplier."""
    rng = np.random.default_rng(seed)
    network = make_random_network(
        rng, max_channels=12, kinds=[rng.choice(["convolution", "grouped", "depthwise", "dense"])]
    )
    (layer,) = network.layers
    source = network.input
    multiplier = replace(make_random_multiplier(rng), suppress=0)
    images = draw_int8_array(rng, 3, *source.shape)
    top, bottom, left, right = layer.window.padding
    padded = torch.nn.functional.pad(
        torch.from_numpy(images).permute(0, 3, 1, 2), (left, right, top, bottom), value=source.zero_point
    )
    weights = torch.from_numpy(layer.weights).permute(0, 3, 1, 2)
    masks = torch.from_numpy(
        np.array([[1 << bit, row] for bit, row in enumerate(multiplier.rows)], np.uint8).view(np.int8)
    )
    geometry = (layer.window.stride, 0, layer.window.dilation, layer.groups)
    sums = sum(torch.conv2d((padded & a).double(), (weights & w).double(), None, *geometry) for a, w in masks)
    sums = sums.permute(0, 2, 3, 1).long().numpy()
    sums += layer.bias - source.zero_point * layer.weights.astype(int).sum((1, 2, 3))
    expected = np.clip(rescale(sums, layer.rescale) + layer.output.zero_point, *layer.limits)
    np.testing.assert_array_equal(run_golden_layer(layer, source, images, multiplier), expected)


def compute_single_product(activation, weight, bias=0, scale=1.0, multiplier="exact"):
    network = make_dense_network([[weight]], [bias], Rescale.for_single_rounding([scale]))
    return run_lane(np.full((1, 1, 1, 1), activation, np.int8), Plan.uniform(network, multiplier))[-1].item()


def test_operand_a_is_the_activation():
    """mul8s_1KVM drops bit 0 of A only."""
    assert compute_single_product(3, 5, multiplier="mul8s_1KVM") == 2 * 5
    assert compute_single_product(3, 5, multiplier=MULTIPLIERS["mul8s_1KVM"].swapped()) == 3 * 4


def test_sums_wrap_at_32_bits():
    assert compute_single_product(1, 1, bias=2**31 - 1, scale=2**-25) == -64


def test_single_rounding_gives_the_nearest_integer():
    sums, scale = make_rescale_edge_cases(np.random.default_rng(0), 3000, rounds_twice=False)
    exact = [
        Fraction(s * m, 2**k)
        for s, m, k in zip(sums.tolist(), scale.multiplier.tolist(), scale.shift.tolist(), strict=True)
    ]
    assert rescale(sums, scale).tolist() == [
        math.floor(abs(x) + Fraction(1, 2)) * (1 if x > 0 else -1) for x in exact
    ]


@pytest.mark.parametrize("count", [1, 2, 3, 6, 49, 98, 1000, 12_544, 2**20 - 1, 2**20])
def test_division_is_exact_around_every_rounding_tie(count):
    sums = (np.arange(-256, 255)[:, None] * count // 2 + np.arange(-1, 2)).ravel()
    expected = np.sign(sums) * ((2 * np.abs(sums) + count) // (2 * count))
    np.testing.assert_array_equal(rescale(sums, Rescale.for_division(count)), expected)


def test_error_statistics_of_a_worked_example():
    golden_lane = np.int8([[0, 127], [5, -128], [5, 0]])
    shadow = np.int8([[-1, -128], [5, 127], [6, 0]])
    total, maximum, mismatches, flipped = (values.tolist() for values in compare_lanes(golden_lane, shadow))
    assert (total, maximum, mismatches, flipped) == ([2, 510], [1, 255], [2, 2], [10, 16])
