"""The division of a layer into blocks, and the DRAM requests for their weights."""

from __future__ import annotations

from amaranth.hdl import Module, Mux
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from axtwin.gateware.primitives import Component, Loop, add_delay_line
from axtwin.gateware.types import Block, Instruction, Transfer, count_unit_bursts
from axtwin.spec.config import BURST_BEATS, Config


class Scheduler(Component):
    """Iterates over a layer's tiles of N output channels and, within each, its blocks of pixels.

    It runs one block ahead of the array. With ``flip_weights``, each block is repeated for each image.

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
    blocks : Out(stream(Block))
        Each block, from the cycle after its fetch is accepted.
    fetches : Out(stream(Transfer))
        The layer's parameters, from the cycle after ``start``; then each block's weights.
    """

    def __init__(self, config: Config):
        self._config = config
        super().__init__(
            instruction=In(Instruction),
            start=In(1),
            blocks=Out(stream.Signature(Block)),
            fetches=Out(stream.Signature(Transfer)),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        layer = self.instruction
        fetch = self.fetches.payload
        block = self.blocks.payload
        channels = Loop(m, layer.channels, self._config.array)
        pixels = Loop(m, layer.pixels, layer.block_pixels)
        repeats = Loop(m, Mux(layer.flip_weights, layer.images, 1))
        bursts = add_delay_line(m, (fetch.beats + (BURST_BEATS - 1)).shift_right(exact_log2(BURST_BEATS)))

        with m.FSM():
            with m.State("IDLE"):
                m.d.sync += [
                    fetch.address.eq(layer.dram * count_unit_bursts(self._config)),
                    fetch.beats.eq(layer.parameter_beats),
                    channels.restart(),
                    pixels.restart(),
                    repeats.restart(),
                ]
                with m.If(self.start):
                    m.next = "PARAMETERS"
            with m.State("PARAMETERS"):
                m.d.comb += self.fetches.valid.eq(1)
                with m.If(self.fetches.ready):
                    m.next = "TILE"
            with m.State("TILE"):
                m.d.sync += [fetch.address.eq(fetch.address + bursts), fetch.beats.eq(layer.tile_beats)]
                m.next = "WEIGHTS"
            with m.State("WEIGHTS"):
                m.d.comb += self.fetches.valid.eq(1)
                m.d.sync += [
                    block.pixels.eq(pixels.item_count),
                    block.channels.eq(channels.item_count),
                    block.ends_tile.eq(pixels.is_last),
                    block.ends_layer.eq(pixels.is_last & channels.is_last),
                    block.more_images.eq(~repeats.is_last),
                ]
                with m.If(self.fetches.ready):
                    m.next = "BLOCK"
            with m.State("BLOCK"):
                m.d.comb += self.blocks.valid.eq(1)
                with m.If(self.blocks.ready):
                    m.d.sync += repeats.advance()
                    with m.If(~block.more_images):
                        m.d.sync += pixels.advance()
                    with m.If(block.more_images):
                        m.next = "WEIGHTS"
                    with m.Elif(block.ends_layer):
                        m.next = "IDLE"
                    with m.Elif(block.ends_tile):
                        m.d.sync += channels.advance()
                        m.next = "TILE"
                    with m.Else():
                        m.next = "WEIGHTS"
        return m
