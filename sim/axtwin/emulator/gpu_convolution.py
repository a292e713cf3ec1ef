"""Convolution and dense layers with one multiplier, prepared for the GPU kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from axtwin.emulator import gpu_kernels as kernels
from axtwin.emulator.packing import is_depthwise, pad_to_multiple
from axtwin.emulator.terms import compute_product_terms, compute_rescale_terms
from axtwin.multipliers import Multiplier
from axtwin.network import Convolution, Tensor
from axtwin.network.products import ProductTables


class _Tiling(NamedTuple):
    sums: int  # per tile: positions × channels
    max_channels: int
    max_inputs: int  # per step of the inner loop
    warps: int
    stages: int = 1


_TERM_TILING = _Tiling(4096, 64, 64, 4, 3)
_ROW_TILING = _Tiling(8192, 64, 4, 8)
_LOOKUP_TILING = _Tiling(2048, 64, 1, 4)
_MAX_TENSOR_CORE_DEPTH = 2**16  # products per sum; tensor cores saturate on overflow, but sums must wrap
_MAX_ROW_WORDS = 2**30
MIN_ROW_POSITIONS = 512  # writing the rows costs about as much as table look-ups for 256 positions


class GpuConvolution:
    """A launcher that fills an output tensor from an input tensor. `upload` copies an array to the device."""

    def __init__(
        self,
        layer: Convolution,
        source: Tensor,
        multiplier: Multiplier,
        settings: torch.Tensor,
        upload: Callable[..., torch.Tensor],
    ):
        self._multiplier = multiplier
        self._upload = upload
        self._layer = layer
        self._geometry = kernels.WindowGeometry.from_layer(layer, source)
        self._fill = int(source.zero_point)
        self._weights = layer.weights.reshape(len(layer.bias), -1)
        self._is_depthwise = is_depthwise(layer)
        self._groups = 1 if self._is_depthwise else layer.groups
        self._depth = self._weights.shape[1]
        bias = layer.bias - self._fill * self._weights.sum(axis=1, dtype=np.int64)
        self._epilogue = kernels.GpuEpilogue(
            settings,
            upload(compute_rescale_terms(layer.rescale)),
            upload(bias.astype(np.int32)),
            None if layer.weight_zero_points is None else upload(layer.weight_zero_points, np.int32),
        )

    def __call__(self, values: torch.Tensor, output: torch.Tensor) -> None:
        is_mask = self._multiplier.rows is not None and not self._multiplier.suppress
        if is_mask and not self._is_depthwise and self._depth <= _MAX_TENSOR_CORE_DEPTH:
            self._launch(
                kernels.convolve_by_terms, _TERM_TILING, values, output, self._epilogue, *self._terms
            )
        elif output.numel() // self._geometry.output_channels >= MIN_ROW_POSITIONS and self._has_rows:
            self._convolve_by_rows(values, output)
        else:
            arguments = (self._epilogue, self.weight_bytes, *self._tables, self._is_depthwise, False)
            self._launch(kernels.convolve_by_lookups, _LOOKUP_TILING, values, output, *arguments)

    def run_with_image_weights(
        self, weights: torch.Tensor, values: torch.Tensor, output: torch.Tensor
    ) -> None:
        """Fill `output` using `weights`, which holds one array like `weight_bytes` per image."""
        epilogue = self._epilogue._replace(bias=self._upload(self._layer.bias))
        table_arguments = (weights.view(torch.uint8), *self._tables, self._is_depthwise, True)
        self._launch(kernels.convolve_by_lookups, _LOOKUP_TILING, values, output, epilogue, *table_arguments)

    def _convolve_by_rows(self, values: torch.Tensor, output: torch.Tensor) -> None:
        """Fill `output` from product rows, which are too large to keep and are cheap to rewrite."""
        words, epilogue = self._words
        channels, tiles = self._compute_channel_tiling(_ROW_TILING)
        rows = words.new_empty(self._row_words)
        kernels.write_rows[self._depth, tiles, self._groups](
            rows, self.weight_bytes, words, self._geometry, channels
        )
        pack_width = math.gcd(self._geometry.input_channels // self._groups, _ROW_TILING.max_inputs)
        packed_values = values.view(-1).view(getattr(torch, f"int{8 * pack_width}"))
        arguments = (epilogue, rows.view(torch.int32), pack_width)
        self._launch(kernels.convolve_by_rows, _ROW_TILING, packed_values, output, *arguments)

    def _launch(
        self, kernel: Any, tiling: _Tiling, values: torch.Tensor, output: torch.Tensor, *arguments: Any
    ) -> None:
        positions = output.numel() // self._geometry.output_channels
        channels, tiles = self._compute_channel_tiling(tiling)
        tile = (tiling.sums // channels, channels)
        kernel[math.ceil(positions / tile[0]), tiles, self._groups](
            *(values, output, positions, self._fill, self._geometry, *tile, *arguments),
            num_warps=tiling.warps,
            num_stages=tiling.stages,
        )

    def _compute_channel_tiling(self, tiling: _Tiling) -> tuple[int, int]:
        """Return the number of channels per tile and of tiles per group."""
        group_channels = self._geometry.output_channels // self._groups
        channels = min(max(16, triton.next_power_of_2(group_channels)), tiling.max_channels)
        return channels, math.ceil(group_channels / channels)

    @cached_property
    def _terms(self) -> tuple[torch.Tensor, torch.Tensor, int, int]:
        assert self._multiplier.rows is not None
        masks, weight_masks = map(self._upload, compute_product_terms(self._multiplier.rows))
        step = _TERM_TILING.max_inputs if self._depth >= 4 * _TERM_TILING.max_inputs else 32
        weights = self._upload(pad_to_multiple(self._weights, 1, step)) & weight_masks[:, None, None]
        return weights, masks, len(masks), step

    @cached_property
    def weight_bytes(self) -> torch.Tensor:
        return self._upload(self._weights.view(np.uint8)).T.contiguous()

    @cached_property
    def _products(self) -> ProductTables:
        return ProductTables.for_layer(self._layer, self._fill, self._multiplier)

    @cached_property
    def _tables(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self._upload(self._products.tables), self._upload(self._products.indices << 16, np.int32)

    @cached_property
    def _row_words(self) -> int:
        return self._groups * math.prod(self._compute_channel_tiling(_ROW_TILING)) * self._depth * 256

    @cached_property
    def _has_rows(self) -> bool:
        return not self._is_depthwise and self._row_words <= _MAX_ROW_WORDS and self._products.fits_words

    @cached_property
    def _words(self) -> tuple[torch.Tensor, kernels.GpuEpilogue]:
        words, word_offsets = self._products.pack_words()
        bias = self._epilogue.bias + self._upload(word_offsets)[self.weight_bytes.int()].sum(0).int()
        return self._upload(words.view(np.int16)), self._epilogue._replace(bias=bias)
