"""The AXI4-Lite registers: identity, control, faults and counters."""

from __future__ import annotations

from amaranth.hdl import Array, Const, Module, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from axtwin.gateware.axi import OKAY, make_axi_lite
from axtwin.gateware.primitives import Component, add_delay_line
from axtwin.spec import registers
from axtwin.spec.config import Config
from axtwin.spec.registers import COUNTERS, PAGE_BITS, REGISTERS, Control, HaltCause

_EVENT_COUNTERS = [name for name in COUNTERS if name != "cycles"]
Events = data.StructLayout(dict.fromkeys(["input_beat", "output_beat", *_EVENT_COUNTERS], 1))


class ControlPort(Component):
    """The AXI4-Lite register file, with 64-bit event counters that cannot overflow in practice.

    Every response is OKAY, since an error would terminate a Linux process. Unused addresses read 0.

    Parameters
    ----------
    config : Config
        The values of the configuration registers.

    Attributes
    ----------
    bus : In(AXI4-Lite, 32 data bits)
        Responds 2 cycles after a request is valid, unless an earlier response is pending.
    events : In(Events)
        One bit for each counter, sampled in every cycle and counted 2 cycles later.
    faults : In(len(Fault))
        The ``faults`` register, sampled on a read.
    busy : In(1)
        The ``busy`` register, sampled on a read.
    resume : Out(1)
        Pulses a cycle after a write of ``Control.RESUME``.
    dram_base, dram_size : Out(32)
        The DRAM window in bytes, page-aligned. Updated a cycle after a write.
    """

    def __init__(self, config: Config):
        self._config = config
        super().__init__(
            bus=In(make_axi_lite(registers.ADDRESS_BITS)),
            events=In(Events),
            faults=In(len(HaltCause)),
            busy=In(1),
            resume=Out(1),
            dram_base=Out(32),
            dram_size=Out(32),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        control = Signal(len(Control))
        m.d.comb += self.resume.eq((control & Control.RESUME).any())
        self._add_write_channel(m, control)
        self._add_read_channel(
            m,
            {
                "identity": Const(registers.IDENTITY),
                "version": Const(registers.VERSION),
                **{name: getattr(self, name) for name in ("faults", "busy", "dram_base", "dram_size")},
                **{name: Const(value) for name, value in self._config.to_registers().items()},
                **self._add_counters(m, clear=(control & Control.CLEAR_COUNTERS).any()),
            },
        )
        return m

    def _add_counters(self, m: Module, clear: Value) -> dict[str, Signal]:
        events = add_delay_line(m, self.events, reset=True)
        counters = {name: Signal(64, name=name) for name in COUNTERS}
        elapsed = Signal(64, init=1)
        started = Signal()
        with m.If(started | events.input_beat):
            m.d.sync += [started.eq(1), elapsed.eq(elapsed + 1)]
        with m.If(events.output_beat):
            m.d.sync += counters["cycles"].eq(elapsed)
        for name in _EVENT_COUNTERS:
            with m.If(events[name]):
                m.d.sync += counters[name].eq(counters[name] + 1)
        with m.If(clear):
            m.d.sync += [counter.eq(counter.init) for counter in (*counters.values(), elapsed, started)]
        return counters

    def _add_write_channel(self, m: Module, control: Signal) -> None:
        bus = self.bus
        # Address and data are accepted together, a cycle after both are valid.
        m.d.sync += bus.awready.eq(bus.awvalid & bus.wvalid & ~bus.awready & ~bus.bvalid)
        m.d.comb += [bus.wready.eq(bus.awready), bus.bresp.eq(OKAY)]
        m.d.sync += [bus.bvalid.eq(bus.awready | (bus.bvalid & ~bus.bready)), control.eq(0)]
        for name, target, first_bit in (
            ("control", control, 0),
            ("dram_base", self.dram_base, PAGE_BITS),
            ("dram_size", self.dram_size, PAGE_BITS),
        ):
            with m.If(bus.awready & (bus.awaddr[2:] == REGISTERS[name].offset // 4)):
                for byte in range(4):
                    bits = slice(max(8 * byte, first_bit), max(8 * byte + 8, first_bit))
                    with m.If(bus.wstrb[byte]):
                        m.d.sync += target[bits].eq(bus.wdata[bits])

    def _add_read_channel(self, m: Module, values: dict[str, Value]) -> None:
        bus = self.bus
        words = Array(
            values.get(name, Const(0))[32 * word : 32 * word + 32]
            for name, register in REGISTERS.items()
            for word in range(register.word_count)
        )
        read_pending = Signal()
        index = Signal(len(bus.araddr) - 2, reset_less=True)
        m.d.comb += [bus.arready.eq(~read_pending & ~bus.rvalid), bus.rresp.eq(OKAY)]
        m.d.sync += [read_pending.eq(bus.arvalid & bus.arready), index.eq(bus.araddr[2:])]
        m.d.sync += bus.rvalid.eq(read_pending | (bus.rvalid & ~bus.rready))
        with m.If(read_pending):
            m.d.sync += bus.rdata.eq(words[index])
