"""Labelling a data set for a network, and checking that the two are compatible."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.datasets import Dataset
from axtwin.datasets.classes import ClassesSource, assign_labels
from axtwin.network import Network, Plan
from axtwin.runtime.backends import BackendConfig
from axtwin.runtime.evaluation import PlanEvaluator
from axtwin.runtime.input_checks import check_class_order, check_input_range


def fit_to_network(
    network: Network, data: Dataset, classes: ClassesSource | None
) -> tuple[Dataset, list[str]]:
    """Return `data` labelled for `network`, and any warning about its range. Incompatible data raises."""

    def predict(sample: Dataset) -> NDArray[np.intp]:
        evaluator = PlanEvaluator(network, sample, BackendConfig.for_fastest_software())
        return network.predict(next(evaluator.iter_logits([Plan(network)])))

    data.first(1).arranged(network.input.shape)
    data = assign_labels(data, network.classes, classes)
    range_warning = check_input_range(network, data)
    if classes is None:
        check_class_order(data, network.classes, predict)
    check_labels(data, network.name, network.classes)
    return data, [range_warning] if range_warning else []


def check_labels(data: Dataset, network_name: str, class_count: int) -> None:
    if data.labels is not None and not 0 <= data.labels.min() <= data.labels.max() < class_count:
        hint = ". Map the directories with `classes`" if data.is_resizable else ""
        raise AxtwinError(
            f"{data.name} has labels from {data.labels.min()} to {data.labels.max()}, "
            f"but the classes of {network_name} are 0 to {class_count - 1}{hint}"
        )
