"""Generation of fault lists: exhaustive, sampled, or a sweep over fault rates."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist

import numpy as np

from axtwin.common.errors import AxtwinError, check_integer
from axtwin.faults.models.definitions import BIT_MODELS, MASS_MODELS, BitFaults, MassFaults, get_model_index
from axtwin.faults.models.parameters import StoredParameter

MAX_FAULTS = 10**8


def compute_sample_size(population: int, margin: float, confidence: float) -> int:
    """Apply Leveugle's formula at p = 0.5. The quantile is rounded up to two decimals, as in its tables."""
    quantile = math.ceil(100 * NormalDist().inv_cdf((1 + confidence) / 2)) / 100
    return math.ceil(population / (1 + margin**2 * (population - 1) / (quantile**2 / 4)))


def check_fault_count(count: int) -> None:
    if count > MAX_FAULTS:
        raise AxtwinError(
            f"the options select {count:,} faults, but a campaign is limited to {MAX_FAULTS:,}. "
            "Take a sample, or select fewer tensors, bits or models"
        )


def _get_model_indices(names: str | Iterable[str], choices: Sequence[str]) -> list[int]:
    names = [names] if isinstance(names, str) else list(names)
    if [name.lower() for name in names] == ["all"]:
        return list(range(len(choices)))
    return sorted({get_model_index(name, choices) for name in names})


class FaultPopulation:
    """Every fault in `tensors` with one of `bits` and `models`, ordered by tensor, element, bit and model."""

    def __init__(
        self,
        parameters: Sequence[StoredParameter],
        tensors: Sequence[int],
        bits: Iterable[int] | None = None,
        models: str | Iterable[str] | None = None,
    ):
        model_indices = _get_model_indices("bit-flip" if models is None else models, BitFaults.models)
        max_width = max((parameters[tensor].bits for tensor in tensors), default=32)
        bits = range(max_width) if bits is None else sorted(set(bits))
        if invalid := [bit for bit in bits if not 0 <= bit < max_width]:
            raise AxtwinError(f"`fault_bits` must be among bits 0 to {max_width - 1}, got {invalid[0]}")
        widths = [model.width for model in BIT_MODELS.values()]
        pairs = [(bit, model) for bit in bits for model in model_indices if widths[model] <= bit + 1]
        self._parameters = parameters
        # For each tensor, the (bit, model) pairs that fit in its words.
        self._pairs = {
            tensor: [pair for pair in pairs if pair[0] < parameters[tensor].bits] for tensor in tensors
        }
        sizes = {tensor: parameters[tensor].values.size * len(self._pairs[tensor]) for tensor in tensors}
        self.sizes = {tensor: size for tensor, size in sizes.items() if size}
        self.size = sum(self.sizes.values())
        if not self.size:
            raise AxtwinError("no fault fits the selected tensors, bits and models")

    def group_by_layer(self) -> list[list[int]]:
        tensors: dict[str, list[int]] = {}
        for tensor in self.sizes:
            tensors.setdefault(self._parameters[tensor].layer, []).append(tensor)
        return list(tensors.values())

    def sample_faults(self, strata: Sequence[tuple[Sequence[int], int]], seed: int) -> BitFaults:
        """Draw `count` faults without replacement from each `(tensors, count)` of `strata`."""
        check_fault_count(sum(count for _, count in strata))
        rng = np.random.default_rng(seed)
        records = []
        for tensors, count in strata:
            starts = np.cumsum([0, *(self.sizes[tensor] for tensor in tensors)])
            size = starts[-1]
            indices = np.arange(count) if count == size else np.sort(rng.choice(size, count, replace=False))
            groups = np.split(indices, np.searchsorted(indices, starts[1:-1]))
            for tensor, group, start in zip(tensors, groups, starts[:-1], strict=True):
                element, pair = np.divmod(group - start, len(self._pairs[tensor]))
                bits, models = np.array(self._pairs[tensor], np.int8).T
                records.append((np.full(len(group), tensor, np.int32), models[pair], element, bits[pair]))
        return BitFaults(*map(np.concatenate, zip(*records, strict=True)))


def build_rate_sweep(
    parameters: Sequence[StoredParameter],
    tensors: Sequence[int],
    rates: Sequence[float],
    models: str | Iterable[str] | None,
    factors: Sequence[float],
    largest_share: float,
    trials: int,
    seed: int,
) -> MassFaults:
    """List every combination. A fault affects `rate` of a tensor's elements, rounded, and at least one."""
    if not rates or not all(0 < rate <= 1 for rate in rates):
        raise AxtwinError(f"`rates` must be fractions above 0 and at most 1, got {rates}")
    if not 0 <= largest_share <= 1:
        raise AxtwinError(f"`largest_share` must be in [0, 1], got {largest_share}")
    if not factors or not np.isfinite(factors).all():
        raise AxtwinError(f"`factors` must be one or more finite numbers, got {factors}")
    trials = check_integer("trials", trials, 1)
    model_factors: list[Sequence[float]] = [list(dict.fromkeys(factors)), [1], [0], [largest_share]]
    pairs = [
        (model, factor)
        for model in _get_model_indices("all" if models is None else models, MASS_MODELS)
        for factor in model_factors[model]
    ]
    cases = [
        (tensor, model, rate, max(1, round(rate * parameters[tensor].values.size)), factor)
        for tensor, (model, factor), rate in itertools.product(tensors, pairs, dict.fromkeys(rates))
    ]
    if not cases:
        raise AxtwinError("no fault fits the selected tensors and models")
    check_fault_count(len(cases) * trials)
    tensor, model, rate, elements, factor = (
        np.array(column, dtype).repeat(trials)
        for column, dtype in zip(zip(*cases, strict=True), ("i4", "i1", "f8", "i8", "f8"), strict=True)
    )
    trial = np.tile(np.arange(trials, dtype=np.int32), len(cases))
    return MassFaults(tensor, model, rate, elements, factor, trial, np.full(len(trial), seed))
