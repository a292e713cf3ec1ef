"""The result registers, which accumulate each neuron's sum in each lane."""

from __future__ import annotations

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, memory
from amaranth.lib.wiring import In, Out

from axtwin.gateware.primitives import Component, add_delay_line, create_wire
from axtwin.gateware.types import Step, make_sums_layout
from axtwin.spec.config import Config


def make_address_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {"position": range(config.block), "half": 1, "slice": range(max(config.slice_count, 2))}
    )


class ResultRegisters(Component):
    """Accumulates the array's sums over the weight tiles of a block, modulo 2**32.

    Finished blocks alternate between two halves, so that one is read while the next accumulates.

    Parameters
    ----------
    config : Config
        The accelerator's sizes.

    Attributes
    ----------
    maximum : In(1)
        Keep the maximum instead of the sum. Must be stable during a block.
    shifts : In(1)
        Move the previous sum's low byte up by one byte, clear it, and then add. Only the low 16 bits are
        defined. Must be stable during a block.
    step : In(Step)
        Due ``lead`` cycles before column 0 of its sums. A position may recur after 6 cycles.
    sums : In(Sums).array(N)
        Column ``c`` is due ``c`` cycles after column 0.
    finished : Out(1)
        Pulses ``N + lead + 2`` cycles after the ``step`` that ends a block.
    address : In(make_address_layout(config))
        The position, half and slice of columns to read, sampled in every cycle.
    results : Out(config.rescalers × Sums)
        The sums at ``address``, ``read_delay`` cycles later.
    """

    lead = 2
    read_delay = 4

    def __init__(self, config: Config):
        self._config = config
        sums = make_sums_layout(config.lanes)
        super().__init__(
            maximum=In(1),
            shifts=In(1),
            step=In(Step),
            sums=In(sums).array(config.array),
            finished=Out(1),
            address=In(make_address_layout(config)),
            results=Out(data.ArrayLayout(sums, config.rescalers)),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        sums = self.sums[0].shape()

        # The step is delayed from column to column with the skewed sums, which avoids deskewing them.
        half = Signal()
        with m.If(self.step.valid & self.step.ends_block):
            m.d.sync += half.eq(~half)
        steps = [self.step]
        halves = [half]
        for _ in range(config.array + self.lead + 1):
            steps.append(add_delay_line(m, steps[-1], reset=True, name="step"))
            halves.append(add_delay_line(m, halves[-1], name="halves"))
        m.d.sync += self.finished.eq(steps[-1].valid & steps[-1].ends_block)

        columns = []
        read_address = add_delay_line(m, Cat(self.address.position, self.address.half))
        for column in range(config.array):
            read_step, _, select_step, _, write_step = steps[column : column + 5]
            m.submodules[f"partial_{column}"] = partial = memory.Memory(
                shape=sums.size, depth=config.block, init=[]
            )
            m.submodules[f"final_{column}"] = final = memory.Memory(
                shape=sums.size, depth=2 * config.block, init=[]
            )
            partial_reader = partial.read_port()
            partial_writer = partial.write_port()
            final_reader = final.read_port()
            final_writer = final.write_port()

            previous = sums(add_delay_line(m, partial_reader.data, name="previous"))
            total = Signal(sums, reset_less=True, name=f"total_{column}")
            for lane in config.lane_names:
                m.d.sync += total[lane].eq(
                    self._accumulate_sum(m, previous[lane], self.sums[column][lane], select_step.first)
                )
            m.d.comb += [
                partial_reader.addr.eq(read_step.position),
                partial_writer.addr.eq(write_step.position),
                partial_writer.data.eq(total),
                partial_writer.en.eq(write_step.valid),
                final_writer.addr.eq(Cat(partial_writer.addr, halves[column + 4])),
                final_writer.data.eq(total),
                final_writer.en.eq(write_step.valid & write_step.last),
                final_reader.addr.eq(read_address),
            ]
            columns.append(add_delay_line(m, final_reader.data, name="read_data"))

        slices = Array(
            Cat(columns[start : start + config.rescalers])
            for start in range(0, config.array, config.rescalers)
        )
        m.d.comb += self.results.eq(
            add_delay_line(m, Value.cast(slices[add_delay_line(m, self.address.slice, 3)]))
        )
        return m

    def _accumulate_sum(self, m: Module, previous: Value, new: Value, first: Value) -> Value:
        """Return the sum or maximum a cycle later. A register's reset zeroes an operand, without a LUT."""
        # Max pooling passes int8 values through identity weights, so eight bits decide.
        is_greater = create_wire(m, new[:8].as_signed() > previous[:8].as_signed())
        clears = create_wire(m, first | (self.maximum & is_greater))
        low_byte = add_delay_line(m, Mux(clears | self.shifts, 0, previous[:8]))
        high_bytes = Cat(Mux(self.shifts, previous[:8], previous[8:16]), previous[16:])
        old = Cat(low_byte, add_delay_line(m, Mux(clears, 0, high_bytes), name="old"))
        return old + add_delay_line(m, Mux(~first & self.maximum & ~is_greater, 0, new.as_unsigned()))
