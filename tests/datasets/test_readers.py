"""Reading every supported data format, and rejecting data that does not fit the network."""

import gzip
import struct

import numpy as np
import pytest
import torch
from PIL import Image

import axtwin
from axtwin import AxtwinError, load_data
from axtwin.datasets import ArrayDataset, numpy_files

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 28, 28), dtype=np.uint8)
LABELS = np.arange(6, dtype=np.uint8)
RGB_PIXELS = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), dtype=np.uint8)


def encode_idx(values):
    return struct.pack(f">3sB{values.ndim}I", b"\0\0\x08", values.ndim, *values.shape) + values.tobytes()


@pytest.mark.parametrize("separator", ["-", "."])
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files_and_directories_load(tmp_path, separator, suffix):
    for split, count in (("t10k", 6), ("train", 4)):
        for name, values in (("images", PIXELS), ("labels", LABELS)):
            data = encode_idx(values[:count])
            path = tmp_path / f"{split}-{name}{separator}idx{values.ndim}-ubyte{suffix}"
            path.write_bytes(gzip.compress(data) if suffix else data)
    for source in (tmp_path, tmp_path / f"t10k-images{separator}idx3-ubyte{suffix}"):
        np.testing.assert_array_equal(load_data(source).images, PIXELS)
        np.testing.assert_array_equal(load_data(source).labels, LABELS)
    assert len(load_data(tmp_path, training=True)) == 4


def test_mnist_starts_with_its_known_digits(shared):
    data = load_data(shared / "mnist")
    assert (data.images.shape, data.labels[:8].tolist()) == ((10_000, 28, 28), [7, 2, 1, 0, 4, 1, 4, 9])


def test_array_layout_and_dtype_do_not_change_logits(lenet5):
    expected = axtwin.run(lenet5, PIXELS).logits
    quantised = lenet5.quantise_input(PIXELS[..., None])
    for images in (
        PIXELS[..., None],
        PIXELS[:, None],
        PIXELS.astype(float),
        PIXELS.astype(int),
        np.asfortranarray(PIXELS),
        quantised,
    ):
        np.testing.assert_array_equal(axtwin.run(lenet5, images).logits, expected)


def test_channels_first_and_channels_last_are_equivalent():
    images = np.arange(2 * 4 * 5 * 3).reshape(2, 4, 5, 3)
    for stored in (images, images.transpose(0, 3, 1, 2)):
        assert ArrayDataset(stored).image_shape == (4, 5, 3)
        np.testing.assert_array_equal(ArrayDataset(stored).arranged((4, 5, 3)), images)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"pictures": PIXELS, "names": LABELS}, "array x, got arrays: pictures"),
        ({"x": PIXELS, "y": LABELS[:3]}, "needs 6 integer labels"),
        ({"x": PIXELS, "y": LABELS + 7}, "labels from 7 to 12"),
        ({"x": PIXELS[:0]}, "contains no images"),
        ({"x": PIXELS[:, :20]}, "are 20×28, but the network takes 28×28×1"),
        ({"x": PIXELS * np.nan}, "NaN"),
        ({"x": np.array([print])}, "cannot read"),
    ],
)
def test_invalid_data_is_rejected(tmp_path, lenet5, arrays, cause):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(AxtwinError, match=cause):
        axtwin.run(lenet5, tmp_path / "data.npz")


def assert_dataset_equals(data, images, labels):
    np.testing.assert_array_equal(
        np.concatenate(list(data.iter_batches(4, data.image_shape))).squeeze(), images
    )
    np.testing.assert_array_equal(data.labels, labels)


@pytest.mark.parametrize("coarse_labels", [0, 1])
def test_cifar_files_and_directories_load(tmp_path, coarse_labels):
    records = np.column_stack(
        [*[LABELS + 10] * coarse_labels, LABELS, RGB_PIXELS.transpose(0, 3, 1, 2).reshape(6, -1)]
    )
    for name, subset in (
        ("test_batch", records[:2]),
        ("data_batch_1", records[:4]),
        ("data_batch_2", records[4:]),
    ):
        subset.tofile(tmp_path / f"{name}.bin")
    assert_dataset_equals(load_data(tmp_path), RGB_PIXELS[:2], LABELS[:2])
    assert_dataset_equals(load_data(tmp_path, training=True), RGB_PIXELS, LABELS)


def test_cifar_starts_with_its_known_classes(shared):
    data = load_data(shared / "cifar10")
    assert (len(data), data.image_shape, data.labels[:6].tolist()) == (
        10_000,
        (32, 32, 3),
        [3, 8, 8, 0, 6, 6],
    )


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": PIXELS, "Y": LABELS[:, None]},
        {"images": PIXELS, "labels": np.eye(6)},
        {"x_train": PIXELS[:2], "y_train": LABELS[:2], "x_test": PIXELS, "y_test": np.float32(LABELS)},
        {"arr_0": PIXELS, "arr_1": LABELS},
    ],
)
@pytest.mark.parametrize("max_in_memory_bytes", [0, 2**27])
def test_common_npz_key_conventions_load(tmp_path, arrays, max_in_memory_bytes, monkeypatch):
    monkeypatch.setattr(numpy_files, "_MAX_IN_MEMORY_BYTES", max_in_memory_bytes)
    np.savez_compressed(tmp_path / "data.npz", **arrays)
    assert_dataset_equals(load_data(tmp_path / "data.npz"), PIXELS, LABELS)


def test_npy_file_loads_its_matching_labels_file(tmp_path):
    for name, values in (("x_test", PIXELS), ("y_test", LABELS), ("x_train", PIXELS)):
        np.save(tmp_path / f"{name}.npy", values)
    assert_dataset_equals(load_data(tmp_path / "x_test.npy"), PIXELS, LABELS)
    assert load_data(tmp_path / "x_train.npy").labels is None


def save_images(directory, names, images):
    for name, image in zip(names, images, strict=False):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / name)


def test_class_directories_load(tmp_path):
    save_images(
        tmp_path,
        ["val/cat/a.png", "val/cat/b.BMP", "val/train/c.png", "train/2/a.png", "train/10/a.png"],
        RGB_PIXELS,
    )
    (tmp_path / "val/dog").mkdir()
    for ignored_name in ("val/cat/Thumbs.db", "val/cat/._a.png", "val/.DS_Store"):
        (tmp_path / ignored_name).write_text("not an image")
    for source in (tmp_path, tmp_path / "val"):
        assert_dataset_equals(load_data(source), RGB_PIXELS[:3], [0, 0, 1])
    assert_dataset_equals(load_data(tmp_path, training=True), RGB_PIXELS[[4, 3]], [10, 2])
    assert load_data(tmp_path / "val/cat").labels is None


def test_image_files_are_resized_to_the_network_input(tmp_path, lenet5):
    wide = np.pad(PIXELS, ((0, 0), (0, 0), (7, 7)))
    save_images(tmp_path, [f"{label}/a.png" for label in LABELS], np.stack([wide] * 3, -1))
    np.testing.assert_array_equal(axtwin.run(lenet5, tmp_path).logits, axtwin.run(lenet5, PIXELS).logits)
    save_images(tmp_path, ["0/deep.png"], np.uint16(PIXELS) * 257)
    with pytest.raises(AxtwinError, match=r"deep\.png.*more than 8 bits"):
        axtwin.run(lenet5, tmp_path)


def test_python_objects_load(lenet5):
    expected = axtwin.run(lenet5, (PIXELS, LABELS))
    labels = torch.from_numpy(LABELS)
    prepared = torch.utils.data.TensorDataset(torch.from_numpy(PIXELS)[:, None] / 255, labels)
    pil_pairs = [(Image.fromarray(image), label) for image, label in zip(PIXELS, LABELS, strict=True)]
    for source in (
        prepared,
        torch.utils.data.DataLoader(prepared, 4),
        pil_pairs,
        (torch.from_numpy(PIXELS), labels),
        (PIXELS.reshape(6, -1), LABELS),
    ):
        result = axtwin.run(lenet5, source)
        np.testing.assert_array_equal(result.logits, expected.logits)
        np.testing.assert_array_equal(result.labels, LABELS)
