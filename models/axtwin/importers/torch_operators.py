"""Handlers for the ATen operators in an exported torch program."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from axtwin.importers.importer import Handler, Importer, Operation, bypass_softmax, rearrange_view
from axtwin.importers.values import Array, UnsupportedError, Value, View, move_axis, to_real
from axtwin.importers.windows import make_window

_MOVES = {
    *"view _unsafe_view reshape view_as reshape_as flatten unflatten squeeze unsqueeze permute".split(),
    *"transpose t movedim slice select narrow split split_with_sizes chunk unbind index".split(),
    *"index_select expand expand_as repeat flip roll pixel_shuffle pixel_unshuffle channel_shuffle".split(),
    *"upsample_nearest1d upsample_nearest2d reflection_pad1d reflection_pad2d replication_pad1d".split(),
    *"replication_pad2d".split(),
}
_COPIES = ("clone", "alias", "detach", "contiguous", "lift_fresh_copy")
# In addition to the operators that torch tags as pointwise.
_TABLES = {
    *"hardswish hardsigmoid leaky_relu elu selu celu gelu silu mish softplus log_sigmoid threshold".split(),
    *"hardshrink softshrink where".split(),
}
_SHAPE_READERS = ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")


def to_arrays(values: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().numpy(), values)


def _call_torch(target: Callable[..., Any], arguments: Any, options: Any) -> Any:
    arguments, options = pytree.tree_map_only(
        np.ndarray, lambda array: torch.from_numpy(array.copy()), (arguments, options)
    )
    return to_arrays(target(*arguments, **options))


def _rearrange_with_torch(target: Callable[..., Any], source: View, arguments: Any, options: Any) -> Any:
    return rearrange_view(
        source, lambda array: _call_torch(target, (array.astype(float), *arguments), options)
    )


class TorchImporter(Importer):
    """Each `on_` method takes the layer's name, then the operator's own arguments."""

    softmaxes = ("softmax", "log_softmax", "_softmax", "_log_softmax")
    sigmoids = ("sigmoid", "special_expit", "log_sigmoid")
    conversions = ("_to_copy", "log", "exp", "argmax")
    reshapes = (*_COPIES, "view", "_unsafe_view", "reshape", "flatten", "squeeze", "unsqueeze")
    moves = (*_MOVES, "getitem")
    shape_readers = _SHAPE_READERS

    _operation: Operation

    def get_handler(self, operation: Operation, is_constant: bool) -> Handler | None:
        node = operation.native
        method = self._find_method(operation, is_constant)
        if method is None:
            return None

        def call_method(operation: Operation, *_: Any) -> list[Any]:
            arguments, options = torch.fx.node.map_arg((node.args, node.kwargs), self.values.__getitem__)
            self._operation = operation
            return [method(*arguments, **options)]

        return call_method

    def _find_method(self, operation: Operation, is_constant: bool) -> Callable[..., Any] | None:
        kind = operation.kind
        tags = getattr(operation.native.target, "tags", ())
        if is_constant or kind in _SHAPE_READERS:
            return None if torch.Tag.nondeterministic_seeded in tags else self._fold_constants
        if method := getattr(self, "on_" + kind.lstrip("_"), None):
            return partial(method, operation.name)
        if kind in (*_MOVES, *_COPIES):
            return self._import_rearrangement
        return self._import_table if kind in _TABLES or torch.Tag.pointwise in tags else None

    def _fold_constants(self, *arguments: Any, **options: Any) -> Any:
        placeholders = pytree.tree_map_only(View, lambda view: np.zeros(view.shape, np.float32), arguments)
        return _call_torch(self._operation.native.target, placeholders, options)

    def _import_rearrangement(self, source: View, *arguments: Any, **options: Any) -> Any:
        if self._operation.kind in _COPIES:
            return source
        get_array = (lambda view: view.indices) if self._operation.kind.endswith("_as") else to_real
        parameters = pytree.tree_map_only(View, get_array, arguments)
        return _rearrange_with_torch(self._operation.native.target, source, parameters, options)

    def _import_table(self, *arguments: Any, **options: Any) -> View:
        node = self._operation.native
        tensors = {
            index: value for index, value in enumerate(arguments) if isinstance(value, View | np.ndarray)
        }

        def evaluate(*operands: Array) -> Any:
            values = list(arguments)
            for index, operand in zip(tensors, operands, strict=True):
                # Activations are stored as float32, so the result of a comparison is cast back to bool.
                is_bool = node.args[index].meta["val"].dtype == torch.bool
                values[index] = operand.astype(bool if is_bool else np.float32)
            return _call_torch(node.target, values, options)

        return self.builder.add_pointwise(self._operation.name, evaluate, *tensors.values())

    def on_getitem(self, name: str, results: Sequence[Value], index: int) -> Value:
        if index >= len(results):
            raise UnsupportedError("of indices or batch statistics")
        return results[index]

    def on_to_copy(self, name: str, source: View, dtype: Any = None, **options: Any) -> View:
        if dtype is not None and not dtype.is_floating_point:
            raise UnsupportedError(f"to {dtype}")
        return source

    def on_softmax(self, name: str, source: View, dim: int, dtype: object = None) -> View:
        return bypass_softmax(source, dim)

    on_log_softmax = on_softmax

    def on_conv2d(
        self,
        name: str,
        source: View,
        weight: Value,
        bias: Value | None = None,
        stride: Sequence[int] = (1,),
        padding: Sequence[int] | str = (0,),
        dilation: Sequence[int] = (1,),
        groups: int = 1,
    ) -> View:
        if not isinstance(source, View) or len(source.shape) != len(weight.shape):
            raise UnsupportedError("on a constant, or without a batch axis")
        image = move_axis(source, 1, -1)
        window = make_window(image.shape, weight.shape[2:], stride, dilation, padding)
        result = self.builder.add_convolution(name, image, move_axis(weight, 1, -1), bias, window, groups)
        return move_axis(result, -1, 1)

    on_conv1d = on_conv2d

    def on_linear(self, name: str, source: View, weight: Value, bias: Value | None = None) -> View:
        return self.builder.add_dense(name, source, weight, bias)

    def on_matmul(self, name: str, left: Value, right: Value) -> View:
        return self.builder.add_matmul(name, left, right)

    on_mm = on_matmul

    def on_addmm(
        self, name: str, bias: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1
    ) -> View:
        return self.on_add(name, beta * to_real(bias), self.on_matmul(name, left, right), alpha)

    def on_native_batch_norm_legit_no_training(self, name: str, source: View, *parameters: Any) -> list[View]:
        weight, bias, mean, variance, _momentum, epsilon = parameters
        return [self.builder.add_batch_norm(name, source, weight, bias, mean, variance, epsilon)]

    def on_max_pool2d(
        self,
        name: str,
        source: View,
        size: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        dilation: Sequence[int] = (1,),
        ceil_mode: bool = False,
    ) -> View:
        image = self._get_pool_input(source)
        window = make_window(image.shape, size, stride or size, dilation, padding)
        return move_axis(self.builder.add_max_pool(name, image, window, ceil_mode), -1, 1)

    def on_avg_pool2d(
        self,
        name: str,
        source: View,
        size: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> View:
        if divisor_override is not None:
            raise UnsupportedError("with divisor_override")
        image = self._get_pool_input(source)
        window = make_window(image.shape, size, stride or size, (1,), padding)
        result = self.builder.add_average_pool(name, image, window, ceil_mode, count_include_pad)
        return move_axis(result, -1, 1)

    on_max_pool1d = on_max_pool2d
    on_avg_pool1d = on_avg_pool2d

    def _get_pool_input(self, source: View) -> View:
        if len(source.shape) != 2 + int(self._operation.kind[-2]):
            raise UnsupportedError("without a batch axis")
        return move_axis(source, 1, -1)

    def on_adaptive_avg_pool2d(self, name: str, source: View, output_size: Sequence[int]) -> View:
        source, size = _tile_adaptive_windows(source, output_size)
        return source if math.prod(size) == 1 else self.on_avg_pool2d(name, source, size)

    def on_adaptive_max_pool2d(self, name: str, source: View, output_size: Sequence[int]) -> list[View]:
        return [self.on_max_pool2d(name, *_tile_adaptive_windows(source, output_size))]

    on_adaptive_avg_pool1d = on_adaptive_avg_pool2d
    on_adaptive_max_pool1d = on_adaptive_max_pool2d

    def on_mean(self, name: str, source: View, dim: Any = (), keepdim: bool = False, **_: Any) -> View:
        return self.builder.add_reduction(name, source, dim, keepdim, "mean")

    def on_sum(self, name: str, source: View, dim: Any = (), keepdim: bool = False, **_: Any) -> View:
        return self.builder.add_reduction(name, source, dim, keepdim, "sum")

    def on_amax(self, name: str, source: View, dim: Any = (), keepdim: bool = False) -> View:
        return self.builder.add_reduction(name, source, dim, keepdim, "max")

    def on_max(self, name: str, source: View, dim: Any = None, keepdim: bool = False) -> Any:
        if isinstance(dim, int):
            return [self.on_amax(name, source, [dim], keepdim)]
        return self.on_amax(name, source) if dim is None else self._import_table(source, dim)

    def on_add(self, name: str, left: Any, right: Any, alpha: float = 1) -> View:
        return self.builder.add_binary(name, np.add, left, self._scale_value(name, right, alpha))

    def on_sub(self, name: str, left: Any, right: Any, alpha: float = 1) -> View:
        return self.builder.add_binary(name, np.subtract, left, self._scale_value(name, right, alpha))

    def on_rsub(self, name: str, left: Any, right: Any, alpha: float = 1) -> View:
        return self.on_sub(name, right, left, alpha)

    def on_mul(self, name: str, left: Any, right: Any) -> View:
        return self.builder.add_binary(name, np.multiply, left, right)

    def on_div(self, name: str, left: Any, right: Any, **options: Any) -> View:
        if isinstance(right, View) or options:
            return self._import_table(left, right, **options)
        return self.on_mul(name, left, 1 / to_real(right))

    def _scale_value(self, name: str, value: Any, factor: float) -> Any:
        if factor == 1:
            return value
        return self.on_mul(name, value, factor) if isinstance(value, View) else value * factor

    def on_relu(self, name: str, source: View) -> View:
        return self.builder.add_clamp(name, source, 0)

    def on_relu6(self, name: str, source: View) -> View:
        return self.builder.add_clamp(name, source, 0, 6)

    def on_hardtanh(self, name: str, source: View, min_val: float = -1, max_val: float = 1) -> View:
        return self.builder.add_clamp(name, source, min_val, max_val)

    def on_clamp(self, name: str, source: View, min: Any = None, max: Any = None) -> View:
        if isinstance(min, View | np.ndarray) or isinstance(max, View | np.ndarray):
            return self._import_table(source, min, max)
        limits = (-math.inf if min is None else min, math.inf if max is None else max)
        return self.builder.add_clamp(name, source, *limits)

    on_clip = on_clamp

    def on_prelu(self, name: str, source: View, weight: Value) -> View:
        slopes = to_real(weight).reshape(-1, *[1] * (len(source.shape) - 2))
        return self.builder.add_pointwise(
            name, lambda x, slope: np.where(x < 0, slope * x, x), source, slopes
        )

    def on_cat(self, name: str, tensors: Sequence[Value], dim: int = 0) -> View:
        return self.builder.add_concatenation(name, tensors, dim)

    on_concat = on_cat
    on_concatenate = on_cat

    def on_stack(self, name: str, tensors: Sequence[Value], dim: int = 0) -> View:
        return self.builder.add_stack(name, tensors, dim)

    def on_pad(
        self, name: str, source: View, pad: Sequence[int], mode: str = "constant", value: float | None = None
    ) -> Any:
        source = self.builder.set_fill(source, value or 0) if mode == "constant" else source
        return _rearrange_with_torch(torch.nn.functional.pad, source, (pad, mode), {})

    def on_constant_pad_nd(self, name: str, source: View, pad: Sequence[int], value: float = 0) -> Any:
        return self.on_pad(name, source, pad, "constant", value)


def _tile_adaptive_windows(source: View, output_size: Sequence[int]) -> tuple[View, list[int]]:
    """Concatenate adaptive pooling's windows, repeating cells to equalise them; also return their size."""
    sizes = []
    for axis, window_count in enumerate(output_size, -len(output_size)):
        length = source.shape[axis]
        edges = np.arange(window_count + 1) * length
        windows = list(map(np.arange, edges[:-1] // window_count, -(-edges[1:] // window_count)))
        sizes.append(math.lcm(*map(len, windows)))
        cells = np.concatenate([window.repeat(sizes[-1] // len(window)) for window in windows])
        source = replace(source, indices=source.indices.take(cells, axis))
    return source, sizes
