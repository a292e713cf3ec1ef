"""The steps at which masked faults vanish."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from axtwin.studies.inject.record import CampaignRecord
from axtwin.studies.inject.totals import CampaignTotals

# The values of the `reach` column of deaths.csv.
REACHES = ("its own output never changes", "dies before another layer's output changes", "dies later")


class MaskingPoint(NamedTuple):
    """The number of masked pairs of a fault and an image whose difference vanished at one step."""

    layer: str  # the layer that contains the fault
    dies_at: str
    reach: str  # one of `REACHES`
    pairs: int


def list_masking_points(totals: CampaignTotals, record: CampaignRecord) -> list[MaskingPoint]:
    counts = Counter[tuple[str, str, str]]()
    for (tensor_index, step, has_spread), count in sorted(totals.masking_points.items()):
        tensor = record.tensors[tensor_index]
        if step and record.has_layer_outputs:
            reach = REACHES[(step != tensor.first_step) + has_spread]
            counts[tensor.layer, record.step_names[step], reach] += count
    return [MaskingPoint(*key, count) for key, count in counts.items()]


def compute_contained_fraction(points: Sequence[MaskingPoint], record: CampaignRecord) -> float:
    weights = record.sampling_weights or {}
    layer_weights = {
        tensor.layer: weights[tensor.name] for tensor in record.tensors if tensor.name in weights
    }
    pairs = np.array([point.pairs * layer_weights.get(point.layer, 1) for point in points])
    return float(np.average([point.reach != REACHES[-1] for point in points], weights=pairs))
