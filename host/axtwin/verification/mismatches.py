"""Locating the first value at which the hardware differs from the golden model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.driver import Driver
from axtwin.golden import GoldenBackend
from axtwin.network import Backend, Batch, BatchOutputs, LaneOutputs, NetworkErrors, Plan

Tensors = dict[str, LaneOutputs]
PlannedBatch = tuple[NDArray[np.int8], Plan]

_STATISTICS = {
    "total": "the sum of its errors",
    "largest": "its largest error",
    "wrong": "its count of wrong images",
    "flipped": "its count of flipped bits",
}


@dataclass(frozen=True)
class Mismatch:
    """The first value at which the hardware differs from the golden model.

    Attributes
    ----------
    plan : Plan
        The plan that was running.
    layer : str
        The first layer that differs, in execution order.
    neuron : tuple of int
        The first neuron's row, column and channel.
    quantity : str
        Which of that neuron's values differs.
    actual, expected : int
        The hardware's value, and the golden model's.
    count : int
        How many values of this quantity differ in the layer.
    """

    plan: Plan
    layer: str
    neuron: tuple[int, ...]
    quantity: str
    actual: int
    expected: int
    count: int

    def __str__(self) -> str:
        row, column, channel = self.neuron
        return (
            f"In {self.plan.network.name!r}, the first layer that differs is {self.layer!r}, at the neuron "
            f"in row {row}, column {column}, channel {channel}: {self.quantity} is {self.actual}, and the "
            f"golden model gives {self.expected}. {self.count:,} such values differ. The plan is {self.plan}"
        )


def find_first_mismatch(
    plan: Plan,
    tensors: tuple[Tensors, Tensors],
    errors: tuple[NetworkErrors | None, NetworkErrors | None],
    outputs: tuple[BatchOutputs, BatchOutputs],
) -> Mismatch | None:
    """Compare the layers in order. Each pair is (hardware, golden model). One lane's errors are None."""

    def iter_comparisons() -> Iterator[tuple[str, str, NDArray[Any], NDArray[Any]]]:
        for name in (layer.name for layer in plan.network.measured_layers):
            for lane, actual, expected in zip(
                LaneOutputs._fields, *(side.get(name, ()) for side in tensors), strict=False
            ):
                yield name, f"its output in the {lane} lane for image {{}}", actual, expected
            for field, quantity in _STATISTICS.items() if errors[0] is not None else ():
                actual, expected = (getattr(side[name], field)[None] for side in errors if side is not None)
                yield name, quantity, actual, expected
        last_layer = plan.network.layers[-1]
        for lane, field in (("golden", "golden_logits"), ("shadow", "logits"))[errors[0] is None :]:
            actual, expected = (
                getattr(side, field).reshape(-1, *last_layer.output.shape) for side in outputs
            )
            yield last_layer.name, f"its logit in the {lane} lane for image {{}}", actual, expected

    for layer, quantity, actual, expected in iter_comparisons():
        if len(indices := np.argwhere(actual != expected)):
            image, *neuron = index = tuple(indices[0].tolist())
            values = int(actual[index]), int(expected[index])
            return Mismatch(plan, layer, tuple(neuron), quantity.format(image), *values, len(indices))
    return None


def run_jobs(
    backend: Backend, jobs: Sequence[PlannedBatch]
) -> tuple[list[BatchOutputs], dict[Plan, NetworkErrors]]:
    """Return the outputs of each job and, unless `backend` has only one lane, the errors of each plan."""
    has_one_lane = isinstance(backend, Driver) and backend.config.lanes == 1
    errors = {} if has_one_lane else {plan: NetworkErrors(plan) for _, plan in jobs}
    return list(backend.run(Batch(images, plan, errors.get(plan)) for images, plan in jobs)), errors


def compare_with_golden(
    hardware: Backend, jobs: Sequence[PlannedBatch], probed_job_count: int
) -> Mismatch | None:
    """Compare the logits and statistics of all `jobs`.

    Every layer's outputs take another run, so they are read for the first `probed_job_count` jobs, and to
    locate a difference.
    """
    golden = GoldenBackend(hardware.network)
    outputs, errors = run_jobs(hardware, jobs)
    expected_outputs, expected_errors = run_jobs(golden, jobs)
    for index, (images, plan) in enumerate(jobs):
        results = (errors.get(plan), expected_errors[plan]), (outputs[index], expected_outputs[index])
        if index < probed_job_count or find_first_mismatch(plan, ({}, {}), *results):
            tensors = hardware.tensors(images, plan), golden.tensors(images, plan)
            if mismatch := find_first_mismatch(plan, tensors, *results):
                return mismatch
    return None
