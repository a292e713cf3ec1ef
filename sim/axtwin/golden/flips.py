"""The bits that faults flip. This is the section on faults in docs/arithmetic.md as code."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.network.faults import KEY_PARITY, MASK_COUNTS, MASK_STARTS, MASKS, ROTATIONS, Faults

Uint32Array = NDArray[np.uint32]


def compute_threefry(
    key: tuple[int, int], left: Uint32Array, right: Uint32Array
) -> tuple[Uint32Array, Uint32Array]:
    """Return Threefry-2x32 with 13 rounds of the counter (`left`, `right`)."""
    keys = [*key, key[0] ^ key[1] ^ KEY_PARITY]
    for round_index, rotation in enumerate(ROTATIONS):
        if round_index % 4 == 0:
            key_index = round_index // 4
            left = left + np.uint32(keys[key_index % 3])
            right = right + np.uint32((keys[(key_index + 1) % 3] + key_index) % 2**32)
        left = left + right
        right = (right << np.uint32(rotation) | right >> np.uint32(32 - rotation)) ^ left
    return left, right


def select_masks(draws: Uint32Array, thresholds: tuple[int, ...]) -> NDArray[np.uint8]:
    """Map each draw to a mask. Its value selects the flip count, and its reversed low 16 bits the mask."""
    flip_counts: Any = sum(draws < np.uint32(threshold) for threshold in thresholds)
    fraction = sum((draws >> np.uint32(bit) & np.uint32(1)) << np.uint32(15 - bit) for bit in range(16))
    return np.asarray(
        MASKS[np.take(MASK_STARTS, flip_counts) + (fraction * np.take(MASK_COUNTS, flip_counts) >> 16)]
    )


def draw_flip_masks(
    faults: Faults, layer_name: str, first_image: int, image_count: int, element_count: int
) -> NDArray[np.int8]:
    """Return masks as [image, element]. Two adjacent elements use the two words of one Threefry result."""
    image_indices = np.uint32(first_image) + np.arange(image_count, dtype=np.uint32)[:, None]
    pairs = compute_threefry(
        faults.derive_key(layer_name), np.arange((element_count + 1) // 2, dtype=np.uint32), image_indices
    )
    draws = np.stack(pairs, axis=-1).reshape(image_count, -1)[:, :element_count]
    return (select_masks(draws, faults.thresholds) & np.uint8(faults.mask)).view(np.int8)
