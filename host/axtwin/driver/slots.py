"""Allocation and read-back of the statistics slots in DRAM."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from axtwin.network import NetworkErrors
from axtwin.spec.instructions import MAX_RECORD_IMAGES


@dataclass(eq=False)
class StatisticsSlot:
    offset: int
    errors: NetworkErrors
    image_count: int = 0
    in_flight_count: int = 0


class SlotPool:
    """Assigns each `NetworkErrors` a slot, in which the hardware accumulates statistics across batches.

    A closed slot accepts no more batches. It is read and freed when its last batch completes, so a read never
    sees a partial batch. The caller must ensure that at least one slot has no batch in flight.
    """

    def __init__(self, offsets: range, read: Callable[[StatisticsSlot], None]):
        self._free_offsets = list(offsets)
        self._read = read
        self._open_slots: dict[NetworkErrors, StatisticsSlot] = {}  # least recently used first

    def acquire(self, errors: NetworkErrors, image_count: int) -> StatisticsSlot:
        if (
            errors in self._open_slots
            and self._open_slots[errors].image_count + image_count > MAX_RECORD_IMAGES
        ):
            self.close(errors)
        if errors not in self._open_slots and not self._free_offsets:
            self.close(next(slot.errors for slot in self._open_slots.values() if not slot.in_flight_count))
        slot = self._open_slots.pop(errors, None) or StatisticsSlot(self._free_offsets.pop(), errors)
        self._open_slots[errors] = slot
        slot.image_count += image_count
        slot.in_flight_count += 1
        return slot

    def release(self, slot: StatisticsSlot) -> None:
        slot.in_flight_count -= 1
        self._read_if_done(slot)

    def close(self, errors: NetworkErrors) -> None:
        self._read_if_done(self._open_slots.pop(errors))

    def close_all(self) -> None:
        for errors in list(self._open_slots):
            self.close(errors)

    def _read_if_done(self, slot: StatisticsSlot) -> None:
        if not slot.in_flight_count and self._open_slots.get(slot.errors) is not slot:
            self._read(slot)
            self._free_offsets.append(slot.offset)
