"""Ranking of layers by the accuracy lost when each alone is compromised."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from axtwin.common.progress import create_progress_bar
from axtwin.network import Arithmetic, Network, Plan
from axtwin.runtime.evaluation import PlanEvaluator
from axtwin.studies.assess.trials import TrialExecutor, TrialPredictions
from axtwin.studies.run.run import classify


@dataclass(frozen=True, eq=False)
class RankedLayer:
    """The effect of compromising one layer.

    Attributes
    ----------
    name : str
        The layer's name.
    predictions : TrialPredictions
        The predictions with only that layer compromised.
    """

    name: str
    predictions: TrialPredictions

    def summary(self) -> dict[str, Any]:
        """Return the metrics as JSON values."""
        return {"name": self.name} | self.predictions.summary()


def rank_layers(network: Network, arithmetic: Arithmetic, executor: TrialExecutor) -> tuple[RankedLayer, ...]:
    """Return the layers by decreasing accuracy loss, then by decreasing changed predictions."""
    trial_plans = {
        layer.name: executor.get_trial_plans(Plan(network, {layer.name: arithmetic}))
        for layer in network.weighted_layers
    }
    golden = classify(Plan(network), executor.data, executor.backend_config)
    ranked = []
    results = PlanEvaluator(network, executor.data, executor.backend_config).iter_logits(
        [plan for layer_plans in trial_plans.values() for plan in layer_plans]
    )
    with create_progress_bar("ranking", len(trial_plans), "layer") as progress:
        for name, plans in trial_plans.items():
            predictions = np.array([network.predict(next(results)) for _ in plans])
            ranked.append(RankedLayer(name, TrialPredictions(golden, predictions, plans[0].has_faults)))
            progress.update()
    return tuple(
        sorted(ranked, key=lambda row: (-row.predictions.loss.value, -row.predictions.changed.value))
    )
