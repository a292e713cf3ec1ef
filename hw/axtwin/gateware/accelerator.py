"""The top level, which instantiates and connects the blocks."""

from __future__ import annotations

from typing import Any

from amaranth.hdl import ClockDomain, Const, Module, Mux, Value
from amaranth.lib.wiring import In, Out, connect, flipped

from axtwin.gateware.activation_memory import ActivationMemory
from axtwin.gateware.array import SystolicArray
from axtwin.gateware.axi import make_axi_full, make_axi_lite, make_axi_stream
from axtwin.gateware.control_port import ControlPort
from axtwin.gateware.dram_port import DramPort
from axtwin.gateware.error_detector import ErrorDetector
from axtwin.gateware.fault_injector import FaultInjector
from axtwin.gateware.output_stage import OutputStage
from axtwin.gateware.primitives import Component, add_delay_line, has_handshake
from axtwin.gateware.receiver import Receiver
from axtwin.gateware.result_registers import ResultRegisters
from axtwin.gateware.scheduler import Scheduler
from axtwin.gateware.sender import Sender
from axtwin.gateware.sequencer import Sequencer
from axtwin.gateware.statistics import StatisticsStore
from axtwin.gateware.table_loader import TableLoader
from axtwin.gateware.weight_loader import WeightLoader
from axtwin.gateware.weight_sums import WeightSums
from axtwin.gateware.window_walker import WindowWalker
from axtwin.spec.circuit import PeKind
from axtwin.spec.config import Config
from axtwin.spec.instructions import ARITHMETIC, Function
from axtwin.spec.registers import ADDRESS_BITS, HaltCause


class Accelerator(Component):
    """The accelerator, in one clock domain.

    Parameters
    ----------
    config : Config
        The sizes, the lanes, the kind of PE, and whether the fault injector is included.

    Attributes
    ----------
    aclk : In(1)
        The clock. Every port is sampled on its rising edge.
    aresetn : In(1)
        Synchronous reset, active low. One cycle is sufficient.
    s_axi : In(AXI4-Lite, 32 data bits)
        The control and status registers.
    s_axis : In(AXI4-Stream, config.bus_bits)
        Instructions and input images.
    m_axis : Out(AXI4-Stream, config.bus_bits)
        Each lane's outputs.
    m_axi : Out(AXI4, config.bus_bits)
        DRAM, for weights, product tables, statistics and spilled activations.
    """

    def __init__(self, config: Config):
        self.config = config
        super().__init__(
            aclk=In(1),
            aresetn=In(1),
            s_axi=In(make_axi_lite(ADDRESS_BITS)),
            s_axis=In(make_axi_stream(config.bus_bits)),
            m_axis=Out(make_axi_stream(config.bus_bits)),
            m_axi=Out(make_axi_full(config.bus_bits)),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self.config
        m.domains.sync = domain = ClockDomain()
        domain.clk = self.aclk  # not a copy, which simulators would settle twice on each edge
        m.d.comb += domain.rst.eq(~self.aresetn)

        has_tables = config.pe == PeKind.TABLE
        m.submodules.control = control = ControlPort(config)
        m.submodules.sequencer = sequencer = Sequencer(config)
        m.submodules.receiver = receiver = Receiver(config)
        m.submodules.sender = sender = Sender(config)
        m.submodules.dram = dram = DramPort(config, reader_count=2 + has_tables)
        m.submodules.activations = activations = ActivationMemory(config)
        m.submodules.scheduler = scheduler = Scheduler(config)
        m.submodules.loader = loader = WeightLoader(config)
        m.submodules.walker = walker = WindowWalker(config)
        m.submodules.array = array = SystolicArray(config)
        m.submodules.result_registers = results = ResultRegisters(config)
        m.submodules.outputs = outputs = OutputStage(config)

        layer = sequencer.layer
        weights = loader.weights
        sums = array.sums
        sums_delay = array.delay
        if config.injector:
            m.submodules.injector = injector = FaultInjector(config)
            m.submodules.weight_sums = weight_sums = WeightSums(config, array.delay)
            connect(m, weights, injector.input)
            m.d.comb += [
                injector.instruction.eq(layer),
                injector.start.eq(sequencer.start_layer),
                injector.output_index.eq(outputs.output_index),
                outputs.flips.eq(injector.flips),
                weight_sums.zero_point.eq(layer.padding),
                weight_sums.rows.payload.eq(array.weights.payload),
                weight_sums.rows.valid.eq(has_handshake(array.weights)),
                weight_sums.swap.eq(walker.swap),
                *(column.eq(column_sum) for column, column_sum in zip(weight_sums.input, sums, strict=True)),
            ]
            weights = injector.weights
            sums = weight_sums.output
            sums_delay = sums_delay + WeightSums.delay
        if has_tables:
            m.submodules.tables = tables = TableLoader(config)
            m.d.comb += [tables.instruction.eq(layer), tables.start.eq(sequencer.start_layer)]
            connect(m, weights, tables.input)
            connect(m, tables.fetches, dram.reads[2])
            connect(m, dram.read_data[2], tables.fetch_data)
            connect(m, tables.products, array.products)
            weights = tables.weights
        for source, sink in (
            (flipped(self.s_axi), control.bus),
            (flipped(self.s_axis), sequencer.input),
            (sequencer.images, receiver.images),
            (sender.output, flipped(self.m_axis)),
            (dram.bus, flipped(self.m_axi)),
            (scheduler.fetches, dram.reads[0]),
            (dram.read_data[0], loader.fetch_data),
            (scheduler.blocks, walker.blocks),
            (weights, array.weights),
            (loader.parameters, outputs.parameters),
            (walker.claims, outputs.claims),
            (loader.lookup_entries, outputs.lookup_entries),
        ):
            connect(m, source, sink)

        transfers = (sequencer.loads, receiver.load_data, sequencer.stores, sender.store_data)
        channels = (dram.reads[1], dram.read_data[1], dram.writes, dram.write_data)
        overflow: Value = Const(0)
        if config.lanes == 2:
            m.submodules.detector = detector = ErrorDetector(config.rescalers)
            m.submodules.statistics = statistics = StatisticsStore(config)
            connect(m, outputs.comparisons, detector.input)
            connect(m, detector.records, statistics.records)
            connect(m, sequencer.jobs, statistics.jobs)
            _share_dram_channels(m, statistics, transfers, channels)
            m.d.comb += [
                outputs.has_capacity.eq(detector.has_capacity),
                sequencer.statistics_busy.eq(statistics.busy),
                statistics.writing.eq(dram.writing),
            ]
            overflow = statistics.overflow
        else:
            for transfer, channel in zip(transfers, channels, strict=True):
                connect(m, transfer, channel)
            m.d.comb += [outputs.has_capacity.eq(1), sequencer.jobs.ready.eq(1)]

        m.d.comb += [
            *(block.instruction.eq(layer) for block in (scheduler, loader, walker, outputs)),
            *(block.start.eq(sequencer.start_layer) for block in (scheduler, loader, walker, outputs)),
            *(block.instruction.eq(sequencer.instruction) for block in (receiver, sender)),
            *(array.arithmetic[field.name].eq(layer[field.name]) for field in ARITHMETIC),
            array.diagonal.eq(layer.diagonal),
            array.slides.eq(add_delay_line(m, layer.last_reads != 0)),
            array.line_delay.eq(layer.line_delay),
            array.input_zero_point.eq(layer.padding),
            array.weight_zero_point.eq(layer.weight_zero_point),
            results.maximum.eq(layer.maximum),
            results.shifts.eq(add_delay_line(m, layer.function != Function.SUM)),
            receiver.start.eq(sequencer.start_receive),
            receiver.abort.eq(sequencer.abort_receive),
            sender.start.eq(sequencer.start_send),
            sender.close.eq(sequencer.close_packet),
            sequencer.receiving.eq(receiver.busy),
            sequencer.last_images.eq(receiver.is_last),
            sequencer.sending.eq(sender.busy),
            sequencer.layer_done.eq(outputs.done),
            sequencer.writing.eq(dram.writing),
        ]

        # The datapath: activation memory, array, result registers, output stage, activation memory.
        m.d.comb += [
            activations.address.eq(walker.address),
            walker.cells.eq(activations.cells),
            walker.loaded.eq(array.loaded),
            walker.released.eq(outputs.released),
            array.vector.eq(walker.vector),
            array.in_use.eq(walker.in_use),
            array.swap.eq(walker.swap),
            results.step.eq(add_delay_line(m, walker.step, sums_delay - results.lead, reset=True)),
            *(column.eq(column_sum) for column, column_sum in zip(results.sums, sums, strict=True)),
            results.address.eq(outputs.address),
            outputs.finished.eq(results.finished),
            outputs.results.eq(results.results),
        ]

        # Transfers take the memory's second port in the cycles in which the layer does not write.
        m.d.comb += [block.port_busy.eq(outputs.will_write) for block in (receiver, sender)]
        m.d.comb += [activations.write.eq(receiver.write), sender.cells.eq(activations.transfer_cells)]
        layer_writes = add_delay_line(m, outputs.will_write, reset=True)
        sender_reads = add_delay_line(m, sender.busy, reset=True)
        with m.If(layer_writes):
            m.d.comb += activations.write.eq(outputs.write)
        with m.Elif(sender_reads):
            m.d.comb += activations.write.address.eq(sender.address)

        # Control and status registers.
        events = control.events
        m.d.comb += [
            dram.base.eq(control.dram_base),
            dram.size.eq(control.dram_size),
            sequencer.resume.eq(control.resume),
            sequencer.raised_faults.eq(
                Mux(dram.out_of_window, HaltCause.OUT_OF_WINDOW, 0)
                | Mux(dram.bus_error, HaltCause.BUS_ERROR, 0)
                | Mux(overflow, HaltCause.OVERFLOW, 0)
            ),
            control.faults.eq(sequencer.faults),
            control.busy.eq(sequencer.busy),
            events.input_beat.eq(self.s_axis.tvalid & self.s_axis.tready),
            events.output_beat.eq(self.m_axis.tvalid & self.m_axis.tready),
            events.output_stall.eq(self.m_axis.tvalid & ~self.m_axis.tready),
            events.instructions.eq(sequencer.started),
            events.array_busy.eq(walker.step.valid),
            events.weights_stall.eq(walker.weights_stall),
            events.results_stall.eq(walker.results_stall),
            events.pipeline_stall.eq(sequencer.running & ~walker.walking),
            events.transfer_stall.eq(sequencer.transfer_stall),
            events.input_stall.eq(sequencer.input_stall),
            events.statistics_stall.eq(outputs.statistics_stall),
        ]
        return m


def _share_dram_channels(m: Module, statistics: Any, transfers: Any, channels: Any) -> None:
    """Connect `statistics` and the LOAD and STORE `transfers`, which are never active together."""
    loads, load_data, stores, store_data = transfers
    reads, read_data, writes, write_data = channels
    _merge_streams(m, statistics.reads, loads, reads)
    _merge_streams(m, statistics.writes, stores, writes)
    _merge_streams(m, statistics.write_data, store_data, write_data)
    for reader in (statistics.read_data, load_data):
        m.d.comb += [reader.payload.eq(read_data.payload), reader.valid.eq(read_data.valid)]
    m.d.comb += read_data.ready.eq(statistics.read_data.ready | load_data.ready)


def _merge_streams(m: Module, first: Any, second: Any, sink: Any) -> None:
    """Connect `first` and `second`, which are never valid in the same cycle, to `sink`."""
    m.d.comb += [
        sink.valid.eq(first.valid | second.valid),
        sink.payload.eq(Mux(first.valid, first.payload, second.payload)),
    ]
    m.d.comb += [source.ready.eq(sink.ready) for source in (first, second)]
