"""Partitions for convolution, dense and pooling layers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.compiler.chunks import needs_chunks, partition_in_chunks
from axtwin.compiler.depthwise import iter_depthwise_mappings
from axtwin.compiler.tiling import LayerPartition, Region, make_identity_runs, make_partitions
from axtwin.network import AveragePool, Convolution, Mean, Pool, Rescale, Tensor, Window
from axtwin.spec.circuit import PeKind
from axtwin.spec.config import Config


def partition_convolution(layer: Convolution, source: Tensor, config: Config) -> Iterator[LayerPartition]:
    outputs, _, _, group_inputs = layer.weights.shape
    weights, bias = _get_passes_and_bias(layer, source, config)
    output_region = Region.from_shape(layer.output.shape)
    is_depthwise = layer.groups == outputs and group_inputs == 1
    layer_fields = {"padding": source.zero_point, "zero_point": layer.output.zero_point}
    layer_fields["tile_step"] = config.array * is_depthwise
    # Contiguous cells form one run, which fills the array even if the layer has few input channels.
    is_flat = False
    if not is_depthwise and layer.groups == 1 and layer.window.dilation[1] == 1:
        weights = weights.reshape(*weights.shape[:3], 1, -1)
        if is_flat := layer.window == Window(source.shape[:2], layer.window.stride):
            weights = weights.reshape(*weights.shape[:2], 1, 1, -1)
            layer_fields["end_x"] = source.size
    groups = np.arange(outputs) // (outputs // layer.groups)
    # Magnitude operands need the weight zero point in the instruction, so a partition can have only one.
    zero_points = np.zeros(outputs, np.int64)
    if layer.weight_zero_points is not None and config.pe != PeKind.MASK:
        zero_points += layer.weight_zero_points

    def partition_region(region: Region, runs: NDArray[np.int8]) -> Iterator[LayerPartition]:
        first = region.channels.start
        channels = slice(first, region.channels.stop)
        fields = get_window_fields(layer.window, source, region) | layer_fields
        fields["start_x"] += int(groups[first]) * group_inputs
        fields["weight_zero_point"] = int(zero_points[first])
        rescale = Rescale(
            layer.rescale.multiplier[channels], layer.rescale.shift[channels], layer.rescale.rounds_twice
        )
        return make_partitions(config, region, (0, 0), fields, runs, bias[channels], rescale)

    def partition_chunk(cells: range, channels: range) -> Iterator[LayerPartition]:
        runs = weights[channels.start : channels.stop, ..., cells.start : cells.stop]
        return partition_region(output_region._replace(channels=channels), runs)

    for channels in _find_constant_ranges(zero_points + (0 if is_depthwise else 256 * groups)):
        region = output_region._replace(channels=channels)
        runs = weights[channels.start : channels.stop]
        if is_depthwise:
            for mapping in iter_depthwise_mappings(layer.window, runs, source, region, config):
                for partition in partition_region(mapping.region, mapping.runs):
                    yield replace(partition, fields=partition.fields | mapping.fields)
        elif is_flat and needs_chunks(layer.window, source, config):
            yield from partition_in_chunks(source.size, config.array, channels, config, partition_chunk)
        else:
            yield from partition_region(region, runs)


def _get_passes_and_bias(
    layer: Convolution, source: Tensor, config: Config
) -> tuple[NDArray[np.int8], NDArray[Any]]:
    weights = layer.weights[:, None] if not config.exact_multipliers else _stack_passes(layer)
    if config.circuit and not config.exact_multipliers:
        if layer.needs_exact_products(config.circuit.operands):
            raise AxtwinError("its weight zero points need `exact_multipliers=True`")
        if config.circuit.operands == "magnitude":
            return weights, layer.bias
    # Both lanes multiply the stored weights, so −zero_point · Σw is a constant.
    return weights, layer.bias - source.zero_point * weights.sum(axis=(1, 2, 3, 4), dtype=np.int64)


def _stack_passes(layer: Convolution) -> NDArray[np.int8]:
    """Return weights as [channel, pass, row, column, input]. Exact later passes subtract zero_point · Σa."""
    if layer.weight_zero_points is None:
        return layer.weights[:, None]
    weight = -layer.weight_zero_points.astype(np.int16)
    terms = [weight] if weight.max() <= 127 else [weight // 2, weight - weight // 2]  # each must fit in int8
    correction_passes = (np.broadcast_to(term[:, None, None, None], layer.weights.shape) for term in terms)
    return np.stack([layer.weights, *correction_passes], axis=1).astype(np.int8)


def partition_pool(layer: Pool, source: Tensor, config: Config) -> Iterator[LayerPartition]:
    """Pool in the array with unit weights, so that pooling needs no separate datapath."""
    output_region = Region.from_shape(layer.output.shape)
    channels = output_region.channels
    window = layer.window
    offset = 0
    common_fields = {"maximum": 1, "padding": -128}
    regions = [(output_region, Rescale.for_division(1))]
    if isinstance(layer, Mean):
        offset = source.zero_point
        regions = [(output_region, layer.rescale)]
        common_fields = {"padding": offset, "zero_point": layer.output.zero_point}
    elif isinstance(layer, AveragePool):
        offset = layer.origin
        common_fields = {"padding": layer.origin, "zero_point": layer.origin}
        # The average excludes padding, so edge windows have a smaller divisor.
        counts = window.count_valid_cells(*source.shape[:2])[..., 0]
        regions = [
            (Region(rows, columns, channels), Rescale.for_division(int(counts[rows[0], columns[0]])))
            for rows in _find_constant_ranges(counts[:, 0])
            for columns in _find_constant_ranges(counts[0])
        ]
    common_fields |= get_identity_fields(config)
    bias = -offset * window.cell_count

    def partition_chunk(cells: range, tile: range) -> Iterator[LayerPartition]:
        region = output_region._replace(channels=tile)
        fields = get_window_fields(window, source, region) | common_fields | {"start_x": tile.start}
        ones = make_identity_runs((len(tile), 1, 1, len(cells) // len(channels)), config.array)
        return make_partitions(config, region, (0, 0), fields, ones, bias, regions[0][1])

    if needs_chunks(window, source, config):
        yield from partition_in_chunks(source.size, len(channels), channels, config, partition_chunk)
        return
    ones = make_identity_runs((len(channels), 1, *window.size), config.array)
    for region, rescale in regions:
        fields = get_window_fields(window, source, region) | common_fields
        yield from make_partitions(config, region, (0, 0), fields, ones, bias, rescale)


def _find_constant_ranges(values: NDArray[Any]) -> list[range]:
    edges = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]
    return list(itertools.starmap(range, itertools.pairwise(edges)))


def get_identity_fields(config: Config) -> dict[str, int]:
    """Return the fields with which each output channel reads only the input channel of the same index."""
    return {"tile_step": config.array, "diagonal": 1, "reuses_weights": 1}


def get_window_fields(window: Window, source: Tensor, region: Region) -> dict[str, int]:
    pixel_cells = source.shape[2]
    row_cells = source.shape[1] * pixel_cells
    return {
        "end_y": source.size,
        "end_x": row_cells,
        "start_y": (region.rows.start * window.stride[0] - window.padding[0]) * row_cells,
        "start_x": (region.columns.start * window.stride[1] - window.padding[2]) * pixel_cells,
        "step_y": window.stride[0] * row_cells,
        "step_x": window.stride[1] * pixel_cells,
        "tap_step_y": window.dilation[0] * row_cells,
        "tap_step_x": window.dilation[1] * pixel_cells,
    }
