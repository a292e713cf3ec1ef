"""Window addressing: from a block of output pixels to the vectors that enter the array."""

from __future__ import annotations

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from axtwin.gateware.activation_memory import ActivationMemory
from axtwin.gateware.primitives import (
    Component,
    Loop,
    add_delay_line,
    create_wire,
    make_low_mask,
    update_counter,
)
from axtwin.gateware.types import Block, Instruction, Step, make_cells_layout, make_flow
from axtwin.spec.config import LINE_WINDOW, Config
from axtwin.spec.instructions import OFFSET_BITS
from axtwin.spec.pipeline import MIN_TILE_CYCLES

# Offsets are in cells, and `y` is a multiple of the row length, so that addressing needs no multiplier.
# `row_counter` counts down to −1, like a `Loop`.
_Pixel = data.StructLayout({"y": signed(OFFSET_BITS), "x": signed(OFFSET_BITS), "row_counter": signed(22)})


class WindowWalker(Component):
    """Generates the activation addresses of a block, and issues one vector in each cycle.

    From the outermost, its loops are over the passes, the window's rows, the runs of a row, N cells of a run
    (one weight tile), the images, and the block's pixels. With ``flip_weights`` the images are outermost
    instead, since the block is repeated for each.

    A sliding window adds two loops to each pixel: the input pixels up to the next window's first, and, with
    ``line_delay``, the input rows that only fill the line buffers. Only a window's first read has a ``step``.

    Parameters
    ----------
    config : Config
        The accelerator's sizes.

    Attributes
    ----------
    instruction : In(Instruction)
        The running LAYER. Must be stable from 2 cycles before ``start`` until the layer ends.
    start : In(1)
        A pulse that starts the layer.
    blocks : In(stream(Block))
        Ready while ``walking`` is low.
    loaded : In(1)
        The array's pulse. A tile starts at the earliest in the next cycle.
    claims : Out(flow(Block))
        Valid when a block starts its last tile, which takes a free half of the result registers.
    released : In(1)
        A pulse that frees one half.
    address : Out(range(config.activation_cells))
        The activation memory's read address.
    cells : In(config.bank_count × Cell)
        The cells at ``address``, ``ActivationMemory.read_delay`` cycles later.
    vector : Out(N × Cell)
        The array's input, 1 cycle after ``cells``.
    in_use : Out(N)
        With ``vector``: the rows that are within the run.
    swap : Out(1)
        Pulses with each tile's first ``vector``.
    step : Out(Step)
        The command for the result registers: with ``vector``, or 6 cycles earlier with ``line_delay``.
    walking : Out(1)
        High from the cycle after a block is accepted until its last vector is issued.
    weights_stall : Out(1)
        High while a tile waits for ``loaded``, or for the previous tile's sums.
    results_stall : Out(1)
        High while a loaded tile waits for a free half.
    """

    def __init__(self, config: Config):
        self._config = config
        super().__init__(
            instruction=In(Instruction),
            start=In(1),
            blocks=In(stream.Signature(Block)),
            loaded=In(1),
            claims=Out(make_flow(Block)),
            released=In(1),
            address=Out(range(config.activation_cells)),
            cells=In(make_cells_layout(config.bank_count, config.lanes)),
            vector=Out(make_cells_layout(config.array, config.lanes)),
            in_use=Out(config.array),
            swap=Out(1),
            step=Out(Step),
            walking=Out(1),
            weights_stall=Out(1),
            results_stall=Out(1),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        layer = self.instruction
        size = self._config.array

        block = Signal(Block, reset_less=True)
        pixel = Signal(_Pixel, reset_less=True)
        block_start = Signal(_Pixel, reset_less=True)
        tile_x, tap_y, tap_x, run_x = (
            Signal(signed(OFFSET_BITS), reset_less=True, name=name)
            for name in ("tile_x", "tap_y", "tap_x", "run_x")
        )
        next_tile_x = add_delay_line(m, (tile_x + layer.tile_step)[:OFFSET_BITS])
        row_initial = add_delay_line(m, layer.row_pixels - 2)
        image_offset = Signal.like(self.address, reset_less=True)
        position = Signal.like(self.step.position, reset_less=True)
        image_position = Signal.like(position, reset_less=True)  # of the image's first pixel
        first_pass = Signal()
        first_tile = Signal()
        first_vector = Signal()
        first_read = Signal()
        # The state of the first image that shares the current weights.
        first_offset = Signal.like(image_offset)
        first_position = Signal.like(position)
        first_repeat = Signal()
        images = Loop(m, Mux(layer.flip_weights, 1, layer.images))
        pixels = Loop(m, block.pixels)
        run = Loop(m, layer.run, size)
        slides = add_delay_line(m, layer.last_reads != 0)
        has_lines = add_delay_line(m, layer.line_delay != 0) if self._config.has_line_buffers else Const(0)
        taps_y = Loop(m, Mux(has_lines, 1, layer.taps_y))
        taps_x, passes = (Loop(m, layer[name], name=name) for name in ("taps_x", "passes"))
        window = (run, taps_x, taps_y, passes)
        # These count down to −1: the reads after a window's first, and the rows before one with outputs.
        step_reads, last_reads, skipped_lines = (
            Signal(signed(5), reset_less=True, name=name)
            for name in ("step_reads", "last_reads", "skipped_lines")
        )
        restart_reads = [
            step_reads.eq(layer.step_reads - 1),
            last_reads.eq(layer.last_reads - 1),
            first_read.eq(1),
        ]
        restart_lines = skipped_lines.eq(Mux(has_lines, LINE_WINDOW - 2, -1))
        has_outputs = skipped_lines[-1] | ~has_lines
        next_tap_y = add_delay_line(
            m, add_delay_line(m, 2 * layer.tap_step_y - layer.step_y) + layer.tap_step_y
        )
        ends_row = pixel.row_counter[-1]
        ends_image = create_wire(m, pixels.is_last & has_outputs)
        ends_pixel = create_wire(m, Mux(ends_row | ends_image, last_reads[-1], step_reads[-1]))

        last_tile = create_wire(m, Cat(loop.is_last for loop in window).all())
        needs_half = create_wire(m, last_tile & first_repeat)
        ends_tile = Signal()
        issue_valid, swap = self._add_issue_control(m, first_vector, needs_half, ends_tile, last_tile)
        m.d.comb += [self.claims.payload.eq(block), self.blocks.ready.eq(~self.walking)]
        m.d.comb += ends_tile.eq(issue_valid & ends_pixel & ends_image & images.is_last)

        def restart_pixels(x: Value) -> list[Any]:
            return [pixel.y.eq(layer.start_y), pixel.x.eq(x), pixel.row_counter.eq(row_initial), tile_x.eq(x)]

        def start_image(offset: Value, start_position: Value) -> list[Any]:
            return [image_offset.eq(offset), position.eq(start_position), image_position.eq(start_position)]

        restart_images = [first_offset.eq(0), first_position.eq(layer.first_position), first_repeat.eq(1)]
        with m.If(~self.walking):
            with m.If(self.start):
                m.d.sync += [*restart_pixels(layer.start_x), *restart_images]
            m.d.sync += [
                self.walking.eq(self.blocks.valid),
                block.eq(self.blocks.payload),
                block_start.eq(pixel),
                pixels.restart(self.blocks.payload.pixels),
                *(loop.restart() for loop in (images, *window)),
                *start_image(first_offset, first_position),
                *restart_reads,
                restart_lines,
                *(counter.eq(0) for counter in (tap_y, tap_x, run_x)),
                *(flag.eq(1) for flag in (first_pass, first_tile, first_vector)),
            ]
        with m.Elif(issue_valid & ~ends_pixel):
            m.d.sync += [first_vector.eq(0), first_read.eq(0), run_x.eq(run_x + layer.tap_step_x)]
            m.d.sync += [counter.eq(counter - 1) for counter in (step_reads, last_reads)]
        with m.Elif(issue_valid):
            m.d.sync += [first_vector.eq(0), *restart_reads]
            with m.If(slides):
                m.d.sync += run_x.eq(0)
            with m.If(has_outputs):
                m.d.sync += [position.eq(position + layer.images), pixels.advance()]
            with m.If(ends_row):
                m.d.sync += [pixel.x.eq(tile_x), pixel.row_counter.eq(row_initial)]
                with m.If(has_outputs):
                    m.d.sync += [pixel.y.eq(pixel.y + layer.step_y), skipped_lines.eq(layer.step_lines - 1)]
                    with m.If(has_lines):
                        m.d.sync += tap_y.eq(next_tap_y)
                with m.Else():
                    m.d.sync += [tap_y.eq(tap_y + layer.tap_step_y), skipped_lines.eq(skipped_lines - 1)]
            with m.Else():
                m.d.sync += [pixel.x.eq(pixel.x + layer.step_x), pixel.row_counter.eq(pixel.row_counter - 1)]

            with m.If(ends_image):
                plane = Mux(first_pass, layer.source_plane, layer.second_plane)
                m.d.sync += [pixels.restart(block.pixels), images.advance(), restart_lines]
                m.d.sync += start_image(image_offset + plane, image_position + 1)
                with m.If(has_lines):
                    m.d.sync += tap_y.eq(0)
                with m.If(~images.is_last | ~last_tile | block.more_images):
                    m.d.sync += pixel.eq(block_start)

            with m.If(ends_image & images.is_last):
                m.d.sync += [first_vector.eq(1), first_tile.eq(0), run.advance()]
                m.d.sync += start_image(first_offset, first_position)
                with m.If(~run.is_last):
                    m.d.sync += run_x.eq(run_x + size)
                with m.Else():
                    m.d.sync += taps_x.advance()
                    m.d.sync += [
                        x.eq(Mux(taps_x.is_last, 0, tap_x + layer.tap_step_x)) for x in (tap_x, run_x)
                    ]
                    with m.If(taps_x.is_last):
                        m.d.sync += [
                            taps_y.advance(),
                            tap_y.eq(Mux(taps_y.is_last, 0, tap_y + layer.tap_step_y)),
                        ]
                        with m.If(taps_y.is_last):
                            m.d.sync += [passes.advance(), first_pass.eq(0)]

                m.d.sync += self.walking.eq(~last_tile)
                with m.If(last_tile & block.more_images):
                    m.d.sync += first_offset.eq(first_offset + layer.source_plane)
                    m.d.sync += [first_position.eq(first_position + 1), first_repeat.eq(0)]
                with m.Elif(last_tile):
                    m.d.sync += restart_images
                    with m.If(block.ends_tile):
                        m.d.sync += restart_pixels(next_tile_x)

        step = Signal(Step)
        m.d.comb += [
            step.valid.eq(issue_valid & first_read & has_outputs),
            step.position.eq(position),
            step.first.eq(first_tile & ~layer.continues),
            step.last.eq(last_tile),
            step.ends_block.eq(last_tile & ends_image & images.is_last & ~block.more_images),
        ]
        image = image_offset + Mux(first_pass, layer.source, layer.second_source)
        delay = self._read_vector(m, image, pixel.y + tap_y, pixel.x + run_x, run.item_count, slides)
        # The line buffers' last row enters the array below the taps of the other two.
        lead = LINE_WINDOW * (LINE_WINDOW - 1)
        early_step = add_delay_line(m, step, delay - lead, reset=True)
        m.d.comb += self.step.eq(Mux(has_lines, early_step, add_delay_line(m, early_step, lead, reset=True)))
        m.d.comb += self.swap.eq(add_delay_line(m, swap, delay, reset=True))
        return m

    def _add_issue_control(
        self, m: Module, first_vector: Value, needs_half: Value, ends_tile: Value, last_tile: Value
    ) -> tuple[Value, Value]:
        """Return the signals that are high with each vector that is issued, and with the first of a load."""
        issue_valid = Signal()
        has_weights = Signal()
        keeps_weights = Signal()
        free_halves = Signal(range(3), init=2)
        recent_starts = Signal(MIN_TILE_CYCLES - 2)
        is_too_early = Signal()
        starts_tile = self.walking & first_vector
        has_started = create_wire(m, issue_valid & first_vector)
        swap = create_wire(m, has_started & ~keeps_weights)
        m.d.comb += [
            self.weights_stall.eq(starts_tile & Mux(keeps_weights, is_too_early, ~has_weights)),
            self.results_stall.eq(starts_tile & ~self.weights_stall & needs_half & (free_halves == 0)),
            issue_valid.eq(self.walking & ~self.weights_stall & ~self.results_stall),
            self.claims.valid.eq(has_started & needs_half),
        ]
        m.d.sync += has_weights.eq(self.loaded | (has_weights & ~swap))
        m.d.sync += [
            recent_starts.eq(Cat(has_started, recent_starts)),
            is_too_early.eq(has_started | recent_starts.any()),
        ]
        with m.If(ends_tile):
            m.d.sync += keeps_weights.eq(self.instruction.reuses_weights & ~last_tile)
        update_counter(m, free_halves, self.released, self.claims.valid)
        return issue_valid, swap

    def _read_vector(
        self, m: Module, image: Value, y: Value, x: Value, run_cells: Value, slides: Value
    ) -> int:
        """Read a vector, padding the cells outside the image or past the run. Return its delay in cycles."""
        layer = self.instruction
        size = self._config.array
        y = add_delay_line(m, y)
        x = add_delay_line(m, x)
        address = add_delay_line(m, image, name="image") + y + x
        m.d.comb += self.address.eq(add_delay_line(m, address[: len(self.address)]))

        def make_row_mask(count: Value) -> Value:
            """Return a mask of the first `count` rows, 3 cycles later."""
            count = add_delay_line(m, count)
            bits = size.bit_length()
            clipped = Mux(count[-1], 0, Mux(count[bits:].any(), 2**bits - 1, count[:bits]))
            return add_delay_line(m, make_low_mask(add_delay_line(m, clipped), size), name="row_mask")

        # A sliding window's unused taps also see the idle cycles, which must not read undefined cells.
        in_rows = add_delay_line(m, ~y[-1] & (y < layer.end_y) & add_delay_line(m, self.walking), 3)
        in_run = add_delay_line(m, make_low_mask(add_delay_line(m, run_cells), size), 3)
        in_image = Mux(
            in_rows, ~make_row_mask(-x) & make_row_mask(layer.end_x - x) & Mux(slides, -1, in_run), 0
        )
        in_image = add_delay_line(m, in_image, ActivationMemory.read_delay - 2)

        padding = layer.padding.replicate(self._config.lanes)
        vector = Signal.like(self.vector, reset_less=True)
        for row in range(size):
            m.d.sync += vector[row].eq(Mux(in_image[row], self.cells[row], padding))
        m.d.comb += self.vector.eq(vector)
        m.d.comb += self.in_use.eq(add_delay_line(m, in_run, ActivationMemory.read_delay - 1))
        return 2 + ActivationMemory.read_delay + 1
