"""Classification of a float graph's output as a logit, a probability or a log-probability."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from axtwin.common.errors import AxtwinError
from axtwin.importers import float_graph as floats
from axtwin.importers.float_graph import UNLIMITED, FloatGraph, Floats, Node
from axtwin.network.decision import LOGIT_THRESHOLD, infer_threshold

Bounds = tuple[float, float]

_MAGNITUDES = np.geomspace(1e-3, 1e3, 61)
_PROBE_VALUES = np.concatenate([-_MAGNITUDES[::-1], [0], _MAGNITUDES]).astype(np.float32)
_SIGMOID_PROBE_VALUES = np.linspace(-8, 8, 33, dtype=np.float32)


def resolve_output(graph: FloatGraph) -> FloatGraph:
    """Drop a final sigmoid that is written as an expression, or else set the threshold of a single output."""
    nodes = graph.nodes
    index = max(index for index, node in enumerate(nodes) if not isinstance(node, floats.RearrangeNode))
    if _is_sigmoid(nodes[index]) and any(not node.keeps_scale for node in nodes[1:index]):
        rearrangements = [replace(node, inputs=(node.inputs[0] - 1,)) for node in nodes[index + 1 :]]
        return replace(graph, nodes=nodes[:index] + rearrangements)
    if graph.output_count > 1:
        return graph
    threshold = infer_threshold(*_compute_output_bounds(nodes))
    final = nodes[index]
    if threshold == LOGIT_THRESHOLD and isinstance(final, floats.MapNode):
        values = _evaluate_pointwise(final, _PROBE_VALUES)
        if np.nanmin(values) >= 0 and _evaluate_pointwise(final, np.zeros(1, np.float32)).min() > 0:
            raise AxtwinError(
                f"the single output of {graph.name} has no known decision threshold: {final.name!r} gives "
                "neither a logit nor a probability. Remove it from the model"
            )
    return replace(graph, threshold=threshold)


def _evaluate_pointwise(node: Node, values: Floats) -> Floats:
    """Return a pointwise node's output as [value, channel]."""
    with np.errstate(all="ignore"):
        return node(np.repeat(values[:, None], node.shape[2], axis=1))


def _is_sigmoid(node: Node) -> bool:
    """Return whether `node` is a float sigmoid or log-sigmoid."""
    if not isinstance(node, floats.MapNode) or len(node.inputs) > 1 or node.declared is not None:
        return False
    actual = _evaluate_pointwise(node, _SIGMOID_PROBE_VALUES)
    sigmoid = 1 / (1 + np.exp(-_SIGMOID_PROBE_VALUES[:, None]))
    return any(np.allclose(actual, expected, atol=1e-4) for expected in (sigmoid, np.log(sigmoid)))


def _compute_output_bounds(nodes: list[Node]) -> Bounds:
    """Return bounds that hold for any input and any weights, by interval arithmetic."""
    bounds: list[Bounds] = []
    for node in nodes:
        low, high = np.clip(_compute_bounds(node, [bounds[source] for source in node.inputs]), *node.limits)
        bounds.append((float(low), float(high)))
    return bounds[-1]


def _compute_bounds(node: Node, sources: list[Bounds]) -> Bounds:
    if isinstance(node, floats.ConstantNode):
        values = node.values
    elif node.keeps_scale:
        values = np.array(sources)
    elif isinstance(node, floats.MeanNode):
        values = np.array(sources) * node.window.cell_count / node.divisor
    elif isinstance(node, floats.BinaryNode):
        with np.errstate(invalid="ignore"):
            values = node.operation.outer(*sources)
    elif isinstance(node, floats.MapNode | floats.AffineNode) and len(sources) == 1:
        values = _evaluate_pointwise(node, np.clip(_PROBE_VALUES, *sources[0]))
    else:
        return UNLIMITED
    return float(np.nanmin(values, initial=math.inf)), float(np.nanmax(values, initial=-math.inf))
