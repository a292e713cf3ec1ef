"""Graph passes that remove unused nodes and fuse small operators into layers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from axtwin.importers import float_graph as floats
from axtwin.importers.float_graph import UNLIMITED, Floats, Node
from axtwin.importers.values import QuantisedConstant, TrackedConstant
from axtwin.network.layers import squeeze_shape
from axtwin.network.movement import compute_gather_indices

# An expression evaluates a shared operand once per use, so its cost can grow exponentially with depth.
_MAX_OPERATIONS = 100


class Expression(NamedTuple):
    tensor: int
    function: Callable[[Floats], Floats] = np.asarray  # of the values of `tensor`
    operation_count: int = 0


def simplify_nodes(nodes: list[Node], output: int) -> list[Node]:
    """Return the fused nodes that `output` depends on, with `output` last."""
    composed = _compose_expressions(_fold_nodes(_prune_nodes(nodes, output)))
    return _prune_nodes(composed, len(composed) - 1)


def count_consumers(nodes: list[Node]) -> Counter[int]:
    return Counter(source for node in nodes for source in node.inputs)


def find_dependencies(nodes: Sequence[Any], output: int) -> list[int]:
    """Return 0, `output` and the indices that it depends on, in order. Each node lists its `inputs`."""
    required = {0, output}
    for index in range(output, 0, -1):
        if index in required:
            required.update(nodes[index].inputs)
    return sorted(required)


def _prune_nodes(nodes: list[Node], output: int) -> list[Node]:
    new_indices = {tensor: index for index, tensor in enumerate(find_dependencies(nodes, output))}
    return [
        replace(nodes[old_index], inputs=tuple(new_indices[source] for source in nodes[old_index].inputs))
        for old_index in new_indices
    ]


def _fold_nodes(nodes: list[Node]) -> list[Node]:
    """Fold batch norms, biases, clamps and declared scales into a producer with no other consumer."""
    consumer_counts = count_consumers(nodes)
    folded = [nodes[0]]
    new_indices = [0]
    for node in nodes[1:]:
        is_only_consumer = len(node.inputs) == 1 and consumer_counts[node.inputs[0]] == 1
        node.inputs = tuple(new_indices[source] for source in node.inputs)
        if is_only_consumer and _try_fold(node, producer=folded[node.inputs[0]]):
            new_indices.append(node.inputs[0])
        else:
            new_indices.append(len(folded))
            folded.append(node)
    return folded


def _try_fold(node: Node, producer: Node) -> bool:
    is_input = type(producer) is Node
    if is_input and isinstance(node, floats.RearrangeNode) and _only_renames_axes(node, producer):
        producer.shape = node.shape
        return True
    if not isinstance(node, floats.AffineNode):
        return False
    if node.declared is not None:
        producer.declared = producer.declared or node.declared
        return producer.declared == node.declared
    if node.limits != UNLIMITED:
        # A clamp is guaranteed to commute with rounding only if its finite limits are zero.
        commutes = producer.declared is None or all(limit == 0 or math.isinf(limit) for limit in node.limits)
        if is_input or not producer.can_clamp or not commutes:
            return False
        low, high = np.clip(producer.limits, *node.limits).tolist()
        producer.limits = (low, high)
        return True
    if (
        not isinstance(producer, floats.ConvolutionNode)
        or producer.limits != UNLIMITED
        or producer.declared is not None
    ):
        return node.is_identity
    if isinstance(producer.weights, TrackedConstant) or producer.tracked_bias is not None:
        return node.is_identity
    scale = node.scale[:, None, None, None]
    if not isinstance(producer.weights, QuantisedConstant):
        producer.weights = producer.weights * scale
    elif (scale > 0).all():
        producer.weights = replace(producer.weights, scale=producer.weights.scale * scale)
    else:
        return False
    producer.bias = producer.bias * node.scale + node.offset
    return True


def _only_renames_axes(node: floats.RearrangeNode, source: Node) -> bool:
    """Return whether loading `source`'s data directly into `node.shape` gives the order of `node`."""
    indices = np.arange(math.prod(source.shape))
    (rows, columns, channels) = source.shape
    if rows != columns and channels == 1 and node.shape == (1, columns, rows):  # a channels-first signal
        indices = indices.reshape(rows, columns).T.ravel()
    elif squeeze_shape(node.shape) != squeeze_shape(source.shape) and (rows, columns, node.shape[2]) != (
        1,
        1,
        1,
    ):
        return False
    return np.array_equal(compute_gather_indices(node.offsets).ravel(), indices)


def _compose_expressions(nodes: list[Node]) -> list[Node]:
    """Replace each pointwise expression of one tensor, such as `x * sigmoid(x)`, with one `MapNode`.

    A tensor with a declared scale remains a separate layer, unless it is one of several table operands.
    """
    result: list[Node] = []
    local_expressions: list[Expression] = []
    full_expressions: list[Expression] = []
    for tensor, node in enumerate(nodes):
        identity = Expression(tensor)
        local, full = (
            _build_expression(node, expressions) for expressions in (local_expressions, full_expressions)
        )
        local_expressions.append(local if local and node.declared is None else identity)
        full_expressions.append(full or identity)
        expression = local or (full if isinstance(node, floats.MapNode) else None)
        if expression and (isinstance(node, floats.MapNode) or set(node.inputs) != {expression.tensor}):
            node = floats.MapNode(
                name=node.name,
                inputs=(expression.tensor,),
                shape=node.shape,
                declared=node.declared,
                function=expression.function,
            )
        result.append(node)
    return result


def _build_expression(node: Node, expressions: list[Expression]) -> Expression | None:
    operands = [expressions[source] for source in node.inputs]
    if (
        not isinstance(node, floats.MapNode | floats.AffineNode | floats.BinaryNode)
        or len({operand.tensor for operand in operands}) > 1
    ):
        return None
    if (operation_count := 1 + sum(operand.operation_count for operand in operands)) > _MAX_OPERATIONS:
        return None

    def evaluate_expression(values: Floats) -> Floats:
        declared = node.declared
        result = node(*(operand.function(values) for operand in operands))
        return declared.dequantise(declared.quantise(np.nan_to_num(result))) if declared else result

    return Expression(operands[0].tensor, evaluate_expression, operation_count)
