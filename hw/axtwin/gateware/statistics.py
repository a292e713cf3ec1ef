"""Accumulation of the error detector's records in DRAM."""

from __future__ import annotations

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from axtwin.gateware.primitives import Component, Loop, Queue, create_wire, has_handshake
from axtwin.gateware.types import Record, Transfer
from axtwin.spec.config import RECORD_BYTES, Config

StatisticsJob = data.StructLayout({"transfer": Transfer, "accumulate": 1})


class StatisticsStore(Component):
    """Runs one job for each layer: read the stored records, add the new ones, and write them back.

    Jobs are queued, so no layer waits for its writes. A job starts only when the previous one's writes are
    complete, since both may address the same records.

    Parameters
    ----------
    config : Config
        The accelerator's sizes.

    Attributes
    ----------
    jobs : In(stream(StatisticsJob))
        The records' DRAM range, and whether to add to them or replace them. Up to 4 are queued.
    records : In(stream(config.rescalers × Record))
        The new records, consumed at one bus beat in each cycle.
    reads : Out(stream(Transfer))
        One request for each job with ``accumulate``.
    read_data : In(stream(config.bus_bits))
        The stored records.
    writes : Out(stream(Transfer))
        One request for each job, after its read request.
    write_data : Out(stream(config.bus_bits))
        The merged records, 1 cycle after their operands.
    writing : In(1)
        From the DRAM port. A job ends when it is low after the last beat.
    overflow : Out(1)
        Pulses with a beat of ``write_data`` in which a field saturated.
    busy : Out(1)
        High from the cycle after a job is accepted until all jobs have ended.
    """

    def __init__(self, config: Config):
        self._config = config
        beats = stream.Signature(config.bus_bits)
        super().__init__(
            jobs=In(stream.Signature(StatisticsJob)),
            records=In(stream.Signature(data.ArrayLayout(Record, config.rescalers))),
            reads=Out(stream.Signature(Transfer)),
            read_data=In(beats),
            writes=Out(stream.Signature(Transfer)),
            write_data=Out(beats),
            writing=In(1),
            overflow=Out(1),
            busy=Out(1),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.jobs = jobs = Queue(StatisticsJob, 4)
        wiring.connect(m, wiring.flipped(self.jobs), jobs.input)
        job = jobs.output.payload
        m.d.comb += [self.reads.payload.eq(job.transfer), self.writes.payload.eq(job.transfer)]
        m.d.comb += self.busy.eq(jobs.level != 0)

        beats = Loop(m, job.transfer.beats)
        with m.FSM() as fsm:
            with m.State("IDLE"), m.If(jobs.output.valid):
                m.next = "READ"
            with m.State("READ"):
                m.d.sync += beats.restart()
                m.d.comb += self.reads.valid.eq(job.accumulate)
                with m.If(self.reads.ready | ~job.accumulate):
                    m.next = "WRITE"
            with m.State("WRITE"):
                m.d.comb += self.writes.valid.eq(1)
                with m.If(self.writes.ready):
                    m.next = "MERGE"
            with m.State("MERGE"):
                can_merge = (
                    self.records.valid
                    & (self.read_data.valid | ~job.accumulate)
                    & (self.write_data.ready | ~self.write_data.valid)
                )
                with m.If(can_merge):
                    m.d.sync += beats.advance()
                    with m.If(beats.is_last):
                        m.next = "DRAIN"
            with m.State("DRAIN"), m.If(~self.writing):
                m.d.comb += jobs.output.ready.eq(1)
                m.next = "IDLE"

        merge_enable = create_wire(m, can_merge & fsm.ongoing("MERGE"))
        self._merge_records(m, merge_enable, job.accumulate)
        return m

    def _merge_records(self, m: Module, merge_enable: Value, accumulate: Value) -> None:
        config = self._config
        beat_layout = data.ArrayLayout(Record, config.bus_bytes // RECORD_BYTES)
        beat_index = Signal(range(max(config.record_beats, 2)))
        is_last_beat = beat_index == config.record_beats - 1
        new_beat = create_wire(m, self.records.payload.as_value().word_select(beat_index, config.bus_bits))
        old_beat = create_wire(m, Mux(accumulate, self.read_data.payload, 0))
        merged = Signal(beat_layout, reset_less=True)
        m.d.comb += [
            self.records.ready.eq(merge_enable & is_last_beat),
            self.read_data.ready.eq(merge_enable & accumulate),
            self.write_data.payload.eq(merged),
        ]
        m.d.sync += self.overflow.eq(0)
        with m.If(has_handshake(self.write_data)):
            m.d.sync += self.write_data.valid.eq(0)
        with m.If(merge_enable):
            m.d.sync += [self.write_data.valid.eq(1), beat_index.eq(Mux(is_last_beat, 0, beat_index + 1))]
            for index in range(beat_layout.length):
                old = beat_layout(old_beat)[index]
                new = beat_layout(new_beat)[index]
                result = merged[index]
                m.d.sync += result.largest.eq(Mux(new.largest > old.largest, new.largest, old.largest))
                for field in ("total", "wrong", "flipped"):
                    total = create_wire(m, old[field] + new[field], field)
                    m.d.sync += result[field].eq(Mux(total[-1], -1, total))
                    with m.If(total[-1]):
                        m.d.sync += self.overflow.eq(1)
