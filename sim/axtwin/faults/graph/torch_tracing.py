"""A recorder of the torch calls that a module makes on one image."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from axtwin.importers.torch_model import format_module_name

# Tensor functions that do not read element values.
_METADATA_FUNCTIONS = {
    *"__get__ __len__ __repr__ __hash__ size dim ndimension numel nelement stride type".split(),
    *"element_size get_device is_contiguous is_floating_point is_complex is_inference result_type".split(),
}


@dataclass(frozen=True)
class TensorSlot:
    """A placeholder for the tensor at `position` among a call's tensor arguments."""

    position: int

    def __repr__(self) -> str:
        # Stored campaigns contain a hash of this text, so it must not change.
        return f"Slot(position={self.position})"


@dataclass(frozen=True, eq=False)
class RecordedValue:
    """A tensor and the call that produced it. `function` is None for the image and for constants."""

    value: Tensor
    module: str = ""
    function: Callable[..., Any] | None = None
    inputs: tuple[int, ...] = ()
    arguments: tuple[Any, dict[str, Any]] = ((), {})
    result: int | TensorSlot = 0  # an index into the returned tensors, or the overwritten argument

    @property
    def kind(self) -> str:
        return str(getattr(self.function, "__name__", ""))

    def replay(self, *tensors: Tensor) -> Tensor:
        assert self.function is not None
        if isinstance(self.result, TensorSlot):
            tensors = tuple(
                tensor.clone() if TensorSlot(position) == self.result else tensor
                for position, tensor in enumerate(tensors)
            )
        arguments, options = pytree.tree_map_only(
            TensorSlot, lambda slot: tensors[slot.position], self.arguments
        )
        # Replayed tensors may have other strides than the recorded ones, which `view` would reject.
        output = (Tensor.reshape if self.kind == "view" else self.function)(*arguments, **options)
        if isinstance(self.result, TensorSlot):
            return tensors[self.result.position]
        return list_tensors(output)[self.result]


def list_tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


class CallRecorder(TorchFunctionMode):
    """Records calls. `fallback_reason` is set if the trace is invalid for other images or weights."""

    def __init__(self, image: Tensor, parameters: list[Tensor]):
        super().__init__()
        self.values: list[RecordedValue] = []
        self.fallback_reason: str | None = None
        self._tensor_states: dict[int, tuple[int, int]] = {}  # id -> (value index, storage write count)
        self._write_counts = Counter[int]()  # by storage
        self._can_change: list[bool] = []
        self._module_stack = [""]
        for tensor in (image, *parameters):
            self._add_value(RecordedValue(tensor), can_change=True)

    @contextmanager
    def record_calls(self, model: torch.nn.Module) -> Iterator[None]:
        def pop_module(*_: Any) -> None:
            self._module_stack.pop()

        def push_module(name: str, *_: Any) -> None:
            self._module_stack.append(name)

        with ExitStack() as hooks:
            for path, module in model.named_modules():
                name = format_module_name(path, type(module).__name__)
                if not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(module.register_forward_pre_hook(partial(push_module, name)))
                    hooks.enter_context(module.register_forward_hook(pop_module))
            with self:
                yield

    def get_index(self, tensor: Tensor) -> int:
        if id(tensor) not in self._tensor_states:
            self._add_value(RecordedValue(tensor), can_change=False)
        index, write_count = self._tensor_states[id(tensor)]
        if write_count != self._write_counts[_get_storage_id(tensor)]:
            self.fallback_reason = self.fallback_reason or "it writes to a tensor through a view"
        return index

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Mapping[str, Any] | None = None
    ) -> Any:
        call = (tuple(arguments), dict(options or {}))
        tensors = list_tensors(call)
        versions = list(map(_get_version, tensors))
        previous_reason = self.fallback_reason
        inputs = tuple(map(self.get_index, tensors))
        output = function(*call[0], **call[1])
        modified = [index for index, tensor in enumerate(tensors) if _get_version(tensor) != versions[index]]
        self._write_counts.update(_get_storage_id(tensors[index]) for index in modified)
        results = list_tensors(output)
        can_change = any(self._can_change[source] for source in inputs)
        if not modified and not results:
            if function.__name__ in _METADATA_FUNCTIONS:
                self.fallback_reason = previous_reason
            elif can_change and not self.fallback_reason:
                self.fallback_reason = f"it reads tensor values in Python, with {function.__name__}"
            return output
        positions = iter(range(len(tensors)))
        template = pytree.tree_map_only(Tensor, lambda _: TensorSlot(next(positions)), call)
        record = partial(
            RecordedValue, module=self._module_stack[-1], function=function, inputs=inputs, arguments=template
        )
        if modified:
            target = inputs[modified[0]]
            if not (self._can_change[target] or self.values[target].function):
                self.fallback_reason = self.fallback_reason or "it writes to a persistent tensor"
            self._add_value(record(tensors[modified[0]], result=TensorSlot(modified[0])), can_change)
        for index, result in enumerate(results):
            if not any(result is argument for argument in tensors):
                self._add_value(record(result, result=index), can_change)
        return output

    def _add_value(self, recorded: RecordedValue, can_change: bool) -> None:
        write_count = self._write_counts[_get_storage_id(recorded.value)]
        self._tensor_states[id(recorded.value)] = (len(self.values), write_count)
        self.values.append(recorded)
        self._can_change.append(can_change)


def _get_storage_id(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _get_version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)
