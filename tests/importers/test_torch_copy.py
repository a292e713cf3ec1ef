"""Pruned, reparametrised and uncopyable torch modules."""

import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import axtwin
from axtwin.faults.crossbar.layer_map import find_mapped_layers
from tests.support.model_import import create_model_under_test
from tests.support.random_modules import FunctionModule

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

INPUTS = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
LABELS = np.arange(40) % 3


def add_uncopyable_attributes(layer):
    layer.resources = {"lock": threading.Lock(), "cached": layer.weight * 2}


MODIFIERS = {
    "pruned": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    "weight_norm hook": nn.utils.weight_norm,
    "spectral_norm hook": nn.utils.spectral_norm,
    "weight_norm": parametrizations.weight_norm,
    "spectral_norm": parametrizations.spectral_norm,
    "uncopyable": add_uncopyable_attributes,
}


def build_classifier(modify=lambda layer: None, seed=0):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3))
    modify(model[0])
    model(torch.tensor(INPUTS))
    return model


def compute_outputs(model):
    return model.eval()(torch.tensor(INPUTS)).detach().numpy()


@pytest.mark.parametrize("name", MODIFIERS)
def test_reparametrised_module_loads_without_mutation(name):
    model = build_classifier(MODIFIERS[name])
    state = {key: value.clone() for key, value in model.state_dict().items()}
    network = axtwin.load_network(model, calibrate=INPUTS, divide=1)
    target = create_model_under_test(model, INPUTS)
    assert target.graph.executed_layers == [layer.name for layer in network.weighted_layers]
    assert {parameter.role for parameter in target.graph.parameters} == {"weight", "bias"}
    axtwin.train(model, (INPUTS, LABELS), epochs=1, divide=1)
    assert model.training
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    expected = compute_outputs(model)
    np.testing.assert_allclose(target.compute_outputs(INPUTS[:, None, None]), expected, atol=1e-5)
    actual = network.tensors[-1].dequantise(axtwin.run(network, INPUTS).logits)
    np.testing.assert_allclose(actual, expected, atol=0.02 * np.ptp(expected))


@pytest.mark.parametrize("name", ["pruned", "weight_norm"])
def test_crossbar_maps_the_effective_weights(name):
    model = build_classifier(MODIFIERS[name])
    first, _ = find_mapped_layers(create_model_under_test(model, INPUTS).graph)
    np.testing.assert_allclose(first.parameters[0].values, model[0].weight.detach(), atol=1e-6)


def test_opaque_module_lists_a_normalised_layer_once():
    model = build_classifier(MODIFIERS["weight_norm"])
    graph = create_model_under_test(
        model.append(FunctionModule(lambda x: x if x.max() < 1e9 else -x)), INPUTS
    ).graph
    assert (graph.is_opaque, graph.executed_layers) == (True, ["linear_0", "linear_2"])


def test_training_keeps_the_pruned_weights_at_zero():
    model = build_classifier(MODIFIERS["pruned"])
    network = axtwin.train(model, (INPUTS, LABELS), epochs=1, divide=1).quantised()
    assert not network.layers[0].weights[:, 0, 0][model[0].weight_mask.numpy() == 0].any()


@pytest.mark.parametrize("name", MODIFIERS)
def test_checkpoint_loads_with_or_without_the_reparametrisation(name, tmp_path):
    modified = build_classifier(MODIFIERS[name])
    plain = build_classifier()
    for saved, modify in [
        (modified, lambda layer: None),
        (modified, MODIFIERS[name]),
        (plain, MODIFIERS[name]),
    ]:
        torch.save(saved.state_dict(), tmp_path / "a.pth")
        target = create_model_under_test(build_classifier(modify, seed=1), INPUTS, weights=tmp_path / "a.pth")
        np.testing.assert_allclose(
            target.compute_outputs(INPUTS[:, None, None]), compute_outputs(saved), atol=1e-5
        )
