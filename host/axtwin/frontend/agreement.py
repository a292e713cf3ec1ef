"""Measuring how often a quantised network predicts the same class as its float graph."""

from __future__ import annotations

import bisect
from collections import deque
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.common.progress import create_progress_bar
from axtwin.datasets import Dataset
from axtwin.golden.exact import iterate_tensors
from axtwin.importers.float_graph import Floats
from axtwin.network import Network
from axtwin.network.decision import predict_classes
from axtwin.quantisation.quantiser import Quantisation

DEFAULT_MIN_AGREEMENT = 0.7
MIN_IMAGES = 32
MAX_IMAGES = 256
_MAC_BUDGET = 10**10
_MACS_PER_NEURON = 200  # the time that rescaling one sum takes, in MACs
_VALUES_PER_BATCH = 2**17
_DIAGNOSIS_IMAGES = 8


def measure_agreement(quantisation: Quantisation, data: Dataset, min_agreement: float) -> Network:
    """Return the network with its `float_agreement`. Raise if that is below `min_agreement`."""
    network = quantisation.network
    cost = network.macs + _MACS_PER_NEURON * network.neurons
    data = data.draw_sample(min(max(_MAC_BUDGET // cost, MIN_IMAGES), MAX_IMAGES))
    batch_size = max(1, _VALUES_PER_BATCH // max(tensor.size for tensor in network.tensors))
    matches: list[bool] = []
    mismatched_images: list[Floats] = []
    with create_progress_bar("checking int8", len(data)) as progress:
        for pixels in data.iter_batches(batch_size, network.input.shape):
            images = data.preprocess_batch(pixels, network.preprocessing)
            *_, logits = iterate_tensors(network, network.input.quantise(images))
            is_equal = network.predict(logits.reshape(len(images), -1)) == _predict(quantisation, images)
            matches += is_equal.tolist()
            mismatched_images += list(images[~is_equal][: _DIAGNOSIS_IMAGES - len(mismatched_images)])
            progress.update(len(images))
    agreement = sum(matches) / len(matches)
    network = replace(network, float_agreement=agreement, agreement_image_count=len(matches))
    if agreement < min_agreement:
        index = _find_lossy_tensor(quantisation, mismatched_images)
        location = f"layer {network.layers[index - 1].name!r}" if index else "the input"
        raise make_agreement_error(
            network,
            min_agreement,
            f"The precision is lost in {location}, whose int8 step is {network.tensors[index].scale:.3g}. "
            "Check the preprocessing and the calibration images, or import a model trained for int8. ",
        )
    return network


def make_agreement_error(network: Network, min_agreement: float, diagnosis: str = "") -> AxtwinError:
    return AxtwinError(
        f"in int8, {network.name} agrees with the float network on {network.float_agreement:.1%} of "
        f"{network.agreement_image_count:,} calibration images, below the minimum of {min_agreement:.1%}. "
        f"{diagnosis}To use it as it is, lower `min_agreement`"
    )


def _predict(quantisation: Quantisation, images: Floats, int8_node_count: int = 0) -> NDArray[np.intp]:
    """Return the float graph's classes, with its first `int8_node_count` nodes computed in int8."""
    network = quantisation.network
    graph = quantisation.graph
    int8_tensors = iterate_tensors(network, network.input.quantise(images))
    codes: list[NDArray[np.int8]] = []

    def substitute_values(node_index: int, values: Floats) -> Floats:
        if node_index < int8_node_count:
            index = quantisation.tensor_indices[node_index]
            while len(codes) <= index:
                codes.append(next(int8_tensors))
            return network.tensors[index].dequantise(codes[index])
        # A partly quantised model rounds these tensors in its own runtime too.
        declared = graph.nodes[node_index].declared
        return values if declared is None else declared.dequantise(declared.quantise(values))

    with np.errstate(all="ignore"):
        (outputs,) = deque(graph.run(images, substitute_values), maxlen=1)
    return predict_classes(outputs.reshape(len(images), -1), graph.threshold)


def _find_lossy_tensor(quantisation: Quantisation, mismatched_images: list[Floats]) -> int:
    """Bisect for the tensor up to which int8 changes half of these predictions, with the rest in float."""
    batches = [image[None] for image in mismatched_images]
    expected = [_predict(quantisation, batch) for batch in batches]

    def is_lost_after(node_index: int) -> bool:
        actual = [_predict(quantisation, batch, node_index + 1) for batch in batches]
        return bool(np.not_equal(actual, expected).mean() >= 0.5)

    node_indices = range(len(quantisation.graph.nodes) - 1)
    return quantisation.tensor_indices[bisect.bisect_left(node_indices, True, key=is_lost_after)]
