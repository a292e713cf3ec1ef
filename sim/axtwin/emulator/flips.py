"""Random bit flips from Threefry, in loops that LLVM vectorises."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit
from numpy import uint32 as word
from numpy import uint64 as index
from numpy.typing import NDArray

from axtwin.emulator.kernel_cache import cached_njit
from axtwin.network.faults import KEY_PARITY, MASK_COUNTS, MASKS, ROTATIONS, Faults

_PAIRS_PER_BLOCK = 512  # a block of draws fits in the L1 cache
# Per threshold, the increment of the first mask index (high 16 bits) and of the mask count (low 16 bits).
_THRESHOLD_INCREMENTS = tuple((MASK_COUNTS[k] << 16) + MASK_COUNTS[k + 1] - MASK_COUNTS[k] for k in range(8))

FlipTables = tuple[NDArray[np.uint32], NDArray[np.uint32], NDArray[np.int8]]


@lru_cache(64)
def get_flip_tables(layer_name: str, faults: Faults) -> FlipTables:
    """Return the round keys, the thresholds, and the masks restricted to the bits of `faults`."""
    key_low, key_high = faults.derive_key(layer_name)
    keys = [key_low, key_high, key_low ^ key_high ^ KEY_PARITY]
    round_keys = [(keys[group % 3], (keys[(group + 1) % 3] + group) % 2**32) for group in range(4)]
    return np.array(round_keys, word), np.array(faults.thresholds, word), (MASKS & faults.mask).view(np.int8)


def flip_outputs(
    layer_name: str, faults: Faults, first_image: int, outputs: NDArray[np.int8]
) -> NDArray[np.int8]:
    """Return a copy of `outputs` with each image's bit flips applied."""
    result = np.empty(outputs.shape, np.int8)
    by_image = (values.reshape(len(values), -1) for values in (outputs, result))
    _flip_images(*get_flip_tables(layer_name, faults), first_image, *by_image)
    return result


@njit(inline="always")
def _apply_round(left: Any, right: Any, round_index: int) -> Any:
    left = word(left + right)
    rotation = ROTATIONS[round_index]
    return left, word(word(word(right << rotation) | word(right >> (32 - rotation))) ^ left)


@njit(inline="always")
def _apply_four_rounds(left: Any, right: Any, keys: Any, group: int) -> Any:
    left, right = _apply_round(word(left + keys[2 * group]), word(right + keys[2 * group + 1]), 4 * group)
    left, right = _apply_round(left, right, 4 * group + 1)
    left, right = _apply_round(left, right, 4 * group + 2)
    return _apply_round(left, right, 4 * group + 3)


@njit(inline="always")
def _compute_mask_index(draw: Any, thresholds: Any) -> Any:
    """Return an index into `MASKS`: the thresholds select a range, and the reversed low 16 bits an entry."""
    start_and_count = word(1)
    for k in range(8):
        increment = word(_THRESHOLD_INCREMENTS[k]) if draw < thresholds[k] else word(0)
        start_and_count = word(start_and_count + increment)
    fraction = word(word(word(draw & 0x5555) << 1) | word(word(draw >> 1) & 0x5555))
    fraction = word(word(word(fraction & 0x3333) << 2) | word(word(fraction >> 2) & 0x3333))
    fraction = word(word(word(fraction & 0x0F0F) << 4) | word(word(fraction >> 4) & 0x0F0F))
    fraction = word(word(word(fraction & 0x00FF) << 8) | word(fraction >> 8))
    return word(word(start_and_count >> 16) + word(word(fraction * word(start_and_count & 0xFFFF)) >> 16))


@cached_njit(nogil=True)
def _flip_image(
    round_keys: Any, threshold_array: Any, masks: Any, image: int, source: Any, target: Any
) -> None:
    # Tuples stay in registers, unlike arrays.
    k = round_keys.reshape(-1)
    t = threshold_array
    keys = (k[0], k[1], k[2], k[3], k[4], k[5], k[6], k[7])
    thresholds = (t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7])
    draws = np.empty(2 * _PAIRS_PER_BLOCK, word)
    for start in range(0, len(source), 2 * _PAIRS_PER_BLOCK):
        first = index(start)
        count = index(min(2 * _PAIRS_PER_BLOCK, len(source) - start))
        for pair in range(index((count + index(1)) >> index(1))):
            left, right = _apply_four_rounds(word(word(start >> 1) + word(pair)), word(image), keys, 0)
            left, right = _apply_four_rounds(left, right, keys, 1)
            left, right = _apply_four_rounds(left, right, keys, 2)
            left, right = _apply_round(word(left + keys[6]), word(right + keys[7]), 12)
            draws[index(2) * pair] = left
            draws[index(2) * pair + index(1)] = right
        for element in range(count):
            draws[element] = _compute_mask_index(draws[element], thresholds)
        for element in range(count):
            target[first + element] = source[first + element] ^ masks[draws[element]]


@cached_njit(nogil=True)
def _flip_images(
    round_keys: Any, threshold_array: Any, masks: Any, first_image: int, source: Any, target: Any
) -> None:
    for image in range(len(source)):
        _flip_image(round_keys, threshold_array, masks, first_image + image, source[image], target[image])


@cached_njit(nogil=True)
def flip_weights(
    round_keys: Any,
    threshold_array: Any,
    masks: Any,
    image: int,
    stored_weights: Any,  # [window element, output channel]
    term_masks: Any,
    packed_indices: Any,
    packed: Any,
    bias_by_weight: Any,  # each weight's contribution to its channel's bias, indexed by its byte
    base_bias: Any,
    bias_indices: Any,
    parameters: Any,
) -> None:
    """Write one image's faulty weights into `packed`, and the matching biases into `parameters`."""
    weights = np.empty(stored_weights.size, np.int8)
    _flip_image(round_keys, threshold_array, masks, image, stored_weights.reshape(-1), weights)
    for term in range(len(term_masks)):
        term_mask = term_masks[term]
        for element in range(index(len(weights))):
            packed[packed_indices[term, element]] = weights[element] & term_mask
    by_input = weights.view(np.uint8).reshape(stored_weights.shape)
    bias = base_bias.copy()
    for row in range(len(by_input)):
        for channel in range(index(len(bias))):
            bias[channel] += bias_by_weight[by_input[row, channel]]
    for channel in range(len(bias)):
        parameters[bias_indices[channel]] = bias[channel]
