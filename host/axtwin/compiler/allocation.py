"""Activation memory allocation: addresses for on-chip tensors, and row bands for tensors spilled to DRAM."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, replace

from axtwin.common.errors import AxtwinError
from axtwin.compiler.chunks import MAX_SPILL_GROUP_SIZE
from axtwin.compiler.lowering import LoweredNetwork, LoweredStage, wrap_layer_errors
from axtwin.compiler.tiling import LayerPartition
from axtwin.network import Constant, Tensor
from axtwin.spec.circuit import PeKind
from axtwin.spec.config import DRAM_ALIGNMENT, RECORD_BYTES, Config, ceil_div

_MAX_GROUP_SIZE = 64  # images; a larger group lengthens each block with no gain in throughput
_SPILL_GROUP_SIZES = (MAX_SPILL_GROUP_SIZE, 2, 1)
_INSTRUCTION_CYCLES = 400  # to fill and drain the pipeline, and to write the last block
_PIPELINED_BANDS = 8  # where memory allows fewer; the first load and the last store overlap nothing


@dataclass(frozen=True)
class RowBand:
    """A range of a stage's output rows whose spilled inputs and outputs fit on chip together."""

    rows: range
    partitions: list[LayerPartition]
    loads: dict[int, range]  # the cells to load, by spilled input tensor
    address: int = 0  # of its buffer, for one image
    overlaps: bool = False  # its transfers run during the neighbouring bands, which use another buffer


@dataclass(frozen=True)
class MemoryLayout:
    """Addresses for one image. A group's images are adjacent, so multiply each address by `group_size`."""

    group_size: int
    addresses: dict[int, int]  # by on-chip tensor
    bands: list[list[RowBand]]  # by stage


def count_aligned_cells(config: Config) -> int:
    """Count the cells in `DRAM_ALIGNMENT` bytes, which is the alignment of a LOAD's first cell."""
    return DRAM_ALIGNMENT // config.lanes


def allocate_memory(lowered: LoweredNetwork, config: Config, has_statistics: bool) -> MemoryLayout:
    """Return the layout with the largest group that fits on chip, or else the fastest that spills tensors."""
    cells = config.activation_cells
    sizes = [tensor.size for tensor in lowered.tensors]
    constants = {stage.output for stage in lowered.stages if isinstance(stage.layer, Constant)}
    if lowered.result in constants:
        raise AxtwinError("the network's output is a constant, so the accelerator has nothing to compute")
    chunked_outputs = {stage.output for stage in lowered.stages if stage.is_chunked}
    resident = {lowered.result, *chunked_outputs}

    def select_spilled(max_tensor_size: int) -> frozenset[int]:
        return frozenset(
            constants | {index for index, size in enumerate(sizes) if size > max_tensor_size} - resident
        )

    def make_layout(group_size: int, spilled: frozenset[int]) -> MemoryLayout:
        addresses, scratch_addresses = _assign_addresses(lowered, spilled)
        bands = []
        for stage, scratch_address in zip(lowered.stages, scratch_addresses, strict=True):
            with wrap_layer_errors(stage.layer):
                splitter = _BandSplitter(stage, lowered.tensors[stage.output], spilled, config)
                bands.append(splitter.split(range(scratch_address, cells // group_size), group_size))
        return MemoryLayout(group_size, addresses, bands)

    def iter_layouts(attempts: Iterable[tuple[int, frozenset[int]]]) -> Iterator[MemoryLayout]:
        for attempt in attempts:
            with suppress(AxtwinError):
                yield make_layout(*attempt)

    peak_cells = max(_assign_addresses(lowered, constants)[1])
    # Each tile of a chunked stage has `MAX_SPILL_GROUP_SIZE` positions in the result registers.
    max_group_size = MAX_SPILL_GROUP_SIZE if chunked_outputs else _MAX_GROUP_SIZE
    group_sizes = range(min(config.block, max_group_size, cells // peak_cells), 0, -1)
    layouts = list(itertools.islice(iter_layouts((size, frozenset(constants)) for size in group_sizes), 1))
    # The images of a group share each load of a table PE's products, which can be worth the transfers.
    if not layouts or (config.pe == PeKind.TABLE and layouts[0].group_size < MAX_SPILL_GROUP_SIZE):
        layouts += iter_layouts(
            dict.fromkeys(
                (size, select_spilled(cells // size // divisor))
                for size in _SPILL_GROUP_SIZES
                for divisor in (2, 4, 16, cells + 1)
                if size <= config.block
            )
        )
    if not layouts:
        return make_layout(1, select_spilled(0))  # raises
    # Each group reads and writes every neuron's record.
    neuron_count = sum(sizes[stage.output] for stage in lowered.stages if stage.is_measured)
    record_cycles = has_statistics * 2 * neuron_count * RECORD_BYTES // config.bus_bytes
    return min(
        layouts,
        key=lambda item: (_estimate_group_cycles(item, lowered, config) + record_cycles) / item.group_size,
    )


def _estimate_group_cycles(layout: MemoryLayout, lowered: LoweredNetwork, config: Config) -> float:
    """Estimate the cycles that differ between layouts."""
    load_cycles = config.array * (config.table_row_beats if config.pe == PeKind.TABLE else config.row_beats)
    cycles = 0.0
    for stage, bands in zip(lowered.stages, layout.bands, strict=True):
        output = lowered.tensors[stage.output]
        moved_cells = output.size * (stage.output not in layout.addresses)
        for band in bands:
            moved_cells += sum(map(len, band.loads.values()))
            for partition in band.partitions:
                positions = layout.group_size * partition.region.pixel_count
                tile_count = partition.fields["pass_tiles"] * ceil_div(
                    len(partition.region.channels), config.array
                )
                stall_cycles = ceil_div(positions, config.block) * load_cycles * bool(stage.layer.macs)
                cycles += tile_count * max(positions, stall_cycles) + _INSTRUCTION_CYCLES
        cycles += (
            layout.group_size * moved_cells / config.beat_cells / (2 if bands and bands[0].overlaps else 1)
        )
    return cycles


def _assign_addresses(lowered: LoweredNetwork, spilled: Set[int]) -> tuple[dict[int, int], list[int]]:
    """Return each on-chip tensor's address and each stage's first free address, allocating largest first."""
    end = len(lowered.stages)
    stages = list(enumerate(lowered.stages))
    last_use = {tensor: index for index, stage in stages for tensor in (stage.output, *stage.inputs)}
    # The input and the result are always live, so that their transfers can overlap another group's layers.
    lifetimes = {tensor: (0, end) for tensor in (0, lowered.result) if tensor not in spilled}
    buffers = {tensor: tensor for tensor in lifetimes}
    for index, stage in stages:
        if stage.output not in spilled and stage.output not in buffers:
            inputs = (buffers[tensor] for tensor in stage.inputs if tensor in buffers)
            reusable = (buffer for buffer in inputs if lifetimes[buffer][1] == index)
            buffer = next(reusable, stage.output) if stage.can_overwrite_input else stage.output
            buffers[stage.output] = buffer
            lifetimes[buffer] = (lifetimes.get(buffer, (index,))[0], last_use[stage.output])

    sizes = {buffer: lowered.tensors[buffer].size for buffer in lifetimes}
    addresses: dict[int, int] = {}
    scratch_addresses = [0] * end
    for buffer in sorted(lifetimes, key=lambda buffer: (lifetimes[buffer][1] < end, -sizes[buffer])):
        first_stage, last_stage = lifetimes[buffer]
        start = 0
        for other in sorted(addresses, key=addresses.__getitem__):
            is_live = lifetimes[other][0] <= last_stage and first_stage <= lifetimes[other][1]
            if is_live and addresses[other] < start + sizes[buffer]:
                start = max(start, addresses[other] + sizes[other])
        addresses[buffer] = start
        for index in range(first_stage, min(last_stage + 1, end)):
            scratch_addresses[index] = max(scratch_addresses[index], start + sizes[buffer])
    return {tensor: addresses[buffer] for tensor, buffer in buffers.items()}, scratch_addresses


class _BandSplitter:
    """Splits a stage into bands: ranges of output rows, or the chunks of its input."""

    def __init__(self, stage: LoweredStage, output: Tensor, spilled: Set[int], config: Config):
        self._stage = stage
        self._spilled = spilled
        self._config = config
        self._height, self._width, depth = output.shape
        self._spilled_row_cells = self._width * depth if stage.output in spilled else 0

    def split(self, free_cells: range, group_size: int) -> list[RowBand]:
        """Return bands that alternate between the halves of `free_cells`, or else share all of it."""
        if not self._stage.partitions:
            return []
        half = len(free_cells) // 2
        if half and self._spilled & {*self._stage.inputs, self._stage.output}:
            # A band of fewer than two blocks would load the weights more often.
            min_rows = ceil_div(2 * self._config.block, self._width * group_size)
            max_rows = max(min_rows, ceil_div(self._height, _PIPELINED_BANDS))
            with suppress(AxtwinError):
                bands = list(self._iter_bands(0, half, max_rows))
                return [
                    replace(band, address=free_cells.start + index % 2 * half, overlaps=True)
                    for index, band in enumerate(bands)
                ]
        bands = list(self._iter_bands(free_cells.start, free_cells.stop, self._height))
        return [replace(band, address=free_cells.start) for band in bands]

    def _iter_bands(self, used_cells: int, capacity: int, max_rows: int) -> Iterator[RowBand]:
        def check_size(bands: list[RowBand], unit: str) -> list[RowBand]:
            if (cell_count := used_cells + max(map(self._count_cells, bands))) > capacity:
                raise AxtwinError(
                    f"one {unit} needs {cell_count:,} activation cells, and there are {capacity:,}"
                )
            return bands

        def count_rows_cells(start: int, stop: int) -> int:
            return used_cells + self._count_cells(self._clip_rows(range(start, stop)))

        if self._stage.is_chunked:
            chunks = itertools.groupby(
                self._stage.partitions, lambda item: item.chunk and item.chunk.band_index
            )
            yield from check_size([self._make_band(range(1), list(chunk)) for _, chunk in chunks], "chunk")
            return
        start = 0
        while start < self._height:
            stops = range(start + 1, min(start + max_rows, self._height) + 1)
            row_count = len(stops)
            if count_rows_cells(start, stops[-1]) > capacity:
                row_count = bisect.bisect(stops, capacity, key=lambda stop: count_rows_cells(start, stop))
            if not row_count:
                check_size([self._clip_rows(range(row, row + 1)) for row in range(self._height)], "row")
            yield self._clip_rows(range(start, start + row_count))
            start += row_count

    def _clip_rows(self, rows: range) -> RowBand:
        return self._make_band(
            rows, [clipped for item in self._stage.partitions if (clipped := item.clip_rows(rows))]
        )

    def _make_band(self, rows: range, partitions: list[LayerPartition]) -> RowBand:
        loads: dict[int, range] = {}
        for partition in partitions:
            cells = partition.input_cells
            for tensor in {
                self._stage.inputs[operand] for operand in partition.operands if cells
            } & self._spilled:
                previous = loads.get(tensor, cells)
                loads[tensor] = range(min(previous.start, cells.start), max(previous.stop, cells.stop))
        return RowBand(rows, partitions, loads)

    def _count_cells(self, band: RowBand) -> int:
        loaded_cells = sum(len(cells) + count_aligned_cells(self._config) for cells in band.loads.values())
        return loaded_cells + len(band.rows) * self._spilled_row_cells
