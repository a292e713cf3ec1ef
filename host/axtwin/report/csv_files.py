"""CSV that a spreadsheet opens as data."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def encode_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_escape_formula, row) for row in itertools.chain([header], rows))
    return text.getvalue().encode()


def _escape_formula(cell: Any) -> Any:
    """Prefix text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def encode_confusion_csv(lanes: Mapping[str, NDArray[np.int64]]) -> bytes:
    rows = ((run, *cell) for run, cells in lanes.items() for cell in cells.tolist())
    return encode_csv(["run", "true_class", "predicted_class", "count"], rows)


def split_interval(summary: Mapping[str, Any], metric: str) -> dict[str, Any]:
    """Return `summary` as a table row, with the interval of `metric` in the last two columns."""
    row = dict(summary)
    row[f"{metric}_low"], row[f"{metric}_high"] = row.pop("interval")
    return row


def encode_summaries_csv(summaries: Sequence[Mapping[str, Any]], metric: str) -> bytes:
    rows = [split_interval(summary, metric) for summary in summaries]
    return encode_csv(list(rows[0]), (list(row.values()) for row in rows))
