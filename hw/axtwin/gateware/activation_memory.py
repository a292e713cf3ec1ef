"""On-chip memory for the activations."""

from __future__ import annotations

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib import memory
from amaranth.lib.wiring import In, Out

from axtwin.gateware.primitives import Component, add_delay_line, create_wire, make_low_mask
from axtwin.gateware.types import make_cells_layout, make_write_layout
from axtwin.spec.config import Config


class ActivationMemory(Component):
    """A banked, dual-port memory with unaligned multi-cell accesses.

    Adjacent cells are in different banks, so a tensor needs no padding or alignment, and a window's row
    enters the array contiguously for any channel count. One port only reads, for the array. The other writes
    or, in a cycle without a write, reads for a transfer.

    Parameters
    ----------
    config : Config
        The accelerator's sizes.

    Attributes
    ----------
    write : In(make_write_layout(config))
        Up to ``config.bus_bytes`` cells, readable from ``write_delay`` cycles later.
    transfer_cells : Out(config.beat_cells × Cell)
        The cells from the address of a ``write`` of no cells, ``transfer_delay`` cycles later.
    address : In(range(config.activation_cells))
        The first cell to read, sampled in every cycle.
    cells : Out(config.bank_count × Cell)
        The cells from ``address``, ``read_delay`` cycles later.
    """

    read_delay = 4
    transfer_delay = 5
    write_delay = 2

    def __init__(self, config: Config):
        self._config = config
        self._cell_bits = 8 * config.lanes
        super().__init__(
            write=In(make_write_layout(config)),
            transfer_cells=Out(make_cells_layout(config.beat_cells, config.lanes)),
            address=In(range(config.activation_cells)),
            cells=Out(make_cells_layout(config.bank_count, config.lanes)),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        banks = self._config.bank_count
        write = self.write
        bank_bits = (banks - 1).bit_length()
        cell_bits = self._cell_bits

        write_address = add_delay_line(m, write.address)
        rotation = add_delay_line(m, (-write.address[:bank_bits])[:bank_bits])
        write_mask = add_delay_line(m, make_low_mask(write.count, banks), reset=True)
        enables = add_delay_line(m, _rotate_items(write_mask, rotation, banks, 1), reset=True)
        # The cells are replicated across the banks, so they only need rotating modulo their own count.
        input_cells = add_delay_line(m, write.cells.as_value())
        write_cells = add_delay_line(m, _rotate_items(input_cells, rotation, len(write.cells), cell_bits))

        outputs = []
        for bank in range(banks):
            rows = [
                add_delay_line(m, (address + (banks - 1 - bank))[bank_bits : len(address)], name="row")
                for address in (write_address, self.address)
            ]
            cell = write_cells.word_select(bank % len(write.cells), cell_bits)
            outputs.append(self._add_bank(m, f"bank_{bank}", enables[bank], cell, rows))
        for port, address, cells in zip(
            (self.transfer_cells, self.cells),
            (write_address, self.address),
            zip(*outputs, strict=True),
            strict=True,
        ):
            first = add_delay_line(m, address[:bank_bits], 3)
            rotated = _rotate_items(Cat(cells), first, banks, cell_bits)
            m.d.comb += port.eq(add_delay_line(m, rotated[: len(port) * cell_bits]))
        return m

    def _add_bank(self, m: Module, name: str, enable: Value, cell: Value, rows: list[Value]) -> list[Value]:
        """Add one bank, which writes the first of `rows`, and return the read data of each.

        UltraRAM has a fixed width, so cells share each word.
        """
        config = self._config
        select_bits = (config.word_cells - 1).bit_length()
        depth = config.activation_cells // config.bank_count // config.word_cells
        cell_enables = enable << rows[0][:select_bits] if select_bits else enable
        words: list[Value] = []
        base_word = 0
        # Vivado may round a depth up to a power of two, so a bank consists of power-of-two segments.
        for address_bits in (bit for bit in reversed(range(depth.bit_length())) if depth >> bit & 1):
            m.submodules[f"{name}_{base_word}"] = storage = memory.Memory(
                shape=self._cell_bits * config.word_cells,
                depth=1 << address_bits,
                init=[],
                attrs={"ram_style": "ultra"} if select_bits else {},
            )
            in_segment = [row[select_bits + address_bits :] == base_word >> address_bits for row in rows]
            writer = storage.write_port(granularity=self._cell_bits)
            readers = [storage.read_port() for _ in rows]
            m.d.comb += [
                writer.addr.eq(rows[0][select_bits:]),
                writer.data.eq(cell.replicate(config.word_cells)),
                writer.en.eq(cell_enables * in_segment[0]),
                *(reader.addr.eq(row[select_bits:]) for reader, row in zip(readers, rows, strict=True)),
            ]
            if select_bits:  # an UltraRAM port cannot read while it writes
                m.d.comb += readers[0].en.eq(~writer.en.any())
            segment_words = [add_delay_line(m, reader.data, name="word") for reader in readers]
            for port, word in enumerate(words):
                segment_words[port] = Mux(add_delay_line(m, in_segment[port], 2), segment_words[port], word)
            words = segment_words
            base_word += 1 << address_bits
        if not select_bits:
            return words
        return [
            create_wire(m, word.word_select(add_delay_line(m, row[:select_bits], 2), self._cell_bits), "cell")
            for word, row in zip(words, rows, strict=True)
        ]


def _rotate_items(value: Value, amount: Value, count: int, bits: int) -> Value:
    """Rotate `count` items of `bits` each so that item `amount` is first."""
    return Cat(value, value).bit_select(
        amount[: (count - 1).bit_length()].shift_left((bits - 1).bit_length()), count * bits
    )
