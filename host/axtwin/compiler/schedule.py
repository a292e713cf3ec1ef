"""The instruction sequence for one group of images, and its DRAM layout."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.compiler.allocation import RowBand, allocate_memory, count_aligned_cells
from axtwin.compiler.lowering import LoweredStage, lower_network, wrap_layer_errors
from axtwin.compiler.tiling import LayerPartition, pad_bytes
from axtwin.network import Constant, Layer, Network
from axtwin.spec.config import BURST_BEATS, DRAM_ALIGNMENT, RECORD_BYTES, Config, ceil_div, round_up
from axtwin.spec.instructions import INSTRUCTION, Opcode

_MIN_OVERLAPPED_BEATS = 512  # a shorter transfer would mostly wait for DRAM's latency


@dataclass(frozen=True, eq=False)
class LayerTask:
    """A LAYER instruction."""

    layer: Layer
    fields: dict[str, int]  # the fields that are the same for every batch
    packed: int  # `fields`, packed
    records_offset: int  # in a statistics slot
    records_beats: int
    first_output: int  # as an index into one image's flat output
    first_input: int = 0  # of each channel's weights, if the input is in chunks

    def pack_from_image(self, image: int) -> int:
        """Return the packed fields of an instruction that starts at index `image` of the group."""
        if not image:
            return self.packed
        planes = {"source": "source_plane", "second_source": "second_plane", "target": "target_plane"}
        addresses = {name: self.fields[name] + image * self.fields[plane] for name, plane in planes.items()}
        if "first_position" in self.fields:
            addresses["first_position"] = self.fields["first_position"] + image
        return INSTRUCTION.pack(**self.fields | addresses)


@dataclass(frozen=True, eq=False)
class DataMove:
    """An instruction other than LAYER. It moves `cells` of one image, or of all images if `image` is None."""

    opcode: Opcode
    layer: Layer | None
    image: int | None
    cells: range
    address: int
    dram: int = 0
    overlaps: bool = False

    def count_cells(self, image_count: int) -> int:
        return len(self.cells) * (image_count if self.image is None else self.image < image_count)


class _Segment(NamedTuple):
    """Part of a tensor in DRAM. Its offset is aligned, so that a STORE needs no byte strobes."""

    cells: range
    offset: int
    image_bytes: int
    cell_bytes: int

    def get_offset(self, image: int, cell: int) -> int:
        return self.offset + image * self.image_bytes + self.cell_bytes * (cell - self.cells.start)


class _TensorAddress(NamedTuple):
    """The on-chip address of a tensor's cell 0, which need not be resident, and its stride per image."""

    origin: int
    plane: int


class _BandOperations(NamedTuple):
    loads: list[DataMove]
    tasks: list[LayerTask]
    stores: list[DataMove]


class Schedule:
    """The operations for one group. DRAM holds `weights`, then spilled activations up to `dram_bytes`."""

    def __init__(self, network: Network, config: Config, has_statistics: bool):
        self._config = config
        self._lowered = lower_network(network, config)
        self._layout = layout = allocate_memory(self._lowered, config, has_statistics)
        self.group_size = layout.group_size
        self.slot_bytes = 0
        self._segments: dict[int, list[_Segment]] = {}
        self._weight_offsets: dict[int, int] = {}
        self.weights = self._pack_weights()
        self.dram_bytes = len(self.weights)
        self.record_indices = {
            layer: np.zeros(layer.output.shape, np.int32) for layer in network.measured_layers
        }

        self.inputs = list(self._schedule_input())
        self.operations: list[LayerTask | DataMove] = []
        self.taps: dict[LayerTask | DataMove, DataMove] = {}  # by task, the SEND that reads back its output
        self.input_release_index = 0  # in `operations`
        for index, stage in enumerate(self._lowered.stages):
            with wrap_layer_errors(stage.layer):
                self.operations += self._schedule_stage(stage, layout.bands[index])
            if 0 in stage.inputs or 0 not in layout.addresses:
                self.input_release_index = len(self.operations)
        self.spills = self.dram_bytes > len(self.weights)
        result = self._get_address(self._lowered.result)
        self.output = DataMove(Opcode.SEND, None, None, range(result.plane), result.origin)

    def _pack_weights(self) -> NDArray[np.uint8]:
        offsets: dict[bytes, int] = {}
        size = 0

        def store_once(values: bytes) -> int:
            nonlocal size
            values += bytes(-len(values) % DRAM_ALIGNMENT)
            if values not in offsets:
                offsets[values] = size
                size = size + len(values)
            return offsets[values]

        burst_bytes = BURST_BEATS * self._config.bus_bytes
        for stage in self._lowered.stages:
            if isinstance(stage.layer, Constant):
                offset = store_once(stage.layer.values.repeat(self._config.lanes).tobytes())
                self._segments[stage.output] = [
                    _Segment(range(stage.layer.values.size), offset, 0, self._config.lanes)
                ]
            for partition in stage.partitions:
                parameters = pad_bytes(partition.parameters, burst_bytes).tobytes()
                tiles = pad_bytes(partition.tiles, burst_bytes).tobytes()
                self._weight_offsets[id(partition.tiles)] = store_once(parameters + tiles)
        return np.frombuffer(b"".join(offsets), np.uint8)

    def _get_address(self, tensor: int) -> _TensorAddress:
        return _TensorAddress(
            self._layout.addresses[tensor] * self.group_size, self._lowered.tensors[tensor].size
        )

    def _allocate_segment(self, tensor: int, cells: range) -> _Segment:
        lanes = self._config.lanes
        segment = _Segment(cells, self.dram_bytes, round_up(lanes * len(cells), DRAM_ALIGNMENT), lanes)
        self._segments.setdefault(tensor, []).append(segment)
        self.dram_bytes += self.group_size * segment.image_bytes
        return segment

    def _schedule_input(self) -> Iterator[DataMove]:
        cells = range(self._lowered.tensors[0].size)
        if 0 in self._layout.addresses:
            yield DataMove(Opcode.RECEIVE, None, None, cells, self._get_address(0).origin)
            return
        result = self._get_address(self._lowered.result)
        free_address = result.origin + self.group_size * result.plane
        capacity = self._config.activation_cells - free_address
        for start in cells[::capacity]:
            segment = self._allocate_segment(0, cells[start : start + capacity])
            for image in range(self.group_size):
                yield DataMove(Opcode.RECEIVE, None, image, segment.cells, free_address)
                dram = segment.get_offset(image, start)
                yield DataMove(Opcode.STORE, None, image, segment.cells, free_address, dram)

    def _schedule_stage(self, stage: LoweredStage, bands: list[RowBand]) -> Iterator[LayerTask | DataMove]:
        """Order the bands' operations. With overlap, a band runs while its neighbours' cells move."""
        scheduled = [self._schedule_band(stage, band) for band in bands]
        if not (bands and bands[0].overlaps):
            for operations in scheduled:
                yield from operations.loads
                yield from operations.tasks
                yield from operations.stores
            return
        yield from scheduled[0].loads
        empty = _BandOperations([], [], [])
        for previous, current, following in zip(
            [empty, *scheduled], scheduled, [*scheduled[1:], empty], strict=False
        ):
            yield from self._interleave_moves(current.tasks, previous.stores + following.loads)
        yield from scheduled[-1].stores

    def _interleave_moves(
        self, tasks: list[LayerTask], moves: list[DataMove]
    ) -> Iterator[LayerTask | DataMove]:
        """Put an equal share of `moves` after each task, since a transfer overlaps only one LAYER."""
        config = self._config
        total_cells = sum(len(move.cells) for move in moves)
        share = max(ceil_div(total_cells, len(tasks)), _MIN_OVERLAPPED_BEATS * config.beat_cells)
        share = round_up(share, count_aligned_cells(config))
        pending_tasks = iter(tasks)
        yield next(pending_tasks)
        free_cells = share
        for move in moves:
            start = 0
            while start < len(move.cells):
                if free_cells <= 0:
                    yield from itertools.islice(pending_tasks, 1)
                    free_cells += share
                cells = move.cells[start : start + round_up(free_cells, count_aligned_cells(config))]
                dram = move.dram + config.lanes * start
                yield replace(move, cells=cells, address=move.address + start, dram=dram, overlaps=True)
                start += len(cells)
                free_cells -= len(cells)
        yield from pending_tasks

    def _schedule_band(self, stage: LoweredStage, band: RowBand) -> _BandOperations:
        free_address = band.address * self.group_size
        loads = []
        resident_tensors = self._layout.addresses.keys() & {*stage.inputs, stage.output}
        addresses = {tensor: self._get_address(tensor) for tensor in resident_tensors}
        for tensor, cells in band.loads.items():
            segments = [segment for segment in self._segments[tensor] if _intersect(segment.cells, cells)]
            misalignment = (cells.start - segments[0].cells.start) % count_aligned_cells(self._config)
            cells = range(cells.start - misalignment, cells.stop)
            origin, plane = addresses[tensor] = _TensorAddress(free_address - cells.start, len(cells))
            free_address += self.group_size * plane
            for image, segment in itertools.product(range(self.group_size), segments):
                load_cells = _intersect(segment.cells, cells)
                target = origin + image * plane + load_cells.start
                dram = segment.get_offset(image, load_cells.start)
                loads.append(DataMove(Opcode.LOAD, stage.layer, image, load_cells, target, dram))

        _, width, channels = self._lowered.tensors[stage.output].shape
        output_cells = range(band.rows.start * width * channels, band.rows.stop * width * channels)
        stores = []
        if stage.output not in addresses:
            addresses[stage.output] = _TensorAddress(free_address - output_cells.start, len(output_cells))
            segment = self._allocate_segment(stage.output, output_cells)
            for image in range(self.group_size):
                source = free_address + image * len(output_cells)
                dram = segment.get_offset(image, output_cells.start)
                stores.append(DataMove(Opcode.STORE, stage.layer, image, output_cells, source, dram))
        tasks = [self._make_task(stage, partition, addresses) for partition in band.partitions]
        origin, plane = addresses[stage.output]
        is_complete = output_cells.stop == plane and (
            not stage.is_chunked or band.partitions[-1] is stage.partitions[-1]
        )
        if stage.is_measured and (stores or is_complete):
            cells = output_cells if stores else range(plane)
            self.taps[tasks[-1]] = DataMove(Opcode.SEND, stage.layer, None, cells, origin + cells.start)
        return _BandOperations(loads, tasks, stores)

    def _make_task(
        self, stage: LoweredStage, partition: LayerPartition, addresses: dict[int, _TensorAddress]
    ) -> LayerTask:
        rows, columns, channels = partition.region
        input_cells = partition.input_cells
        target = addresses[stage.output]
        _, width, depth = self._lowered.tensors[stage.output].shape
        width //= partition.pixel_fold
        depth *= partition.pixel_fold
        first, second = (
            addresses[stage.inputs[operand]] if input_cells else _TensorAddress(0, 0)
            for operand in partition.operands
        )
        first_output = (rows.start * width + columns.start) * depth + channels.start
        low, high = stage.layer.limits if stage.is_measured else (-128, 127)
        fields = partition.fields | {
            "opcode": Opcode.LAYER,
            "dram": self._weight_offsets[id(partition.tiles)] // DRAM_ALIGNMENT,
            "source": first.origin + input_cells.start,
            "source_plane": first.plane,
            "second_source": second.origin + input_cells.start,
            "second_plane": second.plane,
            "start_y": partition.fields["start_y"] - input_cells.start if input_cells else 0,
            "end_y": len(input_cells),
            "target": target.origin + first_output,
            "target_plane": target.plane,
            "target_row": width * depth,
            "target_pixel": depth,
            "row_pixels": len(columns),
            "pixels": partition.region.pixel_count,
            "channels": len(channels),
            "low": low,
            "high": high,
        }
        offset = self.slot_bytes
        has_records = stage.is_measured and partition.is_final and self._config.lanes == 2
        size = self._assign_record_indices(stage.layer, partition) if has_records else 0
        self.slot_bytes += round_up(size, DRAM_ALIGNMENT)
        beats = size // self._config.bus_bytes
        first_input = partition.chunk.first_cell if partition.chunk else 0
        return LayerTask(
            stage.layer, fields, INSTRUCTION.pack(**fields), offset, beats, first_output, first_input
        )

    def _assign_record_indices(self, layer: Layer, partition: LayerPartition) -> int:
        """Index the records in completion order (tile, pixel, slice), and return their byte count."""
        rows, columns, channels = region = partition.region
        size = self._config.array
        height, _, depth = layer.output.shape
        indices = self.record_indices[layer].reshape(height, -1, depth * partition.pixel_fold)
        indices = indices[rows.start : rows.stop, columns.start : columns.stop]
        first_index = next_index = self.slot_bytes // RECORD_BYTES
        for start in channels[::size]:
            channel_count = min(size, channels.stop - start)
            width = round_up(channel_count, self._config.rescalers)
            pixels = np.arange(region.pixel_count).reshape(len(rows), len(columns), 1)
            offsets = pixels * width + np.arange(channel_count)
            indices[..., start : start + channel_count] = next_index + offsets
            next_index += region.pixel_count * width
        return (next_index - first_index) * RECORD_BYTES


def _intersect(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))
