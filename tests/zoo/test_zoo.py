"""The zoo, weights files, training, and the quantisation of third-party float networks."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import axtwin
from axtwin.cli import main
from axtwin.zoo import architectures
from axtwin.zoo.catalogue import ZOO
from axtwin.zoo.loader import BUNDLED_DIRECTORY
from tests.support.random_modules import compute_float_outputs

CIFAR = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
MNIST = {"mean": 0.1307, "std": 0.3081}


@pytest.mark.parametrize(
    ("name", "published"),
    {
        "simplenet": 431_080,
        "alexnet": 57_044_810,
        "resnet18": 11_173_962,
        "vgg19": 20_040_522,
        "densenet121": 7_978_856,
        "resnet20": 269_722,
    }.items(),
)
def test_parameter_counts_equal_published_values(name, published):
    with torch.device("meta"):
        assert (
            sum(
                parameter.numel()
                for parameter in architectures.build_architecture(name, *ZOO[name]).parameters()
            )
            == published
        )


LARGE = ("alexnet", "resnet18", "vgg19", "densenet121")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * (name in LARGE)) for name in ZOO]
)
def test_every_architecture_trains_imports_and_tracks_its_float_outputs(name, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (16, *ZOO[name][0]), dtype=np.uint8)
    training = axtwin.train(name, (images, np.arange(16) % 7), epochs=1, learning_rate=1e-4, mean=0.5)
    training.save(tmp_path / "a.safetensors")
    network = axtwin.load_network(name, weights=tmp_path / "a.safetensors", calibrate=images)
    assert (network.classes, network.preprocessing.mean) == (7, (0.5,))
    expected = compute_float_outputs(training.model, network.preprocessing(images).transpose(0, 3, 1, 2))
    assert np.abs(
        network.tensors[-1].dequantise(axtwin.run(network, images).logits) - expected
    ).mean() < 0.02 * np.ptp(expected)


@pytest.mark.slow
def test_training_learns_and_is_deterministic(tmp_path, capsys):
    for name in "ab":
        command = (
            f"train lenet5 --data sample --limit 800 --epochs 8 --augment --json -o {tmp_path / name}.axt"
        )
        assert main(command.split()) == 0
        assert len(json.loads(capsys.readouterr().out)["epochs"]) == 8
    unseen = axtwin.load_data("sample").select(slice(800, None))
    first, second = (axtwin.run(tmp_path / f"{name}.axt", unseen) for name in "ab")
    assert first.accuracy > 0.55
    np.testing.assert_array_equal(first.logits, second.logits)


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"epoch": 3, "state_dict": {f"module.{key}": value for key, value in state.items()}},
        lambda state: {"state_dict": {f"model.{key}": value.double() for key, value in state.items()}},
    ],
)
def test_common_checkpoint_layouts_load(tmp_path, wrap):
    torch.save(wrap(load_file(BUNDLED_DIRECTORY / "lenet5.safetensors")), tmp_path / "a.pth")
    data = axtwin.load_data("sample").first(50)
    loaded, expected = (
        axtwin.load_network("lenet5", weights=path, calibrate=data) for path in (tmp_path / "a.pth", None)
    )
    np.testing.assert_array_equal(axtwin.run(loaded, data).logits, axtwin.run(expected, data).logits)


def test_weights_that_do_not_fit_and_pickled_models_are_refused(tmp_path):
    with pytest.raises(
        axtwin.AxtwinError,
        match=r"unexpected tensors fc3.bias.*wrong shape for conv1.weight \(\[6, 1, 5, 5\], not \[20",
    ):
        axtwin.load_network("simplenet", weights=BUNDLED_DIRECTORY / "lenet5.safetensors", calibrate="sample")
    with pytest.raises(axtwin.AxtwinError, match="no bundled weights"):
        axtwin.load_network("simplenet", calibrate="sample")
    torch.save(torch.nn.Linear(2, 2), tmp_path / "whole.pt")
    with pytest.raises(axtwin.AxtwinError, match="could run code"):
        axtwin.load_network("lenet5", weights=tmp_path / "whole.pt", calibrate="sample")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "data", "options", "float_accuracy"),
    [
        pytest.param("resnet20.safetensors", "cifar10", CIFAR, 0.9173, marks=pytest.mark.long),
        pytest.param("resnet20.onnx", "cifar10", CIFAR, 0.9173, marks=pytest.mark.long),
        ("mlperf_resnet8_float.tflite", "cifar10", {"divide": 1}, 0.8719),
        ("mnist-12.onnx", "mnist", {}, 0.9890),
        ("lenet5_28x28.onnx", "mnist", {}, 0.9822),
        ("lenet_upv.safetensors", "mnist", MNIST, 0.9817),
    ],
)
def test_third_party_float_networks_keep_their_accuracy(shared, name, data, options, float_accuracy):
    path = shared / "networks" / name
    source, weights = (path.stem, path) if path.suffix == ".safetensors" else (path, None)
    network = axtwin.load_network(source, weights=weights, calibrate=shared / data, **options)
    result = axtwin.run(network, shared / data)
    assert (result.images, result.warnings) == (10_000, ())
    assert result.accuracy == pytest.approx(float_accuracy, abs=0.005)
    if path.stem == "resnet20":
        assert network.neurons == 274_506
    if path.stem == "lenet_upv":
        output = network.tensors[-1]
        published = np.load(shared / "expected/lenet_upv_logits_first_100.npy")
        assert np.abs(output.dequantise(result.logits[:100]) - published).mean() < output.scale


@pytest.mark.long
def test_a_pretrained_imagenet_network_runs_at_full_size(shared):
    from huggingface_hub import hf_hub_download

    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    photos = axtwin.load_data(shared / "cifar10").first(120).arranged((32, 32, 3)).repeat(7, 1).repeat(7, 2)
    network = axtwin.load_network("resnet18", weights=weights, calibrate=photos[20:], **CIFAR)
    model = architectures.build_architecture("resnet18", (224, 224, 3), 1000).eval()
    model.load_state_dict(load_file(weights))
    expected = compute_float_outputs(model, network.preprocessing(photos[:20]).transpose(0, 3, 1, 2))
    logits = network.tensors[-1].dequantise(axtwin.run(network, photos[:20]).logits)
    assert np.corrcoef(logits.ravel(), expected.ravel())[0, 1] > 0.97
