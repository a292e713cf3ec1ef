"""The AXI4 master, with several readers and one writer, confined to a window of DRAM."""

from __future__ import annotations

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from axtwin.gateware.axi import OKAY, make_axi_full
from axtwin.gateware.primitives import Component, Loop, Queue, add_delay_line, has_handshake, update_counter
from axtwin.gateware.types import Transfer
from axtwin.spec.config import BURST_BEATS, Config

_READ_AHEAD = 128  # beats, which cover the DRAM latency; the write queue has half as many
_MAX_OUTSTANDING_WRITES = 15
_INCREMENTING = 0b01
_BUFFERABLE_AND_MODIFIABLE = 0b0011


_Burst = data.StructLayout({"address": 32, "beats": range(BURST_BEATS + 1), "in_window": 1})


class _BurstSplitter(Component):
    """Splits transfers into bursts with bus addresses.

    Parameters
    ----------
    config : Config
        The accelerator's sizes.

    Attributes
    ----------
    base, size : In(32)
        The DRAM window in bytes. Must be stable during a transfer.
    transfers : In(stream(Transfer))
        Ready once the previous transfer's last burst is accepted.
    bursts : Out(stream(_Burst))
        At most one burst in 3 cycles.
    """

    def __init__(self, config: Config):
        self._burst_bytes = BURST_BEATS * config.bus_bytes
        super().__init__(
            base=In(32),
            size=In(32),
            transfers=In(stream.Signature(Transfer)),
            bursts=Out(stream.Signature(_Burst)),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        burst = self.bursts.payload
        transfer = self.transfers.payload
        address = Signal.like(transfer.address, reset_less=True)
        beats = Loop(m, transfer.beats, BURST_BEATS)
        offset = address.shift_left(exact_log2(self._burst_bytes))
        in_window = add_delay_line(m, offset < self.size)
        with m.FSM():
            with m.State("IDLE"):
                m.d.comb += self.transfers.ready.eq(1)
                m.d.sync += [address.eq(transfer.address), beats.restart(transfer.beats)]
                with m.If(self.transfers.valid):
                    m.next = "CHECK"
            with m.State("CHECK"):
                m.next = "ADDRESS"
            with m.State("ADDRESS"):
                m.d.sync += [
                    burst.address.eq(Mux(in_window, self.base + offset, self.base)),
                    burst.in_window.eq(in_window),
                ]
                m.d.sync += [burst.beats.eq(beats.item_count), self.bursts.valid.eq(1)]
                m.next = "OFFER"
            with m.State("OFFER"), m.If(self.bursts.ready):
                m.d.sync += [self.bursts.valid.eq(0), address.eq(address + 1), beats.advance()]
                with m.If(beats.is_last):
                    m.next = "IDLE"
                with m.Else():
                    m.next = "CHECK"
        return m


class DramPort(Component):
    """An AXI4 master that never stalls the bus.

    A read is issued only when its queue has capacity for the data, and a write only when its data is queued.
    A burst outside the window is redirected to ``base``, with no byte enabled if it is a write, so its
    transfer still completes.

    Parameters
    ----------
    config : Config
        The accelerator's sizes.
    reader_count : int
        The number of read channels. A lower index has priority.
    read_ahead : int
        The depth of each read queue, in beats.

    Attributes
    ----------
    bus : Out(AXI4, config.bus_bits)
        The ID of a read is the reader's index.
    base, size : In(32)
        The DRAM window in bytes. Must be stable during a transfer.
    reads : In(stream(Transfer)).array(reader_count)
        Read requests.
    read_data : Out(stream(config.bus_bits)).array(reader_count)
        Each reader's beats, in request order.
    writes : In(stream(Transfer))
        Write requests.
    write_data : In(stream(config.bus_bits))
        The beats to write, before or after their request.
    writing : Out(1)
        High from the cycle after a write request until every burst has its response.
    out_of_window : Out(1)
        Pulses when a burst outside the window is issued.
    bus_error : Out(1)
        Pulses a cycle after each response that is not OKAY.
    """

    def __init__(self, config: Config, reader_count: int = 2, read_ahead: int = _READ_AHEAD):
        self._config = config
        self._read_ahead = read_ahead
        # Beats requested and not yet consumed. An attribute, because the proofs refer to it.
        self.reserved_beats = [
            Signal(range(read_ahead + 1), name=f"reserved_beats_{reader}") for reader in range(reader_count)
        ]
        transfers = stream.Signature(Transfer)
        beats = stream.Signature(config.bus_bits)
        super().__init__(
            bus=Out(make_axi_full(config.bus_bits)),
            base=In(32),
            size=In(32),
            reads=In(transfers).array(reader_count),
            read_data=Out(beats).array(reader_count),
            writes=In(transfers),
            write_data=In(beats),
            writing=Out(1),
            out_of_window=Out(1),
            bus_error=Out(1),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus = self.bus
        size = exact_log2(self._config.bus_bytes)
        constants = {
            "size": size,
            "burst": _INCREMENTING,
            "cache": _BUFFERABLE_AND_MODIFIABLE,
            "lock": 0,
            "prot": 0,
        }
        for prefix in ("ar", "aw"):
            m.d.comb += [getattr(bus, prefix + name).eq(value) for name, value in constants.items()]
            with m.If(getattr(bus, prefix + "ready")):
                m.d.sync += getattr(bus, prefix + "valid").eq(0)
        m.d.comb += [bus.rready.eq(1), bus.bready.eq(1), bus.awid.eq(0)]
        m.d.sync += self.bus_error.eq((bus.rvalid & (bus.rresp != OKAY)) | (bus.bvalid & (bus.bresp != OKAY)))
        m.d.sync += self.out_of_window.eq(0)
        self._add_readers(m)
        self._add_writer(m)
        return m

    def _add_splitter(self, m: Module, name: str, transfers: Any) -> _BurstSplitter:
        m.submodules[name] = splitter = _BurstSplitter(self._config)
        wiring.connect(m, wiring.flipped(transfers), splitter.transfers)
        m.d.comb += [splitter.base.eq(self.base), splitter.size.eq(self.size)]
        return splitter

    def _issue_burst(self, m: Module, prefix: str, bursts: Any) -> None:
        """Drive the address channel `prefix` with the current burst of `bursts`."""
        m.d.comb += bursts.ready.eq(1)
        m.d.sync += [
            getattr(self.bus, prefix + "valid").eq(1),
            getattr(self.bus, prefix + "addr").eq(bursts.payload.address),
            getattr(self.bus, prefix + "len").eq(bursts.payload.beats - 1),
        ]
        with m.If(~bursts.payload.in_window):
            m.d.sync += self.out_of_window.eq(1)

    def _add_readers(self, m: Module) -> None:
        bus = self.bus
        depth = self._read_ahead
        is_granted = bus.arvalid
        read_data = add_delay_line(m, bus.rdata)
        for reader, (transfers, beats) in enumerate(zip(self.reads, self.read_data, strict=True)):
            bursts = self._add_splitter(m, f"read_bursts_{reader}", transfers).bursts
            m.submodules[f"read_queue_{reader}"] = queue = Queue(self._config.bus_bits, depth)
            wiring.connect(m, queue.output, wiring.flipped(beats))
            m.d.comb += queue.input.payload.eq(read_data)
            m.d.sync += queue.input.valid.eq(bus.rvalid & (bus.rid == reader))

            # The count lags by 2 cycles, which is less than the interval between a reader's bursts.
            reserved = self.reserved_beats[reader]
            requested = Mux(bursts.ready, bursts.payload.beats, 0)
            consumed = add_delay_line(m, has_handshake(queue.output), reset=True)
            m.d.sync += reserved.eq(reserved + requested - consumed)
            has_capacity = add_delay_line(m, reserved < depth - BURST_BEATS, reset=True)
            is_requesting = bursts.valid & has_capacity
            with m.If(is_requesting & ~is_granted):
                self._issue_burst(m, "ar", bursts)
                m.d.sync += bus.arid.eq(reader)
            is_granted = is_granted | is_requesting

    def _add_writer(self, m: Module) -> None:
        bus = self.bus
        splitter = self._add_splitter(m, "write_bursts", self.writes)
        m.submodules.write_queue = queue = Queue(self._config.bus_bits, self._read_ahead // 2)
        wiring.connect(m, wiring.flipped(self.write_data), queue.input)

        burst = splitter.bursts.payload
        sending = Signal()
        beats = Loop(m, burst.beats, name="write_beats")
        outstanding = Signal(range(_MAX_OUTSTANDING_WRITES + 1))
        m.d.comb += [
            bus.wvalid.eq(sending & queue.output.valid),
            bus.wdata.eq(Mux(bus.wvalid, queue.output.payload, 0)),
            bus.wlast.eq(sending & beats.is_last),
            queue.output.ready.eq(sending & bus.wready),
            self.writing.eq(~splitter.transfers.ready | (outstanding != 0)),
        ]
        update_counter(m, outstanding, splitter.bursts.ready, bus.bvalid)
        with m.If(has_handshake(queue.output)):
            m.d.sync += [beats.advance(), sending.eq(~beats.is_last)]
        is_free = ~bus.awvalid & ~sending & (outstanding != _MAX_OUTSTANDING_WRITES)
        with m.If(is_free & splitter.bursts.valid & (queue.level >= burst.beats)):
            self._issue_burst(m, "aw", splitter.bursts)
            m.d.sync += [beats.restart(burst.beats), sending.eq(1)]
            m.d.sync += bus.wstrb.eq(burst.in_window.replicate(len(bus.wstrb)))
