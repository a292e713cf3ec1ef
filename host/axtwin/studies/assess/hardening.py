"""Hardening: the accuracy recovered when selected neurons keep their golden values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.common.progress import create_progress_bar
from axtwin.network import Batch, Network
from axtwin.stats.intervals import Estimate
from axtwin.studies.assess.neuron_lists import NeuronPosition
from axtwin.studies.assess.trials import TrialExecutor, TrialPredictions, TrialResults

_PROTECTED_FRACTIONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)  # of the neuron list

ProtectedIndices = dict[str, NDArray[np.intp]]


class HardeningStep(NamedTuple):
    """One point of the hardening curve.

    Attributes
    ----------
    protected : int
        The number of protected neurons.
    listed : TrialPredictions
        The predictions with that prefix of the list protected.
    at_random : TrialPredictions
        The predictions with the same number of random neurons of the same layers protected.
    """

    protected: int
    listed: TrialPredictions
    at_random: TrialPredictions


@dataclass(frozen=True, eq=False)
class Hardening:
    """Accuracy against the number of protected neurons.

    Attributes
    ----------
    neurons : tuple of NeuronPosition
        The neurons, in the order in which they are protected.
    steps : tuple of HardeningStep
        The curve, from no protected neuron to all of ``neurons``.
    """

    neurons: tuple[NeuronPosition, ...]
    steps: tuple[HardeningStep, ...]

    def compute_recovered_accuracy(self, predictions: TrialPredictions | None = None) -> float:
        """Return the accuracy that ``predictions`` recover; by default, with the whole list protected."""
        return self.steps[0].listed.loss.value - (predictions or self.steps[-1].listed).loss.value

    def estimate_gain(self, predictions: TrialPredictions) -> Estimate:
        """Return the accuracy that ``predictions`` recover, with a 95% interval over the image sample."""
        return predictions.estimate_gain_over(self.steps[0].listed)

    def summary(self) -> dict[str, Any]:
        """Return the metrics of the last step, and of every step under ``"curve"``, as JSON values."""

        def get_metrics(predictions: TrialPredictions) -> dict[str, Any]:
            return predictions.summary() | {
                "won_back": self.compute_recovered_accuracy(predictions),
                "won_back_interval": self.estimate_gain(predictions).interval,
            }

        curve = [
            {"protected": count, **get_metrics(listed), "at_random": get_metrics(at_random)}
            for count, listed, at_random in self.steps
        ]
        return curve[-1] | {"curve": curve}


def run_hardening(
    neurons: Sequence[NeuronPosition], outcome: TrialResults, executor: TrialExecutor, seed: int
) -> Hardening:
    """Protect growing prefixes of `neurons` under the same faults. Only software backends support this."""
    network = outcome.plan.network
    plans = executor.get_trial_plans(outcome.plan)
    counts = sorted({math.ceil(fraction * len(neurons)) for fraction in _PROTECTED_FRACTIONS} - {0})
    # RandomState gives the same sequence in every NumPy version.
    rng = np.random.RandomState(seed % 2**32)
    sizes = {layer.name: layer.output.size for layer in network.layers}
    permutations = {
        name: rng.permutation(sizes[name]) for name in dict.fromkeys(neuron.layer for neuron in neurons)
    }

    steps = [HardeningStep(0, outcome, outcome)]
    with (
        executor.backend_config.software_config.open(network) as backend,
        create_progress_bar("hardening", 2 * len(counts) * len(plans), "pass") as progress,
    ):

        def run_protected(protected: ProtectedIndices) -> TrialPredictions:
            predictions = []
            for plan in plans:
                inputs = executor.data.inputs(network, backend.batch_size)
                outputs = backend.run(Batch(images, plan, protected=protected) for images in inputs)
                predictions.append(np.concatenate([network.predict(output.logits) for output in outputs]))
                progress.update()
            return TrialPredictions(outcome.golden, np.array(predictions), outcome.is_random)

        for count in counts:
            listed = _group_by_layer(neurons[:count], network)
            at_random = {name: permutations[name][: len(indices)] for name, indices in listed.items()}
            steps.append(HardeningStep(count, run_protected(listed), run_protected(at_random)))
    return Hardening(tuple(neurons), tuple(steps))


def _group_by_layer(neurons: Sequence[NeuronPosition], network: Network) -> ProtectedIndices:
    coordinates: dict[str, list[tuple[int, ...]]] = {}
    for neuron in neurons:
        coordinates.setdefault(neuron.layer, []).append(neuron[1:])
    shapes = {layer.name: layer.output.shape for layer in network.layers}
    return {
        name: np.ravel_multi_index(tuple(np.transpose(layer_coordinates)), shapes[name])
        for name, layer_coordinates in coordinates.items()
    }
