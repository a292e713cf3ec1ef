"""Partitions for additions, multiplications and lookup-table activations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.compiler.tiling import LayerPartition, Region, make_identity_runs, make_partitions
from axtwin.compiler.windows import get_identity_fields, get_window_fields
from axtwin.golden.arithmetic import rescale
from axtwin.network import Add, Lookup, Multiply, Rescale, Tensor, Window
from axtwin.spec.config import Config
from axtwin.spec.instructions import Function


def partition_binary(
    layer: Add | Multiply, left: Tensor, right: Tensor, config: Config
) -> Iterator[LayerPartition]:
    """Read b and then a. With the bias, byte 0 of the sum is a + 128, and byte 1 is b + 128."""
    a, b = (np.arange(-128, 128) - operand.zero_point for operand in (left, right))
    if isinstance(layer, Add):
        a = rescale(a << Add.headroom, layer.left)
        b = rescale(b << Add.headroom, layer.right)
        b = -b if layer.subtracts else b
    fields = {
        "function": Function.ADD if isinstance(layer, Add) else Function.MULTIPLY,
        "zero_point": layer.output.zero_point,
    }
    return _partition_folded(layer.output, (1, 0), fields, layer.rescale, np.array([[a, b]]), config)


def partition_lookup(layer: Lookup, config: Config) -> Iterator[LayerPartition]:
    """Partition `layer`. A rescaler holds one table, which limits the channels with per-channel tables."""
    tables = np.stack([layer.tables, np.zeros_like(layer.tables)], axis=1)
    identity = Rescale.for_division(1)
    fields: dict[str, int] = {"function": Function.ADD}
    if len(tables) == 1:
        yield from _partition_folded(layer.output, (0,), fields, identity, tables, config)
        return
    output_region = Region.from_shape(layer.output.shape)
    step = min(config.rescalers, config.array)
    fields |= get_window_fields(Window((1, 1)), layer.output, output_region) | get_identity_fields(config)
    for start in output_region.channels[::step]:
        region = output_region._replace(channels=output_region.channels[start : start + step])
        ones = make_identity_runs((len(region.channels), 1, 1, 1), config.array)
        region_fields = fields | {"start_x": start}
        yield from make_partitions(
            config, region, (0, 0), region_fields, ones, 128, identity, tables[start : start + step]
        )


def _partition_folded(
    output: Tensor,
    operands: tuple[int, ...],
    fields: dict[str, int],
    scale: Rescale,
    tables: NDArray[Any],
    config: Config,
) -> Iterator[LayerPartition]:
    """Partition a layer with one pass for each operand. Thin pixels enter the array several at a time."""
    height, width, depth = output.shape
    fold = max(count for count in range(1, max(config.array // depth, 1) + 1) if not width % count)
    folded = replace(output, shape=(height, width // fold, depth * fold))
    region = Region.from_shape(folded.shape)
    fields = fields | get_window_fields(Window((1, 1)), folded, region) | get_identity_fields(config)
    ones = make_identity_runs((depth * fold, len(operands), 1, 1), config.array)
    bias = sum(128 << 8 * byte for byte in range(len(operands)))
    for partition in make_partitions(
        config, region, (operands[0], operands[-1]), fields, ones, bias, scale, tables
    ):
        yield replace(partition, pixel_fold=fold)
