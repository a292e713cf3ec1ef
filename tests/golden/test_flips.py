"""The golden model's random generator and its choice of flipped bits."""

import numpy as np
import pytest

from axtwin import Faults, Plan
from axtwin.golden import run_lane
from axtwin.golden.flips import compute_threefry, draw_flip_masks, select_masks


@pytest.mark.parametrize(
    "vector",
    [
        "00000000 00000000 00000000 00000000 9d1c5ec6 8bd50731",
        "ffffffff ffffffff ffffffff ffffffff fd36d048 2d17272c",
        "243f6a88 85a308d3 13198a2e 03707344 ba3e4725 f27d669e",
    ],
)
def test_threefry_matches_random123_test_vectors(vector):
    """Each vector is a counter, a key and a result of Threefry-2x32 with 13 rounds."""
    words = [int(word, 16) for word in vector.split()]
    assert np.ravel(compute_threefry(words[2:4], *np.uint32(words[:2])[:, None])).tolist() == words[4:]


@pytest.mark.parametrize("rate", [1e-6, 1e-4, 1e-3])
def test_bit_and_pair_frequencies_are_exact_at_low_rates(rate):
    """Enumerate all the draws that flip any bit, or every ninth, instead of sampling."""
    thresholds = Faults(rate).thresholds
    stride = 1 if rate < 1e-3 else 9
    masks = select_masks(np.arange(0, thresholds[0], stride, dtype=np.uint32), thresholds)
    bits = np.unpackbits(masks[:, None], axis=1).astype(np.float32)
    pair_counts = (bits.T @ bits).astype(float) * stride
    assert np.diag(pair_counts) == pytest.approx(2**32 * rate, rel=1e-3)
    assert pair_counts[np.triu_indices(8, 1)] == pytest.approx(2**32 * rate**2, rel=0.02, abs=3)


def test_output_flips_are_applied_after_the_relu(lenet5, images):
    golden, shadow = (run_lane(images[:3], Plan(lenet5, plan))[1] for plan in ({}, {0: Faults(0.1)}))
    np.testing.assert_array_equal(
        (golden ^ shadow).reshape(3, -1), draw_flip_masks(Faults(0.1), "conv1", 0, 3, 4704)
    )
