"""Selection of each tensor's scale and zero point."""

from __future__ import annotations

import logging
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.common.progress import create_progress_bar
from axtwin.datasets import Dataset
from axtwin.importers import float_graph as floats
from axtwin.importers.float_graph import FloatGraph, Floats, Node
from axtwin.importers.simplification import count_consumers
from axtwin.network import Preprocessing, Tensor
from axtwin.quantisation.ranges import RangeObserver, fit_range

MAX_IMAGES = 2000
MIN_IMAGES = 100
_MAC_BUDGET = 5 * 10**10
_VALUES_PER_BATCH = 2**18
_THRESHOLD_MARGIN = 1 / 16  # of the largest distance from the threshold
_log = logging.getLogger(__name__)


class Calibration(NamedTuple):
    tensors: list[Tensor]
    means: dict[int, Floats]  # of each convolution's input; empty unless `is_measured`
    is_measured: bool  # False if the model declares every scale


def calibrate_graph(graph: FloatGraph, data: Dataset | None, preprocessing: Preprocessing) -> Calibration:
    """Return the scales that `graph` declares, and fit the missing ones to the activations on `data`."""
    declared = _propagate_declared_scales(graph.nodes)
    missing = [node for node, tensor in zip(graph.nodes, declared, strict=True) if tensor is None]
    ranges = np.zeros((len(declared), 2))
    observers = []
    if missing and data is None:
        is_quantised = any(node.declared for node in graph.nodes)
        reason = f"has no scale for {missing[0].name!r}" if is_quantised else "is a float network"
        raise AxtwinError(f"{graph.name} {reason}: pass `calibrate`, the images to quantise it on")
    if missing and data is not None:
        observers = _observe_tensors(graph, data, preprocessing)
        ranges = _merge_shared_ranges(graph.nodes, declared, _find_best_ranges(graph, observers))
    elif data is not None:
        _log.warning("%s keeps its own scales, so the calibration data is not used", graph.name)
    tensors = [
        replace(tensor or fit_range(*bounds), shape=node.shape)
        for node, tensor, bounds in zip(graph.nodes, declared, ranges, strict=True)
    ]
    means = {tensor: observer.mean for tensor, observer in enumerate(observers) if observer.tracks_mean}
    return Calibration(tensors, means, bool(observers))


def _propagate_declared_scales(nodes: list[Node]) -> list[Tensor | None]:
    """Propagate scales in both directions through nodes that only rearrange, select or clamp values."""
    declared = [node.declared for node in nodes]
    consumer_counts = count_consumers(nodes)
    for tensor, node in reversed(list(enumerate(nodes))):
        for source in node.inputs if node.keeps_scale else ():
            if consumer_counts[source] == 1:
                declared[source] = declared[source] or declared[tensor]
    for tensor, node in enumerate(nodes):
        sources = [scale for source in node.inputs if (scale := declared[source])]
        inherits_scale = node.keeps_scale or (isinstance(node, floats.AffineNode) and node.is_identity)
        if declared[tensor] is None and inherits_scale and len(sources) == len(node.inputs):
            bounds = (source.dequantise([-128, 127]) for source in sources)
            declared[tensor] = sources[0] if len(set(sources)) == 1 else fit_range(*bounds)
        elif (
            declared[tensor] is None
            and isinstance(node, floats.ConstantNode)
            and not _inherits_consumer_scale(tensor, nodes)
        ):
            declared[tensor] = fit_range(node.values)
    return declared


def _inherits_consumer_scale(tensor: int, nodes: list[Node]) -> bool:
    return any(node.keeps_scale and tensor in node.inputs for node in nodes)


def _observe_tensors(graph: FloatGraph, data: Dataset, preprocessing: Preprocessing) -> list[RangeObserver]:
    image_count = int(np.clip(_MAC_BUDGET // max(graph.macs, 1), MIN_IMAGES, MAX_IMAGES))
    data = data.draw_sample(image_count)
    batch_size = max(1, _VALUES_PER_BATCH // max(math.prod(node.shape) for node in graph.nodes))
    convolution_inputs = {node.inputs[0] for node in graph.nodes if isinstance(node, floats.ConvolutionNode)}
    observers = [RangeObserver(tensor in convolution_inputs) for tensor in range(len(graph.nodes))]
    with create_progress_bar("calibrating", len(data)) as progress, np.errstate(all="ignore"):
        for pixels in data.iter_batches(batch_size, graph.input_shape):
            images = data.preprocess_batch(pixels, preprocessing)
            for observer, tensor in zip(observers, graph.run(images), strict=True):
                observer.observe_batch(tensor)
            progress.update(len(pixels))
    for node, observer in zip(graph.nodes, observers, strict=True):
        if not np.isfinite(observer.extremes).all():
            raise AxtwinError(f"layer {node.name!r} outputs NaN or infinity on the calibration images")
    return observers


def _find_best_ranges(graph: FloatGraph, observers: list[RangeObserver]) -> NDArray[np.float64]:
    """Return each tensor's range. The input is not clipped, nor are the logits, which would then tie."""
    nodes = graph.nodes
    ranges = np.array([observer.extremes for observer in observers])
    for tensor in range(1, len(nodes) - 1):
        consumer, *other_consumers = (node for node in nodes if tensor in node.inputs)
        is_table_input = isinstance(consumer, floats.MapNode) and not other_consumers
        with np.errstate(all="ignore"):
            ranges[tensor] = observers[tensor].find_best_range(consumer if is_table_input else np.asarray)
    if graph.output_count == 1:
        # Both classes must be representable, even if the calibration images show only one.
        margin = _THRESHOLD_MARGIN * np.abs(ranges[-1] - graph.threshold).max()
        ranges[-1, 0] = min(ranges[-1, 0], graph.threshold - margin)
        ranges[-1, 1] = max(ranges[-1, 1], graph.threshold + margin)
    return ranges


def _merge_shared_ranges(
    nodes: list[Node], declared: list[Tensor | None], ranges: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Give one range to tensors linked by pooling, rearrangement or concatenation, to avoid rescaling."""
    groups = np.arange(len(nodes))
    for tensor, node in enumerate(nodes):
        for source in node.inputs if node.keeps_scale and declared[tensor] is None else ():
            if declared[source] is None:
                groups[groups == groups[source]] = groups[tensor]
    return np.array([(ranges[groups == group].min(), ranges[groups == group].max()) for group in groups])
