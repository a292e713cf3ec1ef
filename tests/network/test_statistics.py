"""Per-neuron error statistics as tables."""

import numpy as np
import pytest

from axtwin import AxtwinError, Batch, NetworkErrors, Plan
from axtwin.golden import GoldenBackend


def test_to_pandas_has_one_row_per_neuron(lenet5, images):
    errors = NetworkErrors(Plan.uniform(lenet5, "mul8s_1L2N"))
    list(GoldenBackend(lenet5).run([Batch(images[:3], errors.plan, errors)]))
    frame = errors.to_pandas()
    assert frame.index.tolist() == list(range(lenet5.neurons))
    for layer in errors:
        rows = frame[frame["layer"] == layer.name]
        indices = tuple(rows[axis].to_numpy() for axis in ("row", "column", "channel"))
        assert np.ravel_multi_index(indices, layer.total.shape).tolist() == list(range(layer.total.size))
        for column, expected in {
            "normalized_error": layer.normalized,
            "mean_error": layer.mean,
            "largest_error": layer.largest,
            "wrong_images": layer.wrong,
            "flipped_bits": layer.flipped,
        }.items():
            np.testing.assert_array_equal(rows[column], expected[indices], column)


def test_to_pandas_requires_accumulated_images(lenet5):
    with pytest.raises(AxtwinError, match="no images have been accumulated"):
        NetworkErrors(Plan(lenet5)).to_pandas()
