"""The `.axt` file format."""

import json
from dataclasses import fields, replace

import numpy as np
import pytest

import axtwin
from axtwin import AxtwinError, Plan, load_network, save_network
from axtwin.golden import run_lane
from axtwin.network import Layer
from axtwin.network.file import SCHEMA, encode_identity, hash_network
from axtwin.verification.random_networks import make_random_images, make_random_network
from tests.support.paths import ROOT

STORED = ROOT / "tests/stored"


def test_format_version_1_file_reproduces_its_stored_outputs():
    network = load_network(STORED / "every_layer_v1.axt")
    expected = np.load(STORED / "every_layer_v1.npz")
    kinds = {
        "convolution",
        "dense",
        "max pool",
        "average pool",
        "mean",
        "add",
        "multiply",
        "table",
        "constant",
        "concatenate",
        "rearrange",
    }
    assert {layer.kind for layer in network.layers} == kinds
    np.testing.assert_array_equal(
        axtwin.run(network, expected["x"], backend="golden").logits, expected["logits"]
    )


def test_format_version_2_file_keeps_agreement_and_threshold():
    network = load_network(STORED / "binary_v2.axt")
    assert (network.float_agreement, network.agreement_image_count, network.real_threshold) == (1.0, 4, 0.5)
    inputs = np.float32([[1, 0], [0, 1], [0.6, 0.4], [0.4, 0.6]])
    logits = axtwin.run(network, inputs, backend="golden").logits
    assert network.predict(logits).tolist() == [1, 0, 1, 0]


def test_identity_equals_the_format_version_1_file():
    path = STORED / "every_layer_v1.axt"
    network = replace(load_network(path), float_agreement=0.9, agreement_image_count=10, real_threshold=0.0)
    assert encode_identity(network) == path.read_bytes()


@pytest.mark.parametrize("type_name", SCHEMA)
def test_schema_lists_every_dataclass_field(type_name):
    cls, field_names = SCHEMA[type_name]
    assert sorted(field_names) == sorted(field.name for field in fields(cls))


def test_schema_lists_every_concrete_layer_class():
    def list_subclasses(cls):
        return [cls, *(descendant for child in cls.__subclasses__() for descendant in list_subclasses(child))]

    layer_classes = {cls for cls in list_subclasses(Layer) if hasattr(cls, "kind")}
    assert layer_classes == {cls for cls, _ in SCHEMA.values() if issubclass(cls, Layer)}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("every_layer_v1.axt", "fda00b623ed3cfd3025d77b0e8a7373cf404c689d88d16547cd82545b7a9cb30"),
        ("binary_v2.axt", "9188ac96366a53896d942a12c51aa7864ae39362d827d6f72166f39b1b975d9c"),
    ],
)
def test_network_hash_is_stable(name, expected):
    assert hash_network(load_network(STORED / name)) == expected


@pytest.mark.parametrize("seed", range(10))
def test_save_and_load_preserves_outputs(tmp_path, seed):
    rng = np.random.default_rng(seed)
    network = load_network(make_random_network(rng), divide=2, mean=0.25)
    save_network(network, tmp_path / "a.axt")
    loaded = load_network(tmp_path / "a.axt")
    images = make_random_images(rng, network, 3)
    assert (loaded.summary(), loaded.preprocessing, loaded.tensors) == (
        network.summary(),
        network.preprocessing,
        network.tensors,
    )
    np.testing.assert_array_equal(run_lane(images, Plan(loaded))[-1], run_lane(images, Plan(network))[-1])


@pytest.mark.slow
def test_corrupt_file_is_rejected_or_gives_the_same_outputs(tmp_path):
    rng = np.random.default_rng(0)
    path = tmp_path / "a.axt"
    network = make_random_network(rng, max_size=3, max_channels=3)
    images = make_random_images(rng, network, 3)
    expected = run_lane(images, Plan(network))[-1]
    save_network(network, path)
    original = np.fromfile(path, np.uint8)
    rejected_count = 0
    for offset in range(0, len(original), 3):
        for corrupted in (
            original[:offset],
            original ^ np.uint8(1 << offset % 8) * (np.arange(len(original)) == offset),
        ):
            corrupted.tofile(path)
            try:
                loaded = load_network(path)
            except AxtwinError:
                rejected_count += 1
            else:
                np.testing.assert_array_equal(run_lane(images, Plan(loaded))[-1], expected)
    assert rejected_count > len(original) / 2


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 2', '"version": 3', "newer axtwin"),
        ('"float_agreement": 0.5', '"float_agreement": 7', "float_agreement must be in"),
        ('"groups": 1', '"groups": 4', "groups"),
        ("MaxPool", "eval", "unknown type"),
        ('"groups": 1', '"groups": 1.0', "invalid Convolution.groups: 1.0"),
        ('"limits": [-128, 127]', '"limits": [-128, 127, "x"]', r"invalid \w+\.limits"),
        ('"padding": [2, 2, 2, 2]', '"padding": [2, 2, 2.0, 2]', "invalid Window.padding"),
        ('"stride": [1, 1]', '"stride": [1, 10000000000]', "spans more than"),
        ('"name": "conv2"', '"name": 2', "invalid Convolution.name: 2"),
        ('"groups": 1', '"kind": "dense"', "invalid Convolution.kind"),
    ],
)
def test_invalid_header_is_rejected(tmp_path, lenet5, old, new, cause):
    save_network(replace(lenet5, float_agreement=0.5), tmp_path / "a.axt")
    with np.load(tmp_path / "a.axt") as file:
        arrays = dict(file)
    header = json.dumps(json.loads(arrays["header"].tobytes())).replace(old, new)
    with (tmp_path / "b.axt").open("wb") as file:
        np.savez(file, **arrays | {"header": np.frombuffer(header.encode(), np.uint8)})
    with pytest.raises(AxtwinError, match=cause):
        load_network(tmp_path / "b.axt")
