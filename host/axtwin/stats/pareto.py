"""The Pareto front of one choice for each layer, for two costs that are additive over the layers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MAX_POINTS = 2000


def find_undominated(first: ArrayLike, second: ArrayLike) -> NDArray[np.intp]:
    """Return the indices of the Pareto-optimal points, in ascending order of `first`."""
    order = np.lexsort((np.asarray(second), np.asarray(first)))
    second_costs = np.asarray(second)[order]
    return order[second_costs < np.minimum.accumulate(np.concatenate([[np.inf], second_costs[:-1]]))]


def compute_additive_front(
    costs: Sequence[NDArray[np.float64]],
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the front's choices as [point, layer], and its costs. Each of `costs` is [choice, cost]."""
    choices = np.zeros((1, 0), np.intp)
    totals = np.zeros((1, 2))
    for layer_costs in costs:
        sums = (totals[:, None] + layer_costs).reshape(-1, 2)
        indices = find_undominated(*sums.T)
        indices = indices[np.unique(np.linspace(0, len(indices) - 1, _MAX_POINTS).astype(int))]
        choices = np.column_stack([choices[indices // len(layer_costs)], indices % len(layer_costs)])
        totals = sums[indices]
    return choices, totals
