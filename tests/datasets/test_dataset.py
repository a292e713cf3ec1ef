"""Subsets of datasets, and torch data loaders."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import axtwin
from axtwin import AxtwinError, load_data
from axtwin.studies.common.compensation import load_fitting_images

SAMPLE = load_data("sample")
PIXELS = SAMPLE.images[:60].reshape(-1, 28, 28)
LABELS = SAMPLE.labels[:60]


def test_subset_inherits_has_pixel_values():
    images = np.concatenate([PIXELS, PIXELS // 200]).astype(np.float32)
    assert load_data(images).select_range(range(60, 120)).has_pixel_values


@pytest.mark.parametrize("seed", range(6))
def test_first_stratifies_sorted_data(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 200, rng.integers(2, 12))
    labels = np.tile(rng.permutation(len(sizes)).repeat(sizes), 1 + seed % 2)
    count = int(rng.integers(len(sizes), sizes.sum() // 2))
    source = (np.zeros((len(labels), 1)), labels)
    subset = load_data(source if seed < 3 else list(zip(*source, strict=True))).first(count)
    counts = np.bincount(subset.labels, minlength=len(sizes))
    assert (len(subset), counts.min() > 0) == (count, True)
    np.testing.assert_allclose(counts, count * np.bincount(labels) / len(labels), atol=len(sizes) / 2 + 1)
    np.testing.assert_array_equal(labels[subset.indices], subset.labels)


@pytest.mark.parametrize("count", [1, 2, 3, 5, 50])
def test_first_takes_a_prefix_of_shuffled_data(count):
    assert SAMPLE.first(count).indices.tolist() == list(range(count))


def test_data_loader_sampling_is_preserved(lenet5):
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(dataset)

    dataset = TensorDataset(torch.tensor(PIXELS[:, None] / 255).float(), torch.tensor(LABELS))
    expected = axtwin.run(lenet5, PIXELS).logits
    for loader, indices in (
        (DataLoader(dataset, 25, drop_last=True), range(50)),
        (DataLoader(dataset, 2, sampler=[7, 7, 3]), [7, 7, 3]),
        (DataLoader(dataset, batch_sampler=[[5, 1], [9]]), [5, 1, 9]),
        (DataLoader(Stream(), 7), range(60)),
        (DataLoader(Stream(), None), range(60)),
    ):
        result = axtwin.run(lenet5, loader)
        np.testing.assert_array_equal(result.logits, expected[indices])
        np.testing.assert_array_equal(result.labels, LABELS[indices])
    shuffled = DataLoader(dataset, 25, shuffle=True, drop_last=True)
    np.testing.assert_array_equal(load_data(shuffled).labels, load_data(shuffled).labels)


def test_compensation_excludes_evaluation_images(lenet5):
    scored = load_data(SAMPLE.images[:300] / 255)
    assert load_fitting_images(lenet5, "sample", None, scored).indices.tolist() == list(range(300, 1000))
    for study, argument in ((axtwin.run, "1L2N"), (axtwin.sweep, "1L2N"), (axtwin.search, 0.1)):
        with pytest.raises(AxtwinError, match="1,000 of the 1,000 in sample are also in `data`"):
            study(lenet5, "sample", argument, compensate="sample")
