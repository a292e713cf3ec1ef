"""Seeded random networks, plans and images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from axtwin.multipliers import MULTIPLIERS, Multiplier
from axtwin.multipliers.multiplier import BYTE_VALUES
from axtwin.network import (
    Arithmetic,
    AveragePool,
    Convolution,
    Dense,
    Faults,
    MaxPool,
    Network,
    Plan,
    Rescale,
    Tensor,
    Window,
)

KINDS = ("convolution", "convolution", "grouped", "depthwise", "max pool", "average pool", "dense")


def draw_int8_array(rng: Generator, *shape: int) -> NDArray[np.int8]:
    return rng.integers(-128, 128, shape, dtype=np.int8)


def draw_integer(rng: Generator, low: int, high: int) -> int:
    return int(rng.integers(low, high + 1))


def make_random_images(rng: Generator, network: Network, count: int) -> NDArray[np.int8]:
    return draw_int8_array(rng, count, *network.input.shape)


def make_random_window(rng: Generator, shape: tuple[int, ...], padded: bool = True) -> Window:
    while True:
        size, stride, dilation = [
            (draw_integer(rng, 1, maximum), draw_integer(rng, 1, maximum)) for maximum in (3, 2, 2)
        ]
        top, bottom, left, right = (draw_integer(rng, 0, 2 if padded else 0) for _ in range(4))
        window = Window(size, stride, dilation, (top, bottom, left, right))
        if min(window.get_output_size(*shape[:2])) >= 1:
            return window


def make_weighted_layer(
    rng: Generator,
    layer_type: type[Convolution],
    source: Tensor,
    window: Window,
    output_channels: int,
    groups: int = 1,
    **fields: Any,
) -> Convolution:
    weights = draw_int8_array(rng, output_channels, *window.size, source.shape[2] // groups)
    # These scales keep most outputs unsaturated, so that a wrong sum changes them.
    sum_scale = 6000 * np.sqrt(weights[0].size)
    scales = rng.uniform(15, 70, output_channels) / sum_scale
    return layer_type(
        output=Tensor(
            (*window.get_output_size(*source.shape[:2]), output_channels), 1.0, draw_integer(rng, -40, 40)
        ),
        window=window,
        groups=groups,
        weights=weights,
        bias=rng.normal(0, sum_scale / 2, output_channels).astype(np.int32),
        rescale=Rescale.for_single_rounding(scales)
        if layer_type is Dense
        else Rescale.for_double_rounding(scales),
        **fields,
    )


def make_random_layer(rng: Generator, kind: str, index: int, source: Tensor, max_channels: int) -> Any:
    limits = (draw_integer(rng, -128, -20), draw_integer(rng, 60, 127)) if rng.random() < 0.5 else (-128, 127)
    fields: dict[str, Any] = {"name": f"layer{index}", "inputs": (index,), "limits": limits}
    channels = source.shape[2]
    output_channels = draw_integer(rng, 1, max_channels)
    window = make_random_window(rng, source.shape, padded=kind != "average pool")
    if kind == "dense":
        return make_weighted_layer(rng, Dense, source, Window(source.shape[:2]), output_channels, **fields)
    if kind == "convolution":
        return make_weighted_layer(rng, Convolution, source, window, output_channels, **fields)
    if kind == "depthwise":
        return make_weighted_layer(rng, Convolution, source, window, channels, channels, **fields)
    if kind == "grouped":
        groups = next((count for count in (2, 3) if channels % count == 0), 1)
        return make_weighted_layer(
            rng, Convolution, source, window, groups * draw_integer(rng, 1, 5), groups, **fields
        )
    output = Tensor((*window.get_output_size(*source.shape[:2]), channels), source.scale, source.zero_point)
    return (MaxPool if kind == "max pool" else AveragePool)(output=output, window=window, **fields)


def draw_input_tensor(rng: Generator, max_size: int, max_channels: int) -> Tensor:
    shape = (
        draw_integer(rng, 2, max_size),
        draw_integer(rng, 2, max_size),
        draw_integer(rng, 1, max_channels),
    )
    return Tensor(shape, 1.0, draw_integer(rng, -60, 60))


def make_random_network(
    rng: Generator,
    max_size: int = 9,
    max_channels: int = 20,
    depth: int = 4,
    kinds: Sequence[str] | None = None,
) -> Network:
    tensors = [draw_input_tensor(rng, max_size, max_channels)]
    layers = []
    kinds = kinds or ["convolution", *rng.choice(KINDS, draw_integer(rng, 0, depth - 1))]
    for index, kind in enumerate(kinds):
        layers.append(make_random_layer(rng, kind, index, tensors[-1], max_channels))
        tensors.append(layers[-1].output)
    return Network("random", tensors[0], tuple(layers))


def make_noisy_multiplier(rng: Generator, operands: Any) -> Multiplier:
    """Return the exact product plus noise, which no mask can express."""
    values = BYTE_VALUES if operands == "signed" else np.arange(256)
    products = np.outer(values, values) + rng.integers(-300, 300, (256, 256))
    return Multiplier("noisy", products.astype("<u2").tobytes(), operands)


def make_random_multiplier(rng: Generator) -> Multiplier:
    multiplier = MULTIPLIERS[str(rng.choice(list(MULTIPLIERS)))]
    if rng.random() < 0.3:
        multiplier = multiplier.swapped()
    return multiplier.with_suppression(
        draw_integer(rng, 0, 0xFFFF) & draw_integer(rng, 0, 0xFFFF) if rng.random() < 0.5 else 0
    )


def make_random_faults(rng: Generator) -> Faults | None:
    """Return random `Faults` with probability 0.5, and otherwise None."""
    bits = range(8) if rng.random() < 0.5 else rng.choice(8, draw_integer(rng, 1, 7), replace=False)
    rate = float(rng.choice([0.01, 0.1, 0.5]))
    target = str(rng.choice(["outputs", "weights"]))
    return (
        Faults(rate, target, bits, draw_integer(rng, 0, 99), draw_integer(rng, 0, 9))
        if rng.random() < 0.5
        else None
    )


def make_random_plan(rng: Generator, network: Network) -> Plan:
    layers = [layer.name for layer in network.weighted_layers]
    selected_layers = [name for name in layers if rng.random() < 0.5] or layers[:1]
    return Plan(
        network,
        {
            name: Arithmetic(
                make_random_multiplier(rng), min(8, draw_integer(rng, 1, 20)), make_random_faults(rng)
            )
            for name in selected_layers
        },
    )


def make_random_jobs(
    rng: Generator, network: Network, batch_count: int = 3, max_images: int = 5, plan_count: int = 2
) -> list[tuple[NDArray[np.int8], Plan]]:
    """Return (images, plan) pairs that cycle through `plan_count` plans."""
    choices = [make_random_plan(rng, network) for _ in range(plan_count)]
    return [
        (make_random_images(rng, network, draw_integer(rng, 1, max_images)), choices[index % plan_count])
        for index in range(batch_count)
    ]


def make_rescale_edge_cases(
    rng: Generator, count: int, rounds_twice: bool
) -> tuple[NDArray[np.int64], Rescale]:
    """Return sums and their rescales, covering all shifts, rounding ties, near ties and the extremes."""
    shift = rng.integers(1, 63, count)
    multiplier = np.where(rng.random(count) < 0.5, 2**30, rng.integers(2**30, 2**31, count))
    multiplier[:4] = 0, 1, 2**31 - 1, 2**31 - 1
    results = (rng.integers(-300, 300, count) + 0.5) * 2.0 ** rng.choice([0, 0, 0, 0, 3, 9, 20], count)
    sums = np.rint(results * 2.0**shift / np.maximum(multiplier, 1)) + rng.choice([-1, 0, 0, 1], count)
    sums = np.clip(sums, -(2**31), 2**31 - 1).astype(np.int64)
    sums[2:4] = -(2**31), 2**31 - 1
    return sums, Rescale(multiplier.astype(np.int32), shift.astype(np.uint8), rounds_twice)
