"""The codec interface between values and memory words, and the TMR, SECDED and ST-DRC codecs."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.spec.mate import DecodeStatus

Words = NDArray[Any]  # uint32

_CHUNK_SIZE = 2**15  # elements, so that NumPy's intermediate arrays stay in cache


class DecodeResult(NamedTuple):
    """The result of ``Codec.decode``.

    Attributes
    ----------
    values : numpy.ndarray
        The decoded values, as a flat array.
    verdicts : numpy.ndarray
        The status of each word: 0 for clean, 1 for corrected and 2 for uncorrectable.
    """

    values: NDArray[Any]
    verdicts: NDArray[np.uint8]


def pack_words(values: NDArray[Any]) -> Words:
    """View `values` as 32-bit words. Four int8 values share a word, and the last word is zero-padded."""
    octets = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    return (np.pad(octets, (0, -len(octets) % 4)) if len(octets) % 4 else octets).view(np.uint32)


@dataclass(frozen=True)
class Codec:
    """The encoding of 32-bit words in a memory. This base class stores them without protection.

    Attributes
    ----------
    name : str
        The protection's key in ``PROTECTIONS``.
    bits : int
        The number of bits stored for each word.
    needs_floats : bool
        Whether the codec accepts only float32 values.
    """

    name: ClassVar[str] = "none"
    bits: ClassVar[int] = 32
    _exposed: ClassVar[int] = 32  # stored bits in which a single error changes the decoded word
    needs_floats: ClassVar[bool] = False

    def encode(self, values: NDArray[Any]) -> Words:
        """Encode values as stored words.

        Parameters
        ----------
        values : numpy.ndarray
            Of any shape: float32, or also int32, uint32 or int8 unless ``needs_floats`` is set.

        Returns
        -------
        numpy.ndarray
            uint32, of shape ``[word, lane]``. Stored bit ``b`` is bit ``b % 32`` of lane ``b // 32``.

        Raises
        ------
        AxtwinError
            If the codec does not accept the dtype of ``values``.
        """
        dtypes = ("float32",) if self.needs_floats else ("float32", "int32", "uint32", "int8")
        if values.dtype.name not in dtypes:
            raise AxtwinError(f"values must be {' or '.join(dtypes)} for {self.name}, got {values.dtype}")
        words = pack_words(values)
        stored = np.empty((len(words), -(-self.bits // 32)), np.uint32)
        for chunk in iter_chunks(len(words)):
            stored[chunk].T[:] = self._encode(words[chunk])
        return stored

    def decode(self, stored: Words, dtype: Any = np.float32) -> DecodeResult:
        """Decode stored words, correcting the errors that the code can correct.

        Parameters
        ----------
        stored : numpy.ndarray
            uint32, of shape ``[word, lane]``, as ``encode`` returns it.
        dtype : numpy.dtype, default float32
            The type of the values that were encoded.

        Returns
        -------
        DecodeResult
            The flat values, including any padding of the last word, and the status of each word.

        Raises
        ------
        AxtwinError
            If ``stored`` has another dtype or shape.
        """
        lane_count = -(-self.bits // 32)
        if stored.dtype != np.uint32 or stored.shape[1:] != (lane_count,):
            raise AxtwinError(
                f"stored must be uint32 of shape (words, {lane_count}) for {self.name}, "
                f"got {stored.dtype} of shape {stored.shape}"
            )
        words = np.empty(len(stored), np.uint32)
        verdicts = np.empty(len(stored), np.uint8)
        for chunk in iter_chunks(len(stored)):
            words[chunk], verdicts[chunk] = self._decode(*stored[chunk].T)
        return DecodeResult(words.view(dtype), verdicts)

    def count_exposure(self, values: NDArray[Any]) -> Counter[int]:
        """Count the words that hold ``values`` by how many single-bit errors would change them.

        Parameters
        ----------
        values : numpy.ndarray
            As for ``encode``.

        Returns
        -------
        collections.Counter
            The number of words for each number of uncorrected single-bit errors.
        """
        return Counter({self._exposed: -(-values.nbytes // 4)})

    def _encode(self, words: Words) -> Any:
        return words

    def _decode(self, *lanes: Words) -> tuple[Any, Any]:
        return lanes[0], DecodeStatus.CLEAN


def iter_chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK_SIZE) for start in range(0, count, _CHUNK_SIZE))


def vote_majority(first: Words, second: Words, third: Words) -> Words:
    return np.asarray(first & second | third & (first | second))


def build_linear_map(columns: list[int]) -> NDArray[np.uint32]:
    """Tabulate, for each 16-bit half of a word, the map over GF(2) that takes bit `i` to `columns[i]`."""
    tables = np.zeros((2, 2**16), np.uint32)
    for bit, column in enumerate(columns):
        size = 1 << bit % 16
        tables[bit // 16, size : 2 * size] = tables[bit // 16, :size] ^ np.uint32(column)
    return tables


def apply_linear_map(tables: NDArray[np.uint32], words: Words) -> Words:
    return np.asarray(tables[0].take(words & 0xFFFF) ^ tables[1].take(words >> 16))


@dataclass(frozen=True)
class TruncatedMantissa(Codec):
    """No protection, with the low ``removed_bits`` of each mantissa cleared."""

    needs_floats = True
    removed_bits: int

    def _encode(self, words: Words) -> Any:
        return words >> self.removed_bits << self.removed_bits


class Tmr(Codec):
    """Triple modular redundancy: three copies and a bitwise majority vote."""

    name = "tmr"
    bits = 96
    _exposed = 0

    def _decode(self, *lanes: Words) -> tuple[Any, Any]:
        return vote_majority(*lanes), (lanes[0] != lanes[1]) | (lanes[0] != lanes[2])


class Secded(Codec):
    """Hsiao's (39,32) code. Each data bit is in three of seven checks, so double errors are detected."""

    name = "secded"
    bits = 39
    _exposed = 0

    @cached_property
    def _tables(self) -> tuple[Words, Words, NDArray[np.uint8]]:
        """The linear map from a word to its check bits, and each syndrome's correction mask and status."""
        columns = [sum(1 << check for check in checks) for checks in itertools.combinations(range(7), 3)][:32]
        corrections = np.zeros(128, np.uint32)
        corrections[columns] = [1 << bit for bit in range(32)]
        verdicts = np.full(128, DecodeStatus.UNCORRECTABLE, np.uint8)
        verdicts[[*columns, *(1 << check for check in range(7))]] = DecodeStatus.CORRECTED
        verdicts[0] = DecodeStatus.CLEAN
        return build_linear_map(columns), corrections, verdicts

    def _encode(self, words: Words) -> Any:
        return words, apply_linear_map(self._tables[0], words)

    def _decode(self, *lanes: Words) -> tuple[Any, Any]:
        check_map, corrections, verdicts = self._tables
        syndromes = apply_linear_map(check_map, lanes[0]) ^ lanes[1] & 127
        return lanes[0] ^ corrections.take(syndromes), verdicts.take(syndromes)


class StDrc(Codec):
    """ST-DRC as the MATE paper describes it: every exponent starts with the bits 011.

    That paper assumes a network trained for this range. Here, values outside it are clamped to it.
    """

    name = "st-drc"
    needs_floats = True
    _exposed = 29

    def _encode(self, words: Words) -> Any:
        return words & 0x80000000 | np.clip(words & 0x7FFFFFFF, 0x30000000, 0x3FFFFFFF)

    def _decode(self, *lanes: Words) -> tuple[Any, Any]:
        words = lanes[0] & 0x8FFFFFFF | 0x30000000
        return words, words != lanes[0]
