"""Parsing of neuron lists, from a CSV file or from Python sequences."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from axtwin.common.errors import AxtwinError, make_choice_error
from axtwin.common.files import PathLike
from axtwin.common.tables import add_name_variants, parse_integer, read_table
from axtwin.network import Network
from axtwin.network.network import format_shape


class NeuronPosition(NamedTuple):
    """A neuron's layer name and its coordinates in that layer's output."""

    layer: str
    row: int
    column: int
    channel: int


def validate_neurons(neurons: Iterable[Sequence[Any]], network: Network) -> list[NeuronPosition]:
    """Return the distinct `neurons` in order. Each must start with the fields of a `NeuronPosition`."""
    return list(dict.fromkeys(map(_NeuronParser(network), neurons)))


def read_neurons(path: PathLike, network: Network) -> list[NeuronPosition]:
    """Read a CSV file with the columns layer, channel and, except for dense layers, row and column."""
    columns = dict.fromkeys(NeuronPosition._fields, ())
    return list(
        dict.fromkeys(read_table(path, "neurons", columns, ("layer", "channel"), _NeuronParser(network)))
    )


class _NeuronParser:
    def __init__(self, network: Network):
        self._layers = {layer.name: layer for layer in network.measured_layers}
        self._name_variants = add_name_variants(self._layers)

    def __call__(self, neuron: Sequence[Any]) -> NeuronPosition:
        if (
            isinstance(neuron, str)
            or not isinstance(neuron, Sequence)
            or len(neuron) < len(NeuronPosition._fields)
        ):
            raise AxtwinError(f"a neuron in `harden` must be (layer, row, column, channel), got {neuron!r}")
        name = str(neuron[0])
        if (layer := self._name_variants.get(name) or self._name_variants.get(name.lower())) is None:
            raise make_choice_error("layer", name, self._layers)
        coordinates = []
        for axis, value, length in zip(
            NeuronPosition._fields[1:], neuron[1:], layer.output.shape, strict=False
        ):
            index = parse_integer(0 if value == "" and length == 1 else value)
            if index is None or index >= length:
                raise AxtwinError(
                    f"{layer.name} has shape {format_shape(layer.output.shape)}, so {axis} must be from 0 to "
                    f"{length - 1}, got {value if value != '' else 'no value'}"
                )
            coordinates.append(index)
        return NeuronPosition(layer.name, *coordinates)
