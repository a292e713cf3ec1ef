"""The error detector, which compares the two lanes neuron by neuron."""

from __future__ import annotations

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from axtwin.gateware.primitives import Component, Queue, add_delay_line
from axtwin.gateware.types import Record, make_cells_layout, make_flow

_QUEUE_DEPTH = 64


def make_comparison_layout(neuron_count: int, lanes: int = 2) -> data.StructLayout:
    return data.StructLayout({"cells": make_cells_layout(neuron_count, lanes), "last_image": 1})


class ErrorDetector(Component):
    """Accumulates the errors of a group of neurons over consecutive images.

    Summing on chip divides the DRAM traffic by the image count.

    Parameters
    ----------
    neuron_count : int
        Neurons compared in each cycle.

    Attributes
    ----------
    input : In(flow(make_comparison_layout(neuron_count)))
        Both lanes' outputs for one image. ``last_image`` ends the group.
    has_capacity : Out(1)
        Registered. ``input`` has no back-pressure, so ``slack`` more inputs may follow its fall.
    records : Out(stream(neuron_count × Record))
        The group's statistics, at least 6 cycles after ``last_image``.
    """

    slack = 24

    def __init__(self, neuron_count: int):
        self._neuron_count = neuron_count
        super().__init__(
            input=In(make_flow(make_comparison_layout(neuron_count))),
            has_capacity=Out(1),
            records=Out(stream.Signature(data.ArrayLayout(Record, neuron_count))),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.queue = queue = Queue(self.records.payload.shape(), _QUEUE_DEPTH)
        wiring.connect(m, queue.output, wiring.flipped(self.records))
        # Six entries are reserved for the pipeline stages below and for this register.
        m.d.sync += self.has_capacity.eq(queue.level < _QUEUE_DEPTH - self.slack - 6)

        valid = add_delay_line(m, self.input.valid, 2, reset=True)
        last = add_delay_line(m, self.input.payload.last_image, 2)
        first = Signal(init=1)
        with m.If(valid):
            m.d.sync += first.eq(last)
        m.d.sync += queue.input.valid.eq(valid & last)

        for neuron in range(self._neuron_count):
            cell = self.input.payload.cells[neuron]
            difference = add_delay_line(m, cell.shadow - cell.golden)
            error = add_delay_line(m, abs(difference)[:8])
            first_bit, *other_bits = add_delay_line(m, cell.shadow ^ cell.golden, name="differing_bits")
            flip_count = add_delay_line(m, sum(other_bits, first_bit)[:4])
            record = Signal(Record, reset_less=True, name=f"record_{neuron}")
            previous = Record(Mux(first, 0, record))
            with m.If(valid):
                m.d.sync += [
                    record.total.eq(previous.total + error),
                    record.largest.eq(Mux(error > previous.largest, error, previous.largest)),
                    record.wrong.eq(previous.wrong + error.any()),
                    record.flipped.eq(previous.flipped + flip_count),
                ]
            m.d.comb += queue.input.payload[neuron].eq(record)
        return m
