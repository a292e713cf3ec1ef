"""The injection engine against full forward passes, on a GPU if there is one."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import axtwin
from axtwin.faults.graph.steps import ConstantStep, FaultGraph
from axtwin.verification.random_graphs import make_random_graph
from axtwin.verification.random_networks import make_random_images
from axtwin.zoo import architectures
from tests.support.random_modules import FunctionModule, make_random_module
from tests.support.reference_faults import (
    DEVICE,
    assert_outputs_close,
    compute_engine_outputs,
    compute_reference_outputs,
    copy_with_fault,
    count_outcomes,
    create_model_under_test,
    get_float_tensors,
    get_outcome_counts,
    sample_faults,
)

# One worker, so that the kernels compile once.
pytestmark = pytest.mark.xdist_group("campaigns")


def assert_matches_reference(model, inputs, count_per_tensor=4, is_opaque=False):
    model_under_test = create_model_under_test(model, inputs)
    faults = sample_faults(np.random.default_rng(0), get_float_tensors(model), count_per_tensor)
    assert model_under_test.graph.is_opaque == is_opaque, model_under_test.graph.notes
    assert_outputs_close(
        compute_engine_outputs(model_under_test, inputs, faults),
        compute_reference_outputs(model, inputs, faults),
    )


def randomise_batch_norms(model):
    """Make the batch norms non-trivial, with the ReLU sparsity of a trained network."""
    for module in model.modules():
        if hasattr(module, "running_mean"):
            for tensor, bounds in (
                (module.running_mean, (-0.3, 0.3)),
                (module.running_var, (0.2, 1)),
                (module.weight, (0.5, 2)),
                (module.bias, (-0.5, 0.3)),
            ):
                tensor.data.uniform_(*bounds)
    return model.eval()


def make_images(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


@pytest.mark.parametrize("seed", range(24))
def test_random_modules_match_reference(seed):
    model, inputs = make_random_module(seed)
    assert_matches_reference(model, inputs[:7])


@pytest.mark.parametrize("name", ["lenet_upv", "resnet8", pytest.param("resnet20", marks=pytest.mark.slow)])
def test_zoo_architectures_match_reference(name):
    torch.manual_seed(0)
    assert_matches_reference(
        randomise_batch_norms(architectures.build_architecture(name, (12, 12, 3), 10)),
        make_images(5, 3, 12, 12),
        2,
    )


@pytest.mark.parametrize("name", ["lenet5", pytest.param("resnet20", marks=pytest.mark.slow)])
def test_outcome_counts_equal_full_passes_with_the_same_kernels(name):
    """Incremental propagation changes no outcome, even one that depends on rounding."""
    torch.manual_seed(0)
    model = randomise_batch_norms(architectures.build_architecture(name, (16, 16, 3), 10))
    inputs = make_images(8, 16, 16, 3)
    graph = (model_under_test := create_model_under_test(model, inputs, "cpu")).graph
    faults = sample_faults(
        np.random.default_rng(0), get_float_tensors(model), 600 // len(graph.parameters), range(2, 27)
    )
    full_outputs = []
    parameters = {
        parameter.name: (step_index, parameter.values)
        for parameter, step_index in zip(graph.parameters, graph.parameter_steps, strict=True)
    }
    for tensor, *fault in faults:
        steps = list(graph.steps)
        step_index, values = parameters[tensor]
        steps[step_index] = ConstantStep(name="", values=torch.from_numpy(copy_with_fault(values, *fault)))
        full_outputs.append(FaultGraph(steps, [], b"").run(torch.from_numpy(inputs))[-1].numpy())
    golden, actual = compute_engine_outputs(model_under_test, inputs, faults)
    expected = count_outcomes(golden, np.array(full_outputs))
    assert (expected[:, :2] > 0).all(axis=1).sum() > 30
    np.testing.assert_array_equal(count_outcomes(golden, actual), expected)


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.slow), *range(1, 6)])
def test_torch_operator_path_matches_reference(seed, monkeypatch):
    monkeypatch.setattr("axtwin.faults.graph.steps._KERNEL_DEVICES", ())
    model, inputs = (
        make_random_module(seed)
        if seed
        else (
            randomise_batch_norms(architectures.build_architecture("resnet8", (8, 8, 3), 10)),
            make_images(5, 3, 8, 8),
        )
    )
    assert_matches_reference(model, inputs[:5])
    if not seed:
        test_outcomes_and_masking_points_match_worked_example()


class AttentionModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(3, 8, 4, 4)
        self.token = nn.Parameter(torch.randn(1, 1, 8))
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16)
        self.head = nn.Linear(8, 10)

    def forward(self, x):
        x = self.embed(x).flatten(2).permute(2, 0, 1)  # the batch is the second axis
        return self.head(self.encoder(torch.cat([self.token.expand(-1, x.shape[1], -1), x]))[0])


class InPlaceModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 4, 3, padding="same")
        self.repeated = nn.Conv2d(4, 4, (2, 3), padding="same")
        self.head = nn.Parameter(torch.randn(10, 4).T)
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        x = functional.relu(self.first(x), inplace=True)
        for _ in range(2):
            y = self.repeated(x)
            y += x
            y[:, 0] = 0.5
            x = functional.dropout(y.relu_(), training=self.training)
        return functional.log_softmax(
            functional.avg_pool2d(x, x.size()[3]).view(x.size(0), -1) @ self.head, 1
        )


def write_through_view(x, layer):
    y = layer(x)
    y[:, :2].relu_()
    return y


def bypass_tracing(x, layer):
    """Read a weight without `__torch_function__`, as a compiled extension would."""
    with torch._C.DisableTorchFunction():
        weight = 2 * layer.weight
    return functional.conv2d(x, weight, layer.bias, padding=1)


def clip_weights(x, layer):
    layer.weight.data.clamp_(-9, 9)
    return layer(x)


def add_dense_head(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4 * 8 * 8, 10))


def make_convolution():
    return nn.Conv2d(3, 4, 3, padding=1)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("make_model", "is_opaque"),
    [
        (AttentionModule, False),
        (InPlaceModule, False),
        (
            lambda: add_dense_head(
                nn.utils.parametrizations.weight_norm(make_convolution()), nn.GroupNorm(2, 4)
            ),
            False,
        ),
        (lambda: add_dense_head(make_convolution()).to(memory_format=torch.channels_last), False),
        (
            lambda: add_dense_head(
                make_convolution(), FunctionModule(lambda x: x if x.abs().max() < 50 else 0 * x.clamp(0, 1))
            ),
            True,
        ),
        (lambda: add_dense_head(FunctionModule(write_through_view, make_convolution())), True),
        (lambda: add_dense_head(FunctionModule(bypass_tracing, make_convolution())), True),
        (lambda: add_dense_head(FunctionModule(clip_weights, make_convolution())), True),
    ],
    ids=[
        "attention",
        "in place",
        "weight norm",
        "not contiguous",
        "control flow",
        "view",
        "untraced",
        "clip",
    ],
)
def test_unusual_modules_match_reference_and_are_not_modified(make_model, is_opaque):
    torch.manual_seed(0)
    model = make_model()
    original_state = copy.deepcopy(model.state_dict())
    assert_matches_reference(model, make_images(5, 3, 8, 8), is_opaque=is_opaque)
    assert model.training
    assert all(parameter.requires_grad and parameter.is_cpu for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), original_state, rtol=0, atol=0)


def test_nondeterministic_or_non_float32_model_is_rejected():
    for model, message in (
        (add_dense_head(make_convolution(), FunctionModule(functional.dropout)), "non-deterministic"),
        (add_dense_head(make_convolution()).half(), "torch.float16"),
    ):
        with pytest.raises(axtwin.AxtwinError, match=message):
            axtwin.inject(model, make_images(5, 3, 8, 8), sample=1)


def make_two_layer_model(first_weights, second_weights):
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.ReLU(), nn.Linear(2, 2, bias=False))
    model[0].weight.data = torch.tensor(first_weights)
    model[2].weight.data = torch.tensor(second_weights)
    return model


def test_outcomes_and_masking_points_match_worked_example():
    model = make_two_layer_model([[1.0, 0.5], [-1.0, 1.0]], [[1.0, 0.0], [0.0, 1.0]])
    inputs = np.array([[1, 0], [0, 1], [2, 1]], "f4")
    faults = [
        ("0", (1, 0), 22),  # −1.5: the sum stays negative, or the weight is multiplied by zero
        ("0", (0, 0), 31),  # −1: class 0 drops to a tie at 0, which argmax resolves to class 0
        ("0", (0, 1), 24),  # 0.125
        ("0", (1, 1), 30),  # infinite: NaN from a zero input, or from a zero weight in the next layer
        ("0", (0, 0), 31, "stuck-at-0"),
        ("0", (1, 0), 22),
    ]
    campaign = axtwin.inject(model, (inputs, [0, 1, 0]), faults, divide=1, device=DEVICE)
    assert get_outcome_counts(campaign).tolist() == [
        [3, 0, 0],
        [1, 2, 0],
        [1, 2, 0],
        [0, 0, 3],
        [3, 0, 0],
        [3, 0, 0],
    ]
    assert campaign["correct"].tolist() == [3, 3, 3, 0, 3, 3]
    assert (campaign["nan_outputs"][3], campaign["nan_non_critical"][3]) == (3, 2)
    assert campaign.table["dies_at"].to_pylist() == ["relu_1", None, None, None, None, "relu_1"]
    assert campaign["faulty_value"].tolist() == [-1.5, -1, 0.125, np.inf, 1, -1.5]
    assert [(point.dies_at, point.pairs) for point in campaign.masking_points] == [
        ("linear_0", 4),
        ("relu_1", 4),
    ]
    assert campaign.contained == 1


def test_faults_in_an_infinite_weight_match_reference():
    model = make_two_layer_model([[1.0, 0.5], [-np.inf, 1.0]], [[1.0, 0.0], [0.0, 1.0]])
    inputs = np.array([[1, 3], [4, 1]], "f4")
    faults = [("0.weight", 2, bit, "bit-flip") for bit in (0, 30, 31)]
    campaign = axtwin.inject(model, inputs, faults, divide=1, device=DEVICE)
    np.testing.assert_array_equal(
        get_outcome_counts(campaign), count_outcomes(*compute_reference_outputs(model, inputs, faults))
    )


def test_results_are_independent_of_other_faults_in_the_list():
    """A fault that leaves its word unchanged does not affect the next, and repeats do not accumulate."""
    faults = sample_faults(
        np.random.default_rng(0), {"conv2.weight": np.empty(2400, "f4"), "fc1.bias": np.empty(120, "f4")}, 6
    )
    faults.insert(3, ("fc1.weight", 0, 30, "stuck-at-0"))
    batched_rows = axtwin.inject("lenet5", "sample", faults + faults[::-1], limit=20).table.to_pylist()
    single_rows = [
        axtwin.inject("lenet5", "sample", [fault], limit=20).table.to_pylist()[0] for fault in faults
    ]
    assert batched_rows == single_rows + single_rows[::-1]
    assert {row["masked"] for row in single_rows} > {0, 20}


def test_severity_metrics_match_their_formulas():
    torch.manual_seed(0)
    model = add_dense_head(make_convolution(), nn.ReLU())
    inputs = make_images(1, 3, 8, 8)
    faults = [("0.weight", 40, bit, "bit-flip") for bit in (18, 22, 24, 31, 30)]
    golden, faulty_outputs = (
        outputs.astype(float) for outputs in compute_reference_outputs(model[:1], inputs, faults)
    )
    campaign = axtwin.inject(model, inputs, faults, divide=1, device=DEVICE)
    c1, c2 = ((factor * np.ptp(golden)) ** 2 for factor in (0.01, 0.03))
    for row, faulty in zip(campaign.table.to_pylist(), faulty_outputs, strict=True):
        covariance = np.mean((golden - golden.mean()) * (faulty - faulty.mean()))
        ssim = (2 * golden.mean() * faulty.mean() + c1) * (2 * covariance + c2)
        ssim /= (golden.mean() ** 2 + faulty.mean() ** 2 + c1) * (golden.var() + faulty.var() + c2)
        psnr = 10 * np.log10(golden.max() ** 2 / np.mean((golden - faulty) ** 2))
        assert row["max_difference"] == pytest.approx(np.abs(golden - faulty).max(), rel=1e-3)
        assert row["psnr"] == pytest.approx(psnr, abs=0.01)
        assert 1 - row["ssim"] == pytest.approx(1 - ssim, rel=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_int8_networks_match_the_golden_model_exactly(seed):
    rng = np.random.default_rng(seed)
    while not (network := make_random_graph(rng)).weighted_layers:
        pass
    inputs = make_random_images(rng, network, 4)
    stored = {
        f"{layer_name.name}.{role}": getattr(layer_name, field)
        for layer_name in network.weighted_layers
        for role, field in (("weight", "weights"), ("bias", "bias"))
    }
    faults = sample_faults(rng, stored, 5)
    expected = []
    for name, *fault in faults:
        layer_name, role = name.split(".")
        changes = {"weights" if role == "weight" else "bias": copy_with_fault(stored[name], *fault)}
        layers = tuple(
            replace(original, **changes) if original.name == layer_name else original
            for original in network.layers
        )
        expected.append(axtwin.run(replace(network, layers=layers), inputs, backend="golden").logits)
    golden, actual = compute_engine_outputs(create_model_under_test(network, inputs), inputs, faults)
    np.testing.assert_array_equal(golden, axtwin.run(network, inputs, backend="golden").logits)
    np.testing.assert_array_equal(actual, expected)
