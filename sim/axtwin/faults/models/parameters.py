"""The stored tensors into which faults are injected, and their lookup by name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError, make_choice_error
from axtwin.common.tables import add_name_variants

STATISTIC_ROLES = ("running_mean", "running_var")  # of a batch norm: stored, but not trained


@dataclass(frozen=True, eq=False)
class StoredParameter:
    name: str
    layer: str
    role: str  # "weight", "bias", or the framework's name for the tensor
    values: NDArray[Any]  # float32, int8 or int32, contiguous, in the order in which the model stores it

    @property
    def bits(self) -> int:
        return 8 * self.values.itemsize

    @property
    def is_matrix(self) -> bool:
        """Whether it is the weight of a convolution or dense layer."""
        return self.values.ndim > 1 and self.role == "weight"

    @property
    def words(self) -> NDArray[Any]:
        return self.values.reshape(-1).view(f"u{self.values.itemsize}")


class ParameterResolver:
    """Resolves names to indices into `parameters`. A layer index counts through `executed_layers`."""

    def __init__(self, parameters: Sequence[StoredParameter], executed_layers: Sequence[str]):
        self.parameters = parameters
        self._by_layer: dict[str, list[int]] = {}
        by_prefix: dict[str, list[int]] = {}
        for index, parameter in enumerate(parameters):
            self._by_layer.setdefault(parameter.layer, []).append(index)
            by_prefix.setdefault(parameter.name.rpartition(".")[0], []).append(index)
        by_tensor = {parameter.name: [index] for index, parameter in enumerate(parameters)}
        by_name = by_prefix | self._by_layer | by_tensor
        by_name.pop("", None)
        self._by_name = add_name_variants(by_name)
        layer_tensors = (self._by_layer.get(layer, []) for layer in executed_layers)
        self._by_index = {str(index): tensors for index, tensors in enumerate(layer_tensors)}

    def resolve_tensor(self, name: str) -> int:
        """Resolve a name in a fault list. A layer means its weight; numeric names disable layer indices."""
        matches = self._find_by_name(name)
        if not matches and not any(map(str.isdigit, self._by_name)):
            matches = self._by_index.get(name, [])
        if not matches:
            raise self._make_name_error(name)
        for index in matches:
            if len(matches) == 1 or self.parameters[index].role == "weight":
                return index
        choices = ", ".join(self.parameters[index].name for index in matches)
        raise AxtwinError(f"layer {name!r} has no weight, so name one of its tensors: {choices}")

    def select_tensors(self, patterns: Any) -> list[int]:
        """Select by tensor, layer, index or wildcard. Statistics need a pattern that matches only them."""
        roles = (parameter.role for parameter in self.parameters)
        trained = [index for index, role in enumerate(roles) if role not in STATISTIC_ROLES]
        if patterns is None:
            return trained
        selected: set[int] = set()
        for pattern in map(str, [patterns] if np.isscalar(patterns) else patterns):
            matches = self._by_index.get(pattern, []) if pattern.isdigit() else self._find_by_name(pattern)
            matches = matches or [
                index
                for index, parameter in enumerate(self.parameters)
                if fnmatchcase(parameter.name, pattern) or fnmatchcase(parameter.layer, pattern)
            ]
            if not matches:
                raise self._make_name_error(pattern)
            selected.update(set(matches).intersection(trained) or matches)
        return sorted(selected)

    def _find_by_name(self, name: str) -> list[int]:
        return self._by_name.get(name) or self._by_name.get(name.lower(), [])

    def _make_name_error(self, name: str) -> AxtwinError:
        error = make_choice_error("tensor or layer", name, self._by_layer)
        return AxtwinError(f"{error}; or one of their tensors, such as {self.parameters[0].name}")
