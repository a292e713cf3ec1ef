"""The on-chip product table, from which the table PEs are loaded."""

from __future__ import annotations

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import memory, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from axtwin.gateware.primitives import Component, Loop, add_delay_line, create_wire, has_handshake
from axtwin.gateware.types import (
    Instruction,
    Transfer,
    apply_weight_flips,
    count_unit_bursts,
    make_flow,
    make_row_layout,
    make_table_layout,
    to_sign_magnitude,
)
from axtwin.spec.circuit import OPERANDS
from axtwin.spec.config import DRAM_ALIGNMENT, TABLE_ROW_BYTES, Config
from axtwin.spec.pipeline import PRODUCTS_DELAY, count_settling_cycles


class TableLoader(Component):
    """Holds the product table, and copies each weight's 256 products to its PE.

    All the PEs of a row are written at once. The table's words are interleaved over banks, and in step ``t``
    column ``c`` takes word ``t XOR c``, so no two columns read one bank. Exact tiles, and layers without
    ``use_circuit``, pass at one row in each cycle.

    Parameters
    ----------
    config : Config
        The accelerator's sizes.

    Attributes
    ----------
    instruction : In(Instruction)
        The running LAYER. Must be stable from 2 cycles before ``start`` until the layer ends.
    start : In(1)
        A pulse that starts the layer, and loads its ``table_rows``.
    fetches : Out(stream(Transfer))
        The table's rows, from the cycle after ``start``.
    fetch_data : In(stream(config.bus_bits))
        The table's words. Always ready.
    input : In(stream(make_row_layout(N)))
        Rows of weights. They wait until the table is loaded.
    weights : Out(stream(make_row_layout(N)))
        ``input``, in the last of the ``config.table_row_beats`` steps that copy its products. Once high,
        ``ready`` must stay high until a transfer.
    products : Out(flow(make_table_layout(config, N)))
        One word for each column, ``PRODUCTS_DELAY`` cycles after each step.
    """

    def __init__(self, config: Config):
        self._config = config
        rows = stream.Signature(make_row_layout(config.array))
        super().__init__(
            instruction=In(Instruction),
            start=In(1),
            fetches=Out(stream.Signature(Transfer)),
            fetch_data=In(stream.Signature(config.bus_bits)),
            input=In(rows),
            weights=Out(rows),
            products=Out(make_flow(make_table_layout(config, config.array))),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        is_filling, write_address = self._fill_table(m)

        settling_cycles = count_settling_cycles(config.array)
        ready_cycles = Signal(range(settling_cycles + 1))
        has_settled = create_wire(m, ready_cycles == settling_cycles)
        m.d.sync += ready_cycles.eq(Mux(self.weights.ready, ready_cycles + ~has_settled, 0))

        step = Signal(range(config.table_row_beats))
        is_last_step = Signal()
        needs_products = create_wire(m, self.instruction.use_circuit & ~self.input.payload.exact)
        is_copying = create_wire(
            m, self.input.valid & needs_products & self.weights.ready & has_settled & ~is_filling
        )
        with m.If(is_copying):
            m.d.sync += [step.eq(step + 1), is_last_step.eq(step == config.table_row_beats - 2)]
        passes_row = is_last_step | (~needs_products & ~is_filling)
        m.d.comb += [
            self.weights.payload.eq(self.input.payload),
            self.weights.valid.eq(self.input.valid & passes_row),
            self.input.ready.eq(self.weights.ready & passes_row),
            self.products.valid.eq(add_delay_line(m, is_copying, PRODUCTS_DELAY, reset=True)),
        ]
        self._add_banks(m, write_address, step)
        return m

    def _fill_table(self, m: Module) -> tuple[Value, Value]:
        """Return whether the table is loading, and the index of the word on `fetch_data`."""
        config = self._config
        layer = self.instruction
        fetch = self.fetches.payload
        word_bits = exact_log2(config.table_row_beats)
        first_unit = layer.table + layer.first_table_row * (TABLE_ROW_BYTES // DRAM_ALIGNMENT)
        m.d.comb += [
            fetch.address.eq(add_delay_line(m, first_unit) * count_unit_bursts(config)),
            fetch.beats.eq(layer.table_rows.shift_left(word_bits)),
            self.fetch_data.ready.eq(1),
        ]
        is_filling = Signal()
        write_address = Signal(8 + word_bits, reset_less=True)
        beats = Loop(m, layer.table_rows.shift_left(word_bits))
        with m.If(has_handshake(self.fetches)):
            m.d.sync += self.fetches.valid.eq(0)
        with m.If(self.start):
            m.d.sync += [flag.eq(layer.table_rows != 0) for flag in (is_filling, self.fetches.valid)]
            m.d.sync += [write_address.eq(layer.first_table_row.shift_left(word_bits)), beats.restart()]
        with m.Elif(self.fetch_data.valid):
            m.d.sync += [is_filling.eq(~beats.is_last), write_address.eq(write_address + 1), beats.advance()]
        return is_filling, write_address

    def _add_banks(self, m: Module, write_address: Value, step: Value) -> None:
        config = self._config
        layer = self.instruction
        bank_count = config.table_banks
        bank_bits = exact_log2(bank_count)
        has_magnitudes = layer.operands == OPERANDS.index("magnitude")
        table_rows = [
            add_delay_line(
                m,
                Mux(
                    has_magnitudes,
                    to_sign_magnitude(weight, layer.weight_zero_point).magnitude,
                    weight ^ 0x80,
                )[:8],
                name="table_row",
            )
            for weight in apply_weight_flips(self.input.payload)
        ]
        table_rows += table_rows[: bank_count - config.array]  # no column takes these banks' words
        steps = [step]
        for _ in range(PRODUCTS_DELAY):
            steps.append(add_delay_line(m, steps[-1], name="delayed_step"))

        words = []
        for bank, table_row in enumerate(_permute_by_xor(m, table_rows, steps[1][:bank_bits])):
            m.submodules[f"bank_{bank}"] = storage = memory.Memory(
                shape=config.bus_bits, depth=256 * config.table_row_beats // bank_count, init=[]
            )
            writer = storage.write_port()
            reader = storage.read_port()
            m.d.comb += [
                writer.addr.eq(write_address[bank_bits:]),
                writer.data.eq(self.fetch_data.payload),
                writer.en.eq(self.fetch_data.valid & (write_address[:bank_bits] == bank)),
                reader.addr.eq(Cat(steps[2][bank_bits:], add_delay_line(m, table_row, name="bank_row"))),
            ]
            words.append(add_delay_line(m, reader.data, name="word"))
        column_words = _permute_by_xor(m, words, steps[4][:bank_bits])
        for column, write in enumerate(self.products.payload):
            m.d.comb += write.products.eq(add_delay_line(m, column_words[column], name="products"))
            m.d.comb += write.word.eq(steps[5] ^ column)


def _permute_by_xor(m: Module, items: list[Value], mask: Value) -> list[Value]:
    """Return `items[index ^ mask]` for each index."""
    for level, bit in enumerate(mask):
        items = [
            create_wire(m, Mux(bit, items[index ^ 1 << level], item), "permuted")
            for index, item in enumerate(items)
        ]
    return items
