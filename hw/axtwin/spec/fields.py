"""Words made of named bit fields."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from axtwin.common.errors import AxtwinError


@dataclass(frozen=True)
class BitField:
    name: str
    bits: int
    description: str
    signed: bool = False
    is_count: bool = False  # if true, the hardware rejects zero

    @property
    def max_value(self) -> int:
        return (1 << (self.bits - self.signed)) - 1

    @property
    def min_value(self) -> int:
        return -self.max_value - 1 if self.signed else 0


class WordLayout:
    """Fields packed from bit 0 upwards."""

    def __init__(self, *fields: BitField):
        self._fields = {field.name: field for field in fields}
        self.offsets: dict[str, int] = {}
        self.bits = 0
        for field in fields:
            self.offsets[field.name] = self.bits
            self.bits += field.bits

    def __iter__(self) -> Iterator[BitField]:
        return iter(self._fields.values())

    def __getitem__(self, name: str) -> BitField:
        return self._fields[name]

    def pack(self, **values: int) -> int:
        word = 0
        for name, value in values.items():
            field = self[name]
            if not field.min_value <= value <= field.max_value:
                raise AxtwinError(
                    f"hardware field {name} ({field.description.replace('`', '')}) must be in "
                    f"[{field.min_value:,}, {field.max_value:,}], got {value:,}"
                )
            word |= (int(value) & ((1 << field.bits) - 1)) << self.offsets[name]
        return word

    def extract(self, words: Any, name: str) -> Any:
        """Return the raw bits of field `name` from `words`, an integer or an integer array."""
        return (words >> self.offsets[name]) & ((1 << self[name].bits) - 1)
