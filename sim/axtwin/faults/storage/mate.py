"""The MATE codec, which stores its codes in the low bits of a float32's mantissa, and axtwin's MATE-plus."""

from __future__ import annotations

import itertools
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.faults.storage.codec import (
    Codec,
    Words,
    apply_linear_map,
    build_linear_map,
    pack_words,
    vote_majority,
)
from axtwin.spec.mate import (
    COPY_BITS,
    COPY_OFFSETS,
    FLAG_MASK,
    HAMMING_CODES,
    HAMMING_DATA_OFFSET,
    MAGNITUDE_LIMIT,
    PLUS_HAMMING_PREFIXES,
    PLUS_INVERSION_MASK,
    TRIPLED_EXPONENT_PREFIX,
    DecodeStatus,
)

_SIGN_MASK = 0x80000000
_MAGNITUDE_MASK = 0x7FFFFFFF
_DATA_MASK = 2**32 - 2**HAMMING_DATA_OFFSET
_POPCOUNT = np.array([byte.bit_count() for byte in range(256)])
_CODE_BITS = [(*code.data_bits, *code.check_bits) for code in HAMMING_CODES]  # positions in a stored word
_DEINTERLEAVE_MAP = build_linear_map([1 << [*itertools.chain(*_CODE_BITS)].index(bit) for bit in range(32)])
_NIBBLES = np.arange(16)
_CODEWORDS = _NIBBLES | (_NIBBLES ^ 15 * (_POPCOUNT[_NIBBLES] & 1)) << 4
_DISTANCES = _POPCOUNT[np.arange(256)[:, None] ^ _CODEWORDS]  # [byte, data nibble]
_ERROR_COUNTS = _DISTANCES.min(axis=1)  # for each byte
# A MATE-plus candidate's key sorts by distance, magnitude and sign. Its low bits count double-error codes.
_KEY_DISTANCE_OFFSET = 40
_KEY_VALUE_OFFSET = 4


def _scatter_bits(values: NDArray[Any], positions: tuple[int, ...]) -> Words:
    return np.asarray(sum((values >> bit & 1) << target for bit, target in enumerate(positions)), np.uint32)


def _extract_codes(words: Words) -> list[Words]:
    """Return the byte of each Hamming code."""
    deinterleaved = apply_linear_map(_DEINTERLEAVE_MAP, words)
    return [deinterleaved >> 8 * code & 255 for code in range(len(HAMMING_CODES))]


def _encode_tripled(floats: Words) -> Words:
    copy = floats >> 31 << 9 | floats >> 19 & 511
    return np.asarray(copy * np.uint32(sum(1 << offset for offset in COPY_OFFSETS)))


def _encode_hamming(floats: Words) -> Words:
    words: Words = floats & _DATA_MASK | FLAG_MASK
    for byte, positions in zip(_extract_codes(words), _CODE_BITS, strict=True):
        words |= _scatter_bits(_CODEWORDS[byte], positions)
    return words


def _expand_copy(copy: Words) -> Words:
    """Return the float32 bits that one copy of a tripled word represents."""
    return np.asarray(copy >> 9 << 31 | TRIPLED_EXPONENT_PREFIX << 28 | (copy & 511) << 19)


def _decode_tripled(words: Words) -> Words:
    return _expand_copy(vote_majority(*(words >> offset & 2**COPY_BITS - 1 for offset in COPY_OFFSETS)))


def _has_tripled_exponent(floats: Words) -> NDArray[np.bool_]:
    return np.asarray(floats >> 28 & 7 == TRIPLED_EXPONENT_PREFIX)


def _build_keys(distances: NDArray[Any], floats: Words) -> NDArray[np.int64]:
    value = (floats << 1 | floats >> 31).astype(np.int64)
    return np.asarray(distances.astype(np.int64) << _KEY_DISTANCE_OFFSET | value << _KEY_VALUE_OFFSET)


class Mate(Codec):
    """Three copies of a value whose exponent starts with 011, and four Hamming codes for any other."""

    name = "mate"
    needs_floats = True
    _inversion_mask = 0

    @cached_property
    def _encoding_table(self) -> Words:
        """The stored word, indexed by a float's bits from `HAMMING_DATA_OFFSET` upwards."""
        floats = np.arange(2 ** (32 - HAMMING_DATA_OFFSET), dtype=np.uint32) << HAMMING_DATA_OFFSET
        hamming = _encode_hamming(floats) ^ self._inversion_mask
        return np.where(_has_tripled_exponent(floats), _encode_tripled(floats), hamming)

    @cached_property
    def _exposure_table(self) -> NDArray[np.int64]:
        """For each word of `_encoding_table`, the number of single-bit errors that change its value."""
        masks = (0, *(1 << bit for bit in range(32)))
        fault_free, *corrupted = (self._decode(self._encoding_table ^ mask)[0] for mask in masks)
        return np.asarray(np.sum(np.array(corrupted) != fault_free, axis=0))

    def count_exposure(self, values: NDArray[Any]) -> Counter[int]:
        exposures = self._exposure_table.take(self._round_floats(pack_words(values)) >> HAMMING_DATA_OFFSET)
        return Counter(dict(enumerate(np.bincount(exposures).tolist())))

    def _round_floats(self, floats: Words) -> Words:
        return floats

    def _encode(self, words: Words) -> Any:
        return self._encoding_table.take(self._round_floats(words) >> HAMMING_DATA_OFFSET)

    def _decode(self, *lanes: Words) -> tuple[Any, Any]:
        (words,) = lanes
        floats = np.where(words & FLAG_MASK, words & _DATA_MASK, _expand_copy(words >> COPY_OFFSETS[0]))
        verdicts = np.zeros(len(words), np.uint8)
        # Errors are rare, so only the words that do not re-encode to themselves take the slow path.
        if len(corrupted := np.flatnonzero(self._encode(floats) != words)):
            floats[corrupted], verdicts[corrupted] = self._correct_words(words[corrupted])
        return self._limit_magnitudes(floats), verdicts

    @cached_property
    def _correction_tables(self) -> list[Words]:
        """For each code and byte, the corrected data bits in position. Double errors are left as read."""
        data = np.where(_ERROR_COUNTS < 2, _DISTANCES.argmin(axis=1), np.arange(256) & 15)
        return [_scatter_bits(data, code.data_bits) for code in HAMMING_CODES]

    def _correct_words(self, words: Words) -> tuple[Any, Any]:
        codes = _extract_codes(words)
        corrected = sum(table.take(byte) for table, byte in zip(self._correction_tables, codes, strict=True))
        error_counts = [_ERROR_COUNTS.take(byte) for byte in codes]
        is_hamming = self._is_hamming(words & FLAG_MASK, corrected, error_counts)
        return (
            np.where(is_hamming, corrected & _DATA_MASK, _decode_tripled(words)),
            np.where(is_hamming, np.max(error_counts, axis=0), DecodeStatus.CORRECTED),
        )

    def _is_hamming(self, flags: Words, corrected: Any, errors: list[Any]) -> Any:
        """Return the Hamming words. With one flag set, the other flag's code must correct that bit."""
        return (flags != 0) & ((flags | corrected) & FLAG_MASK == FLAG_MASK)

    def _limit_magnitudes(self, floats: Words) -> Words:
        floats[floats & _MAGNITUDE_MASK > MAGNITUDE_LIMIT] &= 0xBFFFFFFF
        return floats


class MatePlus(Mate):
    """MATE with rounding and nearest-codeword decoding, which corrects every single error."""

    name = "mate-plus"
    _inversion_mask = PLUS_INVERSION_MASK

    def _round_floats(self, floats: Words) -> Words:
        """Round to the nearest representable value, with ties to even."""
        magnitudes = floats & _MAGNITUDE_MASK
        shift = _has_tripled_exponent(floats) + np.uint32(HAMMING_DATA_OFFSET)
        magnitudes += (np.uint32(1) << shift - 1) - 1 + (magnitudes >> shift & 1)
        rounded = np.minimum(magnitudes >> shift << shift, (max(PLUS_HAMMING_PREFIXES) + 1 << 28) - 1)
        return np.asarray(floats & _SIGN_MASK | rounded)

    @cached_property
    def _nearest_keys(self) -> NDArray[np.int64]:
        """The best key as [exponent prefix, code, byte]. A word's key is the sum of its codes' keys."""
        tables = np.empty((len(PLUS_HAMMING_PREFIXES), len(HAMMING_CODES), 256), np.int64)
        for row, prefix in enumerate(PLUS_HAMMING_PREFIXES):
            for column, code in enumerate(HAMMING_CODES):
                data = _scatter_bits(_NIBBLES, code.data_bits)
                code_mask = sum(1 << bit for bit in code.data_bits)
                is_valid = data & (7 << 28 | FLAG_MASK) == (prefix << 28 | FLAG_MASK) & code_mask
                keys = _build_keys(_DISTANCES, data & _DATA_MASK) + (_DISTANCES > 1)
                tables[row, column] = keys[:, is_valid].min(axis=1)
        return tables

    def _correct_words(self, words: Words) -> tuple[Any, Any]:
        codes = _extract_codes(words ^ PLUS_INVERSION_MASK)
        hamming_key = np.min([sum(map(np.take, tables, codes)) for tables in self._nearest_keys], axis=0)
        voted = _decode_tripled(words)
        distances = _POPCOUNT[(_encode_tripled(voted) ^ words).view(np.uint8)].reshape(-1, 4).sum(axis=1)
        tripled_key = _build_keys(distances, voted)
        best_key = np.minimum(hamming_key, tripled_key)
        is_tied = hamming_key >> _KEY_DISTANCE_OFFSET == distances
        is_ambiguous = is_tied | (best_key % 2**_KEY_VALUE_OFFSET > 0)
        value = (best_key >> _KEY_VALUE_OFFSET).astype(np.uint32)
        verdicts = np.where(is_ambiguous, DecodeStatus.UNCORRECTABLE, DecodeStatus.CORRECTED)
        return value >> 1 | value << 31, verdicts

    def _limit_magnitudes(self, floats: Words) -> Words:
        return floats
