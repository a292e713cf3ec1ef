"""Parsing of user-supplied fault lists, from a CSV file or from Python."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from axtwin.common.errors import AxtwinError
from axtwin.common.files import PathLike
from axtwin.common.tables import parse_integer, read_table
from axtwin.faults.models.definitions import BIT_MODELS, BitFaults, get_model_index
from axtwin.faults.models.parameters import ParameterResolver, StoredParameter
from axtwin.network.layers import squeeze_shape

_COLUMNS = {"Layer": ("tensor",), "TensorIndex": ("index", "element"), "Bit": (), "Model": ()}
_INDEX_PATTERN = re.compile(r"\(([^()]*)\)|\[([^\[\]]*)\]|([^()\[\]]*)")
_RECORD_DTYPE = np.dtype("i4,i1,i8,i1")  # the fields of `BitFaults`


def read_faults(path: PathLike, resolver: ParameterResolver) -> BitFaults:
    required = ("Layer", "TensorIndex", "Bit")
    return _collect_faults(read_table(path, "faults", _COLUMNS, required, _create_parser(resolver)))


def parse_faults(faults: Iterable[Sequence[Any]], resolver: ParameterResolver) -> BitFaults:
    """Parse tuples of (layer or tensor, index, bit), each with an optional model name."""
    if not len(parsed := _collect_faults(map(_create_parser(resolver), faults))):
        raise AxtwinError("the list of faults is empty")
    return parsed


def _collect_faults(records: Iterable[tuple[int, ...]]) -> BitFaults:
    table = np.fromiter(records, _RECORD_DTYPE)
    return BitFaults(*(table[name].copy() for name in _RECORD_DTYPE.names or ()))


def _create_parser(resolver: ParameterResolver) -> Callable[[Sequence[Any]], tuple[int, ...]]:
    resolve_tensor = cache(resolver.resolve_tensor)

    def parse_fault(fault: Sequence[Any]) -> tuple[int, ...]:
        if isinstance(fault, str) or not isinstance(fault, Sequence) or len(fault) not in (3, 4):
            raise AxtwinError(f"a fault must be (layer, index, bit[, model]), got {fault!r}")
        name, index, raw_bit, model_name = (*fault, "")[:4]
        parameter = resolver.parameters[tensor := resolve_tensor(str(name))]
        element = _parse_element(index, parameter)
        model = get_model_index(model_name, BitFaults.models) if model_name else 0
        min_bit = BIT_MODELS[BitFaults.models[model]].width - 1
        if (bit := parse_integer(raw_bit)) is None or not min_bit <= bit < parameter.bits:
            raise AxtwinError(
                f"the bit of a {BitFaults.models[model]} in {parameter.name} must be from {min_bit} to "
                f"{parameter.bits - 1}, got {raw_bit!r}"
            )
        return tensor, model, element, bit

    return parse_fault


def _parse_element(index: Any, parameter: StoredParameter) -> int:
    """Return the flat index. A bare integer is already flat; a list may omit all the axes of length 1."""
    shape = parameter.values.shape
    shapes: list[Sequence[int]] = [shape, squeeze_shape(shape)]
    if parse_integer(index) is not None and "," not in str(index):
        fields = [index]
        shapes = [[parameter.values.size]]
    elif not isinstance(index, str):
        fields = np.ravel(index).tolist()
    elif match := _INDEX_PATTERN.fullmatch(index):
        fields = re.findall(r"[^\s,;]+", match[match.lastindex or 0])
    else:
        raise AxtwinError(f"index {index!r} has unbalanced brackets. Put an index that has commas in quotes")
    coordinates = [-1 if value is None else value for value in map(parse_integer, fields)]
    for lengths in shapes:
        if len(lengths) == len(coordinates) and all(
            0 <= coordinate < length for coordinate, length in zip(coordinates, lengths, strict=True)
        ):
            return int(np.ravel_multi_index(coordinates, lengths)) if coordinates else 0
    raise AxtwinError(f"{parameter.name} has the shape {shape}, so it has no element {index!r}")
