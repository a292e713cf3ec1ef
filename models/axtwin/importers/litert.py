"""TFLite tensor types and scales, and execution of single operators with LiteRT's reference kernels.

Lookup tables and rearrangements are derived from these results, so they equal LiteRT's by construction.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from axtwin.importers.values import Array, QuantisedConstant

TYPES = {
    getattr(schema.TensorType, name.upper()): np.dtype(name)
    for name in ("float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64", "bool")
}
_TYPE_CODES = {dtype: code for code, dtype in TYPES.items()}


def has_scale(tensor: Any) -> bool:
    scale = getattr(tensor.quantization, "scale", None)
    return scale is not None and len(scale) > 0 and TYPES.get(tensor.type, np.dtype("i1")).kind != "f"


def make_quantised_constant(tensor: Any, codes: Array) -> QuantisedConstant:
    parameters = tensor.quantization
    axis = parameters.quantizedDimension
    return QuantisedConstant.from_axis_scales(axis, codes, parameters.scale, parameters.zeroPoint)


def run_operator(
    operator: Any, code: Any, inputs: Sequence[tuple[Array, Any]], outputs: Sequence[tuple[Any, Any]]
) -> list[Array]:
    """Run `operator`. Each input is (values, quantisation) and each output is (dtype, quantisation)."""
    model = schema.ModelT()
    graph = schema.SubGraphT()
    operator = copy.copy(operator)
    model.version = 3
    model.subgraphs = [graph]
    model.operatorCodes = [code]
    model.buffers = [schema.BufferT()]
    graph.operators = [operator]
    graph.tensors = []
    operator.opcodeIndex = 0
    operator.intermediates = None
    input_specs = [(values.dtype, values.shape, parameters) for values, parameters in inputs]
    output_specs = [(np.dtype(dtype), (), parameters) for dtype, parameters in outputs]
    for dtype, shape, parameters in input_specs + output_specs:
        tensor = schema.TensorT()
        tensor.type = _TYPE_CODES[dtype]
        tensor.shape = list(shape)
        tensor.quantization = parameters
        graph.tensors.append(tensor)
    operator.inputs = list(range(len(inputs)))
    operator.outputs = list(range(len(inputs), len(graph.tensors)))
    graph.inputs = operator.inputs
    graph.outputs = operator.outputs

    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    content = bytes(builder.Output())
    try:
        resolver = OpResolverType.BUILTIN_REF
        interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    except ValueError:  # a few operators, such as ELU, have no reference kernel
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for index, (values, _) in enumerate(inputs):
        interpreter.set_tensor(index, values)
    interpreter.invoke()
    return [interpreter.get_tensor(index) for index in graph.outputs]
