"""Handlers for TFLite's builtin operators, quantised or float."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from axtwin.importers.importer import (
    Handler,
    Importer,
    Operation,
    bypass_softmax,
    make_unsupported_error,
    rearrange_view,
)
from axtwin.importers.litert import TYPES, has_scale, make_quantised_constant, run_operator
from axtwin.importers.values import (
    Array,
    Constant,
    QuantisedConstant,
    TrackedConstant,
    UnsupportedError,
    Value,
    View,
    check_size,
    make_quantised_tensor,
    move_axis,
    rearrange_value,
    reshape_value,
    to_real,
)
from axtwin.importers.windows import make_window
from axtwin.network import Tensor, Window

_CLAMPS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_FUSED_ACTIVATIONS = {
    code: name for name, code in vars(schema.ActivationFunctionType).items() if name.isupper()
}
_BINARY = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}
_REDUCTIONS: dict[str, Any] = {"MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max"}
_TABLES = {
    *"RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LOGISTIC TANH HARD_SWISH LEAKY_RELU PRELU ELU GELU ABS".split(),
    *"NEG EXP LOG SQRT RSQRT SQUARE SIN COS SIGN FLOOR CEIL ROUND MAXIMUM MINIMUM DIV POW".split(),
    *"SQUARED_DIFFERENCE GREATER GREATER_EQUAL LESS LESS_EQUAL SELECT SELECT_V2".split(),
}
_MOVES = {
    *"TRANSPOSE SQUEEZE EXPAND_DIMS SLICE STRIDED_SLICE SPLIT SPLIT_V UNPACK GATHER REVERSE_V2".split(),
    *"TILE BROADCAST_TO MIRROR_PAD SPACE_TO_DEPTH DEPTH_TO_SPACE BATCH_TO_SPACE_ND".split(),
}
_PADS = {"PAD", "PADV2", "SPACE_TO_BATCH_ND"}
_FOLDABLE = {*_MOVES, *_TABLES, *_BINARY, "PACK", "CONCATENATION", "CAST", "FILL", "REDUCE_PROD"}
# Their handlers are followed by `_apply_epilogue`.
_WITH_EPILOGUE = {*_BINARY, *_REDUCTIONS, "CONCATENATION", "PACK", "MAX_POOL_2D", "AVERAGE_POOL_2D"}
_WITH_EPILOGUE |= {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}


class TfliteImporter(Importer):
    """The handler of an operator is `on_` followed by its lower-case name, unless a table lists it."""

    softmaxes = ("SOFTMAX", "LOG_SOFTMAX")
    sigmoids = ("LOGISTIC",)
    conversions = ("QUANTIZE", "DEQUANTIZE", "CAST", "LOG", "EXP", "ARG_MAX")
    reshapes = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
    moves = _MOVES
    shape_readers = ("SHAPE",)

    def __init__(
        self, name: str, model: Any, constants: dict[int, Any], input_key: int, input_shape: list[int]
    ):
        self._model = model
        self._tensors = model.subgraphs[0].tensors
        batch, *shape = input_shape
        super().__init__(name, shape, channels_first=False, batch=batch)
        self.values.update(constants.items())
        try:
            self.values[input_key] = self._declare_scale("input", self.builder.input, input_key)
        except UnsupportedError as error:
            raise make_unsupported_error(name, [f"operators {error}"]) from error

    def get_handler(self, operation: Operation, is_constant: bool) -> Handler | None:
        kind = operation.kind
        for tensor in (self._tensors[key] for key in operation.inputs if key is not None):
            if tensor.type not in TYPES or tensor.sparsity is not None:
                raise UnsupportedError("on sparse tensors, or on an unsupported type such as int4")
        if is_constant and kind not in ("DEQUANTIZE", "RESHAPE", "TRANSPOSE"):
            is_foldable = kind in _FOLDABLE or kind.startswith(("FLOOR_", "SHAPE"))
            return self._fold_constants if is_foldable else None
        handler = self._find_handler(kind)
        if handler is None or kind not in _WITH_EPILOGUE:
            return handler
        return lambda operation, *inputs: self._apply_epilogue(operation, handler(operation, *inputs))

    def _find_handler(self, kind: str) -> Handler | None:
        for kinds, handler in (
            (_TABLES, self._import_table),
            (_MOVES, self._import_rearrangement),
            (_PADS, self._import_padding),
            (_BINARY, self._import_binary),
            (_REDUCTIONS, self._import_reduction),
            (self.softmaxes, lambda operation, source: bypass_softmax(source, -1)),
        ):
            if kind in kinds:
                return handler
        return getattr(self, f"on_{kind.lower()}", None)

    def _get_dtype(self, key: Any) -> np.dtype[Any]:
        return TYPES[self._tensors[key].type]

    def _get_quantisation(self, key: Any) -> Tensor | None:
        tensor = self._tensors[key]
        dtype = self._get_dtype(key)
        if has_scale(tensor):
            return make_quantised_tensor(tensor.quantization.scale, tensor.quantization.zeroPoint, dtype)
        if dtype.kind == "i":
            raise UnsupportedError(f"on {dtype} values without a scale")
        return None

    def _declare_scale(self, name: str, view: View, key: Any) -> View:
        declared = self._get_quantisation(key)
        return view if declared is None else self.builder.declare_scale(name, view, declared)

    def _apply_epilogue(self, operation: Operation, view: View) -> View:
        """Apply the operator's fused activation and its output's scale."""
        activation = _FUSED_ACTIVATIONS[getattr(operation.attributes, "fusedActivationFunction", 0)]
        if activation != "NONE":
            if activation not in _CLAMPS:
                raise UnsupportedError(f"with a fused {activation}")
            view = self.builder.add_clamp(operation.name, view, *_CLAMPS[activation])
        return self._declare_scale(operation.name, view, operation.outputs[0])

    def _copy_codes(self, operation: Operation, view: Any, input_key: Any, output_key: Any) -> Any:
        """Reinterpret `view` with the output's scale, as LiteRT copies int8 codes without rescaling."""
        if not isinstance(view, View):
            return view
        old_scale = self._get_quantisation(input_key)
        new_scale = self._get_quantisation(output_key)
        if old_scale is None or new_scale is None:
            return view
        return self.builder.reinterpret_scale(operation.name, view, old_scale, new_scale)

    def _run_kernel(
        self, operation: Operation, inputs: Sequence[tuple[Array, Any]], dtype: Any = None
    ) -> list[Array]:
        check_size(_get_output_lengths(operation.kind, *(values for values, _ in inputs)))
        outputs = [
            (dtype, None) if dtype else (self._get_dtype(key), self._tensors[key].quantization)
            for key in operation.outputs
        ]
        code = self._model.operatorCodes[operation.native.opcodeIndex]
        return run_operator(operation.native, code, inputs, outputs)

    def _fold_constants(self, operation: Operation, *inputs: Value) -> list[Constant]:
        if any(isinstance(value, QuantisedConstant) for value in inputs):
            raise UnsupportedError("on quantised constants")
        results = self._run_kernel(operation, [(to_real(value), None) for value in inputs])
        is_tracked = any(isinstance(value, TrackedConstant) for value in inputs)
        return [TrackedConstant.wrap_if_float(None, result) if is_tracked else result for result in results]

    def on_shape(self, operation: Operation, source: View) -> Array:
        return np.array(source.shape, self._get_dtype(operation.outputs[0]))

    def on_dequantize(self, operation: Operation, source: Value) -> Value:
        if not isinstance(source, np.ndarray):
            return source
        tensor = self._tensors[operation.inputs[0]]
        if has_scale(tensor):  # an int16 constant
            source = to_real(make_quantised_constant(tensor, source))
        return source.astype(np.float32)

    def on_quantize(self, operation: Operation, source: View) -> View:
        is_float = self._get_quantisation(operation.inputs[0]) is None
        return self._apply_epilogue(operation, source) if is_float else self._import_table(operation, source)

    def on_cast(self, operation: Operation, source: View) -> View:
        if self._get_quantisation(operation.inputs[0]) or self._get_dtype(operation.outputs[0]).kind != "f":
            raise UnsupportedError("from quantised values or to integers")
        return source

    def _import_table(self, operation: Operation, *inputs: Value) -> View:
        is_float_clamp = operation.kind in _CLAMPS and not self._get_quantisation(operation.outputs[0])
        if is_float_clamp and isinstance(inputs[0], View):
            return self.builder.add_clamp(operation.name, inputs[0], *_CLAMPS[operation.kind])
        return self._add_table(operation, operation.inputs, inputs)

    def _add_table(self, operation: Operation, keys: Sequence[Any], inputs: Sequence[Value]) -> View:
        output = self._get_quantisation(operation.outputs[0])

        def evaluate(*operands: Array) -> Array:
            shape = np.broadcast_shapes(*(operand.shape for operand in operands))
            rows = [np.broadcast_to(operand, shape).reshape(-1, shape[-1]) for operand in operands]
            (result,) = self._run_kernel(operation, list(map(self._encode_values, keys, rows)))
            if output is not None:
                result = output.dequantise(result.astype(int) - 128 * (result.dtype == np.uint8))
            return result.reshape(shape)

        try:
            evaluate(*np.ones((len(inputs), 1), np.float32))
        except (RuntimeError, ValueError) as error:
            raise UnsupportedError("in a form that LiteRT does not run") from error
        if output is not None and sum(isinstance(value, View) for value in inputs) > 1:
            raise UnsupportedError("of two activations")
        result = self.builder.add_pointwise(operation.name, evaluate, *inputs)
        return self._declare_scale(operation.name, result, operation.outputs[0])

    def _encode_values(self, key: Any, values: Array) -> tuple[Array, Any]:
        dtype = self._get_dtype(key)
        if declared := self._get_quantisation(key):
            values = declared.quantise(values).astype(int) + 128 * (dtype == np.uint8)
        return np.ascontiguousarray(values, dtype), self._tensors[key].quantization

    def _import_rearrangement(self, operation: Operation, *inputs: Value) -> list[Any]:
        source_index = 1 if operation.kind == "SPLIT" else 0
        if operation.kind == "TRANSPOSE":
            results = [rearrange_value(inputs[0], lambda values: values.transpose(to_real(inputs[1])))]
        else:
            source = inputs[source_index]
            parameters = [to_real(value) for index, value in enumerate(inputs) if index != source_index]
            assert isinstance(source, View), "`to_real` rejects an activation in any other position"
            if operation.kind == "SLICE" and parameters[1][0] > source.shape[0]:
                parameters[1] = np.array(self.remove_fixed_batch(parameters[1].tolist()), parameters[1].dtype)

            def rearrange(indices: Array) -> list[Array]:
                operands = list(parameters)
                operands.insert(source_index, np.ascontiguousarray(indices, np.int32))
                return self._run_kernel(operation, [(operand, None) for operand in operands], np.int32)

            results = rearrange_view(source, rearrange)
        return [
            self._copy_codes(operation, view, operation.inputs[source_index], key)
            for view, key in zip(results, operation.outputs, strict=True)
        ]

    def _import_padding(self, operation: Operation, source: View, *parameters: Any) -> list[Any]:
        fill = 0.0
        if operation.kind == "PADV2":
            fill = next((to_real(value).item() for value in parameters[1:] if value is not None), fill)
            parameters = parameters[:1]
        return self._import_rearrangement(operation, self.builder.set_fill(source, fill), *parameters)

    def on_reshape(self, operation: Operation, source: Value, shape: Array | None = None) -> Any:
        if shape is None or to_real(shape).ndim != 1:
            # The output tensor's shape is stale if the input size is dynamic.
            shape = getattr(operation.attributes, "newShape", None)
            if shape is None or not len(shape):
                shape = self._tensors[operation.outputs[0]].shape
        lengths = self.remove_fixed_batch(shape.tolist()) if isinstance(source, View) else shape.tolist()
        result = reshape_value(source, *lengths)
        return self._copy_codes(operation, result, operation.inputs[0], operation.outputs[0])

    def on_concatenation(self, operation: Operation, *inputs: Value) -> View:
        output = self._get_quantisation(operation.outputs[0])
        # Only uint8 inputs may differ in scale. Running the kernel on one input gives its rescaling table.
        unary_operation = replace(operation, native=copy.deepcopy(operation.native))
        unary_operation.native.builtinOptions.axis = 0
        inputs = tuple(
            self._add_table(unary_operation, [key], [value])
            if isinstance(value, View) and self._get_quantisation(key) != output
            else value
            for key, value in zip(operation.inputs, inputs, strict=True)
        )
        return self.builder.add_concatenation(operation.name, inputs, operation.attributes.axis)

    def on_pack(self, operation: Operation, *inputs: Value) -> View:
        return self.builder.add_stack(operation.name, inputs, operation.attributes.axis)

    def _import_binary(self, operation: Operation, left: Value, right: Value) -> View:
        return self.builder.add_binary(operation.name, _BINARY[operation.kind], left, right)

    def _import_reduction(self, operation: Operation, source: View, axes: Value) -> View:
        if operation.kind == "SUM" and self._get_dtype(operation.inputs[0]) == np.int8:
            raise UnsupportedError("on int8 values, where LiteRT's reference kernel is incorrect")
        reduced_axes = to_real(axes).ravel().tolist()
        keep_axes = operation.attributes.keepDims
        reduction = _REDUCTIONS[operation.kind]
        return self.builder.add_reduction(operation.name, source, reduced_axes, keep_axes, reduction)

    def on_max_pool_2d(self, operation: Operation, source: View) -> Any:
        pooled = self.builder.add_max_pool(operation.name, source, _read_window(operation, source))
        return self._copy_codes(operation, pooled, operation.inputs[0], operation.outputs[0])

    def on_average_pool_2d(self, operation: Operation, source: View) -> Any:
        window = _read_window(operation, source)
        if self._get_quantisation(operation.inputs[0]) is None:
            return self.builder.add_average_pool(operation.name, source, window)
        origin = -128 * (self._get_dtype(operation.inputs[0]) == np.uint8)
        pooled = self.builder.add_litert_average(operation.name, source, window, origin)
        return self._copy_codes(operation, pooled, operation.inputs[0], operation.outputs[0])

    def _make_weight_fields(self, operation: Operation, weights: Value, bias: Value | None) -> dict[str, Any]:
        source = self._get_quantisation(operation.inputs[0])
        if source is not None and bias is not None and isinstance(weights, QuantisedConstant):
            # LiteRT adds the int32 bias to the accumulator and ignores the bias tensor's scale.
            weight_scales = weights.scale.reshape(weights.shape[0], -1)[:, 0].astype(np.float64)
            bias = to_real(bias) * (source.scale * weight_scales)
        is_uint8 = self._get_dtype(operation.inputs[0]) == np.uint8
        return {"weights": weights, "bias": bias, "uses_uint8_rescale": is_uint8}

    def on_conv_2d(self, operation: Operation, source: View, weights: Value, bias: Any = None) -> View:
        if operation.kind == "DEPTHWISE_CONV_2D":
            weights = rearrange_value(weights, lambda values: values.transpose(3, 1, 2, 0))
        window = _read_window(operation, source, weights.shape[1:3])
        groups = source.shape[-1] // weights.shape[-1]
        fields = self._make_weight_fields(operation, weights, bias)
        return self.builder.add_convolution(operation.name, source, window=window, groups=groups, **fields)

    on_depthwise_conv_2d = on_conv_2d

    def on_fully_connected(
        self, operation: Operation, source: View, weights: Value, bias: Any = None
    ) -> View:
        if getattr(operation.attributes, "weightsFormat", 0):
            raise UnsupportedError("with shuffled weights")
        if not getattr(operation.attributes, "keepNumDims", False):
            source = reshape_value(source, -1, weights.shape[1])
        fields = self._make_weight_fields(operation, weights, bias)
        return self.builder.add_dense(operation.name, source, **fields)

    def on_batch_matmul(self, operation: Operation, left: Value, right: Value) -> View:
        if self._get_quantisation(operation.outputs[0]) is not None:
            raise UnsupportedError("on quantised values")
        left = move_axis(left, -1, -2) if operation.attributes.adjX else left
        right = move_axis(right, -1, -2) if operation.attributes.adjY else right
        return self.builder.add_matmul(operation.name, left, right)


def _read_window(operation: Operation, source: View, size: Sequence[int] = ()) -> Window:
    options = operation.attributes
    dilation = (options.dilationHFactor, options.dilationWFactor) if size else (1,)
    padding = "same" if options.padding == schema.Padding.SAME else "valid"
    size = size or (options.filterHeight, options.filterWidth)
    return make_window(source.shape, size, (options.strideH, options.strideW), dilation, padding)


def _get_output_lengths(kind: str, source: Array, *parameters: Array) -> Iterable[Any]:
    """Return factors of the output size for operators whose parameters can make it arbitrarily large."""
    if kind in ("TILE", "BROADCAST_TO"):
        return (*parameters[0], source.size if kind == "TILE" else 1)
    if kind in (*_PADS, "MIRROR_PAD"):
        padding = parameters[-1].sum(axis=1, dtype=float)
        first_axis = int(kind == "SPACE_TO_BATCH_ND")
        return list(np.pad(padding, (first_axis, source.ndim - first_axis - len(padding))) + source.shape)
    return source if kind == "FILL" else ()
