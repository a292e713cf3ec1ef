"""Partitioning of a layer into LAYER instructions, and the DRAM layout of their weights and parameters."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from axtwin.network import Rescale
from axtwin.spec.config import Config, ceil_div, round_up

_PARAMETER_DTYPE = np.dtype([("bias", "<i4"), ("multiplier", "<i4"), ("shift_minus_one", "u1")])
_MAX_CHANNELS = 2048


class Region(NamedTuple):
    """A box in a layer's output."""

    rows: range
    columns: range
    channels: range

    @classmethod
    def from_shape(cls, shape: tuple[int, ...]) -> Region:
        return cls(*map(range, shape))

    @property
    def pixel_count(self) -> int:
        return len(self.rows) * len(self.columns)


class Chunk(NamedTuple):
    """A part of the input of a layer that accumulates its sums over several instructions."""

    band_index: int  # the partitions with equal indices read the same cells
    first_cell: int
    is_last: bool


@dataclass(frozen=True, eq=False)
class LayerPartition:
    """The part of a layer that one LAYER instruction computes. Offsets are relative to the input tensor."""

    region: Region
    operands: tuple[int, ...]  # the layer inputs read by the first pass and by the later passes
    fields: dict[str, int]
    parameters: NDArray[np.uint8]
    tiles: NDArray[np.uint8]  # [tile of N channels, byte]
    pixel_fold: int = 1  # adjacent pixels that `region` counts as one, with all their channels
    chunk: Chunk | None = None

    @property
    def is_final(self) -> bool:
        """Whether the instruction's outputs are complete, rather than partial sums."""
        return self.chunk is None or self.chunk.is_last

    def clip_rows(self, band: range) -> LayerPartition | None:
        """Return the part of this partition in the output rows `band`, or None if it is empty."""
        rows = range(max(band.start, self.region.rows.start), min(band.stop, self.region.rows.stop))
        start_y = self.fields["start_y"] + (rows.start - self.region.rows.start) * self.fields["step_y"]
        fields = self.fields | {"start_y": start_y} | ({"step_y": 0} if len(rows) == 1 else {})
        return replace(self, region=self.region._replace(rows=rows), fields=fields) if rows else None

    @property
    def input_cells(self) -> range:
        """The range of input cells that the instruction may read."""
        fields = self.fields
        ends = fields["start_y"], fields["start_y"] + (len(self.region.rows) - 1) * fields["step_y"]
        last_row_start = max(ends) + (fields["taps_y"] - 1) * fields["tap_step_y"]
        cells = range(max(min(ends), 0), min(last_row_start + fields["end_x"], fields["end_y"]))
        return cells or range(0)


def make_partitions(
    config: Config,
    region: Region,
    operands: tuple[int, ...],
    fields: dict[str, int],
    runs: NDArray[np.int8],
    bias: ArrayLike,
    rescale: Rescale,
    tables: NDArray[Any] | None = None,
) -> Iterator[LayerPartition]:
    """Split `region` by channels so that each partition's parameters fit in the parameter memory.

    `runs` holds the weights as [channel, pass, row, run, cell]. `tables` is [channel or 1, table, entry].
    """
    size = config.array
    channels, passes, taps_y, taps_x, run = runs.shape
    parameters = np.zeros(channels, _PARAMETER_DTYPE)
    parameters["bias"] = np.asarray(bias, np.int64).astype(np.int32)
    parameters["multiplier"] = rescale.multiplier
    parameters["shift_minus_one"] = rescale.shift - 1
    loops = {"passes": passes, "taps_y": taps_y, "taps_x": taps_x, "run": run}
    fields = {"tap_step_y": 0, "tap_step_x": 0, "tile_step": 0} | fields | loops
    fields |= {"pass_tiles": taps_y * taps_x * ceil_div(run, size), "rounds_twice": int(rescale.rounds_twice)}
    # The stride of a loop with one iteration is unused, and may overflow its field.
    iteration_counts = {"step_x": len(region.columns), "tap_step_y": taps_y, "tap_step_x": taps_x}
    iteration_counts["tile_step"] = ceil_div(channels, size)
    fields |= {name: 0 for name, count in iteration_counts.items() if count == 1}

    loaded_runs = runs[:, :1, :1, :1] if fields.get("reuses_weights") else runs
    lookup_bytes = np.zeros(0, np.uint8)
    if tables is not None:
        fields["lookup_tables"] = len(tables)
        pairs = np.ascontiguousarray(tables.swapaxes(1, 2), "<i4")
        lookup_bytes = pad_bytes(pairs.view(np.uint8), config.bus_bytes).ravel()

    max_channels = min(config.parameter_entries // config.slice_count, _MAX_CHANNELS // size) * size
    for start in range(0, channels, max_channels):
        channel_slice = slice(start, start + max_channels)
        entries = _pack_channel_entries(parameters[channel_slice], config)
        parameter_bytes = np.concatenate(
            [lookup_bytes, pad_bytes(entries.view(np.uint8), config.bus_bytes).ravel()]
        )
        tiles = _pack_tiles(loaded_runs[channel_slice], config)
        partition_fields = fields | {
            "start_x": fields["start_x"] + start // size * fields["tile_step"],
            "parameter_beats": parameter_bytes.size // config.bus_bytes,
            "tile_beats": tiles.shape[1] // config.bus_bytes,
        }
        partition_region = region._replace(channels=region.channels[channel_slice])
        yield LayerPartition(partition_region, operands, partition_fields, parameter_bytes, tiles)


def expand_diagonal(weights: NDArray[np.int8], size: int) -> NDArray[np.int8]:
    """Expand runs of one cell to runs of `size`, in which a tile's channel i has a weight only for cell i."""
    return weights * np.eye(size, dtype=np.int8)[np.arange(len(weights)) % size, None, None, None]


def make_identity_runs(shape: tuple[int, int, int, int], size: int) -> NDArray[np.int8]:
    """Return diagonal runs of ones, for a `shape` of [channel, pass, row, run]."""
    return np.broadcast_to(expand_diagonal(np.ones((shape[0], 1, 1, 1, 1), np.int8), size), (*shape, size))


def _pack_tiles(runs: NDArray[np.int8], config: Config) -> NDArray[np.uint8]:
    """Return, for each N channels, a row of N weights per cell. Incomplete tiles are padded with zeros."""
    size = config.array
    padded_runs = np.pad(runs, ((0, -len(runs) % size), (0, 0), (0, 0), (0, 0), (0, -runs.shape[-1] % size)))
    rows = padded_runs.reshape(len(padded_runs) // size, size, -1).transpose(0, 2, 1)
    return pad_bytes(rows, config.bus_bytes).reshape(len(rows), -1)


def _pack_channel_entries(parameters: NDArray[Any], config: Config) -> NDArray[Any]:
    """Return the parameters as [entry, rescaler]. Each tile of channels starts a new entry."""
    shape = (ceil_div(len(parameters), config.array), round_up(config.array, config.rescalers))
    entries = np.zeros(shape, _PARAMETER_DTYPE)
    entries[np.divmod(np.arange(len(parameters)), config.array)] = parameters
    return entries.reshape(-1, config.rescalers)


def pad_bytes(values: NDArray[np.generic], multiple: int) -> NDArray[np.uint8]:
    """Zero-pad the last axis of `values` to a multiple of `multiple`, and return a byte view."""
    pad_widths = [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % multiple)]
    return np.ascontiguousarray(np.pad(values, pad_widths)).view(np.uint8)


def split_evenly(length: int, count: int) -> list[range]:
    """Split `range(length)` into `count` ranges whose lengths differ by at most 1."""
    return [range(length * index // count, length * (index + 1) // count) for index in range(count)]
