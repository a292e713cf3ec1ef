"""A campaign's aggregates besides its rows. Merging them is associative and commutative."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.faults.engine.outcomes import BIN_COUNT, METRICS, OUTCOMES
from axtwin.stats.confusion import count_confusion

SparseCounts = Counter[tuple[int, ...]]


def to_sparse_counts(counts: NDArray[np.int64], prefix: int) -> SparseCounts:
    """Return the non-zero counts, keyed by `prefix` and their indices."""
    indices = np.argwhere(counts)
    keys = ((prefix, *index) for index in indices.tolist())
    return Counter(dict(zip(keys, counts[tuple(indices.T)].tolist(), strict=True)))


class ExtremeFault(NamedTuple):
    """The worst or best fault, and the predictions that it changes."""

    rank: int  # lower is more extreme
    row: int
    images: list[int]
    classes: list[int]


@dataclass
class CampaignTotals:
    # Pairs of a fault and an image, by (stage, metric, outcome, bin).
    histograms: SparseCounts = field(default_factory=Counter)
    # Masked pairs, by (tensor, step, whether another layer's output changed).
    masking_points: SparseCounts = field(default_factory=Counter)
    # Critical pairs, by (true class, golden class, new class).
    class_changes: SparseCounts = field(default_factory=Counter)
    extremes: dict[str, ExtremeFault] = field(default_factory=dict)  # "worst" and "best"

    def merge(self, other: CampaignTotals) -> None:
        self.histograms.update(other.histograms)
        self.masking_points.update(other.masking_points)
        self.class_changes.update(other.class_changes)
        for name, fault in other.extremes.items():
            self.extremes[name] = min(fault, self.extremes.get(name, fault))

    def sum_histograms(self, *stages: int) -> NDArray[np.int64]:
        """Return the counts of `stages`, indexed by [metric, outcome, bin]."""
        counts = np.zeros((len(METRICS), len(OUTCOMES), BIN_COUNT), np.int64)
        for (stage, *index), count in self.histograms.items():
            counts[tuple(index)] += count * (stage in stages)
        return counts

    def count_confusion(
        self, reference: NDArray[np.int64], golden: NDArray[np.int64], fault_count: int
    ) -> dict[str, NDArray[np.int64]]:
        """Return the matrices of `Campaign.confusion`. `fault_count` faults ran in full."""
        matrices = {"golden": count_confusion(reference, golden)}
        cells = Counter({tuple(cell): count * fault_count for *cell, count in matrices["golden"].tolist()})
        for (true_class, golden_class, new_class), count in self.class_changes.items():
            cells.update({(true_class, golden_class): -count, (true_class, new_class): count})
        matrices["all faults"] = np.array(sorted((*cell, count) for cell, count in cells.items() if count))
        for name in ("worst", "best"):
            predictions = golden.copy()
            predictions[self.extremes[name].images] = self.extremes[name].classes
            matrices[f"{name} fault"] = count_confusion(reference, predictions)
        return matrices

    def to_json(self) -> dict[str, Any]:
        tables = {"histograms": self.histograms, "deaths": self.masking_points, "turned": self.class_changes}
        rows = {name: sorted([*key, count] for key, count in table.items()) for name, table in tables.items()}
        return rows | {"extremes": self.extremes}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> CampaignTotals:
        histograms, masking_points, class_changes = (
            Counter({tuple(row[:-1]): row[-1] for row in stored[key]})
            for key in ("histograms", "deaths", "turned")
        )
        extremes = {name: ExtremeFault(*fault) for name, fault in stored["extremes"].items()}
        return cls(histograms, masking_points, class_changes, extremes)
