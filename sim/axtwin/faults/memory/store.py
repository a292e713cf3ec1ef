"""A network's parameters in a memory with random bit flips."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.faults.engine.trials import FaultSample
from axtwin.faults.graph.steps import FaultGraph, GraphStep
from axtwin.faults.models import random_errors
from axtwin.faults.storage.codec import Codec, Words, pack_words
from axtwin.spec.mate import DecodeStatus

_MAX_CHUNK_ERRORS = 2**20


class MemorySetting(NamedTuple):
    """One setting of a memory study.

    Attributes
    ----------
    protection : str
        A key of ``PROTECTIONS``.
    ber : float
        The bit error rate: the probability that each stored bit flips.
    removed_bits : int
        The number of low mantissa bits that are cleared.
    """

    protection: str
    ber: float
    removed_bits: int = 0


@dataclass(frozen=True)
class MemoryStore:
    codec: Codec
    tensors: tuple[int, ...]  # indices into the network's parameters

    def load_graph(self, graph: FaultGraph) -> LoadedMemory:
        return LoadedMemory(self, graph)

    def count_exposure(self, graph: FaultGraph) -> Counter[int]:
        tensors = (graph.parameters[index].values for index in self.tensors)
        return sum(map(self.codec.count_exposure, tensors), Counter())


def compute_unchanged_probability(exposure: Counter[int], bits: int, ber: float) -> float:
    """Return a lower bound: the probability that no word has several errors or an uncorrected single one."""
    single, *patterns = (ber**count * (1 - ber) ** (bits - count) for count in range(1, bits + 1))
    multiple = sum(math.comb(bits, count) * probability for count, probability in enumerate(patterns, 2))
    failures = [(min(multiple + exposed * single, 1 - 2**-53), count) for exposed, count in exposure.items()]
    return math.exp(sum(word_count * math.log1p(-probability) for probability, word_count in failures))


class LoadedMemory:
    counter_names = ("bit_errors", "corrected_words", "uncorrectable_words", "wrong_words")

    def __init__(self, store: MemoryStore, graph: FaultGraph):
        self._codec = store.codec
        self._tensors = store.tensors
        self._graph = graph
        written = [graph.parameters[index].values for index in store.tensors]
        encoded = list(map(self._codec.encode, written))
        self._word_counts = list(map(len, encoded))
        self._stored = np.concatenate(encoded)
        self._decoded = [self._codec.decode(words, np.uint32).values for words in encoded]
        self.fault_free_steps = dict(
            self._create_step(index, words)
            for index, words in enumerate(self._decoded)
            if (words != pack_words(written[index])).any()
        )

    def _create_step(self, index: int, words: Words) -> tuple[int, GraphStep]:
        """Return the step index of the store's tensor at `index`, and a replacement that holds `words`."""
        values = self._graph.parameters[self._tensors[index]].values
        step = self._graph.parameter_steps[self._tensors[index]]
        return step, self._graph.create_constant_like(step, words.view(values.dtype)[: values.size])

    def iter_bit_errors(self, ber: float, seed: int, trial: int) -> Iterator[NDArray[np.int64]]:
        """Yield the addresses of the flipped bits, in chunks that end on word boundaries."""
        rng = random_errors.create_generator(seed, trial, ber)
        bits = self._codec.bits
        total = len(self._stored) * bits
        size = total if ber * total <= _MAX_CHUNK_ERRORS else int(_MAX_CHUNK_ERRORS / ber / bits) * bits
        for start in range(0, total, size):
            yield start + random_errors.sample_error_indices(rng, min(size, total - start), ber)

    def sample_faults(self, setting: MemorySetting, seed: int, trial: int) -> FaultSample:
        faulty: dict[int, Words] = {}
        counts = np.zeros(len(self.counter_names), np.int64)
        for errors in filter(len, self.iter_bit_errors(setting.ber, seed, trial)):
            addresses, decoded, verdicts = self._decode_with_errors(errors)
            is_wrong = decoded != self._codec.decode(self._stored[addresses], np.uint32).values
            _, corrected, uncorrectable = np.bincount(verdicts, minlength=len(DecodeStatus)).tolist()
            counts += (len(errors), corrected, uncorrectable, is_wrong.sum())
            groups = random_errors.split_by_tensor(addresses[is_wrong], self._word_counts, decoded[is_wrong])
            for index, offsets, words in groups:
                if index not in faulty:
                    faulty[index] = self._decoded[index].copy()
                faulty[index][offsets] = words
        steps = dict(self._create_step(index, words) for index, words in faulty.items())
        return FaultSample(steps, dict(zip(self.counter_names, counts.tolist(), strict=True)))

    def _decode_with_errors(self, errors: NDArray[np.int64]) -> tuple[Any, Any, Any]:
        """Return the addresses of the words that contain `errors`, their decoded values, and their status."""
        words, bits = np.divmod(errors, self._codec.bits)
        addresses, rows = random_errors.deduplicate_sorted(words)
        stored = self._stored[addresses]
        masks = np.uint32(1) << (bits % 32).astype(np.uint32)
        np.bitwise_xor.at(stored.reshape(-1), rows * stored.shape[1] + bits // 32, masks)
        return addresses, *self._codec.decode(stored, np.uint32)
