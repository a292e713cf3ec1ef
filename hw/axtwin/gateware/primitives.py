"""Delay lines, lookup tables, loop counters, FIFOs and width converters.

A signal that is created without a `name` takes that of the variable to which it is assigned, if any.
"""

from __future__ import annotations

from typing import Any

from amaranth import tracer
from amaranth.hdl import Cat, Const, Module, Mux, ShapeCastable, Signal, Value, signed
from amaranth.lib import memory, stream, wiring
from amaranth.lib.wiring import In, Out


def add_delay_line(m: Module, value: Any, cycles: int = 1, *, reset: bool = False, name: str = "") -> Any:
    """Return `value` delayed by `cycles` registers.

    Only control signals need `reset`; without it the registers pack into LUTs and DSP blocks.
    """
    if not cycles:
        return value
    shape = value.shape()
    width = len(Value.cast(value))
    name = name or tracer.get_var_name(default=getattr(Value.cast(value), "name", "value") + "_delay")
    registers = Signal(width * cycles, reset_less=not reset, name=name)
    m.d.sync += registers.eq(Cat(value, registers))
    if isinstance(shape, ShapeCastable):
        return shape(registers[-width:])
    return registers[-width:].as_signed() if shape.signed else registers[-width:]


def create_wire(m: Module, value: Value, name: str = "") -> Signal:
    """Return a signal driven by `value`. Amaranth would otherwise build the expression once for each use."""
    wire = Signal(value.shape(), name=name or tracer.get_var_name(default="net"))
    m.d.comb += wire.eq(value)
    return wire


def has_handshake(port: Any) -> Value:
    return port.valid & port.ready


def make_low_mask(count: Value, width: int) -> Value:
    """Return `width` bits, of which the lowest `count` are set."""
    return ~(Const(-1, width) << count)[:width]


def look_up_byte(table: bytes, index: Value) -> Value:
    """Return `table[index]` as logic, since the exported memories have no initial contents.

    The table is split into 8-byte words, which simulate fastest.
    """
    words = [Const(int.from_bytes(table[i : i + 8], "little"), 64) for i in range(0, len(table), 8)]
    for bit in index[3:]:
        words = [Mux(bit, odd, even) for even, odd in zip(words[::2], words[1::2], strict=True)]
    return words[0].word_select(index[:3], 8)


def update_counter(m: Module, counter: Signal, up: Value, down: Value) -> None:
    """Add `up - down` to `counter`. The inputs only select a result, which keeps them off the carry chain."""
    with m.If(up & ~down):
        m.d.sync += counter.eq(counter + 1)
    with m.Elif(down & ~up):
        m.d.sync += counter.eq(counter - 1)


class Loop:
    """A hardware loop over ``total`` items, ``step`` in each iteration.

    It counts down past zero, so ``is_last`` is a register bit.

    Parameters
    ----------
    m : Module
        The module that receives the registers.
    total : Value
        The item count. Must be stable for a cycle before the loop starts, unless it is passed to ``restart``.
    step : Value or int
        Items in each iteration.
    name : str
        The prefix of the registers' names.

    Attributes
    ----------
    is_last : Value
        High during the last iteration.
    item_count : Value
        Items in the current iteration: ``step``, or the remainder in the last.
    """

    def __init__(self, m: Module, total: Value, step: Value | int = 1, *, name: str = ""):
        name = name or tracer.get_var_name(default="loop")
        self._step = step
        bits = len(Value.cast(step))
        self._remaining = Signal(signed(max(len(total), bits) + 1), reset_less=True, name=f"{name}_remaining")
        self._initial = Signal.like(self._remaining, name=f"{name}_initial")
        m.d.sync += self._initial.eq(total - step - 1)
        self.is_last = self._remaining[-1]
        self.item_count = Mux(self.is_last, (self._remaining[:bits] + step + 1)[:bits], step)

    def restart(self, total: Value | None = None) -> Any:
        """Return the statement that starts the first iteration."""
        return self._remaining.eq(self._initial if total is None else total - (self._step + 1))

    def advance(self) -> Any:
        """Return the statement that starts the next iteration, or the first after the last."""
        return self._remaining.eq(Mux(self.is_last, self._initial, self._remaining - self._step))


class Component(wiring.Component):
    """A component whose ports are keyword arguments."""

    def __init__(self, **ports: wiring.Member):
        super().__init__(ports)


class Queue(Component):
    """A synchronous FIFO with registered outputs.

    Parameters
    ----------
    payload : shape
        The shape of an item.
    depth : int
        The capacity in items: a power of two, so that the pointers wrap, and at least 4.

    Attributes
    ----------
    input : In(stream(payload))
        ``ready`` is low while the queue is full.
    output : Out(stream(payload))
        Offers an item 3 cycles after it enters an empty queue.
    level : Out(range(depth + 1))
        Items in the queue, updated a cycle after each transfer.
    """

    def __init__(self, payload: Any, depth: int):
        assert depth >= 4
        assert not depth & (depth - 1), f"depth must be a power of two, got {depth}"
        self._depth = depth
        port = stream.Signature(payload)
        super().__init__(input=In(port), output=Out(port), level=Out(range(depth + 1)))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        width = len(Value.cast(self.input.payload))
        m.submodules.storage = storage = memory.Memory(shape=width, depth=self._depth, init=[])
        writer = storage.write_port()
        reader = storage.read_port()
        unread_count = Signal.like(self.level)
        has_unread = Signal()
        read_valid = Signal()
        output_data = Signal(width, reset_less=True)
        can_advance = create_wire(m, ~self.output.valid | self.output.ready)
        m.d.comb += [
            writer.data.eq(self.input.payload),
            writer.en.eq(has_handshake(self.input)),
            reader.en.eq(has_unread & (~read_valid | can_advance)),
            self.output.payload.eq(output_data),
        ]
        for port in (writer, reader):
            with m.If(port.en):
                m.d.sync += port.addr.eq(port.addr + 1)
        with m.If(can_advance):
            m.d.sync += [output_data.eq(reader.data), self.output.valid.eq(read_valid)]
        update_counter(m, unread_count, writer.en, reader.en)
        update_counter(m, self.level, writer.en, has_handshake(self.output))
        m.d.sync += [
            read_valid.eq(reader.en | (read_valid & ~can_advance)),
            has_unread.eq(writer.en | Mux(reader.en, unread_count[1:].any(), has_unread)),
            self.input.ready.eq(Mux(writer.en, self.level < self._depth - 1, self.level < self._depth)),
        ]
        return m


class Gather(Component):
    """A width converter that concatenates consecutive beats.

    Parameters
    ----------
    beat_bits : int
        The width of an input beat.
    beats : int
        Input beats in one output payload.

    Attributes
    ----------
    input : In(stream(beat_bits))
        One beat in each cycle. ``ready`` depends combinationally on ``output.ready``.
    output : Out(stream(beat_bits * beats))
        Valid a cycle after the last beat, with the first beat in the low bits.
    """

    def __init__(self, beat_bits: int, beats: int):
        self._beats = beats
        super().__init__(
            input=In(stream.Signature(beat_bits)), output=Out(stream.Signature(beat_bits * beats))
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beat_count = Signal(range(max(self._beats, 2)))
        shift_register = Signal.like(self.output.payload, reset_less=True)
        m.d.comb += self.input.ready.eq(~self.output.valid | self.output.ready)
        m.d.comb += self.output.payload.eq(shift_register)
        with m.If(self.output.ready):
            m.d.sync += self.output.valid.eq(0)
        with m.If(has_handshake(self.input)):
            m.d.sync += shift_register.eq(Cat(shift_register, self.input.payload)[len(self.input.payload) :])
            m.d.sync += beat_count.eq(beat_count + 1)
            with m.If(beat_count == self._beats - 1):
                m.d.sync += [beat_count.eq(0), self.output.valid.eq(1)]
        return m
