"""Exploration of the space of plans, on the half of the images that chooses the candidates."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from axtwin.datasets import Dataset
from axtwin.multipliers import Multiplier
from axtwin.network import Network, Plan
from axtwin.runtime.plan_checkpoints import ResumableEvaluator
from axtwin.stats.confusion import get_reference_classes
from axtwin.stats.intervals import compute_paired_loss, estimate_paired_difference
from axtwin.stats.pareto import compute_additive_front
from axtwin.studies.common.compensation import Compensator

# The lowest-energy plan within the limit at each of these two-sided confidence levels is a candidate.
CANDIDATE_CONFIDENCES = (0.6, 0.9, 0.98, 0.998)
_PROBE_IMAGE_COUNT = 500
_PLAN_COUNTS = (28, 16)  # along the whole predicted front, then near the limit

Assignment = tuple[int, ...]  # an index into the multipliers for each searched layer


@dataclass
class PlanSpace:
    """The plans that assign one of `multipliers`, of which the first is exact, to each of `layers`."""

    network: Network
    layers: Sequence[str]
    multipliers: Sequence[Multiplier]
    compensator: Compensator | None = None

    @property
    def exact(self) -> Assignment:
        return (0,) * len(self.layers)

    def build_plan(self, assignment: Assignment) -> Plan:
        indices = zip(self.layers, assignment, strict=True)
        plan = Plan(self.network, {name: self.multipliers[index] for name, index in indices if index})
        return plan if self.compensator is None else self.compensator.apply_corrections(plan)

    def compute_saving(self, assignment: Assignment) -> float:
        return self.build_plan(assignment).energy_saving or 0.0

    def compute_logits(
        self, evaluator: ResumableEvaluator, assignments: Iterable[Assignment], stage_name: str
    ) -> dict[Assignment, NDArray[np.int8]]:
        ordered = sorted(set(assignments), reverse=True)  # makes plans with a common prefix adjacent
        outputs = evaluator.run_groups([list(map(self.build_plan, ordered))], stage_name)
        return {assignment: output.values for assignment, output in zip(ordered, outputs, strict=True)}


def explore_plans(
    space: PlanSpace,
    data: Dataset,
    create_evaluator: Callable[[Dataset], ResumableEvaluator],
    max_loss: float,
) -> tuple[dict[Assignment, float], set[Assignment]]:
    """Return the loss of each plan that ran on `data`, and the candidates to test on other images."""
    layer_costs = _measure_layer_costs(space, create_evaluator(data.draw_sample(_PROBE_IMAGE_COUNT)))
    predicted_front, costs = compute_additive_front(layer_costs)
    energies = costs[:, 0]
    evaluator = create_evaluator(data)
    exact = space.exact
    golden_predictions = space.network.predict(space.compute_logits(evaluator, [exact], "golden")[exact])
    labels = get_reference_classes(data.labels, golden_predictions)
    is_correct = {exact: golden_predictions == labels}

    def find_lowest_energy(confidence: float) -> Assignment:
        within_limit = (
            assignment
            for assignment, correct in is_correct.items()
            if estimate_paired_difference(is_correct[exact], correct, confidence).high <= max_loss
        )
        return max([exact, *within_limit], key=space.compute_saving)

    low = energies[0]
    high = energies[-1]
    for count in _PLAN_COUNTS:
        indices = np.searchsorted(energies, np.linspace(low, high, count)).clip(max=len(energies) - 1)
        untried = set(map(tuple, predicted_front[indices].tolist())) - is_correct.keys()
        for assignment, logits in space.compute_logits(evaluator, untried, "searching").items():
            is_correct[assignment] = space.network.predict(logits) == labels
        step = (high - low) / (count - 1)
        high = -space.compute_saving(find_lowest_energy(CANDIDATE_CONFIDENCES[-2]))
        low = high - 2 * step
    losses = {key: compute_paired_loss(is_correct[exact], correct)[0] for key, correct in is_correct.items()}
    return losses, set(map(find_lowest_energy, CANDIDATE_CONFIDENCES))


def _measure_layer_costs(space: PlanSpace, evaluator: ResumableEvaluator) -> list[NDArray[np.float64]]:
    """Return the change in energy and the mean squared change in the logits, by layer and multiplier.

    The change in the logits is far less noisy than accuracy, and approximately additive over the layers.
    """
    exact = space.exact
    probes = [
        [(*exact[:layer], index, *exact[layer + 1 :]) for index in range(len(space.multipliers))]
        for layer in range(len(space.layers))
    ]
    logits = space.compute_logits(evaluator, (probe for row in probes for probe in row), "probing")

    def compute_costs(assignment: Assignment) -> tuple[float, float]:
        change = logits[assignment].astype(np.float64) - logits[exact]
        # A common offset of several logits changes no prediction, but that of a single logit can.
        squared_change = change.var(axis=1) if change.shape[1] > 1 else change**2
        return -space.compute_saving(assignment), float(squared_change.mean())

    return [np.array(list(map(compute_costs, row))) for row in probes]
