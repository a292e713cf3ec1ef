"""Results as pandas tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from axtwin.common.errors import require_extra
from axtwin.common.lazy_types import DataFrame


def create_data_frame(rows: Iterable[Any], columns: Sequence[str] | None = None) -> DataFrame:
    """Return a table of `rows`: mappings, named tuples, or sequences in the order of `columns`."""
    require_extra("pandas", "to_pandas()", "pandas")
    import pandas

    return pandas.DataFrame(list(rows), columns=columns and list(columns))
