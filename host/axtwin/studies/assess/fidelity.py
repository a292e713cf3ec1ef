"""Metrics of how closely a run's neuron errors match those of fault injection."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.network import Convolution, Layer, LayerErrors, Plan


class Fidelity(NamedTuple):
    """The agreement of one layer's neuron errors with those under fault injection.

    A metric is None where it is undefined: with no critical neurons, or with equal errors in all neurons.

    Attributes
    ----------
    recall : float or None
        The fraction of the injection's critical neurons that are critical in this run.
    precision : float or None
        The fraction of this run's critical neurons that are critical in the injection.
    rank_correlation : float or None
        Spearman's correlation between the neurons' mean errors in the two runs.
    """

    recall: float | None
    precision: float | None
    rank_correlation: float | None

    @property
    def similarity(self) -> float:
        """Mean of the rank correlation and the F1 score."""
        recall = self.recall or 0
        precision = self.precision or 0
        f1 = 2 * recall * precision / (recall + precision) if recall else 0
        return (f1 + (self.rank_correlation or 0)) / 2


class InjectionReference:
    """The critical neurons and error ranks of one layer under fault injection."""

    def __init__(self, errors: LayerErrors, threshold: float):
        self._threshold = threshold
        self._critical = errors.get_critical_mask(threshold)
        self._ranks = _compute_centred_ranks(errors)

    def compute_fidelity(self, errors: LayerErrors) -> Fidelity:
        critical = errors.get_critical_mask(self._threshold)
        ranks = _compute_centred_ranks(errors)
        overlap = int((critical & self._critical).sum())
        # Not a dot product: its last bits depend on the processor, and could change the selected proxy.
        norm = float(np.sqrt((ranks**2).sum() * (self._ranks**2).sum()))
        recall, precision = (
            overlap / int(mask.sum()) if mask.any() else None for mask in (self._critical, critical)
        )
        return Fidelity(recall, precision, float((ranks * self._ranks).sum()) / norm if norm else None)


def _compute_centred_ranks(errors: LayerErrors) -> NDArray[Any]:
    """Return the zero-centred ranks of `errors.total`, averaging ties."""
    _, indices, counts = np.unique(errors.total.ravel(), return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - (counts + errors.total.size) / 2)[indices])


def find_reachable_layers(plan: Plan) -> list[Layer]:
    """Return the layers with neurons that `plan` compromises or that are downstream of those."""
    reachable: dict[int, Layer] = {}
    for tensor_index, layer in enumerate(plan.network.layers, 1):
        if layer.name in plan.layers or reachable.keys() & layer.inputs:
            reachable[tensor_index] = layer
    return [layer for layer in reachable.values() if layer.has_neurons]


def find_counted_layer(plan: Plan) -> Layer:
    """Return the first weighted layer downstream of the compromised ones, or else the last layer."""
    reachable = find_reachable_layers(plan) or list(plan.network.measured_layers)
    last_compromised = max(
        (index for index, layer in enumerate(reachable) if layer.name in plan.layers), default=0
    )
    return next(
        (layer for layer in reachable[last_compromised + 1 :] if isinstance(layer, Convolution)),
        reachable[-1],
    )
