"""Translation of recorded torch calls to graph steps. A call without a specialised step is replayed."""

from __future__ import annotations

import inspect
import re
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from axtwin.common.errors import AxtwinError
from axtwin.faults.graph.convolution import FloatConvolutionStep
from axtwin.faults.graph.float_steps import (
    ChannelwiseStep,
    FlattenStep,
    GlobalMeanStep,
    TorchCallStep,
    create_batch_norm_step,
)
from axtwin.faults.graph.steps import ConstantStep, GraphStep
from axtwin.faults.graph.torch_tracing import RecordedValue, TensorSlot
from axtwin.faults.models.parameters import STATISTIC_ROLES
from axtwin.importers.simplification import find_dependencies
from axtwin.importers.windows import make_window
from axtwin.network import Window

_POINTWISE = {
    *"relu relu6 leaky_relu elu selu celu gelu silu mish hardswish hardsigmoid hardtanh softplus".split(),
    *"sigmoid tanh clamp clip abs neg contiguous clone add sub mul div".split(),
}
_MAX_POOLS = ("max_pool1d", "max_pool2d", "max_pool3d")
_RESHAPES = ("flatten", "view", "reshape", "squeeze")
_CONVOLUTION_DEFAULTS = {
    "input": None,
    "weight": None,
    "bias": None,
    "stride": 1,
    "padding": 0,
    "dilation": 1,
    "groups": 1,
}


def _has_batch_axis(value: Tensor) -> bool:
    return value.ndim > 1 and len(value) == 1


def _get_row_shape(value: Tensor) -> tuple[int, ...]:
    """Return the shape of one row: that of `value` without its batch axis, if it has one."""
    return tuple(value.shape[1:] if _has_batch_axis(value) else value.shape) or (1,)


class CallTranslator:
    def __init__(self, recorded: list[RecordedValue], initial_steps: list[GraphStep]):
        self._recorded = recorded
        self._steps = list(initial_steps)
        self._step_indices = {index: index for index in range(len(initial_steps))}
        self._depends_on_input = [True]
        for value in recorded[1:]:
            self._depends_on_input.append(any(self._depends_on_input[source] for source in value.inputs))

    def build_steps(self, output: int) -> list[GraphStep]:
        if not self._depends_on_input[output]:
            raise AxtwinError("the output does not come from a recorded torch call")
        for index in find_dependencies(self._recorded, output):
            if index not in self._step_indices:
                self._step_indices[index] = self._add_step(self._translate_value(index))
        if len(_get_row_shape(self._recorded[output].value)) > 1:
            self._add_step(FlattenStep(name="output", inputs=(self._step_indices[output],)))
        return self._steps

    def _add_step(self, step: GraphStep) -> int:
        self._steps.append(step)
        return len(self._steps) - 1

    def _translate_value(self, index: int) -> GraphStep:
        call = self._recorded[index]
        if call.function is None:
            return ConstantStep(name="constant", values=call.value.detach().clone())
        kind = call.kind.strip("_")
        kind = kind[1:] if kind in ("iadd", "isub", "imul", "radd", "rmul") else kind
        is_only_call = call.module and sum(other.module == call.module for other in self._recorded) == 1
        generic = TorchCallStep(
            name=call.module if is_only_call else f"{call.module}.{kind}".lstrip("."),
            inputs=tuple(self._step_indices[source] for source in call.inputs),
            function=call.replay,
        )
        if not self._depends_on_input[index]:
            return generic
        sources = [self._recorded[source].value for source in call.inputs]
        is_activation = [self._depends_on_input[source] for source in call.inputs]
        activations = list(compress(sources, is_activation))
        is_batched_float = all(
            _has_batch_axis(value) and value.dtype == torch.float32 for value in (call.value, *activations)
        )
        if is_batched_float and (step := self._specialise_step(kind, call, generic, sources, is_activation)):
            return step
        operands = list(zip(sources, is_activation, strict=True))
        weights = [value for value, is_variable in operands if not is_variable and value.ndim > 1]
        has_macs = weights and re.match("conv|linear|matmul|mm|addmm", kind)
        macs = call.value.numel() * weights[0][0].numel() if has_macs else 0
        shapes = [value.shape if is_variable else None for value, is_variable in operands]
        return replace(generic, function=partial(_replay_per_row, call, shapes), macs=macs)

    def _specialise_step(
        self,
        kind: str,
        call: RecordedValue,
        step: GraphStep,
        sources: list[Tensor],
        is_activation: list[bool],
    ) -> GraphStep | None:
        """Return a specialised replacement for the generic `step`, or None if there is none."""
        name = step.name
        inputs = step.inputs
        output = call.value
        arguments, options = call.arguments
        has_one_activation = is_activation[0] and not any(is_activation[1:])

        def get_operand(slot: TensorSlot | None, fill: float = 0) -> int:
            if slot is not None:
                return inputs[slot.position]
            values = torch.full((output.shape[1],), float(fill), device=output.device)
            return self._add_step(ConstantStep(name="constant", values=values))

        if kind in ("conv1d", "conv2d", "linear") and has_one_activation:
            positional = dict(zip(_CONVOLUTION_DEFAULTS, arguments, strict=False))
            keywords: dict[str, Any] = _CONVOLUTION_DEFAULTS | positional | options
            weights = sources[keywords["weight"].position]
            if (
                weights.ndim != output.ndim
                or keywords["input"] != TensorSlot(0)
                or (keywords["bias"] and sources[keywords["bias"].position].shape != weights.shape[:1])
            ):
                return None
            window = Window((1, 1))
            if kind != "linear":
                stride, dilation = (np.ravel(keywords[key]).tolist() for key in ("stride", "dilation"))
                shape = sources[0].movedim(1, -1).shape
                window = make_window(shape, weights.shape[2:], stride, dilation, keywords["padding"])
            operands = (inputs[0], get_operand(keywords["weight"]), get_operand(keywords["bias"]))
            macs = output.numel() * weights[0].numel()
            return FloatConvolutionStep(
                name=name, inputs=operands, macs=macs, window=window, groups=keywords["groups"]
            )
        if call.function is nn.functional.batch_norm and has_one_activation:
            bound = inspect.signature(call.function).bind(*arguments, **options)
            bound.apply_defaults()
            keywords = bound.arguments
            if keywords["training"]:
                return None
            weight = get_operand(keywords["weight"], 1)
            bias_and_statistics = [get_operand(keywords[key]) for key in ("bias", *STATISTIC_ROLES)]
            return create_batch_norm_step(name, (inputs[0], weight, *bias_and_statistics), keywords["eps"])
        if has_one_activation and _is_global_mean(kind, call, sources[0]):
            return GlobalMeanStep(name=name, inputs=inputs[:1], rank=output.ndim)
        if kind in _RESHAPES and has_one_activation and output.shape == (1, sources[0].numel()):
            return FlattenStep(name=name, inputs=inputs[:1])
        if kind in _MAX_POOLS and output.ndim == int(kind[-2]) + 2:
            return ChannelwiseStep(
                name=name, inputs=inputs, function=call.replay, is_constant=(False,), is_per_channel=(False,)
            )
        return _build_pointwise_step(kind, call, step, sources, is_activation) if kind in _POINTWISE else None


def _build_pointwise_step(
    kind: str, call: RecordedValue, step: GraphStep, sources: list[Tensor], is_activation: list[bool]
) -> GraphStep | None:
    """Return None unless the activations have the output's channels, and constants vary only by channel."""
    output = call.value
    channel_shape = (1, output.shape[1], *[1] * (output.ndim - 2))
    is_per_channel = []
    for source, is_variable in zip(sources, is_activation, strict=True):
        shape = (1,) * (output.ndim - source.ndim) + source.shape
        is_per_channel.append(not is_variable and shape == channel_shape)
        if is_variable and (source.ndim != output.ndim or shape[1] != output.shape[1]):
            return None
        if not is_variable and shape != channel_shape and source.numel() != 1:
            return None
    is_add = kind == "add" and call.arguments == ((TensorSlot(0), TensorSlot(1)), {})
    is_sum = is_add and all(is_activation) and sources[0].shape == sources[1].shape
    return ChannelwiseStep(
        name=step.name,
        inputs=step.inputs,
        function=_make_out_of_place(call, kind).replay,
        is_constant=tuple(not is_variable for is_variable in is_activation),
        is_per_channel=tuple(is_per_channel),
        kind=kind if is_sum or kind == "relu" else "",
    )


def _is_global_mean(kind: str, call: RecordedValue, source: Tensor) -> bool:
    if not re.fullmatch(r"mean|(adaptive_)?avg_pool\dd", kind) or source.ndim < 3:
        return False
    if not call.value.shape[1] == call.value.numel() == source.shape[1]:
        return False
    # A numerical probe covers every combination of window, padding and divisor arguments.
    probe = torch.rand(source.shape, generator=torch.Generator().manual_seed(0)).to(source.device)
    return torch.allclose(call.replay(probe).flatten(), probe.flatten(2).mean(2).flatten(), rtol=1e-6)


def _make_out_of_place(call: RecordedValue, kind: str) -> RecordedValue:
    """Return the out-of-place form of `call`, which avoids the copy that an in-place replay needs."""
    arguments, options = call.arguments
    if options.get("inplace"):
        return replace(call, arguments=(arguments, options | {"inplace": False}), result=0)
    if call.result == TensorSlot(0) and "out" not in options and hasattr(Tensor, kind):
        return replace(call, function=getattr(Tensor, kind), result=0)
    return call


def _replay_per_row(call: RecordedValue, shapes: list[torch.Size | None], *values: Tensor) -> Tensor:
    """Replay `call` on each row with vmap, so that the model's batch axis may be in any position."""
    rows = [
        value if shape is None else value.reshape(len(value), *shape)
        for value, shape in zip(values, shapes, strict=True)
    ]
    output: Tensor = torch.vmap(call.replay, tuple(None if shape is None else 0 for shape in shapes))(*rows)
    return output.reshape(len(output), *_get_row_shape(call.value))
