"""The base importer, which traverses a framework's operators and collects the unsupported ones."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from axtwin.common.errors import AxtwinError, get_first_line
from axtwin.importers.builder import GraphBuilder
from axtwin.importers.float_graph import FloatGraph
from axtwin.importers.output import resolve_output
from axtwin.importers.values import UnsupportedError, View

MAX_OPERATORS = 20_000  # a quantised DenseNet-201 has about 2,500


@dataclass(frozen=True, eq=False)
class Operation:
    """One operator. `inputs` and `outputs` are the framework's value keys; an omitted input is None."""

    kind: str
    name: str
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]
    native: Any  # the framework's operator object
    attributes: Any = None  # a dictionary for ONNX, and the builtin options for TFLite


# Takes the operation and its inputs. Returns one value, or a list with one value per output.
Handler = Callable[..., Any]


class Importer(ABC):
    # A final softmax or sigmoid keeps the order of the classes, so it is dropped, with the conversions and
    # reshapes after it. A sigmoid is pointwise, so it may also precede any rearrangement.
    softmaxes: ClassVar[Collection[str]]
    sigmoids: ClassVar[Collection[str]]
    conversions: ClassVar[Collection[str]]
    reshapes: ClassVar[Collection[str]]
    moves: ClassVar[Collection[str]]
    shape_readers: ClassVar[Collection[str]] = ()

    def __init__(self, name: str, input_shape: Sequence[int], channels_first: bool, batch: int = 1):
        self._name = name
        self._batch = batch
        self.values: dict[Hashable, Any] = {None: None}
        try:
            self.builder = GraphBuilder(input_shape, channels_first)
        except UnsupportedError as error:
            raise make_unsupported_error(name, [f"input {error}"]) from error

    @abstractmethod
    def get_handler(self, operation: Operation, is_constant: bool) -> Handler | None:
        """Return the handler, or None if unsupported. `is_constant` means no input is an activation."""

    def import_operations(
        self, operations: Sequence[Operation], input_key: Hashable, output_keys: Sequence[Hashable]
    ) -> FloatGraph:
        """Build the graph. `values` must hold the model's constants, and its input under `input_key`."""
        if len(operations) > MAX_OPERATORS:
            raise AxtwinError(f"{self._name} has more than {MAX_OPERATORS:,} operators")
        producers = {key: operation for operation in operations for key in operation.outputs}
        logit_keys = dict.fromkeys(self._find_output_key(output, producers) for output in output_keys)
        if len(logit_keys) != 1:
            raise AxtwinError(f"{self._name} has {len(logit_keys)} outputs, expected 1")
        (logit_key,) = logit_keys
        bypassed = self._find_final_sigmoid(logit_key, producers)
        required_keys = {logit_key}
        activation_keys = {input_key}
        problems = []
        for operation in reversed(operations):
            if required_keys.intersection(operation.outputs):
                required_keys.update(operation.inputs)
        for operation in operations:
            if not required_keys.intersection(operation.outputs):
                continue
            is_constant = activation_keys.isdisjoint(operation.inputs)
            if not is_constant and operation.kind not in self.shape_readers:
                activation_keys.update(operation.outputs)
            try:
                is_final = logit_key in operation.outputs
                if operation.kind in self.softmaxes and not is_constant and not is_final:
                    raise UnsupportedError("before the end of the network")
                if operation not in bypassed:
                    self._apply_operation(operation, is_constant)
                elif operation.inputs[0] in self.values:
                    self.values[operation.outputs[0]] = self.values[operation.inputs[0]]
            except UnsupportedError as error:
                problems.append(f"{operation.kind} {error}".strip())
        if problems:
            raise make_unsupported_error(self._name, problems)
        if not isinstance(self.values.get(logit_key), View):
            raise AxtwinError(f"the output of {self._name} does not depend on its input")
        if self._batch > 1 and self.values[logit_key].shape[0] == self._batch:
            raise make_unsupported_error(self._name, ["an operator that depends on the fixed batch size"])
        graph = self.builder.build_graph(self._name, self.values[logit_key])
        return graph if bypassed else resolve_output(graph)

    def _find_output_key(self, output: Hashable, producers: dict[Hashable, Operation]) -> Hashable:
        """Return the output of the final softmax or sigmoid, or `output` if there is none."""
        _, key = _trace_back(output, producers, {*self.conversions, *self.reshapes})
        is_softmax = key in producers and producers[key].kind in self.softmaxes
        return key if is_softmax or self._find_final_sigmoid(key, producers) else output

    def _find_final_sigmoid(self, output: Hashable, producers: dict[Hashable, Operation]) -> list[Operation]:
        """Return the final sigmoid and the conversions after it, or [] if no layer precedes it."""
        transparent_kinds = {*self.conversions, *self.reshapes, *self.moves}
        chain, key = _trace_back(output, producers, transparent_kinds)
        if key not in producers or producers[key].kind not in self.sigmoids:
            return []
        _, logit_key = _trace_back(producers[key].inputs[0], producers, transparent_kinds)
        if logit_key not in producers:
            return []
        return [producers[key], *(operation for operation in chain if operation.kind in self.conversions)]

    def _apply_operation(self, operation: Operation, is_constant: bool) -> None:
        handler = self.get_handler(operation, is_constant)
        if handler is None:
            raise UnsupportedError
        # Operators after an unsupported one cannot be built; they are only checked for a handler.
        if not all(key in self.values for key in operation.inputs):
            return
        try:
            result = handler(operation, *(self.values[key] for key in operation.inputs))
        except UnsupportedError:
            raise
        except Exception as error:  # a damaged file can cause any exception
            location = f"{operation.kind} {operation.name!r} of {self._name}"
            raise AxtwinError(f"cannot import {location}: {get_first_line(error)}") from error
        results = result if isinstance(result, list) else [result]
        self.values.update(zip(operation.outputs, results, strict=False))

    def remove_fixed_batch(self, shape: Sequence[int]) -> list[int]:
        """Return `shape` for one image, dividing a fixed batch size out of its first length."""
        lengths = [int(length) for length in shape]
        if lengths and lengths[0] > 0 and lengths[0] % self._batch == 0:
            lengths[0] //= self._batch
        return lengths


def _trace_back(
    key: Hashable, producers: dict[Hashable, Operation], kinds: Collection[str]
) -> tuple[list[Operation], Hashable]:
    """Follow first inputs back from `key` through operators of `kinds`; return those and the key reached."""
    chain: list[Operation] = []
    # The length bounds the loop, since a damaged file can hold a cycle.
    while key in producers and producers[key].kind in kinds and len(chain) < len(producers):
        chain.append(producers[key])
        key = producers[key].inputs[0]
    return chain, key


def make_unsupported_error(name: str, problems: Sequence[str]) -> AxtwinError:
    return AxtwinError(f"{name} has operators unsupported in int8: {'; '.join(dict.fromkeys(problems))}")


def bypass_softmax(source: View, *axes: int) -> View:
    """Return `source` instead of its softmax along `axes`, which must span all the classes."""
    if np.prod([source.shape[axis] for axis in axes]) != source.indices.size:
        raise UnsupportedError("along an axis other than the class axis")
    if source.indices.size == 1:
        raise UnsupportedError("of a single output, which is constant")
    return source


def rearrange_view(source: View, rearrange: Callable[[Any], Any]) -> Any:
    """Apply a framework's own `rearrange` operator to a view. Zeros that it inserts become PADDING."""
    results = rearrange(source.indices + 1)
    views = [
        View(source.tensor, np.asarray(result).astype(np.intp) - 1, source.fill)
        for result in (results if isinstance(results, list | tuple) else [results])
    ]
    return views if isinstance(results, list | tuple) else views[0]
