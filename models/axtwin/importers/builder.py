"""Construction of a `FloatGraph` from a framework's operators, in any axis order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from axtwin.common.errors import AxtwinError
from axtwin.importers import float_graph as graph
from axtwin.importers.layout import TensorLayout, to_image_shape
from axtwin.importers.simplification import simplify_nodes
from axtwin.importers.values import (
    Array,
    QuantisedConstant,
    TrackedConstant,
    UnsupportedError,
    Value,
    View,
    check_size,
    make_quantised_tensor,
    move_axis,
    rearrange_value,
    reshape_value,
    to_real,
)
from axtwin.importers.windows import absorb_padding, apply_ceil_mode
from axtwin.network import Tensor, Window
from axtwin.network.movement import PADDING

_MINUS_INFINITY = -1e30  # a fill at or below this; exporters write the lowest finite float for −inf


class GraphBuilder:
    """Adds nodes to a graph. Methods with a window or weights take and return channels-last views."""

    def __init__(self, input_shape: Sequence[int], channels_first: bool):
        self._layout = TensorLayout(input_shape, channels_first)
        self._declarations: dict[tuple[int, Tensor], int] = {}
        self._roots: dict[int, int] = {}  # tensor -> the tensor that it is a pointwise function of
        self.input = self._layout.input

    def build_graph(self, name: str, output: View) -> graph.FloatGraph:
        is_in_order = self._layout.is_in_order(output)
        output_index = output.tensor if is_in_order else self._layout.ensure_tensor(reshape_value(output, -1))
        return graph.FloatGraph(name, simplify_nodes(self._layout.nodes, output_index))

    def add_convolution(
        self,
        name: str,
        source: View,
        weights: Value,
        bias: Value | None,
        window: Window,
        groups: int,
        **fields: Any,
    ) -> View:
        """Add a convolution. `weights` is [output, (row,) column, input within the group]."""
        output_count = weights.shape[0]
        input_count = weights.shape[-1]
        if source.shape[-1] != input_count * groups:
            raise ValueError(f"expected {input_count * groups} input channels, got {source.shape[-1]}")
        fields |= _make_weight_fields(reshape_value(weights, output_count, *window.size, input_count), bias)
        fields["groups"] = groups
        return self._add_windowed(
            graph.ConvolutionNode, name, source, window, source.fill == 0, output_count, **fields
        )

    def add_dense(self, name: str, source: View, weights: Value, bias: Value | None, **fields: Any) -> View:
        """Add a dense layer. `weights` is [output, input]."""
        output_count, input_count = weights.shape
        if source.shape[-1] != input_count:
            raise ValueError(f"expected {input_count} input features, got {source.shape[-1]}")
        if source.indices.size == input_count and self._layout.is_permutation(source):
            # Permute the weights to the tensor's order, so that flattening needs no node.
            order = np.argsort(source.indices, axis=None)
            stored_shape = self._layout.get_shape(source)
            weights = rearrange_value(weights, lambda values: values[:, order].reshape(-1, *stored_shape))
            tensor = source.tensor
            window = Window(stored_shape[:2])
            output_size = (1, 1)
        else:
            weights = reshape_value(weights, output_count, 1, 1, input_count)
            tensor = self._layout.ensure_tensor(source)
            window = Window((1, 1))
            output_size = to_image_shape(source.shape)[:2]
        fields |= _make_weight_fields(weights, bias) | {"window": window, "is_dense": True}
        result = self._layout.add_node(
            graph.ConvolutionNode, name, [tensor], (*output_size, output_count), **fields
        )
        return reshape_value(result, *source.shape[:-1], output_count)

    def add_matmul(self, name: str, left: Value, right: Value) -> View:
        if not isinstance(left, View):
            swapped = self.add_matmul(name, move_axis(right, -1, -2), move_axis(left, -1, -2))
            return move_axis(swapped, -1, -2)
        if isinstance(right, View) or len(right.shape) < 2 or math.prod(right.shape[:-2]) > 1:
            raise UnsupportedError("other than activations times one constant weight matrix")
        return self.add_dense(name, left, move_axis(reshape_value(right, *right.shape[-2:]), 0, 1), None)

    def add_max_pool(self, name: str, source: View, window: Window, ceil_mode: bool = False) -> View:
        window = apply_ceil_mode(window, source) if ceil_mode else window
        return self._add_windowed(graph.MaxPoolNode, name, source, window, source.fill <= _MINUS_INFINITY)

    def add_average_pool(
        self, name: str, source: View, window: Window, ceil_mode: bool = False, count_padding: bool = False
    ) -> View:
        """Add an average pool. It has its own output scale only if all windows have the same divisor."""
        extended = apply_ceil_mode(window, source) if ceil_mode else window
        if extended == window and (count_padding or not any(window.padding)):
            return self.add_window_sum(name, source, window, window.cell_count)
        if count_padding and any(window.padding):
            padding = [(0, 0), *np.reshape(window.padding, (2, 2))[4 - len(source.shape) :].tolist(), (0, 0)]
            check_size(np.sum(padding, axis=1) + source.shape)
            source = self.set_fill(source, 0)
            source = replace(source, indices=np.pad(source.indices, padding, constant_values=PADDING))
            top, bottom, left, right = np.subtract(extended.padding, window.padding).tolist()
            extended = replace(window, padding=(top, bottom, left, right))
        return self.add_litert_average(name, source, extended, origin=0)

    def add_window_sum(self, name: str, source: View, window: Window, divisor: int) -> View:
        return self._add_windowed(graph.MeanNode, name, source, window, source.fill == 0, divisor=divisor)

    def add_litert_average(self, name: str, source: View, window: Window, origin: int) -> View:
        """Add LiteRT's average pool, whose output has the scale of its input."""
        return self._add_windowed(graph.AveragePoolNode, name, source, window, False, origin=origin)

    def _add_windowed(
        self,
        node_type: type[graph.Node],
        name: str,
        source: View,
        window: Window,
        can_absorb_padding: bool,
        output_count: int = 0,
        **fields: Any,
    ) -> View:
        batch, *spatial_shape, channels = source.shape
        # TensorFlow expresses dilation as SPACE_TO_BATCH_ND. Interleaving the batch's rows reverses that.
        if batch > 1 and window.stride[0] > 1:
            raise UnsupportedError("with a stride, on an image that is split across the batch axis")
        image = move_axis(reshape_value(source, batch, -1, spatial_shape[-1], channels), 0, 1)
        image = reshape_value(image, *to_image_shape(image.shape))
        top, bottom, left, right = window.padding
        dilation = (window.dilation[0] * batch, window.dilation[1])
        window = replace(window, dilation=dilation, padding=(top * batch, bottom * batch, left, right))
        if can_absorb_padding:
            image, window = absorb_padding(image, window)
        window.check_extent(image.shape)
        rows, columns = window.get_output_size(*image.shape[:2])
        shape = (rows, columns, output_count or channels)
        tensor = self._layout.ensure_tensor(image)
        result = self._layout.add_node(node_type, name, [tensor], shape, window=window, **fields)
        result = move_axis(reshape_value(result, -1, batch, *shape[1:]), 1, 0)
        return result if len(spatial_shape) == 2 else reshape_value(result, batch, *shape[1:])

    def add_reduction(
        self,
        name: str,
        source: View,
        axes: Sequence[int] | None,
        keep_axes: bool,
        reduction: Literal["mean", "sum", "max"],
    ) -> View:
        rank = len(source.shape)
        reduced_axes = sorted({axis % rank for axis in axes} if axes else range(rank))
        remaining_axes = [axis for axis in range(rank) if axis not in reduced_axes]
        value_count = math.prod(source.shape[axis] for axis in reduced_axes)
        indices = source.indices.transpose(*reduced_axes, *remaining_axes)
        columns = replace(source, indices=indices.reshape(1, 1, value_count, -1))
        stored_shape = self._layout.get_shape(source)
        if stored_shape[2] == columns.shape[-1] and self._layout.is_in_order(columns):
            columns = reshape_value(columns, 1, *stored_shape)
        window = Window((columns.shape[1], columns.shape[2]))
        if reduction == "max":
            result = self.add_max_pool(name, columns, window)
        else:
            result = self.add_window_sum(name, columns, window, value_count if reduction == "mean" else 1)
        shape = [1 if axis in reduced_axes else length for axis, length in enumerate(source.shape)]
        return reshape_value(result, *(shape if keep_axes else (shape[axis] for axis in remaining_axes)))

    def add_binary(self, name: str, operation: np.ufunc, left: Value | float, right: Value | float) -> View:
        """Add `np.add`, `np.subtract` or `np.multiply` as `operation`, with broadcasting."""
        for source, factor in ((left, right), (right, left)):
            # An operation on tensor 0, the input, is preprocessing: its constant is not a fault target.
            is_parameter = isinstance(factor, TrackedConstant) and operation is not np.subtract
            if is_parameter and isinstance(source, View) and source.tensor != 0:
                role = "bias" if operation is np.add else "weight"
                if tracked := self._add_tracked_affine(name, source, {role: factor}):
                    return tracked
        operands = [
            value if isinstance(value, View | QuantisedConstant) else np.asarray(to_real(value), np.float32)
            for value in (left, right)
        ]
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        broadcast = partial(np.broadcast_to, shape=shape)
        views = [rearrange_value(value, broadcast) for value in operands if isinstance(value, View)]
        reference = next((view for view in views if self._layout.is_permutation(view)), None)
        if reference is None:
            reference = self._layout.materialise_view(views[0])
            operands[0 if isinstance(operands[0], View) else 1] = reference
        constant = next((operand for operand in operands if isinstance(operand, np.ndarray)), None)
        align = partial(self._layout.align_values, reference)
        if constant is not None and (values := align(constant)).shape[:2] == (1, 1):
            unit_scale = np.ones(1, np.float32)
            channel_values = values.ravel()
            if operation is np.multiply:
                scale = channel_values
                offset = 0 * unit_scale
            elif operation is np.add:
                scale = unit_scale
                offset = channel_values
            else:
                scale, offset = (
                    (unit_scale, -channel_values)
                    if constant is operands[1]
                    else (-unit_scale, channel_values)
                )
            return self._add_same_shape(reference, graph.AffineNode, name, scale=scale, offset=offset)
        inputs = [self._add_operand(name, operand, align) for operand in operands]
        return self._add_same_shape(reference, graph.BinaryNode, name, inputs, operation=operation)

    def add_batch_norm(
        self, name: str, source: View, weight: Any, bias: Any, mean: Value, variance: Value, epsilon: float
    ) -> View:
        """Add a batch norm whose channels are axis 1."""
        if isinstance(weight, TrackedConstant):
            tensors = {"weight": weight, "bias": bias, "running_mean": mean, "running_var": variance}
            channel_shape = (-1, *[1] * (len(source.shape) - 2))
            broadcast = {role: reshape_value(tensor, *channel_shape) for role, tensor in tensors.items()}
            materialised = self._layout.materialise_view(source, 1)
            if tracked := self._add_tracked_affine(name, materialised, broadcast, epsilon):
                return tracked
        deviation = np.sqrt(to_real(variance).astype(np.float64) + epsilon)
        scale = (1 if weight is None else to_real(weight)) / deviation
        offset = (0 if bias is None else to_real(bias)) - to_real(mean) * scale
        shape = (*scale.shape, *[1] * (len(source.shape) - 1 - scale.ndim))
        scaled = self.add_binary(name, np.multiply, source, scale.reshape(shape))
        return self.add_binary(name, np.add, scaled, offset.reshape(shape))

    def _add_tracked_affine(
        self, name: str, source: View, tensors: dict[str, Any], epsilon: float | None = None
    ) -> View | None:
        """Add a `TrackedAffineNode`, or return None unless each tensor has one value per channel."""
        if any(np.broadcast_shapes(source.shape, value.shape) != source.shape for value in tensors.values()):
            return None
        source = self._layout.materialise_view(source)
        align = partial(self._layout.align_values, source)
        aligned = {role: rearrange_value(value, align) for role, value in tensors.items()}
        if any(value.shape != (1, 1, self._layout.get_shape(source)[2]) for value in aligned.values()):
            return None
        flat = {role: reshape_value(value, -1) for role, value in aligned.items()}
        return self._add_same_shape(source, graph.TrackedAffineNode, name, tensors=flat, epsilon=epsilon)

    def add_clamp(self, name: str, source: View, low: float, high: float = math.inf) -> View:
        source = self._layout.materialise_view(source)
        return self._add_same_shape(source, graph.AffineNode, name, limits=(low, high))

    def add_pointwise(self, name: str, function: Callable[..., Array], *operands: Value) -> View:
        """Add a lookup table for `function`, which takes `operands` with their channels last.

        All activation operands must be functions of one tensor. Constants may vary by channel only.
        """
        first, *other_views = (operand for operand in operands if isinstance(operand, View))
        roots = {self._get_root(view.tensor) for view in (first, *other_views)}
        if len(roots) > 1 or not all(np.array_equal(view.indices, first.indices) for view in other_views):
            raise UnsupportedError("of two activations")
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        source = rearrange_value(first, lambda indices: np.broadcast_to(indices, shape))
        if other_views and not self._layout.is_permutation(source):
            raise UnsupportedError("of two slices")
        source = self._layout.materialise_view(source)
        constants = [
            None if isinstance(value, View) else self._layout.align_values(source, to_real(value))
            for value in operands
        ]
        if any(constant is not None and constant.shape[:2] != (1, 1) for constant in constants):
            raise UnsupportedError("with a parameter that varies over rows or columns")

        def apply_function(*activations: Array) -> Array:
            remaining = iter(activations)
            return function(
                *(next(remaining) if constant is None else constant.ravel() for constant in constants)
            )

        inputs = [source.tensor, *(view.tensor for view in other_views)]
        return self._add_same_shape(source, graph.MapNode, name, inputs, function=apply_function)

    def reinterpret_scale(self, name: str, source: View, old_scale: Tensor, new_scale: Tensor) -> View:
        """Return the int8 codes of `source`, quantised with `old_scale`, as read with `new_scale`."""
        if old_scale == new_scale:
            return source
        rescaled = self.add_pointwise(name, lambda x: new_scale.dequantise(old_scale.quantise(x)), source)
        return self.declare_scale(name, rescaled, new_scale)

    def declare_scale(self, name: str, source: View, declared: Tensor) -> View:
        """Return `source` rounded to `declared`, a scale and zero point from the model file."""
        key = (source.tensor, declared)
        if key not in self._declarations:
            rounded = self._add_same_shape(source, graph.AffineNode, name, declared=declared)
            self._declarations[key] = rounded.tensor
        return replace(source, tensor=self._declarations[key])

    def add_concatenation(self, name: str, operands: Sequence[Value], axis: int) -> View:
        operands = [operand for operand in operands if math.prod(operand.shape)]
        channel_axis = self._layout.find_channel_axis(
            next(operand for operand in operands if isinstance(operand, View))
        )
        rank = len(operands[0].shape)
        axis_order = [*(index for index in range(rank) if index != channel_axis), channel_axis]
        position = axis_order.index(axis % rank)
        if len({tuple(np.delete(operand.shape, axis)) for operand in operands}) > 1:
            raise AxtwinError(
                f"inputs differ in shape outside axis {axis}: {[operand.shape for operand in operands]}"
            )
        images = [move_axis(operand, channel_axis, -1) for operand in operands]
        outer_shape = images[0].shape[:position]
        inner_shape = images[0].shape[position + 1 :]
        if len(inner_shape) < 2 or (len(inner_shape) == 2 and math.prod(outer_shape) == 1):
            node_axis = 2 - len(inner_shape)
            shapes = [to_image_shape(image.shape) for image in images]
        else:
            node_axis = 1
            shapes = [
                (math.prod(outer_shape), image.shape[position], math.prod(inner_shape)) for image in images
            ]
        inputs = [
            self._add_operand(name, reshape_value(image, *shape))
            for image, shape in zip(images, shapes, strict=True)
        ]
        output_shape = list(shapes[0])
        output_shape[node_axis] = sum(shape[node_axis] for shape in shapes)
        result = self._layout.add_node(
            graph.ConcatenateNode, name, inputs, to_image_shape(output_shape), axis=node_axis
        )
        return move_axis(reshape_value(result, *outer_shape, -1, *inner_shape), -1, channel_axis)

    def add_stack(self, name: str, operands: Sequence[Value], axis: int) -> View:
        expanded = [
            rearrange_value(operand, lambda values: np.expand_dims(values, axis)) for operand in operands
        ]
        return self.add_concatenation(name, expanded, axis)

    def set_fill(self, source: View, fill: float) -> View:
        """Return `source` with PADDING indices representing `fill`. Any other padding is materialised."""
        if source.fill != fill and (source.indices == PADDING).any():
            source = self._layout.materialise_view(source)
        return replace(source, fill=fill)

    def _add_operand(self, name: str, value: Value, arrange: Callable[[Array], Array] = np.asarray) -> int:
        if isinstance(value, View):
            return self._layout.ensure_tensor(rearrange_value(value, arrange))
        values = arrange(to_real(value)).astype(np.float32)
        declared = None
        if isinstance(value, QuantisedConstant):
            declared = make_quantised_tensor(
                np.unique(value.scale), np.unique(value.zero_point), value.codes.dtype
            )
        shape = to_image_shape(values.shape)
        return self._layout.add_node(
            graph.ConstantNode, f"{name}/constant", (), shape, values=values, declared=declared
        ).tensor

    def _add_same_shape(
        self, view: View, node_type: type[graph.Node], name: str, inputs: Sequence[int] = (), **fields: Any
    ) -> View:
        """Add a node with the shape and index order of `view`."""
        inputs = inputs or [view.tensor]
        result = self._layout.add_node(node_type, name, inputs, self._layout.get_shape(view), **fields)
        roots = set(map(self._get_root, inputs))
        if len(roots) == 1:
            self._roots[result.tensor] = roots.pop()
        return replace(view, tensor=result.tensor)

    def _get_root(self, tensor: int) -> int:
        return self._roots.get(tensor, tensor)


def _make_weight_fields(weights: Value, bias: Value | None) -> dict[str, Any]:
    """Return a `ConvolutionNode`'s parameters. Int8 weights with one scale per output stay quantised."""
    is_int8_per_output = (
        isinstance(weights, QuantisedConstant)
        and weights.codes.dtype == np.int8
        and all((values == values[:, :1, :1, :1]).all() for values in (weights.scale, weights.zero_point))
    )
    is_bias_tracked = isinstance(bias, TrackedConstant) and bias.indices.size == weights.shape[0]
    tracked_bias = reshape_value(bias, -1) if bias is not None and is_bias_tracked else None
    biases = np.broadcast_to(to_real(0.0 if bias is None or tracked_bias else bias).ravel(), weights.shape[0])
    if not is_int8_per_output and not isinstance(weights, TrackedConstant):
        weights = to_real(weights).astype(np.float32)
    return {"weights": weights, "bias": biases.astype(np.float64), "tracked_bias": tracked_bias}
