"""The fault graph: a network as a list of steps, each of which can propagate the effect of a fault.

Step `i` produces value `i`. An activation has the shape [image, channel, …]; a constant has no image axis.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from axtwin.faults.graph.kernels import find_changed_rows
from axtwin.faults.models.parameters import StoredParameter

_KERNEL_DEVICES = ("cpu",)


def has_kernels(values: Tensor) -> bool:
    """Return whether the numba kernels support the device of `values`. Other devices use torch operators."""
    return values.device.type in _KERNEL_DEVICES


class RowBatch(NamedTuple):
    """A batch of rows, each of which is one fault on one image.

    While a fault has reached only one channel, a value is *partial*: it is narrower than the golden value,
    and starts at the row's entry in `channels` times its own width.
    """

    images: Tensor
    channels: Tensor

    def select_rows(self, indices: Tensor) -> RowBatch:
        return RowBatch(self.images[indices], self.channels[indices])

    def gather_golden(self, golden: Tensor, width: int) -> Tensor:
        """Return the fault-free counterpart of a value that has `width` channels."""
        if width == golden.shape[1]:
            return take_rows(golden, self.images)
        return torch.unflatten(golden, 1, (-1, width))[self.images, self.channels]

    def expand_channels(self, values: Tensor | None, golden: Tensor) -> Tensor:
        """Return `values` at full width, taking the missing channels from `golden`."""
        if values is not None and values.shape[1] == golden.shape[1]:
            return values
        expanded = take_rows(golden, self.images)
        if values is not None:
            row_indices = torch.arange(len(expanded), device=expanded.device)
            torch.unflatten(expanded, 1, (-1, values.shape[1]))[row_indices, self.channels] = values
        return expanded

    def find_differing(self, values: Tensor, golden: Tensor) -> NDArray[np.bool_]:
        """Return a mask of the rows in which `values` differs from `golden`."""
        if not has_kernels(values) or values.dtype not in (torch.float32, torch.int8):
            differs = values != self.gather_golden(golden, values.shape[1])
            return np.asarray(differs.flatten(1).any(1).cpu().numpy())
        arrays = (tensor.numpy().reshape(*tensor.shape[:2], -1) for tensor in (values, golden))
        return np.asarray(find_changed_rows(*arrays, self.images.numpy(), self.channels.numpy()))


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    if values.is_contiguous():
        return values.index_select(0, rows)
    return values.movedim(1, -1).index_select(0, rows).movedim(-1, 1)  # keeps the channels last in memory


def to_channels_first(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2)


def flatten_channels_last(values: Tensor) -> Tensor:
    """Flatten each image in row, column, channel order, which is the layout of a `Network`."""
    return values.permute(0, 2, 3, 1).flatten(1)


def gather_group_inputs(source: Tensor, groups: int, group_indices: Tensor) -> Tensor:
    """Concatenate the input channels of a grouped convolution's groups at `group_indices`."""
    return torch.unflatten(source, 1, (groups, -1))[:, group_indices].flatten(1, 2)


def to_pixel_major(values: Tensor) -> NDArray[Any]:
    """Return a contiguous array of shape [row, pixel, channel]."""
    return np.ascontiguousarray(values.numpy().reshape(*values.shape[:2], -1).transpose(0, 2, 1))


class StepOperand(NamedTuple):
    golden: Tensor
    changed: Tensor | None  # None if the fault has not reached this operand
    is_constant: bool

    def expand_channels(self, rows: RowBatch) -> Tensor:
        if self.is_constant:
            return self.golden if self.changed is None else self.changed
        return rows.expand_channels(self.changed, self.golden)


@dataclass(eq=False, kw_only=True)
class GraphStep:
    name: str
    inputs: tuple[int, ...] = ()
    macs: int = 0  # of a convolution or dense layer, for one image

    def run(self, *values: Tensor) -> Tensor:
        raise NotImplementedError

    def propagate_changes(self, rows: RowBatch, operands: Sequence[StepOperand], golden: Tensor) -> Tensor:
        """Return the full or partial output for `rows`. `golden` is the fault-free output."""
        return self.run(*(operand.expand_channels(rows) for operand in operands))

    def bind_constants(self, constants: Sequence[Tensor | None]) -> GraphStep:
        """Return this step prepared for `constants`: one entry for each input, with None for activations."""
        return self

    def can_inject(self, position: int) -> bool:
        return False

    def inject_faults(
        self, position: int, elements: Tensor, faulty: Tensor, values: Sequence[Tensor], golden: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Evaluate independent faults, each of which sets one of `elements` of the input at `position`.

        Return the output channel that each fault affects, and that channel's values as [image, fault, …].
        """
        raise NotImplementedError

    def dequantise_output(self, values: Tensor) -> Tensor:
        return values.float()


@dataclass(eq=False, kw_only=True)
class FunctionStep(GraphStep):
    function: Callable[..., Tensor]

    def run(self, *values: Tensor) -> Tensor:
        return self.function(*values)


@dataclass(eq=False, kw_only=True)
class ConstantStep(GraphStep):
    values: Tensor

    def run(self, *values: Tensor) -> Tensor:
        return self.values


@dataclass(eq=False, kw_only=True)
class ReorderStep(GraphStep):
    """Gathers a stored tensor into the layout that its consumer expects."""

    indices: Tensor
    stored_size: int  # in elements

    def run(self, *values: Tensor) -> Tensor:
        return values[0].take(self.indices)

    @cached_property
    def inverse(self) -> Tensor | None:
        """The output index of each stored element, or None if `indices` is not a permutation."""
        ordered, inverse = self.indices.flatten().sort()
        return inverse if self.stored_size == len(ordered) and bool((ordered.diff() == 1).all()) else None


def run_steps(
    steps: Sequence[GraphStep],
    values: dict[int, Tensor],
    indices: Iterable[int],
    release_after: Mapping[int, int],
) -> dict[int, Tensor]:
    """Run a forward pass: add to `values` each of the ascending `indices` that it lacks, and return it.

    `release_after` maps a value to the step after which it is dropped. Other values are retained.
    """
    for index in indices:
        if index not in values:
            step = steps[index]
            values[index] = step.run(*(values[source] for source in step.inputs))
            for source in step.inputs:
                if release_after.get(source) == index:
                    values.pop(source, None)
    return values


@dataclass(eq=False)
class FaultGraph:
    """Step 0 takes the images, as [image, row, column, channel]. The last step produces the outputs."""

    steps: list[GraphStep]
    parameters: list[StoredParameter]
    signature: bytes  # distinguishes networks that have equal parameters but compute different functions
    notes: list[str] = field(default_factory=list)  # warnings for the user
    is_opaque: bool = False  # the whole model is one step
    threshold: float = 0.0  # a single output above it predicts class 1; in the units of the last step
    called_layers: list[str] = field(default_factory=list)  # of an opaque model, in execution order

    @cached_property
    def executed_layers(self) -> list[str]:
        """The convolution and dense layers in execution order. A layer that runs twice is listed twice."""
        if self.is_opaque:
            return self.called_layers
        uses = {
            (step, parameter.layer)
            for parameter, parameter_step in zip(self.parameters, self.parameter_steps, strict=True)
            if parameter.is_matrix
            for step in self._find_uses(parameter_step)
        }
        return [layer for _, layer in sorted(uses)]

    @property
    def parameter_steps(self) -> range:
        """The index of each parameter's constant step. These steps directly follow the input."""
        return range(1, len(self.parameters) + 1)

    @cached_property
    def is_activation(self) -> list[bool]:
        """Whether each value depends on the images."""
        is_activation = [True]
        for step in self.steps[1:]:
            is_activation.append(any(is_activation[source] for source in step.inputs))
        return is_activation

    @cached_property
    def consumers(self) -> list[list[int]]:
        """The steps that take each value, in execution order."""
        consumers: list[list[int]] = [[] for _ in self.steps]
        for index, step in enumerate(self.steps):
            for source in step.inputs:
                consumers[source].append(index)
        return consumers

    @cached_property
    def constants(self) -> dict[int, Tensor]:
        return run_steps(self.steps, {}, np.flatnonzero(np.logical_not(self.is_activation)).tolist(), {})

    def to_device(self, values: NDArray[Any]) -> Tensor:
        return torch.from_numpy(values).to(next(iter(self.constants.values())).device)

    def create_constant_like(self, index: int, elements: NDArray[Any]) -> ConstantStep:
        """Return a replacement for the constant step at `index` that holds `elements`."""
        values = self.to_device(elements).view(self.constants[index].shape)
        return ConstantStep(name=self.steps[index].name, values=values)

    def run(self, images: Tensor) -> list[Tensor]:
        """Return the fault-free value of every step."""
        indices = range(len(self.steps))
        values = run_steps(self.steps, self.constants | {0: self.steps[0].run(images)}, indices, {})
        return [values[index] for index in indices]

    def find_first_use(self, index: int) -> int:
        """Return the first activation step that depends on the constant at `index`, or 0 if none does."""
        return min(self._find_uses(index), default=0)

    def _find_uses(self, index: int) -> list[int]:
        uses: list[int] = []
        for consumer in self.consumers[index]:
            uses += [consumer] if self.is_activation[consumer] else self._find_uses(consumer)
        return uses
