"""Conversion of finished blocks to activations, while the array computes the next block."""

from __future__ import annotations

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, memory
from amaranth.lib.wiring import In, Out

from axtwin.gateware.elementwise import Elementwise
from axtwin.gateware.error_detector import ErrorDetector, make_comparison_layout
from axtwin.gateware.primitives import Component, Loop, Queue, add_delay_line, create_wire, update_counter
from axtwin.gateware.rescaler import Rescaler
from axtwin.gateware.result_registers import ResultRegisters, make_address_layout
from axtwin.gateware.types import (
    Block,
    Instruction,
    LookupEntries,
    OutputIndex,
    Parameters,
    make_flips_layout,
    make_flow,
    make_sums_layout,
    make_write_layout,
)
from axtwin.spec.config import Config


class OutputStage(Component):
    """Reads finished blocks from the result registers, rescales them, and writes the activations.

    From the outermost, its loops are over a block's pixels, channel slices and images, so that one neuron's
    outputs reach the error detector consecutively.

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
    parameters : In(flow(config.rescalers × Parameters))
        The channel parameters, after ``start``.
    lookup_entries : In(flow(LookupEntries))
        The look-up tables, after ``start``.
    claims : In(flow(Block))
        Each block that takes a half of the result registers, before its ``finished``.
    finished : In(1)
        Pulses when the sums of the oldest unfinished block are complete.
    released : Out(1)
        Pulses a cycle after a block's last ``address``.
    address : Out(make_address_layout(config))
        The result registers' read address.
    results : In(config.rescalers × Sums)
        The sums at ``address``, ``ResultRegisters.read_delay`` cycles later.
    output_index : Out(OutputIndex)
        The index of the outputs at ``address``, 2 cycles later.
    flips : In(config.rescalers × 8)
        XORed with the shadow lane's outputs, ``flips_delay`` cycles after their ``output_index``.
    will_write : Out(1)
        High a cycle before each ``write``.
    write : Out(make_write_layout(config))
        The activations, ``delay`` cycles after their ``address``.
    comparisons : Out(flow(make_comparison_layout(config.rescalers, config.lanes)))
        Valid with ``write``, if the layer gathers statistics.
    has_capacity : In(1)
        From the error detector. While it is low, ``address`` does not advance.
    statistics_stall : Out(1)
        High in each cycle in which ``has_capacity`` stalls a block.
    done : Out(1)
        Pulses with the layer's last ``write``.
    """

    delay = ResultRegisters.read_delay + Elementwise.delay + Rescaler.delay
    flips_delay = delay - 2
    assert delay < ErrorDetector.slack

    def __init__(self, config: Config):
        self._config = config
        super().__init__(
            instruction=In(Instruction),
            start=In(1),
            parameters=In(make_flow(data.ArrayLayout(Parameters, config.rescalers))),
            lookup_entries=In(make_flow(LookupEntries)),
            claims=In(make_flow(Block)),
            finished=In(1),
            released=Out(1),
            address=Out(make_address_layout(config)),
            results=In(data.ArrayLayout(make_sums_layout(config.lanes), config.rescalers)),
            output_index=Out(OutputIndex),
            flips=In(make_flips_layout(config.rescalers)),
            will_write=Out(1),
            write=Out(make_write_layout(config)),
            comparisons=Out(make_flow(make_comparison_layout(config.rescalers, config.lanes))),
            has_capacity=In(1),
            statistics_stall=Out(1),
            done=Out(1),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        layer = self.instruction
        config = self._config
        address = self.address
        width = config.rescalers

        m.submodules.claimed = claim_queue = Queue(Block, 4)
        m.d.comb += [
            claim_queue.input.payload.eq(self.claims.payload),
            claim_queue.input.valid.eq(self.claims.valid),
        ]
        block = claim_queue.output.payload
        active = Signal()
        finished_blocks = Signal(range(3))
        starts_block = create_wire(m, ~active & (finished_blocks != 0) & claim_queue.output.valid)
        update_counter(m, finished_blocks, self.finished, starts_block)

        images = Loop(m, layer.images)
        row = Loop(m, layer.row_pixels)
        pixels = Loop(m, block.pixels)
        channels = Loop(m, block.channels, width)
        pixel_position = Signal.like(address.position, reset_less=True)
        # Each loop's write offset in its current iteration, relative to the enclosing loop.
        tile, row_start, pixel, slice_offset, image = (
            Signal.like(self.write.address, reset_less=True, name=f"{loop}_target")
            for loop in ("tile", "row", "pixel", "slice", "image")
        )
        image_index = Signal.like(self.output_index.image, reset_less=True)
        tile_entry = Signal(range(config.parameter_entries), reset_less=True)

        issue_valid = create_wire(m, active & self.has_capacity)
        ends_block = create_wire(m, issue_valid & images.is_last & channels.is_last & pixels.is_last)
        m.d.comb += [
            self.statistics_stall.eq(active & ~self.has_capacity),
            claim_queue.output.ready.eq(ends_block),
        ]
        m.d.sync += self.released.eq(ends_block)

        with m.If(~active):
            m.d.sync += [active.eq(starts_block), images.restart()]
            m.d.sync += [pixels.restart(block.pixels), channels.restart(block.channels)]
            m.d.sync += [cursor.eq(layer.first_position) for cursor in (address.position, pixel_position)]
            m.d.sync += [cursor.eq(0) for cursor in (address.slice, slice_offset, image, image_index)]
            with m.If(self.start):
                m.d.sync += [tile.eq(layer.target), row.restart()]
                m.d.sync += [cursor.eq(0) for cursor in (row_start, pixel, tile_entry)]
        with m.Elif(issue_valid):
            m.d.sync += [images.advance(), address.position.eq(address.position + 1)]
            m.d.sync += image.eq(Mux(images.is_last, 0, image + layer.target_plane))
            m.d.sync += image_index.eq(Mux(images.is_last, 0, image_index + 1))
            with m.If(images.is_last & ~channels.is_last):
                m.d.sync += [channels.advance(), address.slice.eq(address.slice + 1)]
                m.d.sync += [slice_offset.eq(slice_offset + width), address.position.eq(pixel_position)]
            with m.Elif(images.is_last):
                m.d.sync += [channels.restart(block.channels), address.slice.eq(0), slice_offset.eq(0)]
                m.d.sync += [pixels.advance(), row.advance(), pixel_position.eq(address.position + 1)]
                m.d.sync += pixel.eq(Mux(row.is_last, 0, pixel + layer.target_pixel))
                with m.If(row.is_last):
                    m.d.sync += row_start.eq(row_start + layer.target_row)
            with m.If(ends_block):
                m.d.sync += [active.eq(0), address.half.eq(~address.half)]
                with m.If(block.ends_tile):
                    m.d.sync += [tile.eq(tile + config.array), row_start.eq(0)]
                    m.d.sync += tile_entry.eq(tile_entry + config.slice_count)

        self._add_rescalers(m, add_delay_line(m, tile_entry + address.slice, name="entry_index"))
        image_address = add_delay_line(
            m, (add_delay_line(m, tile + row_start) + add_delay_line(m, pixel + slice_offset))[: len(tile)]
        )
        m.d.comb += [
            self.output_index.address.eq(image_address),
            self.output_index.image.eq(add_delay_line(m, image_index, 2)),
        ]
        target = (image_address + add_delay_line(m, image, 2))[: len(tile)]
        cell_count = add_delay_line(m, Mux(issue_valid, channels.item_count, 0), self.delay - 2, reset=True)
        m.d.sync += [
            self.will_write.eq(cell_count != 0),
            self.write.count.eq(add_delay_line(m, cell_count, reset=True)),
        ]
        has_statistics = add_delay_line(m, layer.statistics_beats != 0)
        m.d.sync += self.comparisons.valid.eq(self.will_write & has_statistics)
        m.d.comb += [
            self.write.address.eq(add_delay_line(m, target, self.delay - 2)),
            self.write.cells.eq(self.comparisons.payload.cells),
            self.comparisons.payload.last_image.eq(add_delay_line(m, images.is_last, self.delay)),
            self.done.eq(add_delay_line(m, ends_block & block.ends_layer, self.delay, reset=True)),
        ]
        return m

    def _add_rescalers(self, m: Module, entry: Value) -> None:
        config = self._config
        layer = self.instruction
        lookup = self.lookup_entries
        parameter_input = self.parameters
        shape = parameter_input.payload.shape()
        m.submodules.parameters = store = memory.Memory(
            shape=shape.size, depth=config.parameter_entries, init=[]
        )
        writer = store.write_port()
        reader = store.read_port()
        m.d.comb += [writer.data.eq(parameter_input.payload), writer.en.eq(parameter_input.valid)]
        m.d.comb += reader.addr.eq(entry)
        with m.If(self.start):
            m.d.sync += writer.addr.eq(0)
        with m.Elif(writer.en):
            m.d.sync += writer.addr.eq(writer.addr + 1)
        parameters = shape(add_delay_line(m, reader.data, ResultRegisters.read_delay - 2, name="entry"))

        for channel in range(config.rescalers):
            scale = {
                name: add_delay_line(m, parameters[channel][name], Elementwise.delay, name=name)
                for name in ("multiplier", "shift_less_one")
            }
            for lane in config.lane_names:
                m.submodules[f"{lane}_elementwise_{channel}"] = elementwise = Elementwise()
                m.submodules[f"{lane}_rescaler_{channel}"] = rescaler = Rescaler()
                result = rescaler.result
                if lane == "shadow":
                    result = result & ~Cat(layer.output_drop, 0) ^ self.flips[channel]
                m.d.comb += [
                    elementwise.function.eq(layer.function),
                    elementwise.tables.valid.eq(lookup.valid & lookup.payload.rescaler.matches(0, channel)),
                    elementwise.tables.payload.eq(Cat(lookup.payload.index, lookup.payload.entries)),
                    elementwise.sum.eq(self.results[channel][lane]),
                    elementwise.bias.eq(parameters[channel].bias),
                    *(rescaler.settings[name].eq(layer[name]) for name, _ in rescaler.settings.shape()),
                    *(getattr(rescaler, name).eq(value) for name, value in scale.items()),
                    rescaler.sum.eq(elementwise.result),
                    self.comparisons.payload.cells[channel][lane].eq(result),
                ]
