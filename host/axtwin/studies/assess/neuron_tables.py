"""Vectorised encoding of the neuron CSV files, which have tens of millions of rows for a large network."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.network import LayerErrors, NetworkErrors
from axtwin.report.csv_files import encode_csv

_COLUMNS = "layer row column channel normalized_error mean_error largest_error wrong_images flipped_bits"
_ROWS_PER_CHUNK = 2**16


def encode_neuron_csv(
    errors: NetworkErrors,
    other_runs: dict[str, NetworkErrors],
    select_neurons: Callable[[LayerErrors], NDArray[np.intp]],
) -> Iterator[bytes]:
    """Yield the file in chunks. `select_neurons` returns flat indices; `other_runs` is keyed by title."""
    yield encode_csv([*_COLUMNS.split(), *(f"normalized_error ({title})" for title in other_runs)], [])
    for layer in errors:
        if len(indices := select_neurons(layer)):
            yield from _encode_rows(layer, [run[layer.name] for run in other_runs.values()], indices)


def _encode_rows(
    errors: LayerErrors, other_runs: Sequence[LayerErrors], indices: NDArray[np.intp]
) -> Iterator[bytes]:
    def encode_integers(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        return _encode_distinct_values(values, b",%d".__mod__)

    def encode_ratios(run: LayerErrors, *extra_divisors: int) -> tuple[NDArray[Any], NDArray[Any]]:
        divisors = (run.max_total, *extra_divisors)
        return _encode_distinct_values(
            run.total.ravel()[indices],
            lambda total: b"".join(b",%.7g" % (total / divisor) for divisor in divisors),
        )

    columns = [
        *map(encode_integers, np.unravel_index(indices, errors.total.shape)),
        encode_ratios(errors, errors.images),
        *(
            encode_integers(values.ravel()[indices])
            for values in (errors.largest, errors.wrong, errors.flipped)
        ),
        *map(encode_ratios, other_runs),
    ]
    name = encode_csv([errors.name, ""], []).removesuffix(b",\r\n")
    for start in range(0, len(indices), _ROWS_PER_CHUNK):
        cells = [texts[text_indices[start : start + _ROWS_PER_CHUNK]] for texts, text_indices in columns]
        padded = np.rec.fromarrays([*cells, np.full(len(cells[0]), b"\n")]).tobytes()
        yield name + padded.translate(None, b"\0")[:-1].replace(b"\n", b"\r\n" + name) + b"\r\n"


def _encode_distinct_values(
    values: NDArray[Any], encode_value: Callable[[int], bytes]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the NUL-padded text of each distinct value, and each value's index into those texts."""
    distinct: Any
    if values.max() < len(values) // 8:
        distinct = np.arange(values.max() + 1)
    else:
        distinct, values = np.unique(values, return_inverse=True)
    return np.array([encode_value(value) for value in distinct.tolist()]), values
