"""The fault models, which define what a fault does to stored values, and columnar lists of faults."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import make_choice_error
from axtwin.faults.models.parameters import StoredParameter

_Self = TypeVar("_Self", bound="FaultList")


class BitModel(NamedTuple):
    width: int  # adjacent bits, from the fault's bit downwards
    stuck_at: int | None  # None inverts them


BIT_MODELS = {"bit-flip": BitModel(1, None)} | {
    f"{prefix}stuck-at-{level}": BitModel(width, level)
    for width, prefix in enumerate(("", "double-", "triple-"), 1)
    for level in (0, 1)
}
MASS_MODELS = ("stuck-at-value", "stuck-at-largest", "stuck-at-smallest", "stuck-at-both")
_ABBREVIATIONS = {"flip": "bit-flip", "bf": "bit-flip", "s0": "stuck-at-0", "s1": "stuck-at-1"}
_ABBREVIATIONS |= {"sav": "stuck-at-value", "sah": "stuck-at-largest", "sal": "stuck-at-smallest"}


def get_model_index(name: str, choices: Sequence[str]) -> int:
    """Return the index of `name` in `choices`. The papers' abbreviations are accepted too."""
    normalised = name.strip().lower().replace("_", "-").replace(" ", "-")
    if (normalised := _ABBREVIATIONS.get(normalised, normalised)) not in choices:
        raise make_choice_error("fault model", name, choices)
    return choices.index(normalised)


@dataclass(frozen=True, eq=False)
class FaultList:
    """Every field has an entry for each fault."""

    models: ClassVar[Sequence[str]]
    # The fields in order. Parquet columns have these names, and a campaign's fault digest has this order.
    column_names: ClassVar[Sequence[str]]

    tensor: NDArray[np.int32]  # an index into the network's parameters
    model: NDArray[np.int8]  # an index into `models`

    def __len__(self) -> int:
        return len(self.tensor)

    def __getitem__(self: _Self, selection: Any) -> _Self:
        return type(self)(*(column[selection] for column in self.get_columns().values()))

    def get_columns(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name) for name in self.column_names}

    def group_by_tensor(self) -> dict[int, NDArray[np.intp]]:
        """Return the indices of each tensor's faults."""
        order = np.argsort(self.tensor, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(self.tensor[order])) + 1)
        return {int(self.tensor[group[0]]): group for group in groups if len(group)}


@dataclass(frozen=True, eq=False)
class BitFaults(FaultList):
    """Faults that each affect one word."""

    models = tuple(BIT_MODELS)
    column_names = ("tensor", "model", "element", "bit")

    element: NDArray[np.int64]  # a flat index, in the tensor's stored order
    bit: NDArray[np.int8]  # 0 is the least significant

    @property
    def addresses(self) -> NDArray[np.int64]:
        """A key for each fault's word, ordered by tensor and then by element."""
        return self.tensor.astype(np.int64) << 40 | self.element

    @property
    def masks(self) -> NDArray[np.uint32]:
        width = np.array([model.width for model in BIT_MODELS.values()], np.uint32)[self.model]
        return np.asarray((2**width - 1) << (self.bit.astype(np.uint32) + 1 - width), np.uint32)

    def compute_words(self, parameters: Sequence[StoredParameter]) -> tuple[NDArray[np.uint32], ...]:
        """Return each fault's stored word and its faulty word."""
        stored = np.empty(len(self), np.uint32)
        for tensor, indices in self.group_by_tensor().items():
            stored[indices] = parameters[tensor].words[self.element[indices]]
        levels = [-1 if model.stuck_at is None else model.stuck_at for model in BIT_MODELS.values()]
        level = np.array(levels, np.int8)[self.model]
        masks = self.masks
        return stored, np.select([level == 0, level == 1], [stored & ~masks, stored | masks], stored ^ masks)


def view_as_values(words: NDArray[np.uint32], parameter: StoredParameter) -> NDArray[Any]:
    return words.astype(parameter.words.dtype).view(parameter.values.dtype)


@dataclass(frozen=True, eq=False)
class MassFaults(FaultList):
    """ReConFI's faults, which each affect many elements of one tensor."""

    models = MASS_MODELS
    column_names = ("tensor", "model", "rate", "elements", "factor", "trial", "seed")

    rate: NDArray[np.float64]
    elements: NDArray[np.int64]  # the number of elements that `rate` selects
    # For stuck-at-value, x becomes x·(1 + factor). Otherwise, the fraction that is stuck at the maximum.
    factor: NDArray[np.float64]
    trial: NDArray[np.int32]
    seed: NDArray[np.int64]

    def sample_elements(self, index: int, parameter: StoredParameter) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return a fault's elements and their faulty values. The model and factor do not affect the draw."""
        values = parameter.values.reshape(-1)
        count = int(self.elements[index])
        key = [int(self.seed[index]), zlib.crc32(parameter.name.encode()), count, int(self.trial[index])]
        rng = np.random.default_rng(key)
        elements = rng.choice(values.size, count, replace=False)
        if self.models[self.model[index]] != "stuck-at-value":
            max_count = int(count * self.factor[index] + rng.random())  # stochastic rounding
            return elements, np.where(np.arange(count) < max_count, values.max(), values.min())
        scaled = values[elements] * (1 + self.factor[index])
        if values.dtype.kind == "i":
            scaled = np.clip(np.rint(scaled), np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)
        return elements, scaled.astype(values.dtype)
