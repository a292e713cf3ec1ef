"""The fault graph of an int8 network, whose steps the emulator runs with the exact multiplier."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from axtwin import network as net
from axtwin.emulator import Emulator
from axtwin.faults.graph.steps import (
    ConstantStep,
    FaultGraph,
    FunctionStep,
    GraphStep,
    flatten_channels_last,
    gather_group_inputs,
    has_kernels,
    to_channels_first,
)
from axtwin.faults.models.parameters import StoredParameter
from axtwin.network.file import encode_identity

_GPU_FILTER_MULTIPLE = 64  # the GPU kernel is compiled for each filter count, so counts are rounded up


def build_int8_graph(network: net.Network, device: str) -> FaultGraph:
    parameters = [
        StoredParameter(f"{layer.name}.{role}", layer.name, role, np.array(values, order="C"))
        for layer in network.weighted_layers
        for role, values in (("weight", layer.weights), ("bias", layer.bias))
    ]
    steps: list[GraphStep] = [FunctionStep(name="input", function=to_channels_first)]
    for parameter in parameters:
        steps.append(ConstantStep(name=parameter.name, values=torch.tensor(parameter.values, device=device)))
    parameter_steps = iter(range(1, len(steps)))
    for layer, function in zip(network.layers, _compile_layers(network, device), strict=True):
        inputs = tuple(source and source + len(parameters) for source in layer.inputs or [0])
        if not isinstance(layer, net.Convolution):
            steps.append(FunctionStep(name=layer.name, inputs=inputs, function=function))
            continue
        constant_inputs = (next(parameter_steps), next(parameter_steps))
        step = Int8ConvolutionStep(
            name=layer.name,
            inputs=(*inputs, *constant_inputs),
            macs=layer.macs,
            layer=layer,
            source=network.get_input_tensors(layer)[0],
            constants=tuple(steps[index].run() for index in constant_inputs),
            function=function,
        )
        steps.append(step)
    steps.append(FunctionStep(name="output", inputs=(len(steps) - 1,), function=flatten_channels_last))
    return FaultGraph(steps, parameters, encode_identity(network), threshold=network.threshold)


def _compile_layers(network: net.Network, device: str) -> list[Callable[..., Tensor]]:
    """Return a function on channels-first tensors for each layer."""
    if is_numpy := has_kernels(torch.empty(0, device=device)):
        steps, batch_size = Emulator(network, threads=1).get_golden_steps()
    else:
        from axtwin.emulator.gpu import GpuEmulator

        steps, batch_size = GpuEmulator(network).get_golden_steps()

    def run_step(step: Any, *values: Tensor) -> Tensor:
        inputs: list[Any] = [value.permute(0, 2, 3, 1).contiguous() for value in values]
        inputs = [value.numpy() for value in inputs] if is_numpy else inputs
        starts = range(0, len(values[0]), batch_size)
        outputs = [step(*(value[start : start + batch_size] for value in inputs)) for start in starts]
        output = torch.from_numpy(np.concatenate(outputs)) if is_numpy else torch.cat(outputs)
        return to_channels_first(output)

    return [partial(run_step, step) for step in steps]


def _compile_layer(layer: net.Convolution, source: net.Tensor, device: str) -> Callable[..., Tensor]:
    return _compile_layers(net.Network(layer.name, source, (replace(layer, inputs=(0,)),)), device)[0]


@dataclass(eq=False, kw_only=True)
class Int8ConvolutionStep(FunctionStep):
    layer: net.Convolution
    source: net.Tensor
    constants: tuple[Tensor, ...]  # the weights and the bias that `function` was compiled with

    @property
    def window(self) -> net.Window:
        return self.layer.window

    @property
    def groups(self) -> int:
        return self.layer.groups

    def run(self, *values: Tensor) -> Tensor:
        is_bound = values[1] is self.constants[0] and values[2] is self.constants[1]
        return (self if is_bound else self.bind_constants(values)).function(values[0])

    def bind_constants(self, constants: Sequence[Any]) -> Int8ConvolutionStep:
        _, weights, bias = constants
        layer = replace(self.layer, weights=weights.cpu().numpy(), bias=bias.cpu().numpy())
        function = _compile_layer(layer, self.source, weights.device.type)
        return replace(self, constants=(weights, bias), function=function)

    def can_inject(self, position: int) -> bool:
        return position > 0

    def inject_faults(
        self, position: int, elements: Tensor, faulty: Tensor, values: Sequence[Tensor], golden: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run one layer that has a filter for each fault."""
        layer = self.layer
        source = self.source
        images = values[0]
        fault_count = len(elements)
        channels, offsets = np.divmod(elements.cpu().numpy(), layer.weights[0].size if position == 1 else 1)
        filter_count = fault_count + (0 if has_kernels(images) else -fault_count % _GPU_FILTER_MULTIPLE)
        channels = np.resize(channels, filter_count)
        weights = layer.weights[channels]
        bias = layer.bias[channels]
        target = (weights if position == 1 else bias).reshape(filter_count, -1)
        target[np.arange(fault_count), offsets] = faulty.cpu().numpy()
        device_channels = torch.tensor(channels, device=images.device)
        if layer.groups > 1:
            group_size = len(layer.bias) // layer.groups
            images = gather_group_inputs(images, layer.groups, device_channels // group_size)
            source = replace(source, shape=(*source.shape[:2], images.shape[1]))
        rescale = layer.rescale
        zero_points = layer.weight_zero_points
        stacked_layer = replace(
            layer,
            output=replace(layer.output, shape=(*layer.output.shape[:2], filter_count)),
            weights=weights,
            bias=bias,
            groups=filter_count if layer.groups > 1 else 1,
            rescale=replace(rescale, multiplier=rescale.multiplier[channels], shift=rescale.shift[channels]),
            weight_zero_points=None if zero_points is None else zero_points[channels],
        )
        output = _compile_layer(stacked_layer, source, images.device.type)(images)
        return device_channels[:fault_count], output[:, :fault_count]

    def dequantise_output(self, values: Tensor) -> Tensor:
        return (values.float() - self.layer.output.zero_point) * self.layer.output.scale

    def dequantise_input(self, values: Tensor) -> Tensor:
        return (values.float() - self.source.zero_point) * self.source.scale

    def dequantise_parameters(self) -> list[NDArray[np.float32]]:
        """Return the real values of the weights and the bias, in torch's layout."""
        layer = self.layer
        sum_scale = np.ldexp(layer.rescale.multiplier * layer.output.scale, -layer.rescale.shift.astype(int))
        weights = layer.weights.transpose(3, 1, 2, 0).astype(np.float64)
        weights -= 0 if layer.weight_zero_points is None else layer.weight_zero_points
        weights = np.moveaxis(weights * sum_scale / self.source.scale, -1, 0)
        return [values.astype(np.float32) for values in (weights, layer.bias * sum_scale)]

    def quantise_output(self, values: Tensor) -> Tensor:
        codes = (values / self.layer.output.scale).round_().add_(self.layer.output.zero_point)
        return codes.clamp_(*self.layer.limits).to(torch.int8)
