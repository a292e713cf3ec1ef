"""Propagation of faults from their own layer to the outputs, recomputing only the rows that differ."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from axtwin.faults.engine.outcomes import MASKED, NON_CRITICAL, OutcomeCounts
from axtwin.faults.engine.prediction import predict_classes
from axtwin.faults.graph.convolution import FloatConvolutionStep
from axtwin.faults.graph.fusion import EpilogueStep
from axtwin.faults.graph.steps import FaultGraph, RowBatch, StepOperand, take_rows
from axtwin.network.decision import NAN_CLASS

_COMPACTION_FRACTION = 1 / 8  # masked rows are removed from a batch once they exceed this fraction

Changes = dict[int, Tensor]  # by step index: the rows' activations, or the faulty constant that they share


class PropagationResult(NamedTuple):
    """Each field has an entry for each row."""

    outcomes: NDArray[np.int8]
    masking_steps: NDArray[np.int64]  # the step at which a masked row became equal to golden
    has_spread: NDArray[np.bool_]  # to the output of another convolution or dense layer
    nan_outcomes: NDArray[np.int8]  # the outcome under the argmax convention if an output is NaN; else 0

    @classmethod
    def from_outcomes(cls, outcomes: NDArray[np.int8], first_step: int) -> PropagationResult:
        count = len(outcomes)
        return cls(outcomes, np.full(count, first_step), np.zeros(count, np.bool_), np.zeros_like(outcomes))


class FaultPropagator:
    def __init__(self, graph: FaultGraph, golden: list[Tensor], totals: OutcomeCounts):
        self._graph = graph
        self._golden = golden
        self._outputs = totals.outputs
        self._golden_classes = predict_classes(golden[-1], graph.threshold)[0]
        self.critical_pairs = [totals.critical_pairs]

    def propagate_step(
        self, index: int, rows: RowBatch, changes: Changes, may_fuse: bool = True
    ) -> dict[int, NDArray[np.bool_]]:
        """Run the step at `index` if an input has changed, and update `changes`.

        Return a mask of the differing rows for each activation computed: two if an epilogue was fused.
        """
        graph = self._graph
        step = graph.steps[index]
        if index in changes or changes.keys().isdisjoint(step.inputs):
            return {}
        masks = {}
        operands = self._get_operands(index, changes)
        fused = None
        if may_fuse and graph.consumers[index] == [index + 1] and isinstance(step, FloatConvolutionStep):
            epilogue = graph.steps[index + 1]
            if isinstance(epilogue, EpilogueStep) and epilogue.inputs[0] == index:
                fused = epilogue.propagate_fused(step, rows, operands, self._get_operands(index + 1, changes))
        if fused:
            masks[index], changes[index + 1] = fused
            masks[index + 1] = rows.find_differing(changes[index + 1], self._golden[index + 1])
        elif graph.is_activation[index]:
            changes[index] = step.propagate_changes(rows, operands, self._golden[index])
            masks[index] = rows.find_differing(changes[index], self._golden[index])
        else:
            changes[index] = step.run(*(operand.expand_channels(rows) for operand in operands))
        last = max(masks, default=index)
        for value in [value for value in changes if value < last and graph.consumers[value][-1] <= last]:
            del changes[value]
        return masks

    def _get_operands(self, index: int, changes: Changes) -> list[StepOperand]:
        return [
            StepOperand(self._golden[source], changes.get(source), not self._graph.is_activation[source])
            for source in self._graph.steps[index].inputs
        ]

    def propagate_faults(
        self, faults: NDArray[np.intp], rows: RowBatch, changes: Changes, first_step: int
    ) -> PropagationResult:
        """Propagate `changes` from the output of `first_step`. `faults` has each row's fault index."""
        graph = self._graph
        last_step = len(graph.steps) - 1
        result = PropagationResult.from_outcomes(np.full(len(faults), MASKED, np.int8), first_step)
        row_indices = np.arange(len(faults))
        is_active = np.ones(len(faults), np.bool_)
        live_masks: dict[int, NDArray[np.bool_]] = {}  # the differing rows of the values still to be consumed
        for index in range(first_step, last_step + 1):
            if index == first_step:
                masks = {index: rows.find_differing(changes[index], self._golden[index])}
            else:
                masks = self.propagate_step(index, rows, changes)
            for step, differs in masks.items():
                live_masks = {
                    key: mask for key, mask in live_masks.items() if graph.consumers[key][-1] > step
                }
                live_masks[step] = differs & is_active
                if step > first_step and graph.steps[step].macs:
                    result.has_spread[row_indices[live_masks[step]]] = True
                # No row is masked while a faulty constant has a later consumer.
                if all(graph.is_activation[value] for value in changes):
                    was_active = is_active
                    is_active = reduce(np.logical_or, live_masks.values())
                    result.masking_steps[row_indices[was_active & ~is_active]] = step
            if not (active_count := np.count_nonzero(is_active)):
                return result
            if active_count < len(is_active) * (1 if last_step in masks else 1 - _COMPACTION_FRACTION):
                active_rows = torch.from_numpy(np.flatnonzero(is_active)).to(rows.images.device)
                changes = {value: take_rows(tensor, active_rows) for value, tensor in changes.items()}
                live_masks = {value: mask[is_active] for value, mask in live_masks.items()}
                rows = rows.select_rows(active_rows)
                row_indices = row_indices[is_active]
                is_active = is_active[is_active]
        outputs = rows.expand_channels(changes[last_step], self._golden[last_step])
        classes, has_nan = predict_classes(outputs, graph.threshold)
        argmax_differs = (classes != self._golden_classes[rows.images]).cpu().numpy()
        encoded_classes = torch.where(has_nan, NAN_CLASS - classes, classes).cpu().numpy()
        is_nan = has_nan.cpu().numpy()
        is_critical = argmax_differs | is_nan
        result.outcomes[row_indices] = NON_CRITICAL + is_critical
        result.nan_outcomes[row_indices] = (NON_CRITICAL + argmax_differs) * is_nan
        pairs = faults[row_indices], rows.images.cpu().numpy()
        self.critical_pairs.append(np.stack([column[is_critical] for column in (*pairs, encoded_classes)], 1))
        if self._outputs is not None:
            self._outputs[pairs] = outputs.cpu().numpy()
        return result
