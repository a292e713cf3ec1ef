"""The TFLite file reader: its constants, operators and input shape."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from axtwin.common.errors import AxtwinError
from axtwin.common.files import wrap_read_errors
from axtwin.importers.float_graph import FloatGraph
from axtwin.importers.importer import Operation
from axtwin.importers.input_shape import complete_shape
from axtwin.importers.litert import TYPES, has_scale, make_quantised_constant
from axtwin.importers.tflite_operators import TfliteImporter
from axtwin.importers.values import TrackedConstant
from axtwin.network.layers import Shape

_KINDS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def import_tflite(
    path: Path,
    image_shape: Shape | None = None,
    track_parameters: bool = False,
    prefer_stored_shape: bool = False,
) -> FloatGraph:
    """Import the model at `path`, taking dynamic input dimensions from `image_shape`.

    With `track_parameters`, a float model's tensors become `TrackedConstant`s. With
    `prefer_stored_shape`, a default size in the file takes precedence over `image_shape`.
    """
    with wrap_read_errors(path, "a TFLite model"):
        content = path.read_bytes()
        if not schema.Model.ModelBufferHasIdentifier(content.ljust(8), 0):
            raise AxtwinError("the TFL3 file identifier is missing" if content else "the file is empty")
        try:
            model = schema.ModelT.InitFromPackedBuf(content, 0)
            constants = _read_constants(model, content)
            graph = model.subgraphs[0]
            operations = [_read_operation(model, index) for index in range(len(graph.operators or []))]
        except Exception as error:  # the generated reader does not validate offsets
            raise AxtwinError("the file is truncated or damaged") from error
    if len(graph.inputs) != 1:
        raise AxtwinError(f"{path.name} has {len(graph.inputs)} inputs, expected 1")
    input_key = int(graph.inputs[0])
    if track_parameters and not any(has_scale(tensor) for tensor in graph.tensors):
        constants = {key: TrackedConstant.wrap_if_float(None, value) for key, value in constants.items()}
    shape = _resolve_input_shape(path.name, graph.tensors[input_key], image_shape, prefer_stored_shape)
    importer = TfliteImporter(path.name, model, constants, input_key, shape)
    return importer.import_operations(operations, input_key, graph.outputs.tolist())


def _resolve_input_shape(name: str, tensor: Any, image_shape: Shape | None, prefer_stored: bool) -> list[int]:
    """Return the input shape. A dynamic length is −1 in the signature, and 1 or a default in `shape`."""
    stored_shape: list[int] = tensor.shape.tolist()
    has_signature = tensor.shapeSignature is not None and len(tensor.shapeSignature) > 0
    signature = tensor.shapeSignature if has_signature else stored_shape
    lengths = [max(int(length), 0) for length in signature[1:]]
    has_default = all(
        fixed_length or default > 1 for fixed_length, default in zip(lengths, stored_shape[1:], strict=True)
    )
    if all(lengths) or (has_default and (image_shape is None or prefer_stored)):
        return stored_shape
    return [stored_shape[0], *complete_shape(name, lengths, image_shape, channels_first=False)]


def _read_operation(model: Any, index: int) -> Operation:
    operator = model.subgraphs[0].operators[index]
    code = model.operatorCodes[operator.opcodeIndex]
    kind = _KINDS.get(max(code.builtinCode, code.deprecatedBuiltinCode), f"operator {code.builtinCode}")
    kind = f"custom operator {code.customCode.decode()}" if kind == "CUSTOM" else kind
    inputs, outputs = (
        [] if keys is None else [None if key < 0 else key for key in keys.tolist()]
        for keys in (operator.inputs, operator.outputs)
    )
    return Operation(kind, f"{kind.lower()}_{index}", inputs, outputs, operator, operator.builtinOptions)


def _read_constants(model: Any, content: bytes) -> dict[int, Any]:
    constants: dict[int, Any] = {}
    for index, tensor in enumerate(model.subgraphs[0].tensors):
        buffer = model.buffers[tensor.buffer]
        shape = [] if tensor.shape is None else tensor.shape
        data = content[buffer.offset : buffer.offset + buffer.size] if buffer.offset > 1 else buffer.data
        if data is not None and len(data) and tensor.type in TYPES and tensor.sparsity is None:
            constants[index] = np.frombuffer(data, TYPES[tensor.type]).reshape(shape)
            if has_scale(tensor) and constants[index].itemsize == 1:
                constants[index] = make_quantised_constant(tensor, constants[index])
    return constants
