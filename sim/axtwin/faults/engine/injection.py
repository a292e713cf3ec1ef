"""Injection of a list of faults on a block of images, recomputing only what each fault affects."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from axtwin.common.cancellation import check_cancelled
from axtwin.emulator.kernel_cache import cached_njit
from axtwin.faults.engine.outcomes import MASKED, OutcomeCounts, OutcomePredictor, bin_severities
from axtwin.faults.engine.propagation import Changes, FaultPropagator, PropagationResult
from axtwin.faults.engine.severity import compute_golden_statistics, compute_severities
from axtwin.faults.graph.steps import FaultGraph, ReorderStep, RowBatch, take_rows
from axtwin.faults.models.definitions import BitFaults, FaultList, MassFaults, view_as_values

# Elements in one tensor of a row batch: what the last-level cache holds, or enough to occupy a GPU.
_BATCH_ELEMENTS = {"cpu": 2**21, "cuda": 2**27}
_MIN_BATCH_FAULTS = 64  # fewer filters would leave SIMD lanes of the convolution kernel idle
_SEVERITY_MEMORY_FACTOR = 4  # computing the severity of a tensor takes several times its memory
_PRECISION_LOCK = threading.RLock()  # torch's precision settings are shared by all of a worker's threads


class InjectionTask(NamedTuple):
    images: NDArray[Any]  # preprocessed, as [image, row, column, channel]
    faults: FaultList
    repeats: NDArray[np.int64]  # the weight of each fault in the totals
    predictor: OutcomePredictor | None = None  # if given, it replaces propagation beyond the faulty layer
    keeps_outputs: bool = False


@contextmanager
def disable_tf32(device: str) -> Iterator[None]:
    """Compute in IEEE float32. A GPU's default, TF32, would drop the low 13 bits of every weight."""
    with ExitStack() as stack:
        if device != "cpu":
            stack.enter_context(_PRECISION_LOCK)
            backends: Any = torch.backends
            for backend in (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul):
                stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
                backend.fp32_precision = "ieee"
        yield


def run_injection_task(graph: FaultGraph, task: InjectionTask, device: str) -> OutcomeCounts:
    golden = graph.run(torch.tensor(task.images, device=device))
    totals = OutcomeCounts.create_empty(len(task.faults), golden[-1].cpu().numpy(), task.keeps_outputs)
    propagator = FaultPropagator(graph, golden, totals)
    for tensor, indices in task.faults.group_by_tensor().items():
        totals.masking_points[tensor] = np.zeros((len(graph.steps), 2), np.int64)
        if first_step := graph.find_first_use(graph.parameter_steps[tensor]):
            _InjectionSite(graph, golden, task, totals, propagator, tensor, first_step).inject_faults(indices)
        # The pairs that have not been counted left the faulty layer's output unchanged.
        unchanged_counts = len(task.images) - totals.counts[indices].sum(axis=1)
        unchanged_total = unchanged_counts @ task.repeats[indices]
        totals.counts[indices, MASKED] += unchanged_counts
        totals.last_masking_steps[indices] = np.maximum(totals.last_masking_steps[indices], first_step)
        totals.histograms[:, MASKED, 0] += unchanged_total
        totals.masking_points[tensor][first_step, 0] += unchanged_total
    totals.critical_pairs = np.concatenate(propagator.critical_pairs, dtype=np.int32)
    return totals


@dataclass(eq=False)
class _InjectionSite:
    """The parameter at index `tensor`, and the first step that applies it to the images."""

    graph: FaultGraph
    golden: list[Tensor]
    task: InjectionTask
    totals: OutcomeCounts
    propagator: FaultPropagator
    tensor: int
    first_step: int

    def __post_init__(self) -> None:
        self._parameter_step = self.graph.parameter_steps[self.tensor]
        self._step = self.graph.steps[self.first_step]
        output = self._step.dequantise_output(self.golden[self.first_step])
        self._real_output = output.movedim(1, -1).contiguous().movedim(-1, 1)  # the kernels' layout
        self._statistics = compute_golden_statistics(self._real_output)
        self._images = torch.arange(len(self.task.images), device=output.device)

    def inject_faults(self, indices: NDArray[np.intp]) -> None:
        """Inject the task's faults at `indices`, all of which are in this site's parameter."""
        faults = self.task.faults
        graph = self.graph
        parameter = graph.parameters[self.tensor]
        if isinstance(faults, MassFaults):
            for index in indices[faults.elements[indices] > 1]:
                self._inject_into_copy(index, *map(graph.to_device, faults.sample_elements(index, parameter)))
            if not len(indices := indices[faults.elements[indices] == 1]):
                return
            samples = (faults.sample_elements(index, parameter) for index in indices)
            elements, faulty = map(np.concatenate, zip(*samples, strict=True))
        else:
            assert isinstance(faults, BitFaults)
            elements = faults.element[indices]
            faulty = view_as_values(faults[indices].compute_words(graph.parameters)[1], parameter)
        # Faults of similar magnitude change similar sets of values, so adjacent rows skip the same zeros.
        with np.errstate(all="ignore"):
            magnitudes = np.abs(faulty - parameter.values.take(elements).astype(np.float64))
        order = np.argsort(magnitudes, kind="stable")
        self._inject_batched(indices[order], graph.to_device(elements[order]), graph.to_device(faulty[order]))

    def _inject_batched(self, indices: NDArray[np.intp], elements: Tensor, faulty: Tensor) -> None:
        """Inject single-element faults, computing only the affected channel if the step supports that."""
        graph = self.graph
        step = self._step
        source = self._parameter_step
        offsets = elements
        consumer, *other_consumers = graph.consumers[source]
        reorder = graph.steps[consumer]
        if not other_consumers and isinstance(reorder, ReorderStep) and reorder.inverse is not None:
            source = consumer
            offsets = reorder.inverse[elements]
        is_direct = graph.consumers[source] == [self.first_step]
        if not is_direct or not step.can_inject(position := step.inputs.index(source)):
            for index, element, value in zip(indices, elements, faulty, strict=True):
                self._inject_into_copy(index, element, value)
            return
        values = [self.golden[index] for index in step.inputs]
        golden = self.golden[self.first_step]
        budget = _BATCH_ELEMENTS[golden.device.type]
        fault_size = golden[:, 0].numel() + step.macs // golden[0].numel()  # one channel and one filter
        batch_size = max(_MIN_BATCH_FAULTS, budget // _SEVERITY_MEMORY_FACTOR // fault_size)
        later_steps = range(self.first_step + 1, len(graph.steps))
        row_sizes = (self.golden[index][0].numel() for index in later_steps if graph.is_activation[index])
        max_rows = max(1, budget // max(row_sizes, default=golden[0].numel()))
        for start in range(0, len(indices), batch_size):
            check_cancelled()
            batch = slice(start, start + batch_size)
            channels, output = step.inject_faults(position, offsets[batch], faulty[batch], values, golden)
            output = output.reshape(-1, 1, *output.shape[2:])
            rows = RowBatch(self._images.repeat_interleave(len(channels)), channels.repeat(len(self._images)))
            changed = np.flatnonzero(rows.find_differing(output, golden))
            for chunk in np.array_split(changed, -(-len(changed) // max_rows)) if len(changed) else ():
                chunk_rows = graph.to_device(chunk)
                changes = {self.first_step: take_rows(output, chunk_rows)}
                faults = indices[batch][chunk % len(channels)]
                self._evaluate_rows(faults, rows.select_rows(chunk_rows), changes)

    def _inject_into_copy(self, fault: int, elements: Tensor, faulty: Tensor) -> None:
        """Inject one fault into a copy of the whole tensor, and run it on every image."""
        changes = {self._parameter_step: self.golden[self._parameter_step].clone()}
        changes[self._parameter_step].view(-1)[elements] = faulty
        rows = RowBatch(self._images, torch.zeros_like(self._images))
        for index in range(self._parameter_step + 1, self.first_step + 1):
            self.propagator.propagate_step(index, rows, changes, may_fuse=False)
        self._evaluate_rows(np.full(len(self._images), fault), rows, changes)

    def _evaluate_rows(self, faults: NDArray[np.intp], rows: RowBatch, changes: Changes) -> None:
        """Measure the severity at the faulty layer, propagate the rows from there, and count the outcomes."""
        check_cancelled()
        output = self._step.dequantise_output(changes[self.first_step])
        severities = compute_severities(rows, output, self._real_output, self._statistics)
        bins = bin_severities(severities)
        if predictor := self.task.predictor:
            result = PropagationResult.from_outcomes(predictor(bins[:, predictor.metric]), self.first_step)
        else:
            result = self.propagator.propagate_faults(faults, rows, changes, self.first_step)
        totals = self.totals
        by_row = (faults, severities, bins, *result)
        by_fault = (totals.counts, totals.nan_outputs, totals.max_severities, totals.last_masking_steps)
        masking_points = totals.masking_points[self.tensor]
        _count_outcomes(by_row, by_fault, self.task.repeats, totals.histograms, masking_points)


@cached_njit(nogil=True)
def _count_outcomes(by_row: Any, by_fault: Any, repeats: Any, histograms: Any, masking_points: Any) -> None:
    faults, severities, bins, outcomes, masking_steps, has_spread, nan_outcomes = by_row
    counts, nan_outputs, max_severities, last_masking_steps = by_fault
    for row, fault in enumerate(faults):
        outcome = outcomes[row]
        counts[fault, outcome] += 1
        nan_outputs[fault, nan_outcomes[row]] += nan_outcomes[row] != 0
        for metric in range(max_severities.shape[1]):
            max_severities[fault, metric] = max(max_severities[fault, metric], severities[row, metric])
            histograms[metric, outcome, bins[row, metric]] += repeats[fault]
        if outcome == MASKED:
            last_masking_steps[fault] = max(last_masking_steps[fault], masking_steps[row])
            masking_points[masking_steps[row], np.int64(has_spread[row])] += repeats[fault]
