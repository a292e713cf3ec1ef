"""The step for a float32 convolution or dense layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from axtwin.faults.graph.float_steps import ReductionStep, restore_unchanged
from axtwin.faults.graph.kernels import TILE_WIDTHS, Float32Array, convolve
from axtwin.faults.graph.steps import RowBatch, StepOperand, gather_group_inputs, has_kernels, to_pixel_major
from axtwin.network import Window

# The kernel's row and golden arguments when there is no golden run to compute a difference from.
_NO_BASELINE = (np.empty(0, np.int64),) * 2 + (np.empty((0, 0, 0, 0), np.float32),) * 2


class _PackedFilters(NamedTuple):
    weights: Float32Array  # [tile, cell of the window, lane]
    bias: Float32Array


@dataclass(eq=False, kw_only=True)
class FloatConvolutionStep(ReductionStep):
    """Takes images, weights and a bias in torch's layout, with two, one or no spatial dimensions."""

    window: Window
    groups: int = 1
    _packed: dict[tuple[Tensor, Tensor], _PackedFilters | None] = field(default_factory=dict)

    def run(self, *values: Tensor) -> Tensor:
        source, weights, bias = values
        return self._convolve(source, weights, bias, self.groups, self._get_packed(weights, bias))

    def propagate_changes(self, rows: RowBatch, operands: Sequence[StepOperand], golden: Tensor) -> Tensor:
        if (arguments := self.prepare_propagation(rows, operands, golden)) is None:
            return super().propagate_changes(rows, operands, golden)
        convolve(*arguments)
        return from_kernel_layout(arguments[-1], golden.ndim)

    def prepare_propagation(
        self, rows: RowBatch, operands: Sequence[StepOperand], golden: Tensor
    ) -> tuple[Any, ...] | None:
        """Return the arguments of `convolve`, or None unless it applies and only the activation changed."""
        source, weights, bias = operands
        if source.changed is None or weights.changed is not None or bias.changed is not None:
            return None
        if (packed := self._get_packed(weights.golden, bias.golden)) is None:
            return None
        golden_arrays = (_to_kernel_layout(source.golden), _to_kernel_layout(golden))
        baseline = (rows.images.numpy(), rows.channels.numpy(), *golden_arrays)
        return self._build_arguments(source.changed, baseline, packed, golden.shape[1])

    def bind_constants(self, constants: Sequence[Tensor | None]) -> FloatConvolutionStep:
        return replace(self, _packed={})

    def can_inject(self, position: int) -> bool:
        return position > 0

    def inject_faults(
        self, position: int, elements: Tensor, faulty: Tensor, values: Sequence[Tensor], golden: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run one convolution that has a filter for each fault."""
        source, weights, bias = values
        channel_size = weights[0].numel() if position == 1 else 1
        channels = elements // channel_size
        filters = weights.index_select(0, channels)
        biases = bias[channels]
        starts = torch.arange(len(elements), device=elements.device) * channel_size
        (filters if position == 1 else biases).view(-1)[starts + elements % channel_size] = faulty
        if self._get_packed(weights, bias) is None:
            # torch's rounding may depend on the shape, so the same call runs the fault-free filters too.
            filters = torch.cat([filters, weights[channels]])
            biases = torch.cat([biases, bias[channels]])
            groups = len(filters) if self.groups > 1 else 1
            if self.groups > 1:
                group_size = len(weights) // self.groups
                source = gather_group_inputs(source, self.groups, channels.repeat(2) // group_size)
            output, fault_free = self._convolve(source, filters, biases, groups, None).chunk(2, 1)
            return channels, restore_unchanged(output, fault_free, golden[:, channels])
        output = self._convolve(source, filters, biases, 1, _pack_filters(filters, biases))
        # The kernel skips zero inputs, whose product with an infinite weight must be NaN.
        if len(non_finite := (~faulty.isfinite()).nonzero()[:, 0]):
            output[:, non_finite] = self._convolve(source, filters[non_finite], biases[non_finite], 1, None)
        return channels, output

    def _get_packed(self, weights: Tensor, bias: Tensor) -> _PackedFilters | None:
        """Return None if the kernel does not apply. Only the first filters, the golden ones, are cached."""
        if (weights, bias) in self._packed:
            return self._packed[weights, bias]
        is_supported = has_kernels(weights) and self.groups == 1 and bool(np.isfinite(weights.numpy()).all())
        packed = _pack_filters(weights, bias) if is_supported else None
        if not self._packed:
            self._packed[weights, bias] = packed
        return packed

    def _convolve(
        self, source: Tensor, weights: Tensor, bias: Tensor, groups: int, packed: _PackedFilters | None
    ) -> Tensor:
        if packed is not None:
            arguments = self._build_arguments(source, _NO_BASELINE, packed, len(weights))
            convolve(*arguments)
            return from_kernel_layout(arguments[-1], source.ndim)
        if source.ndim == 2:
            return functional.linear(source, weights, bias)
        image = _expand_to_4d(source)
        top, bottom, left, right = self.window.padding
        if (top, left) != (bottom, right):
            image = functional.pad(image, (left, right, top, bottom))
            top = left = 0
        output = functional.conv2d(
            image, _expand_to_4d(weights), bias, self.window.stride, (top, left), self.window.dilation, groups
        )
        return output if source.ndim == 4 else output[:, :, 0]

    def _build_arguments(
        self, source: Tensor, baseline: tuple[Any, ...], packed: _PackedFilters, channel_count: int
    ) -> tuple[Any, ...]:
        window = self.window
        inputs = _to_kernel_layout(source)
        shape = (len(inputs), *window.get_output_size(*inputs.shape[1:3]), channel_count)
        geometry = (*window.size, *window.stride, *window.dilation, *window.padding)
        return inputs, *baseline, *packed, geometry, np.empty(shape, np.float32)


def from_kernel_layout(output: Float32Array, rank: int) -> Tensor:
    """View [row, y, x, channel] as a channels-first tensor with `rank` axes."""
    return torch.from_numpy(output.transpose(0, 3, 1, 2).squeeze((2, 3)[: 4 - rank]))


def _to_kernel_layout(values: Tensor) -> Float32Array:
    column_count = values.shape[-1] if values.ndim > 2 else 1
    return to_pixel_major(values).reshape(len(values), -1, column_count, values.shape[1])


def _expand_to_4d(values: Tensor) -> Tensor:
    return values[(slice(None), slice(None), *(None,) * (4 - values.ndim))]


def _pack_filters(weights: Tensor, bias: Tensor) -> _PackedFilters:
    width = next((width for width in TILE_WIDTHS if width >= len(weights)), TILE_WIDTHS[-1])
    filters = weights.movedim(1, -1).flatten(1)
    full_count, remainder = divmod(len(weights), width)
    tiles = torch.empty(full_count + (remainder > 0), filters.shape[1], width)  # aligned to a cache line
    tiles[:full_count] = torch.unflatten(filters[: full_count * width], 0, (full_count, width)).mT
    if remainder:
        tiles[full_count, :, :remainder] = filters[-remainder:].T
        tiles[full_count, :, remainder:] = 0
    return _PackedFilters(tiles.numpy(), functional.pad(bias, (0, -len(bias) % width)).numpy())
