"""The fault graph of a float ONNX or TFLite model. Parameters keep the file's shapes and element order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from axtwin.common.errors import AxtwinError
from axtwin.faults.graph.convolution import FloatConvolutionStep
from axtwin.faults.graph.float_steps import (
    ChannelwiseStep,
    FlattenStep,
    GlobalMeanStep,
    TorchCallStep,
    create_batch_norm_step,
)
from axtwin.faults.graph.fusion import fuse_epilogues
from axtwin.faults.graph.steps import (
    ConstantStep,
    FaultGraph,
    GraphStep,
    ReorderStep,
    flatten_channels_last,
    to_channels_first,
)
from axtwin.faults.models.parameters import StoredParameter
from axtwin.importers import float_graph as nodes
from axtwin.importers.values import Constant, SourceTensor, TrackedConstant, rearrange_value, to_real
from axtwin.network import Window
from axtwin.network.layers import Shape
from axtwin.network.movement import compute_gather_indices

_OPERATIONS: dict[Any, Any] = {np.add: torch.add, np.subtract: torch.sub, np.multiply: torch.mul}


def build_file_graph(graph: nodes.FloatGraph, signature: bytes, device: str) -> FaultGraph:
    owners: dict[SourceTensor, tuple[str, str]] = {}  # the layer and role of each stored tensor's first use
    for node in graph.nodes:
        for role, tensor in _get_node_tensors(node).items():
            # A fault in a tensor that the importer also read as plain numbers would miss those uses.
            if isinstance(tensor, TrackedConstant) and not tensor.origin.was_read:
                owners.setdefault(tensor.origin, (node.name, role))
    if untracked := [
        node.name
        for node in graph.nodes
        if isinstance(node, nodes.ConvolutionNode) and getattr(node.weights, "origin", None) not in owners
    ]:
        raise AxtwinError(
            f"{graph.name} has no float32 or int8 weights to inject faults into in {', '.join(untracked)}: "
            "the file stores them in another type, or another operator also reads them. Pass `calibrate` to "
            "quantise it to int8"
        )
    parameters = [
        StoredParameter(origin.name or ".".join(owner), *owner, np.array(origin.values, order="C"))
        for origin, owner in owners.items()
    ]
    builder = _StepBuilder(list(owners), device)
    node_steps = [0]
    for node in graph.nodes[1:]:
        inputs = tuple(node_steps[source] for source in node.inputs)
        step_index = builder.add_node(node, inputs, [graph.nodes[source].shape for source in node.inputs])
        node_steps.append(builder.add_clamp(node, step_index))
    inputs = (node_steps[-1],)
    if math.prod(graph.nodes[-1].shape[:2]) > 1:
        builder.add_step(TorchCallStep(name="output", inputs=inputs, function=flatten_channels_last))
    else:
        builder.add_step(FlattenStep(name="output", inputs=inputs))
    return FaultGraph(fuse_epilogues(builder.steps), parameters, signature, threshold=graph.threshold)


def _get_node_tensors(node: nodes.Node) -> dict[str, Constant]:
    """Return the node's constants by role, in torch's layout."""
    if isinstance(node, nodes.ConvolutionNode):
        weights = rearrange_value(node.weights, lambda values: values.transpose(0, 3, 1, 2))
        return {"weight": weights, "bias": node.tracked_bias or node.bias}
    return node.tensors if isinstance(node, nodes.TrackedAffineNode) else {}


class _StepBuilder:
    """Each `add_` method returns the index of the step that produces its result."""

    def __init__(self, origins: list[SourceTensor], device: str):
        self._device = device
        self.steps: list[GraphStep] = [TorchCallStep(name="input", function=to_channels_first)]
        self._parameter_steps = {origin: self._add_constant(origin.values) for origin in origins}

    def add_step(self, step: GraphStep) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def _to_device(self, values: Any) -> Tensor:
        return torch.from_numpy(np.array(values, order="C")).to(self._device)

    def _add_constant(self, value: Constant) -> int:
        if isinstance(value, TrackedConstant) and value.origin in self._parameter_steps:
            inputs = (self._parameter_steps[value.origin],)
            indices = self._to_device(value.indices)
            size = value.origin.values.size
            step = ReorderStep(name="reordered", inputs=inputs, indices=indices, stored_size=size)
            return self.add_step(step)
        values = self._to_device(to_real(value).astype(np.float32))
        return self.add_step(ConstantStep(name="constant", values=values))

    def _add_channelwise(
        self,
        name: str,
        function: Any,
        activations: Sequence[int],
        constants: Sequence[int] = (),
        is_per_channel: bool = False,
        kind: str = "",
    ) -> int:
        flags = (False,) * len(activations) + (True,) * len(constants)
        step = ChannelwiseStep(
            name=name,
            inputs=(*activations, *constants),
            function=function,
            is_constant=flags,
            is_per_channel=tuple(flag and is_per_channel for flag in flags),
            kind=kind,
        )
        return self.add_step(step)

    def add_clamp(self, node: nodes.Node, source: int) -> int:
        if node.limits == nodes.UNLIMITED:
            return source
        if node.limits == (0, math.inf):
            return self._add_channelwise(f"{node.name}.relu", torch.relu, [source], kind="relu")
        return self._add_channelwise(f"{node.name}.clamp", lambda x: x.clamp(*node.limits), [source])

    def add_node(self, node: nodes.Node, inputs: tuple[int, ...], shapes: list[Shape]) -> int:
        name = node.name
        constants = tuple(map(self._add_constant, _get_node_tensors(node).values()))
        match node:
            case nodes.ConvolutionNode():
                macs = math.prod((*node.shape, *node.weights.shape[1:]))
                step = FloatConvolutionStep(
                    name=name, inputs=inputs + constants, macs=macs, window=node.window, groups=node.groups
                )
                return self.add_step(step)
            case nodes.TrackedAffineNode() if node.epsilon is not None:
                return self.add_step(create_batch_norm_step(name, inputs + constants, node.epsilon))
            case nodes.TrackedAffineNode():
                function = torch.add if "bias" in node.tensors else torch.mul
                return self._add_channelwise(name, function, inputs, constants, is_per_channel=True)
            case nodes.AffineNode() if node.is_identity:
                return inputs[0]
            case nodes.AffineNode():
                terms = [self._add_constant(node.scale), self._add_constant(node.offset)]
                return self._add_channelwise(name, lambda x, scale, offset: x * scale + offset, inputs, terms)
            case nodes.MaxPoolNode():
                return self._add_channelwise(name, partial(_apply_max_pool, node.window), inputs)
            case nodes.MeanNode() if (
                node.window == Window(shapes[0][:2]) and node.divisor == node.window.cell_count
            ):
                return self.add_step(GlobalMeanStep(name=name, inputs=inputs, rank=4))
            case nodes.BinaryNode() if shapes[0] == shapes[1]:
                kind = "add" if node.operation is np.add else ""
                return self._add_channelwise(name, _OPERATIONS[node.operation], inputs, kind=kind)
        function = self._create_function(node)
        return self.add_step(TorchCallStep(name=name, inputs=inputs or (0,), function=function))

    def _create_function(self, node: nodes.Node) -> Any:
        match node:
            case nodes.BinaryNode():
                return _OPERATIONS[node.operation]
            case nodes.ConcatenateNode():
                return lambda *parts: torch.cat(parts, (2, 3, 1)[node.axis])
            case nodes.RearrangeNode():
                indices = self._to_device(compute_gather_indices(node.offsets))
                return lambda values: to_channels_first(
                    functional.pad(flatten_channels_last(values), (0, 1), value=node.fill)[:, indices]
                )

        def compute_in_numpy(*sources: Tensor) -> Tensor:
            with np.errstate(all="ignore"):
                output = node.compute(*(source.permute(0, 2, 3, 1).cpu().numpy() for source in sources))
            return to_channels_first(self._to_device(np.broadcast_to(output, (len(sources[0]), *node.shape))))

        return compute_in_numpy


def _apply_max_pool(window: Window, values: Tensor) -> Tensor:
    if any(window.padding):
        values = functional.pad(values, (*window.padding[2:], *window.padding[:2]), value=-math.inf)
    return functional.max_pool2d(values, window.size, window.stride, 0, window.dilation)
