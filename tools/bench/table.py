"""The result type of every benchmark section. The board environment imports it too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Table:
    """Unformatted measurements. A cell is a string, a number, or None where the column does not apply."""

    name: str  # the key by which the page template selects the table
    columns: dict[str, str]  # the format specification of each column, by heading
    rows: Sequence[Sequence[Any]]

    def to_markdown(self) -> str:
        lines = [list(self.columns), ["---"] * len(self.columns)]
        for row in self.rows:
            cells = zip(row, self.columns.values(), strict=True)
            lines.append(["" if value is None else format(value, spec) for value, spec in cells])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
