"""A cost model for a layer's blocks, which selects the block length."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

from axtwin.compiler.schedule import LayerTask
from axtwin.compiler.tiling import split_evenly
from axtwin.spec.config import DRAM_LATENCY, LINE_WINDOW, Config, ceil_div
from axtwin.spec.pipeline import MIN_TILE_CYCLES, count_settling_cycles

SWAP_CYCLES = 8  # from a tile's first vector to the next tile's load, plus from that load to its first use
READ_CYCLES = DRAM_LATENCY + 8  # from a read request to its first beat
_START_CYCLES = 120  # approximate time for an instruction to fill and drain the pipeline
_BLOCK_SIZES = (32, 64, 128, 256)  # candidates, in output positions


@dataclass(frozen=True)
class TaskRun:
    """A task with the parameters of one batch."""

    task: LayerTask
    config: Config
    image_count: int
    record_accesses: int  # 0 without statistics, 1 to write them, 2 to read and write them
    uses_table: bool
    flips_weights: bool
    table_rows: range = range(0)  # to load from DRAM first

    @property
    def weight_load_count(self) -> int:
        """The number of times that a block's weights are loaded."""
        return self.image_count if self.flips_weights else 1

    @property
    def tile_count(self) -> int:
        return self.task.fields["pass_tiles"] * self.task.fields["passes"]

    @property
    def load_cycles(self) -> int:
        return (self.config.array - 1) * self.config.row_beats + 1

    @property
    def table_cycles(self) -> int:
        """The cycles that load a tile of the first pass."""
        config = self.config
        if not self.uses_table:
            return self.load_cycles
        return config.array * config.table_row_beats + count_settling_cycles(config.array)

    @property
    def min_block_pixels(self) -> int:
        """Each block is a multiple of this. The line buffers need whole rows."""
        return self.task.fields["row_pixels"] if self.task.fields.get("line_delay") else 1

    def count_vectors(self, first_pixel: int, pixel_count: int) -> int:
        """Count the vectors of a block that pass through each loaded tile."""
        fields = self.task.fields
        width = fields["row_pixels"]
        if fields.get("line_delay"):
            line_count = LINE_WINDOW + (pixel_count // width - 1) * (fields["step_lines"] + 1)
            read_count = line_count * (fields["line_delay"] + LINE_WINDOW)
        else:
            step_reads = fields.get("step_reads", 0)
            row_count = (first_pixel + pixel_count - 1) // width - first_pixel // width + 1
            read_count = pixel_count * (step_reads + 1) + row_count * (
                fields.get("last_reads", 0) - step_reads
            )
        return read_count * self.image_count // self.weight_load_count

    def count_walk_cycles(self, vector_count: int) -> int:
        """Count the cycles from the start of a block's first tile to the start of its last."""
        if self.task.fields.get("reuses_weights"):
            return (self.tile_count - 1) * max(vector_count, MIN_TILE_CYCLES)
        first_pass_loads = self.task.fields["pass_tiles"] - 1
        return first_pass_loads * max(vector_count, self.table_cycles + SWAP_CYCLES) + (
            self.tile_count - 1 - first_pass_loads
        ) * max(vector_count, self.load_cycles + SWAP_CYCLES)

    def count_slices(self, channels: int) -> int:
        return ceil_div(min(channels, self.config.array), self.config.rescalers)

    def count_idle_write_cycles(self) -> int:
        """Estimate the cycles in which the task leaves the activation memory's second port to transfers."""
        fields = self.task.fields
        tile_count = ceil_div(fields["channels"], self.config.array)
        return fields["pixels"] * tile_count * (self.tile_count - self.count_slices(fields["channels"]))

    def split_by_images(self) -> list[TaskRun]:
        """Split the run into one run per instruction.

        Flipped weights are reloaded for each image. With fewer images, each load serves more pixels.
        Likewise, a block of more rows fills the line buffers less often.
        """
        if not self.flips_weights and not self.task.fields.get("line_delay"):
            return [self]

        @cache
        def estimate_cycles(image_count: int) -> int:
            run = replace(self, image_count=image_count)
            return run._estimate_cycles(run.select_block_pixels()) + _START_CYCLES

        min_count = ceil_div(self.image_count, self.config.block // self.min_block_pixels)
        splits = (split_evenly(self.image_count, count) for count in range(min_count, self.image_count + 1))
        groups = min(splits, key=lambda groups: sum(estimate_cycles(len(group)) for group in groups))
        later_run = replace(self, record_accesses=2 * bool(self.record_accesses), table_rows=range(0))
        return [replace(later_run if group.start else self, image_count=len(group)) for group in groups]

    def select_block_pixels(self) -> int:
        """Return the pixels per block that minimise the estimated cycles.

        A long block overlaps the loading of its weights, but a layer's first and last blocks have no overlap.
        """
        unit = self.min_block_pixels
        units = self.task.fields["pixels"] // unit
        limits = (max(1, min(size, self.config.block) // (unit * self.image_count)) for size in _BLOCK_SIZES)
        return min(
            (unit * ceil_div(units, ceil_div(units, limit)) for limit in limits), key=self._estimate_cycles
        )

    def _estimate_cycles(self, pixels: int) -> int:
        fields = self.task.fields
        config = self.config
        positions = pixels * self.image_count
        slice_count = self.count_slices(fields["channels"])
        vector_count = self.count_vectors(0, pixels)
        array_cycles = (
            self.count_walk_cycles(vector_count) + max(vector_count, self.table_cycles + SWAP_CYCLES) + 1
        )
        if self.flips_weights:
            array_cycles = self.weight_load_count * max(array_cycles, READ_CYCLES)
        output_cycles = positions * slice_count + 1
        dram_cycles = self.weight_load_count * fields["tile_beats"]
        dram_cycles += pixels * slice_count * config.record_beats * self.record_accesses
        dram_cycles += dram_cycles // 2 * self.flips_weights  # reloads stall when the port is near saturation
        block_count = ceil_div(fields["pixels"], pixels) * ceil_div(fields["channels"], config.array)
        block_cycles = max(array_cycles, output_cycles, dram_cycles, 40)
        return block_count * block_cycles + min(array_cycles, output_cycles)
