"""The mask PE settings that implement a multiplier."""

from __future__ import annotations

import operator
from functools import reduce

from axtwin.spec.instructions import LOW_COLUMNS


def find_mask_fields(rows: bytes | None) -> dict[str, int] | None:
    """Return the instruction fields that implement `Multiplier.rows`, or None if there are none.

    A mask PE can omit only entire operand bits and entire low columns of partial products.
    """
    if rows is None:
        return None
    activation_drop = sum(1 << i for i, row in enumerate(rows) if not row)
    weight_keep = reduce(operator.or_, rows)
    column_drop = sum(
        1 << k for k in range(LOW_COLUMNS) if not any(rows[i] >> (k - i) & 1 for i in range(k + 1))
    )
    if any(row and row != weight_keep & ~(column_drop >> i) for i, row in enumerate(rows)):
        return None
    return {"activation_drop": activation_drop, "weight_drop": weight_keep ^ 0xFF, "column_drop": column_drop}
