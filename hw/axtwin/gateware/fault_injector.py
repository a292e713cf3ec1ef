"""The fault injector, which selects the bits to flip in the shadow lane's outputs or weights."""

from __future__ import annotations

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out

from axtwin.gateware.flip_generator import FlipGenerator
from axtwin.gateware.output_stage import OutputStage
from axtwin.gateware.primitives import (
    Component,
    Loop,
    Queue,
    add_delay_line,
    create_wire,
    has_handshake,
    update_counter,
)
from axtwin.gateware.types import Instruction, OutputIndex, make_flips_layout, make_row_layout
from axtwin.spec.config import Config

_ROWS_AHEAD = 32  # rows of flip masks, which cover the generator's latency


class FaultInjector(Component):
    """Generates flip masks for a layer's outputs or, with ``flip_weights``, for its weights.

    A layer has one target, so both share one generator. Weight masks are generated ahead of use, in the order
    in which the scheduler fetches rows.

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
    output_index : In(OutputIndex)
        The first output that needs a mask, sampled in every cycle.
    flips : Out(config.rescalers × 8)
        The masks for ``output_index``, ``delay`` cycles later. Zero with ``flip_weights``.
    input : In(stream(make_row_layout(N)))
        Rows of weights. With ``flip_weights``, a row stalls until its masks are ready.
    weights : Out(stream(make_row_layout(N)))
        ``input`` with its ``flips`` field set, in the same cycle.
    """

    delay = 1 + FlipGenerator.delay
    assert delay == OutputStage.flips_delay

    def __init__(self, config: Config):
        self._config = config
        rows = stream.Signature(make_row_layout(config.array))
        super().__init__(
            instruction=In(Instruction),
            start=In(1),
            output_index=In(OutputIndex),
            flips=Out(make_flips_layout(config.rescalers)),
            input=In(rows),
            weights=Out(rows),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        layer = self.instruction
        flip_weights = layer.flip_weights
        m.submodules.generator = generator = FlipGenerator(max(config.array, config.rescalers))
        m.submodules.drawn = flip_queue = Queue(make_flips_layout(config.array), _ROWS_AHEAD)
        pending_rows = Signal(range(_ROWS_AHEAD + 1))
        draw_valid, image, element, columns = self._add_weight_loops(m, ~pending_rows[-1])
        update_counter(m, pending_rows, draw_valid, has_handshake(flip_queue.output))

        with m.If(layer.fault_bits.any()):  # otherwise the generator's inputs do not toggle
            index = self.output_index
            m.d.sync += generator.image.eq(layer.fault_image + Mux(flip_weights, image, index.image))
            m.d.sync += generator.element.eq(layer.fault_element + Mux(flip_weights, element, index.address))
        columns = add_delay_line(m, columns, self.delay)
        m.d.comb += [
            generator.key.eq(layer.fault_key),
            generator.thresholds.eq(layer.fault_thresholds),
            generator.bits.eq(layer.fault_bits),
            self.flips.eq(Mux(flip_weights, 0, generator.flips)),
            flip_queue.input.valid.eq(add_delay_line(m, draw_valid, self.delay, reset=True)),
            *(
                flip_queue.input.payload[i].eq(Mux(columns[i], generator.flips[i], 0))
                for i in range(config.array)
            ),
        ]

        has_flips = flip_queue.output.valid | ~flip_weights
        m.d.comb += [
            self.weights.payload.eq(self.input.payload),
            self.weights.payload.flips.eq(Mux(flip_weights, flip_queue.output.payload, 0)),
            self.weights.valid.eq(self.input.valid & has_flips),
            self.input.ready.eq(self.weights.ready & has_flips),
            flip_queue.output.ready.eq(self.input.valid & self.weights.ready),
        ]
        return m

    def _add_weight_loops(self, m: Module, has_capacity: Value) -> tuple[Value, Value, Value, Value]:
        """Return the draw strobe, and the row's image, first element and mask of columns with real weights.

        Cells that only pad a tile hold no real weight, and nor do the passes for a weight zero point.
        """
        layer = self.instruction
        size = self._config.array
        rows = Loop(m, Const(size))
        run = Loop(m, layer.run, size)
        tiles = Loop(m, layer.pass_tiles)
        passes = Loop(m, layer.passes)
        images = Loop(m, layer.images)
        pixels = Loop(m, layer.pixels, layer.block_pixels)
        channels = Loop(m, layer.channels, size)
        active = Signal()
        first_pass = Signal(reset_less=True)
        row = Signal(range(size), reset_less=True)
        image = Signal.like(self.output_index.image, reset_less=True)
        element = Signal(32, reset_less=True)
        channel = Signal(len(layer.channels) + 1, reset_less=True)

        draw_valid = create_wire(m, active & has_capacity)
        in_run = create_wire(m, row < run.item_count)
        with m.If(~active):
            m.d.sync += [active.eq(self.start & layer.flip_weights), first_pass.eq(1)]
            m.d.sync += [loop.restart() for loop in (rows, run, tiles, passes, images, pixels, channels)]
            m.d.sync += [counter.eq(0) for counter in (row, image, element, channel)]
        with m.Elif(has_capacity):
            m.d.sync += [rows.advance(), row.eq(Mux(rows.is_last, 0, row + 1))]
            # A diagonal tile holds one weight of each channel.
            with m.If(Mux(layer.diagonal, rows.is_last, in_run)):
                m.d.sync += element.eq(element + layer.fault_step)
            with m.If(rows.is_last):
                m.d.sync += [run.advance(), tiles.advance()]
            with m.If(rows.is_last & tiles.is_last):
                m.d.sync += [passes.advance(), first_pass.eq(0)]
                with m.If(passes.is_last):
                    m.d.sync += [first_pass.eq(1), element.eq(channel), images.advance()]
                    m.d.sync += image.eq(Mux(images.is_last, 0, image + 1))
                with m.If(passes.is_last & images.is_last):
                    m.d.sync += pixels.advance()
                    with m.If(pixels.is_last):
                        m.d.sync += [channels.advance(), active.eq(~channels.is_last)]
                        m.d.sync += [counter.eq(channel + size) for counter in (channel, element)]
        columns = Cat(first_pass & Mux(layer.diagonal, row == column, in_run) for column in range(size))
        return draw_valid, image, element, columns
