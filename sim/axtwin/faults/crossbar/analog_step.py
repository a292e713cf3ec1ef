"""The step that computes a layer on crossbar tiles, including their DACs and ADCs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from axtwin.faults.crossbar.config import CrossbarConfig
from axtwin.faults.graph.convolution import FloatConvolutionStep
from axtwin.faults.graph.float_steps import append_spatial_axes
from axtwin.faults.graph.int8_graph import Int8ConvolutionStep
from axtwin.faults.graph.steps import GraphStep

_MIN_DIVISOR = 1e-30  # replaces a zero divisor; any converter code divided by it stays finite


class _TileRow(NamedTuple):
    """The tiles that share a range of crossbar rows."""

    channels: slice  # of each group's inputs
    layer: FloatConvolutionStep
    weights: Tensor  # scaled to give currents in ADC codes
    code_size: Tensor  # for each column, one ADC code in the units of the unscaled weights


@dataclass(eq=False, kw_only=True)
class AnalogStep(GraphStep):
    layer: FloatConvolutionStep | Int8ConvolutionStep
    config: CrossbarConfig
    intended: Sequence[Tensor]  # the fault-free weights and optional bias, which set the converters' ranges
    actual: Sequence[Tensor]

    def run(self, *values: Tensor) -> Tensor:
        if isinstance(self.layer, Int8ConvolutionStep):
            return self.layer.quantise_output(self._compute_sums(self.layer.dequantise_input(values[0])))
        return self._compute_sums(values[0])

    def _create_convolution(self) -> FloatConvolutionStep:
        return FloatConvolutionStep(name=self.name, window=self.layer.window, groups=self.layer.groups)

    @cached_property
    def _zeros(self) -> Tensor:
        return self.actual[0].new_zeros(len(self.actual[0]))

    @cached_property
    def _bias(self) -> Tensor:
        return self.actual[1].flatten() if len(self.actual) > 1 else self._zeros

    @cached_property
    def _max_weight(self) -> float:
        """The magnitude that the maximum conductance represents; arbitrarily 1 if all weights are zero."""
        return float(self.intended[0].abs().max()) or 1.0

    @cached_property
    def _bias_input(self) -> float:
        """The constant input of the bias row, chosen so that its cells span the whole conductance range."""
        has_bias = len(self.intended) > 1
        return float(self.intended[1].abs().max()) / self._max_weight if has_bias else _MIN_DIVISOR

    @cached_property
    def _tile_rows(self) -> list[_TileRow]:
        weights = self.actual[0]
        if not (adc_bits := self.config.adc_bits):
            return [_TileRow(slice(None), self._create_convolution(), weights, self._zeros + 1)]
        bias_row = [bias.reshape(-1, 1) / self._bias_input for bias in self.intended[1:]]
        magnitudes = torch.cat([self.intended[0].flatten(1), *bias_row], 1).abs()
        height = self.config.tile[0]
        window_size = weights[0, 0].numel()
        tile_rows = []
        for start in range(0, magnitudes.shape[1], height):
            stop = start + height
            code_size = self._compute_full_scale(magnitudes[:, start:stop]) / _get_max_code(adc_bits)
            # A tile that holds only the bias still reads one channel, so that its output has the right shape.
            first_channel = min(start // window_size, weights.shape[1] - 1)
            channels = slice(first_channel, math.ceil(stop / window_size))
            scaled = weights[:, channels] / append_spatial_axes(code_size[:, None], weights.ndim)
            rows = first_channel * window_size + torch.arange(scaled[0].numel(), device=scaled.device)
            scaled = torch.where(((start <= rows) & (rows < stop)).view(scaled.shape[1:]), scaled, 0)
            tile_rows.append(_TileRow(channels, self._create_convolution(), scaled, code_size))
        return tile_rows

    def _compute_full_scale(self, magnitudes: Tensor) -> Tensor:
        """Return the current at which each column's ADC saturates, in weight units for inputs up to 1."""
        config = self.config
        if config.adc_range:
            amperes_per_unit = config.voltage * config.conductance_range / self._max_weight
            return self._zeros + config.adc_range / amperes_per_unit
        column_sums = magnitudes.sum(1).reshape(self.layer.groups, -1)
        width = min(config.tile[1], column_sums.shape[1])
        tile_maxima = functional.max_pool1d(column_sums, width, ceil_mode=True).repeat_interleave(width, 1)
        # A tile of zeros needs a nonzero range, since it may have stuck cells.
        return tile_maxima[:, : column_sums.shape[1]].flatten().clamp(min=1e-6 * self._max_weight)

    def _compute_sums(self, source: Tensor) -> Tensor:
        config = self.config
        tile_rows = self._tile_rows
        if not config.has_converters:
            return tile_rows[0].layer.run(source, tile_rows[0].weights, self._bias)
        # For each image, the input that maps to the full voltage.
        max_input = source.abs().amax(tuple(range(1, source.ndim)), keepdim=True).clamp(min=self._bias_input)
        if config.dac_bits:
            max_code = _get_max_code(config.dac_bits)
            inputs = (source * (max_code / max_input)).round_().div_(max_code)
        else:
            inputs = source / max_input
        inputs = torch.unflatten(inputs, 1, (self.layer.groups, -1))
        total = None
        for tile in tile_rows:
            currents = tile.layer.run(inputs[:, :, tile.channels].flatten(1, 2), tile.weights, self._zeros)
            if tile is tile_rows[-1] and len(self.actual) > 1:
                currents += append_spatial_axes(self._bias / tile.code_size[None], source.ndim) / max_input
            if config.adc_bits:
                currents.round_().clamp_(-_get_max_code(config.adc_bits), _get_max_code(config.adc_bits))
            scale = append_spatial_axes(tile.code_size[None], source.ndim) * max_input
            total = currents.mul_(scale) if total is None else total.addcmul_(currents, scale)
        assert total is not None
        return total


def _get_max_code(bits: int) -> int:
    return int(2 ** (bits - 1) - 1)
