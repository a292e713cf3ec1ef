"""A random layer and its first instruction, for the blocks that iterate over a layer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import cocotb
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from axtwin.compiler.lowering import partition_layer
from axtwin.compiler.tiling import LayerPartition
from axtwin.gateware.types import Block, Instruction
from axtwin.network import Convolution, Tensor, Window
from axtwin.spec.config import CELL_ADDRESS_BITS, LINE_WINDOW, Config
from axtwin.verification.ports import Dut, pack_array, pack_fields, read_resolved, run_cycles
from axtwin.verification.random_networks import (
    draw_int8_array,
    draw_integer,
    make_random_layer,
    make_weighted_layer,
)


@dataclass
class LayerCase:
    source: Tensor
    layer: Any
    partition: LayerPartition
    fields: dict[str, Any]
    blocks: list[tuple[int, int, dict[str, int]]]  # of (first channel, first pixel, payload fields)

    @property
    def instruction(self) -> int:
        return pack_fields(Instruction, self.fields)

    @property
    def payloads(self) -> list[int]:
        return [pack_fields(Block, block) for *_, block in self.blocks]


def make_layer_case(rng: Generator, config: Config, kind: str, has_zero_points: bool = False) -> LayerCase:
    shape = (draw_integer(rng, 2, 5), draw_integer(rng, 2, 5), draw_integer(rng, 1, 2 * config.array + 1))
    source = Tensor(shape, 1.0, draw_integer(rng, -100, 100))
    layer = make_random_layer(rng, "depthwise" if kind == "3x3" else kind, 0, source, 2 * config.array + 1)
    if kind == "3x3":
        source = replace(source, shape=(5, min(config.block, 4), shape[2]))
        window = Window((3, 3), (draw_integer(rng, 1, 3), draw_integer(rng, 1, 2)), padding=(1, 1, 1, 1))
        layer = make_weighted_layer(
            rng, Convolution, source, window, shape[2], shape[2], name="window", inputs=(0,)
        )
    # The input is in one chunk, and the bias has its usual zero-point term.
    whole_config = replace(config, activation_cells=2**CELL_ADDRESS_BITS, exact_multipliers=True)
    if has_zero_points:
        layer = replace(layer, weight_zero_points=draw_int8_array(rng, len(layer.bias)))
    partition = next(iter(partition_layer(layer, [source], whole_config)))
    images = draw_integer(rng, 1, 3)
    step = draw_integer(rng, 1, min(config.block // 3, 6))  # several blocks, also where `block` is large
    if partition.fields.get("line_delay"):  # its blocks are whole rows
        images = min(images, config.block // len(partition.region.columns))
        step = len(partition.region.columns)
        step *= draw_integer(rng, 1, min(config.block // (images * step), 2))
    addresses = {name: draw_integer(rng, 0, 99) for name in ("source", "target", "dram")}
    fields = partition.fields | addresses | {"images": images, "block_pixels": step, "statistics_beats": 1}
    rows, columns, depth = layer.output.shape
    fields |= {
        "source_plane": source.size,
        "channels": len(partition.region.channels),
        "pixels": rows * columns,
    }
    fields |= {"row_pixels": columns, "low": layer.limits[0], "high": layer.limits[1]}
    fields |= {"target_plane": layer.output.size, "target_row": columns * depth, "target_pixel": depth}
    channels = fields["channels"]
    pixels = fields["pixels"]
    blocks = []
    for channel in range(0, channels, config.array):
        for pixel in range(0, pixels, step):
            ends_tile = pixel + step >= pixels
            block = {"pixels": min(step, pixels - pixel), "channels": min(config.array, channels - channel)}
            block |= {"ends_tile": ends_tile, "ends_layer": ends_tile and channel + config.array >= channels}
            blocks.append((channel, pixel, block))
    return LayerCase(source, layer, partition, fields, blocks)


def get_pe_inputs(
    vectors: NDArray[Any], cycle: int, config: Config, fields: Mapping[str, int]
) -> NDArray[Any]:
    """Return the activations, [row, column, lane], for `cycle`. `vectors` is [cycle, cell, lane]."""
    inputs = vectors[cycle][:, None].repeat(config.array, 1)
    taps = config.sliding_taps
    for row in range(taps * config.pes_per_dsp if fields.get("last_reads") else 0):
        line_count = LINE_WINDOW - 1 - row // LINE_WINDOW
        cells = vectors[cycle + row % taps - line_count * fields.get("line_delay", 0)]
        inputs[row] = cells[row // taps :: config.pes_per_dsp].repeat(config.pes_per_dsp, 0)
    return np.asarray(inputs)


async def begin_layer(dut: Dut, instruction: int) -> None:
    """Pulse `start` as the sequencer does, after 2 cycles in which a block derives its constants."""
    await run_cycles(dut, 2, instruction=instruction)
    await run_cycles(dut, start=1)
    await run_cycles(dut, start=0)


def start_memory_model(
    dut: Dut, delay: int, address_port: str, data_port: str, look_up: Callable[[int], Any]
) -> Any:
    """Drive `data_port` with `look_up(address)`, `delay` cycles after each address on `address_port`."""

    async def serve_reads() -> None:
        pipeline = [0] * (delay - 1)
        while True:
            await run_cycles(dut, **{data_port: pipeline.pop(0) if len(pipeline) == delay else 0})
            pipeline.append(pack_array(np.asarray(look_up(read_resolved(getattr(dut, address_port))))))

    return cocotb.start_soon(serve_reads())
