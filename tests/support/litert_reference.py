"""A builder of small TFLite models, and their execution with LiteRT's reference kernels."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def make_options(kind, **fields):
    options = getattr(schema, kind + "OptionsT")()
    for field, value in fields.items():
        assert hasattr(options, field), field
        setattr(options, field, value)
    return options


class TfliteBuilder:
    """Tensor 0 is the input, and the last operator produces the output."""

    def __init__(self):
        self.model = schema.ModelT()
        self.graph = schema.SubGraphT()
        self.model.version = 3
        self.model.subgraphs = [self.graph]
        self.model.buffers = [schema.BufferT()]
        self.graph.tensors = []
        self.graph.operators = []
        self.graph.inputs = [0]
        self.model.operatorCodes = []

    def add_tensor(self, shape, dtype, scales=None, zero_point=0, axis=0):
        tensor = schema.TensorT()
        tensor.shape = list(shape)
        tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        if scales is not None:
            quantisation = schema.QuantizationParametersT()
            tensor.quantization = quantisation
            quantisation.scale = np.atleast_1d(scales).tolist()
            quantisation.zeroPoint = [zero_point] * len(quantisation.scale)
            quantisation.quantizedDimension = axis
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_constant(self, values, *quantisation):
        index = self.add_tensor(values.shape, values.dtype, *quantisation)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(values.tobytes(), np.uint8)
        return index

    def add_operator(self, kind, inputs, output, options=None):
        operator = schema.OperatorT()
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.inputs = inputs
        operator.outputs = [output]
        operator.opcodeIndex = len(self.model.operatorCodes)
        if options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__.removesuffix("T")
            )
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs = [output]
        return output

    def to_bytes(self):
        builder = flatbuffers.Builder(0)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def compute_logits(content, batches):
    """Return the values before any softmax, for each of `batches`."""
    interpreter = Interpreter(
        model_content=content,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    (source,) = interpreter.get_input_details()
    (output,) = interpreter.get_output_details()
    softmaxes = [operator for operator in interpreter._get_ops_details() if operator["op_name"] == "SOFTMAX"]
    results = []
    for values in batches:
        interpreter.set_tensor(source["index"], np.ascontiguousarray(values).reshape(source["shape"]))
        interpreter.invoke()
        results.append(
            interpreter.get_tensor(softmaxes[0]["inputs"][0] if softmaxes else output["index"]).ravel()
        )
    return np.array(results)


def run_operator(code, options, values, source, output, constants=()):
    """Run one int8 operator. `source` and `output` are `Tensor`s; a constant is (array, scales, axis)."""
    model = TfliteBuilder()
    inputs = [model.add_tensor(values.shape, np.int8, source.scale, source.zero_point)]
    inputs += [model.add_constant(array, scales, 0, axis) for array, scales, axis in constants]
    model.add_operator(
        code,
        inputs,
        model.add_tensor((len(values), *output.shape), np.int8, output.scale, output.zero_point),
        options,
    )
    return compute_logits(model.to_bytes(), [values]).reshape(len(values), *output.shape)


def make_window_options(kind, window):
    options = make_options(kind, padding=schema.Padding.SAME if any(window.padding) else schema.Padding.VALID)
    options.strideH, options.strideW = window.stride
    options.dilationHFactor, options.dilationWFactor = window.dilation
    options.filterHeight, options.filterWidth = window.size
    options.depthMultiplier = 1
    return options


def make_dense_options():
    return make_options("FullyConnected")
