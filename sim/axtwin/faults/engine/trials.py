"""Trials that classify images with a network whose weights are in an unreliable store."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from axtwin.common.cancellation import check_cancelled
from axtwin.faults.engine.prediction import predict_classes
from axtwin.faults.graph.steps import FaultGraph, GraphStep
from axtwin.faults.graph.variants import GraphVariant
from axtwin.network.decision import NAN_CLASS

if TYPE_CHECKING:
    from axtwin.faults.engine.model_under_test import ModelUnderTest


class FaultSample(NamedTuple):
    replaced_steps: dict[int, GraphStep]
    counts: dict[str, int]


class LoadedStore(Protocol):
    """A store into which a network has been written."""

    @property
    def fault_free_steps(self) -> dict[int, GraphStep]:
        """The steps that the store replaces even without faults, by index."""

    def sample_faults(self, setting: Any, seed: int, trial: int) -> FaultSample:
        """Draw one trial's faults. Its steps are applied on top of `fault_free_steps`."""


class WeightStore(Protocol):
    """The hashable, picklable description of a store."""

    def load_graph(self, graph: FaultGraph) -> LoadedStore: ...


class TrialJob(NamedTuple):
    store: WeightStore
    setting: Any
    seed: int
    trials: Sequence[int] | None  # None for one pass with the fault-free store
    blocks: list[NDArray[Any]]


class SubsetJob(NamedTuple):
    store: WeightStore
    setting: Any
    seed: int
    trials: Sequence[int]
    images: NDArray[Any]
    indices: NDArray[np.intp]  # into `images`, as [trial, image]


class TrialResult(NamedTuple):
    counts: dict[str, int]
    # None if the trial equals the fault-free store, or if that store equals the golden network.
    predictions: NDArray[np.int16] | None = None


def run_trial_job(model: ModelUnderTest, job: TrialJob) -> list[TrialResult]:
    """Run each of the job's trials on all of its blocks."""
    loaded, fault_free = model.load_store(job.store)
    if job.trials is None:
        samples = [FaultSample(loaded.fault_free_steps, {})]
        variants = [fault_free] if loaded.fault_free_steps else []
    else:
        samples = [loaded.sample_faults(job.setting, job.seed, trial) for trial in job.trials]
        variants = [fault_free.replace_steps(steps) for steps, _ in samples if steps]
    predictions = iter(_classify_blocks(variants, job.blocks, model.device))
    return [TrialResult(counts, next(predictions) if steps else None) for steps, counts in samples]


def run_subset_job(model: ModelUnderTest, job: SubsetJob) -> list[TrialResult]:
    """Run each of the job's trials on its own subset of the images."""
    results = []
    for trial, indices in zip(job.trials, job.indices, strict=True):
        check_cancelled()
        starts = range(0, len(indices), model.block_size)
        blocks = [job.images[indices[start : start + model.block_size]] for start in starts]
        results += run_trial_job(model, TrialJob(job.store, job.setting, job.seed, [trial], blocks))
    return results


def _classify_blocks(
    variants: list[GraphVariant], blocks: list[NDArray[Any]], device: str
) -> list[NDArray[np.int16]]:
    predictions: list[list[torch.Tensor]] = [[] for _ in variants]
    for block in blocks if variants else ():
        images = torch.tensor(block, device=device)
        cache = None if len(variants) == 1 else dict[int, torch.Tensor]()
        for variant, variant_predictions in zip(variants, predictions, strict=True):
            check_cancelled()
            outputs = variant.compute_outputs(images, cache)
            classes, has_nan = predict_classes(outputs, variant.graph.threshold)
            variant_predictions.append(classes.masked_fill(has_nan, NAN_CLASS))
    return [torch.cat(parts).short().cpu().numpy() for parts in predictions]
