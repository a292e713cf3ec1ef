"""Selection of a layer's product mode, and the weight layout for that mode."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.emulator.products import CELLS_PER_STEP, PERMUTE_LANES, ProductMode
from axtwin.emulator.terms import compute_product_terms
from axtwin.emulator.vectors import HAS_BYTE_DOT, HAS_PERMUTE, LANES
from axtwin.multipliers import Multiplier
from axtwin.multipliers.multiplier import BYTE_VALUES
from axtwin.network import Convolution
from axtwin.network.products import ProductTables

# Relative cost per vector of channels, by vectors per tile: wider tiles reuse each load more often.
_TILE_COSTS = {1: 1.5, 2: 1.1, 4: 1.0} if LANES == 16 else {1: 1.5, 2: 1.0}
_CACHED_ROW_BYTES = 2**22  # above this, half-empty permutes are faster than rows


class PackedWeights(NamedTuple):
    mode: ProductMode
    vectors: int  # vectors of channels per tile
    masks: NDArray[np.int8]  # the activation bits of each plane
    offset: int  # added to each activation
    window_shape: tuple[int, ...]  # rows, runs per row, and contiguous cells per run
    weights: NDArray[np.int8]  # [group, tile, byte]
    table: NDArray[np.int8]
    bias: NDArray[np.int64]  # correction to add to each channel's sum
    # For weight faults: each term's mask, and each weight's index into `weights` viewed as `weight_dtype`.
    weight_masks: NDArray[np.int8]
    weight_indices: NDArray[np.uint32] | None  # [term, weight], with the output channel last

    @property
    def weight_dtype(self) -> type[np.int8 | np.int16]:
        return np.int16 if self.mode in (ProductMode.WORDS, ProductMode.DEPTHWISE) else np.int8


def is_depthwise(layer: Convolution) -> bool:
    return layer.groups > 1 and layer.weights.shape[3] == 1


def count_row_bytes(layer: Convolution) -> int:
    """Return the memory that `ProductMode.ROWS` needs for `layer`."""
    padded_channels = -(-len(layer.bias) // layer.groups // LANES) * LANES
    return 512 * int(layer.weights[0].size) * layer.groups * padded_channels


def pack_weights(
    layer: Convolution, zero_point: int, multiplier: Multiplier, max_row_bytes: int | None
) -> PackedWeights:
    """Select a mode and lay out the weights of `layer` for it.

    `max_row_bytes=None` is for weight faults: every weight is then stored separately, at `weight_indices`.
    """
    groups = 1 if is_depthwise(layer) else layer.groups
    is_mask = multiplier.rows is not None and not multiplier.suppress
    products = None if is_mask else ProductTables.for_layer(layer, zero_point, multiplier)
    mode, vectors = _select_mode(layer, len(layer.bias) // groups, products, max_row_bytes)

    def split_into_runs(values: NDArray[Any]) -> NDArray[Any]:
        """Reshape `values` to [channel, row, run, cell]."""
        if layer.groups == 1 and layer.window.dilation[1] == 1:
            values = values.reshape(*values.shape[:2], 1, -1, *values.shape[4:])
        return pad_to_multiple(values, 3, CELLS_PER_STEP.get(mode, 1))

    weights = split_into_runs(layer.weights)
    zero_points = np.zeros(len(weights), np.int64)
    if is_depthwise(layer) and layer.weight_zero_points is not None:
        zero_points += layer.weight_zero_points
    bias = zero_point * zero_points * weights[0].size

    def tile_channels(values: NDArray[Any]) -> NDArray[Any]:
        """Convert [channel, step, value] to [group, tile, step, channel, value]."""
        by_group = pad_to_multiple(values.reshape(groups, -1, *values.shape[1:]), 1, vectors * LANES)
        return by_group.reshape(groups, -1, vectors * LANES, *values.shape[1:]).swapaxes(2, 3)

    def tile_terms(terms: NDArray[Any], step_width: int) -> NDArray[Any]:
        """Tile [channel, row, run, cell, term], padding each step to `step_width` values."""
        cells = CELLS_PER_STEP.get(mode, 1)
        term_count = terms.shape[-1]
        steps = terms.reshape(len(terms), -1, cells, term_count).swapaxes(2, 3).reshape(len(terms), -1, cells)
        return tile_channels(pad_to_multiple(steps, 2, step_width))

    masks = weight_masks = np.full(1, -1, np.int8)
    offset = 0
    table = np.zeros(0, np.int8)
    step_width = 4
    indices = weights.view(np.uint8).reshape(len(weights), -1, 1)
    if products is None:
        assert multiplier.rows is not None
        masks, weight_masks = compute_product_terms(multiplier.rows)
        terms: NDArray[Any] = (weights[..., None] & weight_masks).astype(
            np.int8 if mode == ProductMode.BYTES else np.int16, copy=False
        )
        if zero_points.any():  # an extra term: the unmasked activation times the negated zero point
            masks = np.append(masks, np.int8(-1))
            terms = np.insert(terms, terms.shape[-1], -zero_points[:, None, None, None], axis=-1)
        if mode == ProductMode.BYTES:  # VNNI requires unsigned activations
            offset = 128
            bias -= offset * terms.reshape(len(terms), -1).sum(axis=1, dtype=np.int64)
        step_width //= terms.itemsize
        tiles = tile_terms(terms, step_width)
    elif mode in (ProductMode.GATHER, ProductMode.DEPTHWISE_GATHER):
        # A weight's upper word selects its table. A depthwise layer's tables include the zero point's term.
        keys = np.stack([products.indices, zero_points], axis=1)
        unique_keys, selectors = np.unique(keys, axis=0, return_inverse=True)
        tables = products.tables[unique_keys[:, 0]] - unique_keys[:, 1, None, None] * BYTE_VALUES[:, None]
        tiles = tile_channels(indices + (selectors.reshape(-1, 1, 1) << 16)).astype(np.int32)
        table = copy_aligned(tables.astype(np.int32))
    else:
        words, word_offsets = products.pack_words()
        tiles = tile_channels(indices)[..., 0]
        bias += word_offsets[indices].sum(axis=(1, 2), dtype=np.int64)
        if mode == ProductMode.ROWS:
            tiles = words.T.copy()[tiles].swapaxes(3, 4)
        else:
            tiles = tiles.reshape(*tiles.shape[:3], -1, 2, PERMUTE_LANES // 2).swapaxes(4, 5)
            table = copy_aligned(words.view(np.uint8).reshape(256, 256, 2).swapaxes(1, 2))
    weight_indices = None
    if max_row_bytes is None:
        size = layer.weights.size
        term_count = len(weight_masks)
        # Lay out IDs in the same way as the weights, with 0 for padding, and invert that mapping.
        ids = np.arange(1, term_count * size + 1, dtype=np.uint32).reshape(term_count, -1, len(weights)).T
        ids = split_into_runs(ids.reshape(*layer.weights.shape, term_count))
        tiled_ids = tile_terms(np.pad(ids, [(0, 0)] * 4 + [(0, len(masks) - term_count)]), step_width).ravel()
        index_by_id = np.empty(term_count * size + 1, np.uint32)
        index_by_id[tiled_ids] = np.arange(len(tiled_ids), dtype=np.uint32)
        weight_indices = index_by_id[1:].reshape(term_count, size)
    packed = copy_aligned(tiles).reshape(*tiles.shape[:2], -1)
    return PackedWeights(
        mode, vectors, masks, offset, weights.shape[1:], packed, table, bias, weight_masks, weight_indices
    )


def _select_mode(
    layer: Convolution, outputs: int, products: ProductTables | None, max_row_bytes: int | None
) -> tuple[ProductMode, int]:
    """Return the product mode and the number of vectors per tile."""
    min_vectors = -(-outputs // LANES)
    vectors = min(_TILE_COSTS, key=lambda count: -(-min_vectors // count) * count * _TILE_COSTS[count])
    if is_depthwise(layer):
        return ProductMode.DEPTHWISE if products is None else ProductMode.DEPTHWISE_GATHER, 1
    if products is None:
        return ProductMode.BYTES if HAS_BYTE_DOT else ProductMode.WORDS, vectors
    if max_row_bytes is None or not products.fits_words:
        return ProductMode.GATHER, 1
    row_bytes = count_row_bytes(layer)
    if HAS_PERMUTE and (outputs > PERMUTE_LANES // 2 or row_bytes > min(_CACHED_ROW_BYTES, max_row_bytes)):
        return ProductMode.PERMUTE, 8 if -outputs % (2 * PERMUTE_LANES) < PERMUTE_LANES else 4
    return (ProductMode.ROWS, min(min_vectors, 2)) if row_bytes <= max_row_bytes else (ProductMode.GATHER, 1)


def pad_to_multiple(values: NDArray[Any], axis: int, multiple: int) -> NDArray[Any]:
    padding = [(0, 0)] * values.ndim
    padding[axis] = (0, -values.shape[axis] % multiple)
    return np.pad(values, padding) if values.shape[axis] % multiple else values


def copy_aligned(values: NDArray[Any]) -> NDArray[np.int8]:
    """Return the bytes of `values`, aligned to a cache line so that no vector load crosses two lines."""
    memory = np.empty(values.nbytes + 64, np.int8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start + values.nbytes]
    copy.view(values.dtype).reshape(values.shape)[:] = values
    return copy
