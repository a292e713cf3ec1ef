"""Imported TFLite models against LiteRT's reference kernels."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import axtwin
from axtwin.importers.tflite_model import import_tflite
from axtwin.network import Window
from axtwin.verification.random_networks import draw_integer
from tests.support.litert_reference import TfliteBuilder, compute_logits, make_options, make_window_options
from tests.support.model_import import create_model_under_test

SHAPE = (9, 8, 6)
BATCH = 40


class RandomTfliteBuilder(TfliteBuilder):
    """Builds a model with a fixed batch size, whose tensors have random scales."""

    def __init__(self, seed, dtype):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.dtype = np.dtype(dtype)
        self.add_activation(SHAPE)

    def draw_quantisation(self, typical_scale=0.05):
        if self.dtype.kind == "f":
            return ()
        scale = np.float32(typical_scale * self.rng.uniform(0.5, 2))
        return scale, draw_integer(self.rng, -90, 90) + 128 * (self.dtype == np.uint8)

    def add_activation(self, shape, typical_scale=0.05):
        return self.add_tensor((BATCH, *shape), self.dtype, *self.draw_quantisation(typical_scale))

    def add_activation_like(self, source, shape):
        index = self.add_activation(shape)
        self.graph.tensors[index].quantization = self.graph.tensors[source].quantization
        return index

    def draw_values(self, *shape):
        if self.dtype.kind == "f":
            return self.rng.normal(0, 1, shape).astype(self.dtype)
        return self.rng.integers(0, 256, shape).astype(self.dtype)

    def add_int32_constant(self, values):
        return self.add_constant(np.int32(values))

    def set_fused_activation(self, options):
        options.fusedActivationFunction = draw_integer(self.rng, 0, 3)
        return options

    def add_weighted_operator(self, kind, source, shape, axis, output, options):
        if self.dtype.kind == "f":
            inputs = [
                self.add_constant(self.draw_values(*shape) / 5),
                self.add_constant(self.draw_values(shape[axis])),
            ]
        else:
            per_channel = self.dtype == np.int8 and self.rng.random() < 0.6
            weight_scales = np.float32(self.rng.uniform(0.001, 0.003, shape[axis] if per_channel else 1))
            zero_point = draw_integer(self.rng, 100, 150) if self.dtype == np.uint8 else 0
            bias = np.int32(self.rng.normal(0, 5000, shape[axis]))
            inputs = [
                self.add_constant(
                    np.maximum(self.draw_values(*shape), np.iinfo(self.dtype).min + 1),
                    weight_scales,
                    zero_point,
                    axis,
                ),
                self.add_constant(bias, weight_scales * self.graph.tensors[source].quantization.scale[0]),
            ]
        return self.add_operator(
            kind, [source, *inputs], self.add_activation(output), self.set_fused_activation(options)
        )

    def add_second_activation(self):
        """Add a second activation with the input's shape."""
        return self.add_weighted_operator(
            "CONV_2D", 0, (6, 1, 1, 6), 0, SHAPE, make_window_options("Conv2D", Window((1, 1)))
        )


SAME_WINDOW = Window((3, 2), (2, 1), padding=(1, 1, 1, 1))


def add_convolution(model):
    model.add_weighted_operator(
        "CONV_2D", 0, (5, 3, 2, 6), 0, (5, 8, 5), make_window_options("Conv2D", SAME_WINDOW)
    )


def add_grouped_dilated_convolution(model):
    model.add_weighted_operator(
        "CONV_2D",
        0,
        (4, 2, 2, 3),
        0,
        (7, 5, 4),
        make_window_options("Conv2D", Window((2, 2), dilation=(2, 3))),
    )


def add_depthwise_with_multiplier(model):
    options = make_window_options("DepthwiseConv2D", SAME_WINDOW)
    options.depthMultiplier = 2
    model.add_weighted_operator("DEPTHWISE_CONV_2D", 0, (1, 3, 2, 12), 3, (5, 8, 12), options)


def add_padded_convolution(model):
    padded = model.add_operator(
        "PAD",
        [0, model.add_int32_constant([[0, 0], [1, 0], [0, 2], [0, 0]])],
        model.add_activation_like(0, (10, 10, 6)),
    )
    model.add_weighted_operator(
        "CONV_2D", padded, (3, 3, 3, 6), 0, (8, 8, 3), make_window_options("Conv2D", Window((3, 3)))
    )


def add_padded_pool(model):
    padded = model.add_operator(
        "PAD",
        [0, model.add_int32_constant([[0, 0], [1, 0], [0, 2], [1, 1]])],
        model.add_activation_like(0, (10, 10, 8)),
    )
    model.add_operator(
        "MAX_POOL_2D",
        [padded],
        model.add_activation_like(0, (5, 10, 8)),
        model.set_fused_activation(make_window_options("Pool2D", SAME_WINDOW)),
    )


def add_transposed_dense(model):
    transposed = model.add_operator(
        "TRANSPOSE", [0, model.add_int32_constant([0, 3, 1, 2])], model.add_activation_like(0, (6, 9, 8))
    )
    flat = model.add_operator(
        "RESHAPE", [transposed, model.add_int32_constant([BATCH, -1])], model.add_activation_like(0, (432,))
    )
    model.add_weighted_operator("FULLY_CONNECTED", flat, (50, 432), 0, (50,), make_options("FullyConnected"))


def add_per_pixel_dense(model):
    model.add_weighted_operator(
        "FULLY_CONNECTED", 0, (20, 6), 0, (9, 8, 20), make_options("FullyConnected", keepNumDims=True)
    )


def add_average_pool(model):
    model.add_operator(
        "AVERAGE_POOL_2D",
        [0],
        model.add_activation_like(0, (5, 8, 6)),
        model.set_fused_activation(make_window_options("Pool2D", SAME_WINDOW)),
    )


def add_space_to_batch_convolution(model):
    block = model.add_int32_constant([2, 3])
    no_crops = model.add_int32_constant([[0, 0], [0, 0]])
    parts = model.add_operator(
        "SPACE_TO_BATCH_ND",
        [0, block, model.add_int32_constant([[0, 1], [1, 0]])],
        model.add_activation_like(0, (5, 3, 6)),
    )
    convolved = model.add_weighted_operator(
        "CONV_2D", parts, (4, 3, 2, 6), 0, (3, 2, 4), make_window_options("Conv2D", Window((3, 2)))
    )
    model.add_operator(
        "BATCH_TO_SPACE_ND", [convolved, block, no_crops], model.add_activation_like(convolved, (6, 6, 4))
    )


def add_strided_slice(model):
    source = model.add_second_activation()
    bounds = [model.add_int32_constant(values) for values in ([0, 1, 7, 0], [0, 9, 0, 4], [1, 2, -3, 1])]
    model.add_operator(
        "STRIDED_SLICE",
        [source, *bounds],
        model.add_activation_like(source, (4, 3, 4)),
        make_options("StridedSlice", endMask=1),
    )


def add_concatenation(model):
    other = model.add_second_activation()
    if model.dtype == np.int8:
        model.graph.tensors[other].quantization = model.graph.tensors[0].quantization
    output = (
        model.add_activation((9, 16, 6))
        if model.dtype == np.uint8
        else model.add_activation_like(0, (9, 16, 6))
    )
    model.add_operator("CONCATENATION", [0, other], output, make_options("Concatenation", axis=2))


def add_squeeze_excitation(model):
    means = model.add_operator(
        "MEAN",
        [0, model.add_int32_constant([1, 2])],
        model.add_activation((1, 1, 6), 0.02),
        make_options("Reducer", keepDims=True),
    )
    model.add_operator("MUL", [means, 0], model.add_activation(SHAPE, 0.1), make_options("Mul"))


def make_reduction_case(kind, axes, shape):
    def build(model):
        output = (
            model.add_activation_like(0, shape)
            if kind == "REDUCE_MAX"
            else model.add_activation(shape, 0.4 if kind == "SUM" else 0.03)
        )
        model.add_operator(kind, [0, model.add_int32_constant(axes)], output, make_options("Reducer"))

    return build


def make_binary_case(kind, constant_shape=None):
    def build(model):
        other = (
            model.add_constant(model.draw_values(*constant_shape), *model.draw_quantisation())
            if constant_shape
            else model.add_second_activation()
        )
        inputs = model.rng.permutation([0, other]).tolist()
        model.add_operator(
            kind,
            inputs,
            model.add_activation(SHAPE, 0.1),
            model.set_fused_activation(make_options(kind.title())),
        )

    return build


def make_table_case(kind, options=None):
    return lambda model: model.add_operator(kind, [0], model.add_activation(SHAPE), options)


def add_prelu(model):
    model.add_operator(
        "PRELU",
        [0, model.add_constant(model.draw_values(1, 1, 6), *model.draw_quantisation(0.003))],
        model.add_activation(SHAPE),
    )


CASES = {
    **{
        build.__name__: build
        for build in (
            add_convolution,
            add_grouped_dilated_convolution,
            add_depthwise_with_multiplier,
            add_padded_convolution,
            add_padded_pool,
            add_transposed_dense,
            add_per_pixel_dense,
            add_average_pool,
            add_space_to_batch_convolution,
            add_strided_slice,
            add_concatenation,
            add_squeeze_excitation,
            add_prelu,
        )
    },
    "mean": make_reduction_case("MEAN", [1, 2], (6,)),
    "mean of columns": make_reduction_case("MEAN", [2], (9, 6)),
    "sum": make_reduction_case("SUM", [-1], (9, 8)),
    "max": make_reduction_case("REDUCE_MAX", [1, 2], (6,)),
    **{
        f"{kind} {shape}": make_binary_case(kind, shape)
        for kind in ("ADD", "SUB", "MUL")
        for shape in (None, (6,), (8, 1))
    },
    **{kind: make_table_case(kind) for kind in ("RELU", "RELU6", "HARD_SWISH")},
    "LEAKY_RELU": make_table_case("LEAKY_RELU", make_options("LeakyRelu", alpha=0.3)),
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in CASES for dtype in ("int8", "uint8") if (name, dtype) != ("sum", "int8")],
)
@pytest.mark.slow
def test_quantised_operator_matches_litert_exactly(name, dtype, tmp_path):
    for seed in range(8):
        model = RandomTfliteBuilder(seed, dtype)
        CASES[name](model)
        (tmp_path / "a.tflite").write_bytes(model.to_bytes())
        codes = model.draw_values(BATCH, *SHAPE)
        shift = 128 * (dtype == "uint8")
        expected = compute_logits(model.to_bytes(), [codes]).astype(int).reshape(BATCH, -1) - shift
        for backend in ("golden", "emulator"):
            result = axtwin.run(
                tmp_path / "a.tflite", (codes.astype(int) - shift).astype(np.int8), backend=backend
            )
            np.testing.assert_array_equal(result.logits, expected, f"seed {seed}")


@pytest.mark.parametrize("name", CASES)
def test_float_operator_approximates_litert(name, tmp_path):
    model = RandomTfliteBuilder(0, "float32")
    CASES[name](model)
    (tmp_path / "a.tflite").write_bytes(model.to_bytes())
    values = model.draw_values(BATCH, *SHAPE)
    expected = compute_logits(model.to_bytes(), [values]).reshape(BATCH, -1)
    network = axtwin.load_network(tmp_path / "a.tflite", calibrate=values, divide=1)
    errors = network.tensors[-1].dequantise(axtwin.run(network, values).logits) - expected
    assert np.abs(errors).mean() < 0.01 * np.ptp(expected)


def test_uint8_input_takes_pixels_and_final_softmax_is_dropped(tmp_path):
    model = TfliteBuilder()
    model.add_tensor((1, 4), np.uint8, np.float32(1 / 255), 0)
    signed = model.add_operator("QUANTIZE", [0], model.add_tensor((1, 4), np.int8, np.float32(1 / 255), -128))
    table = model.add_operator("TANH", [signed], model.add_tensor((1, 4), np.int8, 1 / 128, 0))
    probabilities = model.add_operator(
        "SOFTMAX", [table], model.add_tensor((1, 4), np.int8, 1 / 256, -128), make_options("Softmax", beta=1)
    )
    model.add_operator("QUANTIZE", [probabilities], model.add_tensor((1, 4), np.uint8, 1 / 256, 0))
    (tmp_path / "a.tflite").write_bytes(model.to_bytes())
    pixels = np.arange(256, dtype=np.uint8).reshape(-1, 4)
    result = axtwin.run(tmp_path / "a.tflite", pixels)
    np.testing.assert_array_equal(result.logits, compute_logits(model.to_bytes(), pixels))
    assert [layer.name for layer in result.plan.network.layers] == ["tanh_1"]


def test_activation_without_reference_kernel_becomes_lookup_table(tmp_path):
    model = RandomTfliteBuilder(0, "int8")
    make_table_case("ELU")(model)
    (tmp_path / "a.tflite").write_bytes(model.to_bytes())
    network = axtwin.load_network(tmp_path / "a.tflite")
    values = network.input.dequantise(np.arange(-128, 128))
    np.testing.assert_array_equal(
        network.layers[0].tables[0],
        network.tensors[1].quantise(np.where(values < 0, np.expm1(values), values)),
    )


def test_error_lists_all_unsupported_operators(tmp_path):
    model = RandomTfliteBuilder(0, "int8")
    last = 0
    for kind in ("L2_NORMALIZATION", "SOFTMAX", "RELU", "RESIZE_BILINEAR"):
        last = model.add_operator(kind, [last], model.add_activation(SHAPE))
    (tmp_path / "a.tflite").write_bytes(model.to_bytes())
    with pytest.raises(
        axtwin.AxtwinError, match=r": L2_NORMALIZATION; SOFTMAX before the end.*; RESIZE_BILINEAR$"
    ):
        axtwin.load_network(tmp_path / "a.tflite")


@pytest.mark.parametrize(
    ("name", "data"),
    [("resnet8_int8", "cifar10"), ("kws_dscnn_int8", "kws/kws01_test.npz"), ("mobilenet_vww_int8", None)],
)
@pytest.mark.slow
def test_third_party_int8_network_matches_litert(shared, name, data):
    path = shared / f"networks/{name}.tflite"
    network = axtwin.load_network(path)
    rng = np.random.default_rng(0)
    images = rng.integers(-128, 128, (20, *network.input.shape), dtype=np.int8)
    if data:
        images = np.concatenate([images, *axtwin.load_data(shared / data).first(100).inputs(network, 100)])
    expected = compute_logits(
        path.read_bytes(), network.input.dequantise(images) if "resnet8" in name else images
    )
    np.testing.assert_array_equal(axtwin.run(network, images).logits, expected)
    np.testing.assert_array_equal(axtwin.run(network, images[::4], backend="golden").logits, expected[::4])


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_dynamic_image_size(dtype, tmp_path):
    rng = np.random.default_rng(0)
    model = TfliteBuilder()
    is_int8 = dtype == np.int8

    def add_activation(*shape):
        return model.add_tensor(shape, dtype, 0.05 if is_int8 else None)

    source = add_activation(1, 1, 1, 3)
    model.graph.tensors[source].shapeSignature = [-1, -1, -1, 3]
    weights = model.add_constant(rng.integers(-9, 9, (5, 3, 3, 3)).astype(dtype), 0.02 if is_int8 else None)
    bias = model.add_constant(np.zeros(5, np.int32 if is_int8 else dtype), 0.001 if is_int8 else None)
    options = make_window_options("Conv2D", Window((3, 3), (2, 2), padding=(1, 1, 1, 1)))
    features = model.add_operator("CONV_2D", [source, weights, bias], add_activation(1, 1, 1, 5), options)
    rows = model.add_operator(
        "RESHAPE", [features], add_activation(1, 1, 5), make_options("Reshape", newShape=[1, -1, 5])
    )
    model.add_operator(
        "MEAN", [rows, model.add_constant(np.int32([1]))], add_activation(1, 5), make_options("Reducer")
    )
    path = tmp_path / "a.tflite"
    path.write_bytes(model.to_bytes())

    images = rng.integers(-128, 128, (4, 9, 12, 3)).astype(dtype)
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.resize_tensor_input(source, (1, 9, 12, 3), strict=True)
    interpreter.allocate_tensors()
    expected = []
    for image in images:
        interpreter.set_tensor(source, image[None])
        interpreter.invoke()
        expected.append(interpreter.get_tensor(model.graph.outputs[0])[0])
    np.testing.assert_allclose(
        create_model_under_test(path, images).compute_outputs(images), expected, atol=1e-3
    )
    load_options = {"input_shape": (9, 12, 3)} if is_int8 else {"calibrate": images}
    assert axtwin.load_network(path, **load_options).input.shape == (9, 12, 3)
    if is_int8:
        np.testing.assert_array_equal(axtwin.run(path, images).logits, expected)
    with pytest.raises(axtwin.AxtwinError, match="`input_shape`"):
        axtwin.load_network(path)


def test_int16_weights_keep_their_scale(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
    real_weights = np.random.default_rng(1).normal(size=(4, 3)).astype(np.float32)
    model = TfliteBuilder()
    source = model.add_tensor((1, 4), np.float32)
    codes = model.add_constant(np.int16(real_weights.T * 1000), 0.001)
    weights = model.add_operator("DEQUANTIZE", [codes], model.add_tensor((3, 4), np.float32))
    model.add_operator(
        "FULLY_CONNECTED",
        [source, weights, -1],
        model.add_tensor((1, 3), np.float32),
        make_options("FullyConnected"),
    )
    (tmp_path / "a.tflite").write_bytes(model.to_bytes())
    *_, actual = import_tflite(tmp_path / "a.tflite").run(inputs[:, None, None])
    np.testing.assert_allclose(actual[:, 0, 0], compute_logits(model.to_bytes(), inputs), atol=1e-5)
