"""Fusion of a batch norm, an addition and a ReLU, whose separate passes would rival a convolution's cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from axtwin.faults.graph.convolution import FloatConvolutionStep, from_kernel_layout
from axtwin.faults.graph.float_steps import ChannelwiseStep, apply_batch_norm, compute_batch_norm_terms
from axtwin.faults.graph.kernels import apply_epilogue, convolve_with_epilogue
from axtwin.faults.graph.steps import (
    FaultGraph,
    GraphStep,
    RowBatch,
    StepOperand,
    has_kernels,
    to_pixel_major,
)

_FUSION_ORDER = ("batch_norm", "add", "relu")
_EMPTY = np.empty(0, np.float32)


@dataclass(eq=False, kw_only=True)
class EpilogueStep(ChannelwiseStep):
    """A batch norm, the addition of a shortcut and a ReLU, each optional, in that order.

    Its inputs are the convolution's output, the batch norm's four tensors, and the shortcut.
    """

    has_shortcut: bool
    has_relu: bool

    def run(self, *values: Tensor) -> Tensor:
        if not has_kernels(values[0]):
            return super().run(*values)
        source = to_pixel_major(values[0])
        output = np.empty(source.shape, np.float32)
        apply_epilogue(source, *self._build_arguments(values, torch.arange(len(source))), output)
        return torch.from_numpy(output.transpose(0, 2, 1).reshape(values[0].shape))

    def propagate_fused(
        self,
        layer: FloatConvolutionStep,
        rows: RowBatch,
        layer_operands: Sequence[StepOperand],
        operands: Sequence[StepOperand],
    ) -> tuple[NDArray[np.bool_], Tensor] | None:
        """Run `layer` and this step in one kernel, or return None if the kernel does not apply.

        Return a mask of the rows in which the layer's output differs from golden, and this step's output.
        """
        golden = operands[0].golden
        arguments = layer.prepare_propagation(rows, layer_operands, golden)
        has_faulty_constant = any(operand.is_constant and operand.changed is not None for operand in operands)
        if arguments is None or has_faulty_constant:
            return None
        values = [operand.golden for operand in operands]
        shortcut_rows = rows.images
        if self.has_shortcut and operands[-1].changed is not None:
            values[-1] = operands[-1].expand_channels(rows)
            shortcut_rows = torch.arange(len(shortcut_rows))
        differs = convolve_with_epilogue(*arguments, *self._build_arguments(values, shortcut_rows))
        return differs, from_kernel_layout(arguments[-1], golden.ndim)

    def _build_arguments(self, values: Sequence[Tensor], shortcut_rows: Tensor) -> tuple[Any, ...]:
        terms = (_EMPTY, _EMPTY) if self.epsilon is None else _get_norm_terms(self.epsilon, *values[1:5])
        shortcut = to_pixel_major(values[-1]) if self.has_shortcut else _EMPTY.reshape(0, 0, 0)
        return *terms, shortcut, shortcut_rows.numpy(), self.has_relu


@lru_cache(512)
def _get_norm_terms(epsilon: float, *tensors: Tensor) -> tuple[Any, ...]:
    return tuple(term.numpy() for term in compute_batch_norm_terms(epsilon, *map(Tensor.flatten, tensors)))


def _run_in_torch(epsilon: float | None, has_shortcut: bool, has_relu: bool, *values: Tensor) -> Tensor:
    output = values[0] if epsilon is None else apply_batch_norm(epsilon, *values[:5])
    output = output + values[-1] if has_shortcut else output
    return output.relu() if has_relu else output


def fuse_epilogues(steps: list[GraphStep]) -> list[GraphStep]:
    """Merge chains into `EpilogueStep`s. The input and the parameter steps keep their indices."""
    graph = FaultGraph(steps, [], b"")
    chains: dict[int, list[ChannelwiseStep]] = {}
    fused = dict(enumerate(steps))
    for index, step in enumerate(steps):
        if not isinstance(step, ChannelwiseStep) or step.kind not in _FUSION_ORDER:
            continue
        chain = [step]
        inputs = step.inputs
        earlier_kinds = _FUSION_ORDER[: _FUSION_ORDER.index(step.kind)]
        for source in step.inputs:
            is_sole_consumer = len(graph.consumers[source]) == 1
            if is_sole_consumer and source in chains and chains[source][-1].kind in earlier_kinds:
                chain = [*chains[source], step]
                inputs = (*fused.pop(source).inputs, *(other for other in step.inputs if other != source))
                break
        chains[index] = chain
        epsilon = chain[0].epsilon
        kinds = [member.kind for member in chain]
        flags = (False, *[True] * 4 * (epsilon is not None), *[False] * ("add" in kinds))
        fused[index] = EpilogueStep(
            name="+".join([chain[0].name, *kinds[1:]]),
            inputs=inputs,
            function=partial(_run_in_torch, epsilon, "add" in kinds, "relu" in kinds),
            is_constant=flags,
            is_per_channel=flags,
            epsilon=epsilon,
            has_shortcut="add" in kinds,
            has_relu="relu" in kinds,
        )
    # Schedule each convolution immediately before its epilogue, after the constants and any shortcut.
    positions = {
        step.inputs[0]: index - 0.5
        for index, step in fused.items()
        if isinstance(step, EpilogueStep)
        and isinstance(fused[step.inputs[0]], FloatConvolutionStep)
        and len(graph.consumers[step.inputs[0]]) == 1
    }
    order = sorted(fused, key=lambda old: (old > 0 and graph.is_activation[old], positions.get(old, old)))
    new_indices = {old: new for new, old in enumerate(order)}
    ordered_steps = (fused[old] for old in order)
    return [replace(step, inputs=tuple(new_indices[old] for old in step.inputs)) for step in ordered_steps]
