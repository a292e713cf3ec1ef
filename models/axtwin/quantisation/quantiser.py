"""Conversion of float graph nodes to int8 layers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from axtwin import network as net
from axtwin.common.errors import AxtwinError
from axtwin.datasets import Dataset
from axtwin.importers import float_graph as floats
from axtwin.importers.values import QuantisedConstant, to_real
from axtwin.network import Layer, Network, Preprocessing, Rescale, Tensor
from axtwin.quantisation.calibration import calibrate_graph

_CODES = np.arange(-128, 128)


class Quantisation(NamedTuple):
    graph: floats.FloatGraph
    network: Network
    tensor_indices: list[int]  # for each node of `graph`, the tensor of `network` that holds its output
    is_calibrated: bool  # False if the model declares every scale


def quantise_graph(graph: floats.FloatGraph, data: Dataset | None, preprocessing: Preprocessing) -> Network:
    return build_quantisation(graph, data, preprocessing).network


def build_quantisation(
    graph: floats.FloatGraph, data: Dataset | None, preprocessing: Preprocessing
) -> Quantisation:
    outputs, means, is_calibrated = calibrate_graph(graph, data, preprocessing)
    builder = _LayerBuilder(outputs[0])
    tensor_indices = [0]
    for node, output in zip(graph.nodes[1:], outputs[1:], strict=True):
        if isinstance(node, floats.ConvolutionNode) and not isinstance(node.weights, QuantisedConstant):
            node = _quantise_weights(node, outputs[node.inputs[0]], means.get(node.inputs[0]))
        inputs = [tensor_indices[source] for source in node.inputs]
        tensor_indices.append(builder.add_node(node, inputs, output))
    if not any(layer.has_neurons for layer in builder.layers):
        raise AxtwinError(f"{graph.name} only rearranges its input: it has no layer that computes values")
    layers = tuple(builder.layers[: tensor_indices[-1]])
    network = Network(graph.name, outputs[0], layers, preprocessing, real_threshold=graph.threshold)
    return Quantisation(graph, network, tensor_indices, is_calibrated)


class _LayerBuilder:
    def __init__(self, source: Tensor):
        self.layers: list[Layer] = []
        self._tensors = [source]
        self._names: set[str] = set()

    def add_node(self, node: floats.Node, inputs: list[int], output: Tensor) -> int:
        """Add the layers of `node`, with a lookup table for each scale change; return the output index."""
        if isinstance(node, floats.MapNode | floats.AffineNode):
            return self._add_lookup(node, inputs[0], output)
        if not node.keeps_scale:
            return self._add_layer(node, inputs, output)
        rescale = floats.AffineNode(name=f"{node.name}/rescale", inputs=(), shape=node.shape)
        if len(inputs) > 1:
            rescaled = [self._add_lookup(rescale, source, output) for source in inputs]
            return self._add_layer(node, rescaled, output)
        unscaled = self._add_layer(node, inputs, replace(self._tensors[inputs[0]], shape=node.shape))
        return self._add_lookup(rescale, unscaled, output)

    def _add_lookup(self, node: floats.Node, source: int, output: Tensor) -> int:
        input_tensor = self._tensors[source]
        values = input_tensor.dequantise(np.repeat(_CODES[:, None], input_tensor.shape[2], axis=1))
        with np.errstate(all="ignore"):
            tables = output.quantise(np.nan_to_num(node(values))).T
        if (tables == _CODES).all() and input_tensor.is_quantised_as(output):
            return source
        tables = np.ascontiguousarray(tables[:1] if (tables == tables[0]).all() else tables)
        output = replace(output, shape=input_tensor.shape)
        return self._append_layer(net.Lookup, node.name, [source], output, tables=tables)

    def _add_layer(self, node: floats.Node, inputs: list[int], output: Tensor) -> int:
        layer_type, fields = _get_layer_spec(node, [self._tensors[source] for source in inputs], output)
        limits = tuple(output.quantise(node.limits).tolist())
        return self._append_layer(layer_type, node.name, inputs, output, limits=limits, **fields)

    def _append_layer(
        self, layer_type: type[Layer], base_name: str, inputs: list[int], output: Tensor, **fields: Any
    ) -> int:
        name = base_name
        occurrence = 1
        while name in self._names:  # a module that is called twice makes two layers
            occurrence += 1
            name = f"{base_name}#{occurrence}"
        self._names.add(name)
        self.layers.append(layer_type(name=name, inputs=tuple(inputs), output=output, **fields))
        self._tensors.append(output)
        return len(self.layers)


def _get_layer_spec(
    node: floats.Node, sources: list[Tensor], output: Tensor
) -> tuple[type[Layer], dict[str, Any]]:
    """Return the layer type and fields. Rescale factors follow LiteRT, including its float32 steps."""
    match node:
        case floats.ConvolutionNode():
            layer_type = net.Dense if node.is_dense else net.Convolution
            return layer_type, _make_convolution_fields(node, sources[0], output)
        case floats.MaxPoolNode():
            return net.MaxPool, {"window": node.window}
        case floats.AveragePoolNode():
            return net.AveragePool, {"window": node.window, "origin": node.origin}
        case floats.MeanNode():
            rescale = Rescale.for_mean(sources[0].scale / output.scale, node.divisor)
            return net.Mean, {"window": node.window, "rescale": rescale}
        case floats.BinaryNode(operation=np.multiply):
            scale = sources[0].scale * sources[1].scale / output.scale
            return net.Multiply, {"rescale": Rescale.for_double_rounding([scale])}
        case floats.BinaryNode():
            common_scale = 2 * max(source.scale for source in sources)
            return net.Add, {
                "left": Rescale.for_double_rounding([sources[0].scale / common_scale]),
                "right": Rescale.for_double_rounding([sources[1].scale / common_scale]),
                "rescale": Rescale.for_double_rounding([common_scale / (2**net.Add.headroom * output.scale)]),
                "subtracts": node.operation is np.subtract,
            }
        case floats.ConstantNode():
            return net.Constant, {"values": output.quantise(node.values)}
        case floats.ConcatenateNode():
            return net.Concatenate, {"axis": node.axis}
        case floats.RearrangeNode():
            return net.Rearrange, {"offsets": node.offsets, "fill": int(output.quantise(node.fill))}
    raise NotImplementedError(type(node))


def _quantise_weights(
    node: floats.ConvolutionNode, source: Tensor, mean_input: floats.Floats | None
) -> floats.ConvolutionNode:
    """Round the weights to int8 per output channel, and add the mean rounding error to the bias."""
    weights = to_real(node.weights)
    max_magnitudes = np.abs(weights).max(axis=(1, 2, 3)).astype(np.float64)
    # A channel of near-zero weights gets a larger scale, so that its bias fits in int32.
    weight_scales = np.maximum(max_magnitudes / 127, np.abs(node.bias) / (source.scale * 2**30))
    weight_scales = np.maximum(weight_scales, np.finfo(np.float32).tiny).astype(np.float32)
    codes = np.rint(weights / weight_scales[:, None, None, None]).astype(np.int8)
    quantised = QuantisedConstant.from_axis_scales(0, codes, weight_scales, 0)
    if mean_input is None:
        return replace(node, weights=quantised)
    biases = replace(node, weights=weights - to_real(quantised)).compute(mean_input[None])
    return replace(node, weights=quantised, bias=biases.mean(axis=(0, 1, 2), dtype=np.float64))


def _make_convolution_fields(node: floats.ConvolutionNode, source: Tensor, output: Tensor) -> dict[str, Any]:
    assert isinstance(node.weights, QuantisedConstant)
    weight_scales = node.weights.scale[:, 0, 0, 0].astype(np.float64)
    zero_points = node.weights.zero_point[:, 0, 0, 0]
    sum_scales = source.scale * weight_scales
    bias = np.rint(node.bias / np.where(sum_scales, sum_scales, 1))
    if not ((bias >= -(2**31)) & (bias < 2**31)).all():
        raise AxtwinError(f"layer {node.name!r} has a bias that overflows int32 at the model's scales")
    if node.uses_uint8_rescale:
        sum_scales = sum_scales.astype(np.float32).astype(np.float64)
    make_rescale = Rescale.for_single_rounding if node.is_dense else Rescale.for_double_rounding
    return {
        "window": node.window,
        "groups": node.groups,
        "weights": np.ascontiguousarray(node.weights.codes),
        "weight_zero_points": zero_points.copy() if zero_points.any() else None,
        "bias": bias.astype(np.int32),
        "rescale": make_rescale(sum_scales / output.scale),
    }
