"""Execution of a plan on both lanes, over one or more trials of its faults."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.progress import create_progress_bar
from axtwin.datasets import Dataset
from axtwin.network import Backend, Batch, NetworkErrors, Plan
from axtwin.runtime.backends import BackendConfig
from axtwin.stats import intervals
from axtwin.stats.confusion import get_reference_classes
from axtwin.stats.intervals import Estimate
from axtwin.studies.run.result import Classification
from axtwin.studies.run.run import compute_agreement


@dataclass(frozen=True, eq=False)
class TrialPredictions:
    """The shadow lane's predictions in every trial, with the golden lane's.

    Attributes
    ----------
    golden : Classification
        The golden lane's result.
    predictions : numpy.ndarray
        The shadow lane's classes, as [trial, image].
    is_random : bool
        Whether the plan has faults. Otherwise every metric is exact for these images.
    """

    golden: Classification
    predictions: NDArray[np.intp]
    is_random: bool

    @property
    def reference_classes(self) -> NDArray[np.int64]:
        """The labels or, without them, the golden predictions."""
        return get_reference_classes(self.golden.labels, self.golden.predictions)

    @property
    def accuracy(self) -> float | None:
        """The accuracy over all trials, or None without labels."""
        return (
            None if self.golden.labels is None else float(np.mean(self.predictions == self.reference_classes))
        )

    @cached_property
    def loss(self) -> Estimate:
        """The loss of accuracy or, without labels, of agreement; its interval covers the random faults."""
        return self._collapse_if_deterministic(intervals.estimate_accuracy_loss(*self._get_correct_masks()))

    @cached_property
    def population_loss(self) -> Estimate:
        """``loss``, with an interval that also treats the images as a random sample."""
        return intervals.estimate_population_loss(*self._get_correct_masks())

    def estimate_gain_over(self, other: TrialPredictions) -> Estimate:
        """Return this accuracy minus that of ``other``, on the same images, with a 95% interval."""
        return intervals.estimate_paired_difference(
            self._get_correct_masks()[1].mean(axis=0), other._get_correct_masks()[1].mean(axis=0)
        )

    def _get_correct_masks(self) -> list[NDArray[np.bool_]]:
        return [lane == self.reference_classes for lane in (self.golden.predictions, self.predictions)]

    @cached_property
    def changed(self) -> Estimate:
        """The fraction of predictions that differ from the golden lane's."""
        is_changed = self.predictions != self.golden.predictions
        return self._collapse_if_deterministic(
            intervals.estimate_proportion(int(is_changed.sum()), is_changed.size)
        )

    def _collapse_if_deterministic(self, estimate: Estimate) -> Estimate:
        return estimate if self.is_random else Estimate(*[estimate.value] * 3)

    def summary(self) -> dict[str, Any]:
        """Return the metrics as JSON values."""
        golden_accuracy = self.golden.accuracy
        loss = self.loss
        metrics: dict[str, Any] = {"accuracy": self.accuracy, "accuracy_loss": loss.value}
        metrics["population_loss_interval"] = self.population_loss.interval
        metrics["changed_share"] = self.changed.value
        if not self.is_random:
            return metrics
        return metrics | {
            "accuracy_interval": None
            if golden_accuracy is None
            else [golden_accuracy - loss.high, golden_accuracy - loss.low],
            "accuracy_loss_interval": loss.interval,
            "changed_share_interval": self.changed.interval,
        }


@dataclass(frozen=True, eq=False)
class TrialResults(TrialPredictions):
    """The predictions and neuron errors of one plan.

    Attributes
    ----------
    title : str
        The run's name in tables and plots.
    first_trial : Classification
        The shadow lane's result in the first trial.
    errors : NetworkErrors
        The neuron errors, accumulated over all trials.
    flip_rates : numpy.ndarray
        The bit-flip rates, as [trial, layer].
    """

    title: str
    first_trial: Classification
    errors: NetworkErrors
    flip_rates: NDArray[np.float64]

    @property
    def plan(self) -> Plan:
        """The plan of the first trial."""
        return self.first_trial.plan


class TrialExecutor:
    """Runs plans on one data set and one backend, with `trial_count` trials for those that have faults."""

    def __init__(self, data: Dataset, backend_config: BackendConfig, trial_count: int):
        self.data = data
        self.backend_config = backend_config
        self._trial_count = trial_count
        self.data_sha256 = ""  # of the int8 images and then the labels, after the first pass

    def get_trial_plans(self, plan: Plan) -> list[Plan]:
        """Return one plan for each trial. Each layer's trial index starts from its value in `plan`."""
        return [plan.after_trials(count) for count in range(self._trial_count if plan.has_faults else 1)]

    def run_plans(self, plans: dict[str, Plan]) -> list[TrialResults]:
        """Run `plans`, which are keyed by title, and return their results in order."""
        network = next(iter(plans.values())).network
        pass_count = sum(len(self.get_trial_plans(plan)) for plan in plans.values())
        with (
            self.backend_config.open(network) as backend,
            create_progress_bar(self.backend_config.name, pass_count * len(self.data)) as progress,
        ):
            return [self._run_trials(backend, *titled, progress) for titled in plans.items()]

    def _run_trials(self, backend: Backend, title: str, plan: Plan, progress: Any) -> TrialResults:
        pooled_errors = NetworkErrors(plan)
        lanes = list[Classification]()
        predictions = []
        rates = []
        for trial in self.get_trial_plans(plan):
            errors = NetworkErrors(trial) if lanes else pooled_errors
            outputs = []
            for output in backend.run(Batch(images, trial, errors) for images in self._iter_batches(backend)):
                outputs.append(np.array([output.golden_logits, output.logits]))
                progress.update(len(output.logits))
            logits = np.concatenate(outputs, axis=1)
            predictions.append(plan.network.predict(logits[1]))
            rates.append([layer.bit_flip_rate for layer in errors])
            if lanes:
                pooled_errors.merge(errors)
                continue
            names = (self.data.name, self.backend_config.name)
            lanes = [
                Classification(lane_plan, *names, lane_logits, self.data.labels, backend.measurements())
                for lane_plan, lane_logits in zip((Plan(plan.network), plan), logits, strict=True)
            ]
        golden = lanes[0]
        first = replace(lanes[1], agreement=compute_agreement(*lanes))
        return TrialResults(
            golden, np.array(predictions), plan.has_faults, title, first, pooled_errors, np.array(rates)
        )

    def _iter_batches(self, backend: Backend) -> Iterator[NDArray[np.int8]]:
        """Yield the images. The first complete pass also sets `data_sha256`."""
        batches = self.data.inputs(backend.network, backend.batch_size)
        if self.data_sha256:
            yield from batches
            return
        digest = hashlib.sha256()
        for batch in batches:
            digest.update(batch.tobytes())
            yield batch
        digest.update(b"" if self.data.labels is None else self.data.labels.astype("<i8").tobytes())
        self.data_sha256 = digest.hexdigest()
