"""The ONNX file importer, for float, QDQ and QOperator models."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from axtwin.common.errors import AxtwinError
from axtwin.common.files import wrap_read_errors
from axtwin.importers.float_graph import FloatGraph
from axtwin.importers.importer import Handler, Operation
from axtwin.importers.input_shape import complete_shape
from axtwin.importers.onnx_operators import MOVES, OnnxFloatImporter
from axtwin.importers.values import (
    Array,
    Constant,
    QuantisedConstant,
    TrackedConstant,
    UnsupportedError,
    Value,
    View,
    make_quantised_tensor,
    to_real,
)
from axtwin.network import Tensor
from axtwin.network.layers import Shape

_DOMAINS = ("", "ai.onnx", "com.microsoft")
# ONNX Runtime's QLinear form of each of these is DequantizeLinear, the float operator, then QuantizeLinear.
_UNARY = ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "ReduceMean", "Softmax")


def import_onnx(path: Path, image_shape: Shape | None, track_parameters: bool = False) -> FloatGraph:
    """Import the model at `path`, taking dynamic input dimensions from `image_shape`.

    With `track_parameters`, a float model's tensors become `TrackedConstant`s.
    """
    with wrap_read_errors(path, "an ONNX model"):
        model = onnx.load(path, format="protobuf")
        if not model.graph.node or not model.opset_import:
            raise AxtwinError("the file is empty or truncated")
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in constants]
    if len(inputs) != 1:
        raise AxtwinError(f"{path.name} has {len(inputs)} inputs, expected 1")
    input_type = inputs[0].type.tensor_type
    batch, *shape = [max(axis.dim_value, 0) for axis in input_type.shape.dim] or [0, 0, 0, 0]
    opset = max((entry.version for entry in model.opset_import if entry.domain in _DOMAINS[:2]), default=1)
    shape = complete_shape(path.name, shape, image_shape, channels_first=True)
    importer = _OnnxImporter(path.name, shape, max(batch, 1), opset)
    track_parameters &= not any(node.op_type.startswith(("Q", "Dequantize")) for node in model.graph.node)
    importer.track_parameters = track_parameters
    for key, value in constants.items():
        importer.values[key] = TrackedConstant.wrap_if_float(key, value) if track_parameters else value
    importer.set_input(inputs[0].name, np.dtype(helper.tensor_dtype_to_np_dtype(input_type.elem_type)))
    operations = [_read_operation(node, index) for index, node in enumerate(model.graph.node)]
    output_keys = [output.name for output in model.graph.output]
    return importer.import_operations(operations, inputs[0].name, output_keys)


def _read_operation(node: onnx.NodeProto, index: int) -> Operation:
    kind = node.op_type if node.domain in _DOMAINS else f"{node.domain}.{node.op_type}"
    # `--layers` reads a number as an index and a comma as a separator, so layer names avoid both.
    name = node.name.replace(",", "_") if node.name and not node.name.isdigit() else f"{node.op_type}_{index}"
    values = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    strings = {key: value.decode(errors="replace") for key, value in values.items() if type(value) is bytes}
    inputs = [key or None for key in node.input]
    return Operation(kind, name, inputs, list(node.output), node, values | strings)


class _OnnxImporter(OnnxFloatImporter):
    """Adds the quantised operators. Views hold real values; `_integer_types` has the dtypes and scales."""

    softmaxes = ("Softmax", "LogSoftmax", "QLinearSoftmax")
    sigmoids = ("Sigmoid", "QLinearSigmoid")
    conversions = ("QuantizeLinear", "DequantizeLinear", "Cast", "Log", "Exp", "ArgMax")
    reshapes = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
    moves = MOVES
    shape_readers = ("Shape",)

    def __init__(self, name: str, input_shape: Sequence[int], batch: int, opset: int):
        super().__init__(name, input_shape, batch, opset)
        self._integer_types: dict[Hashable, tuple[np.dtype[Any], Tensor | None]] = {}

    def set_input(self, key: str, dtype: np.dtype[Any]) -> None:
        self.values[key] = self.builder.input
        if dtype.kind in "iu":
            self._integer_types[key] = (dtype, None)

    def get_handler(self, operation: Operation, is_constant: bool) -> Handler | None:
        kind = operation.kind
        if kind == "DequantizeLinear":
            return self._import_dequantisation
        if not is_constant and kind.startswith("QLinear") and kind.removeprefix("QLinear") in _UNARY:
            return self._import_quantised_unary
        handler = super().get_handler(operation, is_constant)
        if handler is None or is_constant or kind.startswith("Q") or kind == "Shape":
            return handler
        has_integer_input = not self._integer_types.keys().isdisjoint(operation.inputs)
        return partial(self._apply_to_integers, handler) if has_integer_input else handler

    def _apply_to_integers(self, float_handler: Handler, operation: Operation, *inputs: Any) -> Any:
        input_types = {
            self._integer_types.get(key)
            for key, value in zip(operation.inputs, inputs, strict=True)
            if isinstance(value, View)
        }
        dtype, declared = next(filter(None, input_types))
        if operation.kind == "Cast" and declared is None:
            return float_handler(operation, *inputs)  # raw pixels
        joins_constant = operation.kind == "Concat" and not all(isinstance(value, View) for value in inputs)
        keeps_scale = operation.kind in (*MOVES, "Reshape", "Pad", "MaxPool", "Concat")
        if not keeps_scale or len(input_types) > 1 or joins_constant:
            raise UnsupportedError("on integers")
        if operation.kind == "Pad":
            if declared is None:
                raise UnsupportedError("on integers without a scale")
            code = 0 if len(inputs) < 3 or inputs[2] is None else int(to_real(inputs[2]).item())
            inputs = (*inputs[:2], declared.dequantise(code - 128 * (dtype == np.uint8)), *inputs[3:])
        self._integer_types |= dict.fromkeys(operation.outputs, (dtype, declared))
        return float_handler(operation, *inputs)

    def _dequantise_value(
        self, operation: Operation, key: Hashable, scale: Value, zero_point: Value | None, axis: int = 0
    ) -> Any:
        value = self.values[key]
        zero_points = to_real(0 if zero_point is None else zero_point)
        if not isinstance(value, View):
            block_size = operation.attributes.get("block_size", 0)
            return _dequantise_constant(to_real(value), to_real(scale), zero_points, axis, block_size)
        dtype, old_scale = self._integer_types[key]
        new_scale = make_quantised_tensor(to_real(scale), zero_points, dtype)
        if old_scale is None:
            return self.builder.declare_scale(operation.name, value, new_scale)
        return self.builder.reinterpret_scale(operation.name, value, old_scale, new_scale)

    def _import_dequantisation(
        self, operation: Operation, _: Value, scale: Value, zero_point: Value | None = None
    ) -> Any:
        axis = operation.attributes.get("axis", 1)
        return self._dequantise_value(operation, operation.inputs[0], scale, zero_point, axis)

    def on_quantizelinear(
        self, operation: Operation, source: View, scale: Value, zero_point: Value | None = None
    ) -> View:
        default_type = operation.attributes.get("output_dtype") or onnx.TensorProto.UINT8
        default_dtype = helper.tensor_dtype_to_np_dtype(default_type)
        zero_points = np.zeros(1, default_dtype) if zero_point is None else to_real(zero_point)
        declared = make_quantised_tensor(to_real(scale), zero_points, zero_points.dtype)
        self._integer_types[operation.outputs[0]] = (zero_points.dtype, declared)
        return self.builder.declare_scale(operation.name, source, declared)

    def _dequantise_operands(self, operation: Operation, start: int, count: int, axis: int = 0) -> list[Any]:
        """Dequantise `count` inputs from index `start`, each given as (tensor, scale, zero point)."""
        keys = operation.inputs[start : start + 3 * count]
        triples = zip(keys[::3], keys[1::3], keys[2::3], strict=True)
        return [
            self._dequantise_value(operation, key, self.values[scale], self.values[zero], axis)
            for key, scale, zero in triples
        ]

    def _apply_float_operator(
        self, kind: str, operation: Operation, operands: Sequence[Any], output: Sequence[Any]
    ) -> View:
        """Apply the float operator `kind`, and quantise its result if `output` holds a scale."""
        if operation.attributes.get("channels_last"):
            raise UnsupportedError("with channels_last")
        float_operation = replace(operation, kind=kind, inputs=operation.inputs[: len(operands)])
        handler = super().get_handler(float_operation, is_constant=False)
        assert handler is not None
        result: View = handler(float_operation, *operands)
        if not output or output[0] is None:
            return result
        scale, zero_point, *_ = *output, None
        if zero_point is None:
            dtype = next(
                self._integer_types[key][0] for key in operation.inputs if key in self._integer_types
            )
            zero_point = np.zeros(1, dtype)
        return self.on_quantizelinear(operation, result, scale, zero_point)

    def _import_quantised_unary(self, operation: Operation, *inputs: Any) -> View:
        kind = operation.kind.removeprefix("QLinear")
        operands = self._dequantise_operands(operation, 0, 1)
        return self._apply_float_operator(kind, operation, operands, () if kind == "Softmax" else inputs[3:])

    def on_qlinearconv(self, operation: Operation, *inputs: Any) -> View:
        bias = _dequantise_bias(inputs[8] if len(inputs) > 8 else None, inputs[1], inputs[4])
        operands = self._dequantise_operands(operation, 0, 2)
        return self._apply_float_operator("Conv", operation, [*operands, bias], inputs[6:8])

    def on_qlinearmatmul(self, operation: Operation, *inputs: Any) -> View:
        operands = self._dequantise_operands(operation, 0, 2, -1 if isinstance(inputs[0], View) else -2)
        return self._apply_float_operator("MatMul", operation, operands, inputs[6:])

    def on_qgemm(self, operation: Operation, *inputs: Any) -> View:
        input_scale = inputs[1] * operation.attributes.get("alpha", 1)
        bias = _dequantise_bias(inputs[6] if len(inputs) > 6 else None, input_scale, inputs[4])
        operands = self._dequantise_operands(operation, 0, 2, 0 if operation.attributes.get("transB") else 1)
        return self._apply_float_operator("Gemm", operation, [*operands, bias], inputs[7:])

    def on_qlinearadd(self, operation: Operation, *inputs: Any) -> View:
        kind = operation.kind.removeprefix("QLinear")
        operands = self._dequantise_operands(operation, 0, 2)
        return self._apply_float_operator(kind, operation, operands, inputs[6:])

    on_qlinearmul = on_qlinearadd

    def on_qlinearconcat(self, operation: Operation, *inputs: Any) -> View:
        operands = self._dequantise_operands(operation, 2, math.ceil((len(inputs) - 2) / 3))
        return self._apply_float_operator("Concat", operation, operands, inputs[:2])


def _dequantise_constant(
    codes: Array, scale: Array, zero_point: Array, axis: int, block_size: int
) -> Constant:
    """Return integers with a scale per index of `axis` as a `QuantisedConstant`, and others as float32."""
    is_integer = "int" in codes.dtype.name  # the 2-bit and 4-bit types have no NumPy kind
    if is_integer and not block_size:
        codes = codes if codes.dtype.kind in "iu" else codes.astype(np.int8)
        return QuantisedConstant.from_axis_scales(axis, codes, scale, zero_point)

    def expand_parameter(parameter: Array) -> Array:
        values = parameter.astype(np.float32)
        if values.size == 1:
            return values.reshape(())
        if block_size:
            return values.take(np.arange(codes.shape[axis]) // block_size, axis)
        return values.reshape(-1, *[1] * (codes.ndim - 1 - axis % codes.ndim))

    return np.asarray((codes.astype(np.float32) - expand_parameter(zero_point)) * expand_parameter(scale))


def _dequantise_bias(codes: Array | None, input_scale: Array, weight_scale: Array) -> Array | None:
    return None if codes is None else codes * (np.asarray(input_scale, np.float64) * weight_scale)
