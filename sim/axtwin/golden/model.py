"""The golden arithmetic applied to a whole network, as a backend."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin import network as net
from axtwin.golden import arithmetic
from axtwin.golden.arithmetic import Int8Array, subtract_zero_point
from axtwin.golden.flips import draw_flip_masks
from axtwin.network import Batch, BatchOutputs, Layer, Network, Plan, SoftwareBackend

# Bounds the memory on a small board: a batch holds all its tensors, and one layer's sums in int64.
_NEURONS_PER_BATCH = 2**21


def run_lane(
    images: Int8Array,
    plan: Plan,
    first_image: int = 0,
    repair: Callable[[Layer, Int8Array], Int8Array] | None = None,
) -> list[Int8Array]:
    """Return `images` and every layer's output. `repair(layer, output)` may replace each output."""
    tensors = [images]
    for layer in plan.network.layers:
        values = compute_layer(layer, [tensors[source] for source in layer.inputs], plan, first_image)
        clamped = arithmetic.truncate_bits(np.clip(values, *layer.limits), plan[layer].bits)
        output = np.broadcast_to(clamped, (len(images), *layer.output.shape))
        if (faults := plan[layer].faults) and not faults.targets_weights:
            masks = draw_flip_masks(faults, layer.name, first_image, len(images), layer.output.size)
            output = output ^ masks.reshape(output.shape)
        tensors.append(repair(layer, output) if repair else output)
    return tensors


def _convolve(
    layer: net.Convolution, inputs: Int8Array, zero_point: int, plan: Plan, first_image: int
) -> Any:
    multiplier = plan[layer].multiplier
    faults = plan[layer].faults
    if not (faults and faults.targets_weights):
        return arithmetic.convolve(layer, inputs, zero_point, multiplier)
    outputs = []
    channels_last = np.moveaxis(layer.weights, 0, -1)
    for image_index, image in enumerate(inputs, first_image):
        masks = draw_flip_masks(faults, layer.name, image_index, 1, layer.weights.size).reshape(
            channels_last.shape
        )
        faulty_layer = replace(layer, weights=np.moveaxis(channels_last ^ masks, -1, 0))
        outputs.append(arithmetic.convolve(faulty_layer, image[None], zero_point, multiplier))
    return np.concatenate(outputs)


def compute_layer(layer: Layer, inputs: list[Int8Array], plan: Plan, first_image: int) -> NDArray[Any]:
    """Return the output of `layer` before clamping, truncation and output faults."""
    zero_points = [source.zero_point for source in plan.network.get_input_tensors(layer)]
    match layer:
        case net.Convolution():
            return np.asarray(_convolve(layer, inputs[0], zero_points[0], plan, first_image))
        case net.MaxPool():
            return arithmetic.max_pool(layer, inputs[0])
        case net.AveragePool():
            return arithmetic.average_pool(layer, inputs[0])
        case net.Mean():
            return arithmetic.mean(layer, inputs[0], zero_points[0])
        case net.Add():
            return arithmetic.add(layer, *map(subtract_zero_point, inputs, zero_points))
        case net.Multiply():
            return arithmetic.multiply(layer, *map(subtract_zero_point, inputs, zero_points))
        case net.Lookup():
            return arithmetic.look_up(layer, inputs[0])
        case net.Movement():
            return layer.move_values(*inputs)
    raise NotImplementedError(layer.kind)


class GoldenBackend(SoftwareBackend):
    """The reference backend, in plain NumPy.

    Parameters
    ----------
    network : Network
        The int8 network to run.
    """

    def __init__(self, network: Network):
        super().__init__(network)
        self.batch_size = max(1, _NEURONS_PER_BATCH // max(network.neurons, 1))

    def _run_lane(self, image: Int8Array, plan: Plan, image_index: int) -> list[Int8Array]:
        return run_lane(image, plan, image_index)

    def _run_batch(self, batch: Batch) -> BatchOutputs:
        image_count = len(batch.images)
        protected = batch.protected or {}
        golden = run_lane(batch.images, Plan(self.network)) if batch.needs_golden else []

        def restore_protected(layer: Layer, output: Int8Array) -> Int8Array:
            is_protected = np.zeros(layer.output.shape, bool)
            is_protected.flat[protected.get(layer.name, [])] = True
            return np.where(is_protected, golden[self.network.layers.index(layer) + 1], output)

        shadow = run_lane(
            batch.images, batch.plan, batch.start_index, restore_protected if protected else None
        )
        if batch.errors is None:
            return BatchOutputs(shadow[-1].reshape(image_count, -1), None)
        for tensor, layer in enumerate(self.network.layers, 1):
            if layer.has_neurons:
                batch.errors[layer.name].accumulate(
                    image_count, *arithmetic.compare_lanes(golden[tensor], shadow[tensor])
                )
        return BatchOutputs(shadow[-1].reshape(image_count, -1), golden[-1].reshape(image_count, -1))
