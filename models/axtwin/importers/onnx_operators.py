"""Handlers for ONNX's float operators, in every opset."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, helper, numpy_helper, shape_inference

from axtwin.importers.importer import Handler, Importer, Operation, bypass_softmax, rearrange_view
from axtwin.importers.values import (
    Array,
    Constant,
    QuantisedConstant,
    TrackedConstant,
    UnsupportedError,
    Value,
    View,
    check_size,
    move_axis,
    rearrange_value,
    reshape_value,
    to_real,
)
from axtwin.importers.windows import make_window
from axtwin.network import Window
from axtwin.network.movement import PADDING
from axtwin.network.window import MAX_TENSOR_VALUES

MOVES = {
    *"Identity Flatten Squeeze Unsqueeze Transpose Slice Split Gather Expand Tile".split(),
    *"DepthToSpace SpaceToDepth".split(),
}
_TABLES = {
    *"Sigmoid Tanh LeakyRelu PRelu Elu Selu Celu Gelu Mish Swish HardSigmoid HardSwish Softplus".split(),
    *"Softsign Erf ThresholdedRelu Shrink Abs Neg Exp Log Sqrt Reciprocal Sin Cos Tan Atan Sinh".split(),
    *"Cosh Asinh Sign Floor Ceil Round Pow Max Min".split(),
}
_BINARY = {"Add": np.add, "Sum": np.add, "Sub": np.subtract, "Mul": np.multiply}
_REDUCTIONS: dict[str, Any] = {"ReduceMean": "mean", "ReduceSum": "sum", "ReduceMax": "max"}
_REDUCTIONS |= {"GlobalAveragePool": "mean", "GlobalMaxPool": "max"}
_PADDINGS = {"SAME_UPPER": "same", "SAME_LOWER": "same lower", "VALID": "valid"}
_TABLE_OPSET = 24  # defines every operator in _TABLES


class OnnxFloatImporter(Importer):
    """The handler of an operator is `on_` followed by its lower-case type, unless a table lists it."""

    def __init__(self, name: str, input_shape: Sequence[int], batch: int, opset: int):
        super().__init__(name, input_shape, channels_first=True, batch=batch)
        self._opset = opset
        self.track_parameters = False  # wrap float32 constants in `TrackedConstant`

    def get_handler(self, operation: Operation, is_constant: bool) -> Handler | None:
        kind = operation.kind
        if any(entry.type == AttributeProto.GRAPH for entry in operation.native.attribute):
            return None  # control flow, which might not terminate if folded
        if is_constant and kind not in (*MOVES, "Reshape", "Constant", "Shape"):
            is_deterministic = not kind.startswith(("Random", "Bernoulli", "Multinomial")) and "." not in kind
            return self._fold_constants if is_deterministic else None
        for kinds, handler in (
            (MOVES, self._import_rearrangement),
            (_TABLES, self._import_table),
            (_BINARY, self._import_binary),
            (_REDUCTIONS, self._import_reduction),
            (("Softmax", "LogSoftmax"), self._import_softmax),
        ):
            if kind in kinds:
                return handler
        return getattr(self, f"on_{kind.lower()}", None)

    def _make_evaluator(self, operation: Operation, opset: int) -> Callable[..., list[Array]]:
        """Return a function that runs `operation` with ONNX's reference implementation."""
        from onnx.reference import ReferenceEvaluator

        names = [f"input{index}" if key else "" for index, key in enumerate(operation.inputs)]
        output_names = [f"output{index}" for index in range(len(operation.outputs))]
        node = helper.make_node(operation.kind, names, output_names)
        node.attribute.extend(
            entry for entry in operation.native.attribute if entry.name != "consumed_inputs"
        )
        inputs, outputs = (
            [helper.make_empty_tensor_value_info(name) for name in keys if name]
            for keys in (names, node.output)
        )
        evaluator = ReferenceEvaluator(helper.make_graph([node], "one", inputs, outputs), opsets={"": opset})

        def evaluate(*inputs: Any) -> list[Array]:
            feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
            if operation.kind not in _TABLES:
                _check_output_sizes(node, feeds, opset)
            results: Any = evaluator.run(None, feeds)
            return list(results)

        return evaluate

    def _fold_constants(self, operation: Operation, *inputs: Value | None) -> list[Constant]:
        results = self._make_evaluator(operation, self._opset)(*map(_to_array, inputs))
        if not any(isinstance(value, TrackedConstant) for value in inputs):
            return list(results)
        # A runtime stores the folded result, such as a weight times its pruning mask: it is a fault target.
        return [
            TrackedConstant.wrap_if_float(str(key), value)
            for key, value in zip(operation.outputs, results, strict=True)
        ]

    def on_constant(self, operation: Operation) -> Constant:
        (value,) = operation.attributes.values()
        values = numpy_helper.to_array(value) if hasattr(value, "dims") else np.asarray(value)
        is_tracked = self.track_parameters and values.ndim > 0
        return TrackedConstant.wrap_if_float(str(operation.outputs[0]), values) if is_tracked else values

    def on_shape(self, operation: Operation, source: Value) -> Array:
        axes = slice(operation.attributes.get("start"), operation.attributes.get("end"))
        return np.array(source.shape[axes], np.int64)

    def _import_rearrangement(self, operation: Operation, source: Value, *parameters: Value | None) -> Any:
        evaluate = self._make_evaluator(operation, self._opset)
        arrays = list(map(_to_array, parameters))
        if isinstance(source, View):
            return rearrange_view(source, lambda indices: evaluate(indices, *arrays))
        if len(operation.outputs) > 1:
            return self._fold_constants(operation, source, *parameters)
        return rearrange_value(source, lambda values: evaluate(values, *arrays)[0])

    def on_reshape(self, operation: Operation, source: Value, shape: Value | None = None) -> Value:
        lengths = operation.attributes["shape"] if shape is None else to_real(shape).tolist()
        lengths = self.remove_fixed_batch(lengths) if isinstance(source, View) else lengths
        if not operation.attributes.get("allowzero"):  # 0 copies the input's length
            lengths = [length or source.shape[axis] for axis, length in enumerate(lengths)]
        return reshape_value(source, *lengths)

    def on_pad(
        self, operation: Operation, source: View, pads: Any = None, fill: Any = None, axes: Any = None
    ) -> View:
        attributes = operation.attributes
        padding = np.zeros((len(source.shape), 2), int)
        amounts = attributes.get("pads", attributes.get("paddings")) if pads is None else to_real(pads)
        padding[slice(None) if axes is None else to_real(axes)] = np.reshape(amounts, (2, -1)).T
        crop = tuple(
            slice(max(-start, 0), length + min(end, 0))
            for length, (start, end) in zip(source.shape, padding, strict=True)
        )
        options = {"mode": attributes.get("mode", "constant")}
        if options["mode"] == "constant":
            has_fill = fill is not None and to_real(fill).size > 0
            value = to_real(fill).item() if has_fill else attributes.get("value", 0)
            source = self.builder.set_fill(source, value)
            options["constant_values"] = PADDING
        padding = np.maximum(padding, 0)
        check_size(padding.sum(axis=1, dtype=float) + source.shape)
        return rearrange_value(source, lambda indices: np.pad(indices[crop], padding, **options))

    def on_concat(self, operation: Operation, *inputs: Value) -> View:
        operands = [value if isinstance(value, View) else to_real(value) for value in inputs]
        return self.builder.add_concatenation(operation.name, operands, operation.attributes.get("axis", 1))

    def on_dropout(self, operation: Operation, source: View, ratio: Any = None, training: Any = None) -> View:
        if training is not None and to_real(training).any():
            raise UnsupportedError("in training mode")
        return source

    def on_cast(self, operation: Operation, source: View) -> View:
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(operation.attributes["to"]))
        if dtype.name not in ("float16", "bfloat16", "float32", "float64"):
            raise UnsupportedError("to integers" if "int" in dtype.name else f"to {dtype.name}")
        return source

    def _import_softmax(self, operation: Operation, source: View) -> View:
        if operation.attributes.get("opset", self._opset) >= 13:
            return bypass_softmax(source, operation.attributes.get("axis", -1))
        rank = len(source.shape)
        return bypass_softmax(source, *range(operation.attributes.get("axis", 1) % rank, rank))

    def _import_table(self, operation: Operation, *inputs: Value) -> View:
        operands = [
            value if isinstance(value, View) else to_real(value).astype(np.float32) for value in inputs
        ]
        if operation.kind == "PRelu" and self._opset < 7:
            operands[1] = _align_to_axis(operands[1], 1, operands[0])
        evaluate = self._make_evaluator(operation, _TABLE_OPSET)
        return self.builder.add_pointwise(
            operation.name, lambda *values: evaluate(*np.broadcast_arrays(*values))[0], *operands
        )

    def on_relu(self, operation: Operation, source: View) -> View:
        return self.builder.add_clamp(operation.name, source, 0)

    def on_clip(self, operation: Operation, source: View, low: Any = None, high: Any = None) -> View:
        low = operation.attributes.get("min", -math.inf) if low is None else to_real(low).item()
        high = operation.attributes.get("max", math.inf) if high is None else to_real(high).item()
        return self.builder.add_clamp(operation.name, source, low, high)

    def _import_binary(self, operation: Operation, *inputs: Value) -> Any:
        operands = [to_real(value) if isinstance(value, QuantisedConstant) else value for value in inputs]
        if "axis" in operation.attributes:  # before opset 7
            operands[1] = _align_to_axis(operands[1], operation.attributes["axis"], operands[0])
        operands.sort(key=lambda value: operation.kind == "Sum" and not isinstance(value, View))
        return reduce(partial(self.builder.add_binary, operation.name, _BINARY[operation.kind]), operands)

    def on_div(self, operation: Operation, left: Value, right: Value) -> Any:
        if isinstance(right, View):
            return self._import_table(operation, left, right)
        return self._import_binary(replace(operation, kind="Mul"), left, 1 / to_real(right))

    def on_batchnormalization(self, operation: Operation, source: View, *parameters: Value) -> View:
        if operation.attributes.get("training_mode"):
            raise UnsupportedError("in training mode")
        weight, bias, mean, variance = parameters
        epsilon = operation.attributes.get("epsilon", 1e-5)
        return self.builder.add_batch_norm(operation.name, source, weight, bias, mean, variance, epsilon)

    def _import_reduction(self, operation: Operation, source: View, axes: Value | None = None) -> View:
        reduced_axes = operation.attributes.get("axes") if axes is None else to_real(axes).ravel().tolist()
        if operation.kind.startswith("Global"):
            reduced_axes = range(2, len(source.shape))
        elif not reduced_axes and operation.attributes.get("noop_with_empty_axes"):
            return source
        keep_axes = operation.attributes.get("keepdims", 1)
        reduction = _REDUCTIONS[operation.kind]
        return self.builder.add_reduction(operation.name, source, reduced_axes, keep_axes, reduction)

    def on_conv(self, operation: Operation, source: View, weights: Value, bias: Value | None = None) -> View:
        image, window = _read_window(operation, source, weights.shape[2:])
        groups = operation.attributes.get("group", 1)
        weights = move_axis(weights, 1, -1)
        result = self.builder.add_convolution(operation.name, image, weights, bias, window, groups)
        return move_axis(result, -1, 1)

    def on_maxpool(self, operation: Operation, source: View) -> View:
        ceil_mode = bool(operation.attributes.get("ceil_mode"))
        result = self.builder.add_max_pool(operation.name, *_read_window(operation, source), ceil_mode)
        return move_axis(result, -1, 1)

    def on_averagepool(self, operation: Operation, source: View) -> View:
        image, window = _read_window(operation, source)
        ceil_mode = bool(operation.attributes.get("ceil_mode"))
        count_padding = bool(operation.attributes.get("count_include_pad"))
        result = self.builder.add_average_pool(operation.name, image, window, ceil_mode, count_padding)
        return move_axis(result, -1, 1)

    def on_matmul(self, operation: Operation, left: Value, right: Value) -> View:
        return self.builder.add_matmul(operation.name, left, right)

    def on_gemm(self, operation: Operation, left: Value, right: Value, bias: Value | None = None) -> View:
        attributes = operation.attributes
        alpha = attributes.get("alpha", 1)
        beta = attributes.get("beta", 1)
        left, right = (
            move_axis(value, 0, 1) if attributes.get(flag) else reshape_value(value, value.shape[0], -1)
            for value, flag in ((left, "transA"), (right, "transB"))
        )
        if isinstance(left, View) and isinstance(bias, TrackedConstant) and alpha == beta == 1:
            return self.builder.add_dense(operation.name, left, move_axis(right, 0, 1), bias)
        result = self.builder.add_matmul(operation.name, left, right)
        result = self.builder.add_binary(operation.name, np.multiply, result, alpha)
        if bias is None:
            return result
        return self.builder.add_binary(operation.name, np.add, result, _scale_bias(bias, beta))


def _scale_bias(bias: Value, factor: float) -> Value:
    if not isinstance(bias, TrackedConstant):
        return factor * to_real(bias)
    if factor == 1:
        return bias
    return TrackedConstant.wrap_if_float(bias.origin.name, np.float32(factor) * to_real(bias))


def _check_output_sizes(node: NodeProto, inputs: dict[str, Array], opset: int) -> None:
    """Check the inferred output shapes, which can depend on the values of small inputs."""
    initializers = [
        numpy_helper.from_array(np.asarray(array), name)
        for name, array in inputs.items()
        if np.size(array) <= 16
    ]
    input_types = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in inputs.items()
    ]
    graph = helper.make_graph([node], "one", input_types, [], initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    for result in shape_inference.infer_shapes(model).graph.value_info:
        # Weights can be larger than any activation.
        max_count = max(2 * MAX_TENSOR_VALUES, sum(array.size for array in inputs.values()))
        check_size((axis.dim_value for axis in result.type.tensor_type.shape.dim), max_count)


def _to_array(value: Value | None) -> Array | None:
    if isinstance(value, QuantisedConstant):
        return to_real(value).astype(np.float32)
    return None if value is None else to_real(value)


def _align_to_axis(value: Any, axis: int, other: Value) -> Any:
    return reshape_value(value, *value.shape, *[1] * (len(other.shape) - axis - len(value.shape)))


def _read_window(operation: Operation, source: View, size: Sequence[int] = ()) -> tuple[View, Window]:
    attributes = operation.attributes
    image = move_axis(source, 1, -1)
    stride = attributes.get("strides", [1])
    dilation = attributes.get("dilations", [1])
    padding = _PADDINGS.get(attributes.get("auto_pad", ""), attributes.get("pads", [0]))
    return image, make_window(image.shape, size or attributes["kernel_shape"], stride, dilation, padding)
