"""The steps of a float32 network, other than its convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from axtwin.emulator.kernel_cache import cached_njit
from axtwin.faults.graph.steps import (
    FunctionStep,
    GraphStep,
    RowBatch,
    StepOperand,
    has_kernels,
    to_pixel_major,
)


def restore_unchanged(faulty: Tensor, fault_free: Tensor, golden: Tensor) -> Tensor:
    """Return `faulty`, with `golden` wherever it equals the `fault_free` result of the same call."""
    return torch.where(faulty == fault_free, golden, faulty)


@dataclass(eq=False, kw_only=True)
class ReductionStep(GraphStep):
    """A step that sums. On a GPU the summation order, and so the rounding, may depend on the row count."""

    def propagate_changes(self, rows: RowBatch, operands: Sequence[StepOperand], golden: Tensor) -> Tensor:
        faulty = super().propagate_changes(rows, operands, golden)
        if has_kernels(faulty):
            return faulty
        unchanged = [operand._replace(changed=None) for operand in operands]
        fault_free = super().propagate_changes(rows, unchanged, golden)
        return restore_unchanged(faulty, fault_free, rows.expand_channels(None, golden))


@dataclass(eq=False, kw_only=True)
class TorchCallStep(ReductionStep, FunctionStep):
    """An arbitrary torch function, which is assumed to sum."""


@dataclass(eq=False, kw_only=True)
class FlattenStep(GraphStep):
    """A partial value stays partial: the pixels of its channel become adjacent features."""

    def run(self, *values: Tensor) -> Tensor:
        return values[0].flatten(1)

    def propagate_changes(self, rows: RowBatch, operands: Sequence[StepOperand], golden: Tensor) -> Tensor:
        assert operands[0].changed is not None
        return self.run(operands[0].changed)


@dataclass(eq=False, kw_only=True)
class ChannelwiseStep(FunctionStep):
    """Each output channel depends only on the same channel of each input.

    All its activations have the same channel count. A constant has one value for each channel, or a scalar.
    """

    is_constant: tuple[bool, ...]  # for each input
    is_per_channel: tuple[bool, ...]
    kind: str = ""  # "batch_norm", "relu", or "add" of two activations of one shape; empty otherwise
    epsilon: float | None = None  # of a batch norm

    def run(self, *values: Tensor) -> Tensor:
        rank = values[self.is_constant.index(False)].ndim
        arguments = (
            append_spatial_axes(value.reshape(1, -1), rank) if is_constant else value
            for value, is_constant in zip(values, self.is_constant, strict=True)
        )
        return self.function(*arguments)

    def propagate_changes(self, rows: RowBatch, operands: Sequence[StepOperand], golden: Tensor) -> Tensor:
        widths = {
            None if is_constant else changed.shape[1]
            for _, changed, is_constant in operands
            if changed is not None
        }
        if len(widths) > 1 or (width := widths.pop()) in (None, golden.shape[1]):
            return super().propagate_changes(rows, operands, golden)
        arguments = (_gather_partial(rows, operand, width or 1, golden.ndim) for operand in operands)
        return self.function(*arguments)

    def can_inject(self, position: int) -> bool:
        return self.is_per_channel[position]

    def inject_faults(
        self, position: int, elements: Tensor, faulty: Tensor, values: Sequence[Tensor], golden: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run the step once, with one channel for each fault."""
        arguments = list(values)
        for index, value in enumerate(values):
            if index == position:
                arguments[index] = faulty
            elif not self.is_constant[index]:
                arguments[index] = value[:, elements]
            elif self.is_per_channel[index]:
                arguments[index] = value.reshape(-1)[elements]
        return elements, self.run(*arguments)


def _gather_partial(rows: RowBatch, operand: StepOperand, width: int, rank: int) -> Tensor:
    """Return the `width` channels of `operand` that each row's fault has reached."""
    if not operand.is_constant:
        return rows.gather_golden(operand.golden, width) if operand.changed is None else operand.changed
    if operand.golden.numel() == 1:
        return append_spatial_axes(operand.golden.reshape(1, 1), rank)
    return append_spatial_axes(operand.golden.reshape(-1, width)[rows.channels], rank)


def append_spatial_axes(values: Tensor, rank: int) -> Tensor:
    return values.reshape(*values.shape, *[1] * (rank - 2))


def compute_batch_norm_terms(
    epsilon: float, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the scale and offset by torch's CPU formula, so that extreme parameters give the same NaNs."""
    scale = weight * (variance + epsilon).sqrt().reciprocal()
    return scale, bias - mean * scale


def apply_batch_norm(epsilon: float, source: Tensor, *tensors: Tensor) -> Tensor:
    scale, offset = compute_batch_norm_terms(epsilon, *tensors)
    return (source * scale).add_(offset)


def create_batch_norm_step(name: str, inputs: tuple[int, ...], epsilon: float) -> ChannelwiseStep:
    flags = (False, True, True, True, True)
    return ChannelwiseStep(
        name=name,
        inputs=inputs,
        function=partial(apply_batch_norm, epsilon),
        is_constant=flags,
        is_per_channel=flags,
        kind="batch_norm",
        epsilon=epsilon,
    )


@dataclass(eq=False, kw_only=True)
class GlobalMeanStep(ReductionStep):
    """On a CPU each channel is summed in pixel order, so partial and full values round identically."""

    rank: int  # of the output

    def run(self, *values: Tensor) -> Tensor:
        if not has_kernels(values[0]):
            return append_spatial_axes(values[0].flatten(2).mean(2), self.rank)
        return append_spatial_axes(torch.from_numpy(_compute_means(to_pixel_major(values[0]))), self.rank)

    def propagate_changes(self, rows: RowBatch, operands: Sequence[StepOperand], golden: Tensor) -> Tensor:
        if has_kernels(golden) and operands[0].changed is not None:
            return self.run(operands[0].changed)
        return super().propagate_changes(rows, operands, golden)


@cached_njit(nogil=True)
def _compute_means(source: Any) -> Any:
    row_count, pixel_count, channel_count = source.shape
    sums = np.zeros((row_count, channel_count), np.float32)
    for row in range(row_count):
        for pixel in range(pixel_count):
            for channel in range(channel_count):
                sums[row, channel] += source[row, pixel, channel]
    return sums / np.float32(pixel_count)
