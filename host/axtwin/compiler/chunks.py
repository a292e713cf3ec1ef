"""Division of a dense layer's or a global pool's input into chunks, so that it need not fit on chip."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from axtwin.compiler.tiling import Chunk, LayerPartition
from axtwin.network import Tensor, Window
from axtwin.spec.config import Config

MAX_SPILL_GROUP_SIZE = 4  # images
_CHUNKS_PER_MEMORY = 3 * MAX_SPILL_GROUP_SIZE  # two chunks of each image fit, beside the output
_MAX_CHUNK_CELLS = 2**16 - 1  # the limit of `taps_x`


def needs_chunks(window: Window, source: Tensor, config: Config) -> bool:
    return window == Window(source.shape[:2], window.stride) and 2 * source.size > config.activation_cells


def partition_in_chunks(
    cell_count: int,
    cell_multiple: int,
    channels: range,
    config: Config,
    partition_chunk: Callable[[range, range], Iterable[LayerPartition]],
) -> Iterator[LayerPartition]:
    """Yield `partition_chunk(cells, channels)` for each chunk and each tile of `channels`.

    Each tile keeps its sums in its own positions of the result registers. The input is read again for each
    set of tiles that fills them.
    """
    max_cells = min(config.activation_cells // _CHUNKS_PER_MEMORY, _MAX_CHUNK_CELLS)
    step = max(max_cells // cell_multiple, 1) * cell_multiple
    tile_positions = min(MAX_SPILL_GROUP_SIZE, config.block)
    round_channels = config.block // tile_positions * config.array
    for first_channel in channels[::round_channels]:
        tiles = range(first_channel, min(first_channel + round_channels, channels.stop), config.array)
        for start in range(0, cell_count, step):
            cells = range(start, min(start + step, cell_count))
            chunk = Chunk(first_channel * cell_count + start, start, cells.stop == cell_count)
            fields = {"start_y": start, "end_x": len(cells), "continues": int(start > 0)}
            for index, channel in enumerate(tiles):
                for partition in partition_chunk(
                    cells, range(channel, min(channel + config.array, channels.stop))
                ):
                    tile_fields = partition.fields | fields | {"first_position": index * tile_positions}
                    yield replace(partition, fields=tile_fields, chunk=chunk)
