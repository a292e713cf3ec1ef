"""Crossbar trials against full forward passes, and against currents summed cell by cell."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import axtwin
from axtwin.faults.crossbar.config import CrossbarConfig
from axtwin.faults.crossbar.layer_map import find_mapped_layers
from axtwin.faults.crossbar.store import CrossbarSetting, CrossbarStore
from axtwin.verification.random_networks import make_random_images, make_random_network
from tests.support.networks import add_weight_zero_points
from tests.support.onnx_models import export_onnx
from tests.support.random_modules import compute_float_outputs
from tests.support.reference_faults import create_model_under_test
from tests.support.store_trials import (
    compute_golden_logits,
    copy_with_values,
    make_module,
    preprocess_inputs,
    run_trials,
)

pytestmark = pytest.mark.xdist_group("campaigns")


def make_crossbar_store(model_under_test, by_count=False, **options):
    count = sum(len(layer.parameters) for layer in find_mapped_layers(model_under_test.graph))
    return CrossbarStore(CrossbarConfig(**options), tuple(range(count)), by_count)


def compute_conductances(values, config, factors, stuck):
    """Return the positive and the negative crossbar in siemens, by ReConFI's equations 3 and 4."""
    minimum, maximum = config.conductance
    base = (maximum - minimum) * np.abs(values.astype(float)) / np.abs(values).max() + minimum
    if config.levels:
        choices = np.linspace(minimum, maximum, config.levels)
        base = choices[np.abs(base[..., None] - choices).argmin(axis=-1)]
    cells = np.stack([np.where(values >= 0, base, minimum), np.where(values <= 0, base, minimum)])
    cells = cells.reshape(2, -1) * factors
    for element, side, is_low in zip(*stuck, strict=True):
        cells[side, element] = 1 / (min if is_low else max)(1 / maximum, 1 / minimum)
    return cells.reshape(2, len(values), -1)


def quantise_signal(values, bits, full_scale):
    max_code = 2 ** (bits - 1) - 1
    return np.rint(np.clip(values / full_scale, -1, 1) * max_code) / max_code * full_scale


def sum_column_currents(layer, inputs, config, intended, actual):
    """Apply Ohm's and Kirchhoff's laws to each image and tile. Cells are [crossbar, column, row]."""
    max_weight = float(layer.weight.abs().max())
    bias_input = float(layer.bias.abs().max() / layer.weight.abs().max())
    windows = nn.functional.unfold(
        torch.tensor(inputs).double(), 3, layer.dilation, layer.padding, layer.stride
    )
    windows = windows.numpy().reshape(len(inputs), layer.groups, -1, windows.shape[-1])
    sums = np.zeros((len(inputs), len(layer.bias), windows.shape[-1]))
    group_size = len(layer.bias) // layer.groups
    for image, group in np.ndindex(windows.shape[:2]):
        volts_per_unit = config.voltage / max(float(np.abs(inputs[image]).max()), bias_input)
        voltages = volts_per_unit * windows[image, group]
        voltages = quantise_signal(voltages, config.dac_bits, config.voltage) if config.dac_bits else voltages
        voltages = np.vstack([voltages, np.full(voltages.shape[1], volts_per_unit * bias_input)])
        assert np.abs(voltages).max() <= config.voltage * (1 + 1e-9)
        for top in range(0, len(voltages), config.tile[0]):
            for left in range(0, group_size, config.tile[1]):
                rows = slice(top, top + config.tile[0])
                columns = slice(
                    group * group_size + left, group * group_size + min(left + config.tile[1], group_size)
                )
                positive, negative = (side[columns, rows] @ voltages[rows] for side in actual)
                currents = positive - negative
                if config.adc_bits:
                    max_current = (
                        config.voltage * np.abs(intended[0] - intended[1])[columns, rows].sum(axis=1).max()
                    )
                    currents = quantise_signal(currents, config.adc_bits, config.adc_range or max_current)
                sums[image, columns] += (
                    currents / volts_per_unit * max_weight / (config.conductance[1] - config.conductance[0])
                )
    return sums.reshape(len(inputs), -1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"levels": 9, "conductance": (2e-5, 5e-5), "variation": 0.2},
        {"dac_bits": 4, "voltage": 1.2},
        {"adc_bits": 5, "tile": (7, 2)},
        {"adc_bits": 6, "tile": (18, 3), "dac_bits": 5, "levels": 33, "variation": 0.1},
        {"adc_bits": 7, "tile": (20, 9), "adc_range": 2e-5, "voltage": 0.2, "conductance": (1e-5, 8e-5)},
    ],
    ids=str,
)
@pytest.mark.parametrize(("groups", "bias"), [(1, 30), (2, 0.1)])
@pytest.mark.parametrize("kernels", [("cpu",), ()], ids=["numba kernels", "torch operators"])
def test_layer_matches_summed_column_currents(options, groups, bias, kernels, monkeypatch):
    monkeypatch.setattr("axtwin.faults.graph.steps._KERNEL_DEVICES", kernels)
    torch.manual_seed(0)
    layer = nn.Conv2d(4, 10, 3, groups, 2, 3 - groups, groups).requires_grad_(False)
    layer.bias *= bias
    inputs = torch.randn(3, 4, 6, 5).numpy()
    model_under_test = create_model_under_test(nn.Sequential(layer, nn.Flatten()), inputs)
    store = make_crossbar_store(model_under_test, **options)
    loaded = model_under_test.load_store(store)[0]
    setting = CrossbarSetting(0.04, 0.15, None, store.config.variation)
    stuck = loaded.sample_stuck_cells(setting, 7, 0)
    no_stuck_cells = ([], [], [])
    tensors = (layer.weight.numpy(), layer.bias.numpy())
    intended = [compute_conductances(values, store.config, 1, no_stuck_cells) for values in tensors]
    faulty_cells = [
        compute_conductances(
            values,
            store.config,
            loaded.sample_variation(index, setting.variation, 7, 0),
            stuck.get(index, no_stuck_cells),
        )
        for index, values in enumerate(tensors)
    ]
    expected = sum_column_currents(layer, inputs, store.config, np.dstack(intended), np.dstack(faulty_cells))
    (actual,) = run_trials(model_under_test, store, setting, preprocess_inputs(model_under_test, inputs))
    # A current on the boundary between two codes may round either way in float32.
    assert np.isclose(actual, expected, 0, 1e-5 * np.abs(expected).max()).mean() >= 1 - 0.003 * bool(options)
    assert not np.allclose(expected, layer(torch.tensor(inputs)).flatten(1), atol=0.05)


@pytest.mark.parametrize("zeroed", ["weight", "bias"])
def test_converters_handle_zero_inputs_and_zero_tensors(zeroed):
    layer = nn.Linear(3, 4).requires_grad_(False)
    inputs = np.float32([[0, 0, 0], [1, -2, 3]])
    getattr(layer, zeroed).zero_()
    model_under_test = create_model_under_test(layer, inputs)
    store = make_crossbar_store(model_under_test, dac_bits=20, adc_bits=20)
    (actual,) = run_trials(
        model_under_test, store, CrossbarSetting(0, 0), preprocess_inputs(model_under_test, inputs)
    )
    np.testing.assert_allclose(actual, compute_float_outputs(layer, inputs), atol=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_high_resolution_crossbars_match_the_module_with_faulty_weights(seed):
    model, inputs = make_module(seed)
    model_under_test = create_model_under_test(model, inputs)
    expected = compute_float_outputs(model, inputs).reshape(len(inputs), -1)
    images = preprocess_inputs(model_under_test, inputs)
    fault_free_setting = CrossbarSetting(0, 0)
    (actual,) = run_trials(
        model_under_test, make_crossbar_store(model_under_test, levels=2**24), fault_free_setting, images
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())

    store = make_crossbar_store(model_under_test)
    setting = CrossbarSetting(0.03, 0.1)
    values = {}
    for index, parameter in enumerate((loaded := model_under_test.load_store(store)[0]).parameters):
        cells = compute_conductances(
            parameter.values,
            store.config,
            1,
            loaded.sample_stuck_cells(setting, 7, 0).get(index, ([], [], [])),
        )
        values[parameter.name] = ((cells[0] - cells[1]) / 99e-6 * np.abs(parameter.values).max()).reshape(
            parameter.values.shape
        )
    layers = {
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d)
    }
    assert {parameter.name.rpartition(".")[0] for parameter in loaded.parameters} == layers
    expected = compute_float_outputs(copy_with_values(model, values), inputs).reshape(len(inputs), -1)
    stores = [
        store,
        replace(store, config=CrossbarConfig(tile=(5, 2), dac_bits=24, adc_bits=24, adc_range=1e-3)),
    ]
    is_tileable = all(
        layer.steps and hasattr(model_under_test.graph.steps[layer.steps[0]], "window")
        for layer in loaded.layers
    )
    for tested_store in stores[: 1 + is_tileable]:
        (actual,) = run_trials(model_under_test, tested_store, setting, images)
        np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())
    if not is_tileable:
        with pytest.raises(axtwin.AxtwinError, match="cannot take `dac_bits`"):
            model_under_test.load_store(stores[1])


@pytest.mark.parametrize("seed", range(8))
def test_int8_layer_at_high_resolution_is_within_one_lsb_of_golden(seed):
    rng = np.random.default_rng(seed)
    network = make_random_network(rng, kinds=[["convolution", "dense", "depthwise", "grouped"][seed // 2]])
    network = add_weight_zero_points(rng, network) if seed % 2 else network
    images = make_random_images(rng, network, 8)
    model_under_test = create_model_under_test(network, images)
    expected = compute_golden_logits(network, images)
    (ideal,) = run_trials(
        model_under_test, make_crossbar_store(model_under_test), CrossbarSetting(0, 0), images
    )
    np.testing.assert_array_equal(ideal, expected)
    (fine,) = run_trials(
        model_under_test, make_crossbar_store(model_under_test, dac_bits=24), CrossbarSetting(0, 0), images
    )
    assert np.abs(fine - expected.astype(int)).max() <= 1
    assert np.mean(fine == expected) > 0.95


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("options", [{}, {"adc_bits": 6, "tile": (4, 4)}], ids=str)
def test_bias_in_a_separate_operator_is_mapped_to_the_crossbar(options, tmp_path):
    torch.manual_seed(1)
    module = nn.Sequential(nn.Conv2d(2, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    inputs = torch.randn(4, 2, 3, 3)

    class SeparateBiasModule(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = module[0].weight
            self.bias = nn.Parameter(module[0].bias[:, None, None].clone())

        def forward(self, images):
            return module[1:](nn.functional.conv2d(images, self.weight) + self.bias)

    actual = []
    for source in (
        module,
        export_onnx(SeparateBiasModule(), inputs.numpy(), tmp_path / "a.onnx", dynamo=False),
    ):
        model_under_test = create_model_under_test(source, inputs.numpy())
        store = make_crossbar_store(model_under_test, **options)
        images = preprocess_inputs(model_under_test, inputs.numpy())
        actual += run_trials(model_under_test, store, CrossbarSetting(0.3, 0.2), images)
    np.testing.assert_allclose(*actual, atol=1e-5)


def test_stuck_cells_follow_rates_counts_and_layer_selection(images):
    model_under_test = create_model_under_test("lenet5", images[:2].astype(np.float32))
    loaded = model_under_test.load_store(make_crossbar_store(model_under_test))[0]
    low, high, _ = loaded.sample_faults(CrossbarSetting(0.0175, 0.0904), 0, 0).counts.values()
    assert [low, high] == pytest.approx([0.0175 * 2 * 61_706, 0.0904 * 2 * 61_706], rel=0.07)
    assert np.log(loaded.sample_variation(4, 0.1, 0, 0)).std() == pytest.approx(0.1, rel=0.02)

    loaded = model_under_test.load_store(make_crossbar_store(model_under_test, by_count=True))[0]
    stuck = loaded.sample_stuck_cells(CrossbarSetting(100, 212, "conv1"), 0, 0)
    assert {index: len(cells[2]) for index, cells in stuck.items()} == {0: 300, 1: 12}
    assert all(len(set(zip(*cells[:2], strict=True))) == len(cells[2]) for cells in stuck.values())
    assert sum(cells[2].sum() for cells in stuck.values()) == 100
