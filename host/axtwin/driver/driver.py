"""The backend that streams batches through the accelerator."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.compiler import Program
from axtwin.compiler.probes import iter_probes
from axtwin.compiler.program import MIN_SLOTS
from axtwin.driver import transfers
from axtwin.driver.device import DeviceRegisters
from axtwin.driver.slots import SlotPool, StatisticsSlot
from axtwin.driver.tables import TableCache
from axtwin.driver.transport import Transport
from axtwin.golden import GoldenBackend
from axtwin.network import Backend, Batch, BatchOutputs, Network, Plan
from axtwin.spec.circuit import PeKind
from axtwin.spec.config import TABLE_BYTES, round_up
from axtwin.spec.registers import PAGE_BITS, Control

_MAX_TRANSFERS_IN_FLIGHT = MIN_SLOTS - 1  # the next transfer runs while the host decodes a reply
_MIN_TABLES = 16
_SLOT_BUDGET_BYTES = 2**25  # within this, up to _MAX_SLOTS plans can alternate without a slot read-back
_MAX_SLOTS = 96


@dataclass(frozen=True)
class _Packet:
    program: Program
    image_count: int
    reply_bytes: int
    slot: StatisticsSlot | None
    ends_batch: bool


@dataclass
class _Transfer:
    """Packets that are sent to the DMA together and share one reply."""

    packets: list[_Packet] = field(default_factory=list)
    parts: list[bytes] = field(default_factory=list)
    slots: set[StatisticsSlot | None] = field(default_factory=lambda: {None})
    size: int = 0
    reply_bytes: int = 0
    image_count: int = 0

    def add(self, packet: _Packet, parts: list[bytes]) -> None:
        self.packets.append(packet)
        self.parts += parts
        self.slots.add(packet.slot)
        self.size += sum(map(len, parts))
        self.reply_bytes += packet.reply_bytes
        self.image_count += packet.image_count


class Driver(Backend):
    """Reads the accelerator's configuration from its registers, compiles the network and uploads the weights.

    A batch's instructions include its arithmetic settings, so a change of plan needs no register write. While
    the accelerator is busy, batches are coalesced into one transfer, because it pauses between transfers.

    Parameters
    ----------
    network : Network
        The network to compile.
    transport : Transport
        The connection to the accelerator. ``close`` closes it.
    activation_cells : int, optional
        Use only this much of the activation memory, so that a small network spills to DRAM.

    Attributes
    ----------
    config : Config
        The hardware's configuration.

    Raises
    ------
    AxtwinError
        If the hardware is not a supported accelerator, or ``network`` does not fit it.
    """

    def __init__(self, network: Network, transport: Transport, activation_cells: int | None = None):
        super().__init__(network)
        self._transport = transport
        self._device = DeviceRegisters(transport)
        self.config = self._device.read_config()
        if activation_cells:
            self.config = replace(self.config, activation_cells=activation_cells)
        self._program = program = Program(network, self.config, transport.transfer_bytes)
        self.batch_size = program.batch_images

        slot_count = max(MIN_SLOTS, min(_MAX_SLOTS, _SLOT_BUDGET_BYTES // program.slot_bytes))
        self._slots_per_transfer = slot_count // MIN_SLOTS
        slots = _make_offsets(program.dram_bytes, slot_count, program.slot_bytes)
        table_count = max(_MIN_TABLES, len(network.weighted_layers)) if self.config.pe == PeKind.TABLE else 0
        tables = _make_offsets(slots.stop, table_count, TABLE_BYTES)
        self._slots = SlotPool(slots, self._read_slot)
        self._tables = TableCache(tables, self.config, transport)
        window = round_up(tables.stop, 1 << PAGE_BITS)
        self._device.write("dram_base", transport.allocate_dram(window))
        self._device.write("dram_size", window)
        self._device.write("control", Control.RESUME)
        transport.write_dram(0, program.weights)

        self._pending = _Transfer()
        self._in_flight: deque[_Transfer] = deque()
        self._replies: list[NDArray[np.int8]] = []  # the earlier packets of the oldest batch
        self._stream: Generator[BatchOutputs, None, bool] | None = None
        self._image_count = 0
        self._is_synchronised = True  # false after a lost reply, which invalidates all later results

    def _end_stream(self) -> None:
        if self._stream is not None:
            self._stream.close()

    def _begin_operation(self) -> None:
        self._end_stream()
        if not self._is_synchronised:
            raise AxtwinError("the previous run was interrupted during a transfer. Open the backend again")

    def _run_batches(self, batches: Iterator[Batch]) -> Iterator[BatchOutputs]:
        self._begin_operation()
        self._device.write("control", Control.CLEAR_COUNTERS)
        self._image_count = 0
        self._stream = self._stream_batches(batches)
        return _require_completion(self._stream)

    def _stream_batches(self, batches: Iterator[Batch]) -> Generator[BatchOutputs, None, bool]:
        try:
            for batch in batches:
                # Submit the entire batch before yielding, because the caller may stop at any yield.
                yield from list(self._submit_batch(batch))
            self._slots.close_all()
            self._send_pending()
            while self._in_flight:
                yield from self._receive_outputs()
        except KeyboardInterrupt:
            self._is_synchronised = False  # draining the transfers in flight could take minutes in simulation
            raise
        finally:
            if self._is_synchronised:
                self._slots.close_all()
                self._flush(0)
        return True

    def _submit_batch(self, batch: Batch) -> Iterator[BatchOutputs]:
        program = self._program.get_variant(batch.errors is not None)
        transport = self._transport
        program.check_plan(batch.plan, batch.errors is not None)
        if batch.protected:
            raise AxtwinError("the accelerator cannot protect neurons. The emulator and the golden model can")
        if not self._tables.has_capacity(batch.plan):
            yield from self._flush(0)
        tables = self._tables.upload_tables(batch.plan)
        for start in range(0, len(batch.images), program.packet_images):
            images = batch.images[start : start + program.packet_images]
            ends_batch = start + len(images) == len(batch.images)
            reply_bytes = program.get_reply_bytes(len(images))
            if self._pending.reply_bytes + reply_bytes > transport.transfer_bytes:
                yield from self._flush(_MAX_TRANSFERS_IN_FLIGHT)
            self._is_synchronised = False
            slot = None if batch.errors is None else self._slots.acquire(batch.errors, len(images))
            reset = slot is None or slot.image_count == len(images)
            pending = self._pending
            offset = None if slot is None else slot.offset
            parts = program.encode_packet(
                images, batch.plan, offset, reset, tables, batch.start_index + start
            )
            pending.add(_Packet(program, len(images), reply_bytes, slot, ends_batch), parts)
            if slot is not None and batch.refresh and ends_batch:
                self._slots.close(slot.errors)
            is_due = (
                pending.image_count * program.min_image_cycles >= transport.transfer_cycles
                or 2 * pending.size > transport.transfer_bytes
                or len(pending.slots) > self._slots_per_transfer
                or transport.is_idle()
            )
            self._is_synchronised = True
            if is_due:
                yield from self._flush(_MAX_TRANSFERS_IN_FLIGHT)

    def _flush(self, max_in_flight: int) -> list[BatchOutputs]:
        """Send the pending packets, then receive replies until at most `max_in_flight` transfers remain."""
        self._send_pending()
        excess_count = len(self._in_flight) - max_in_flight
        return [outputs for _ in range(excess_count) for outputs in self._receive_outputs()]

    def _send_pending(self) -> None:
        if self._pending.packets:
            self._is_synchronised = False
            transfer = self._pending
            self._pending = _Transfer()
            transfers.send_parts(self._transport, transfer.parts, transfer.reply_bytes)
            self._in_flight.append(transfer)
            self._is_synchronised = True

    def _receive_outputs(self) -> list[BatchOutputs]:
        self._is_synchronised = False
        transfer = self._in_flight.popleft()
        outputs = []
        reply = transfers.receive_reply(self._transport, transfer.reply_bytes)
        for packet in transfer.packets:
            self._replies.append(packet.program.decode_logits(reply, packet.image_count))
            reply = reply[packet.reply_bytes :]
            if packet.slot is not None:
                self._slots.release(packet.slot)
            if packet.ends_batch:
                logits = np.concatenate(self._replies, axis=1)
                self._replies.clear()
                outputs.append(BatchOutputs(logits[-1], None if packet.slot is None else logits[0]))
        self._image_count += transfer.image_count
        self._is_synchronised = True
        return outputs

    def _compute_tensors(self, batch: Batch) -> dict[str, NDArray[np.int8]]:
        """One lane gives the shadow values, and the golden model gives the golden values."""
        tensors = self._read_tensors(batch)
        if self.config.lanes == 2:
            return tensors
        golden = GoldenBackend(self.network).tensors(batch.images, Plan(self.network))
        return {
            name: np.stack([golden[name].golden.reshape(values.shape[1:]), *values])
            for name, values in tensors.items()
        }

    def _read_tensors(self, batch: Batch) -> dict[str, NDArray[np.int8]]:
        self._begin_operation()
        self._program.check_plan(batch.plan)
        lanes = self.config.lanes
        layers = self.network.measured_layers
        tensors = {
            layer: np.zeros((len(batch.images), layer.output.size, lanes), np.int8) for layer in layers
        }
        tables = self._tables.upload_tables(batch.plan)
        self._is_synchronised = False
        for probe in iter_probes(self._program, batch.images, batch.plan, tables, batch.start_index):
            transfers.send_parts(self._transport, probe.parts, probe.reply_bytes)
            reply = transfers.receive_reply(self._transport, probe.reply_bytes).view(np.int8)
            for layer, image, cells, offset in probe.segments:
                values = reply[offset : offset + lanes * len(cells)]
                tensors[layer][image, cells.start : cells.stop] = values.reshape(-1, lanes)
        self._is_synchronised = True
        return {layer.name: np.moveaxis(values, 2, 0) for layer, values in tensors.items()}

    def _read_slot(self, slot: StatisticsSlot) -> None:
        records = self._transport.read_dram(slot.offset, self._program.slot_bytes)
        self._program.add_records(records, slot.image_count, slot.errors)

    def measurements(self) -> dict[str, Any]:
        """Read the hardware's performance counters for the latest ``run``.

        Returns
        -------
        dict
            ``array``, ``lanes``, ``pe``, ``utilisation``, and each counter by its register name.
        """
        counters = self._device.read_counters()
        capacity = self.config.array**2 * counters["cycles"]
        utilisation = self._image_count * self.network.macs / capacity if capacity else 0.0
        return {
            "array": self.config.array,
            "lanes": self.config.lanes,
            "pe": self.config.pe.name.lower(),
            **counters,
            "utilisation": utilisation,
        }

    def close(self) -> None:
        """End any unfinished run and close the transport."""
        try:
            self._end_stream()
        finally:
            self._transport.close()


def _make_offsets(start: int, count: int, size: int) -> range:
    return range(start, start + count * size, size)


def _require_completion(stream: Generator[BatchOutputs, None, bool]) -> Iterator[BatchOutputs]:
    if not (yield from stream):
        raise AxtwinError("this run ended early, because its backend was closed or started another operation")
