"""The encoder, checker and decoder of MATE and MATE-plus, for a memory controller."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from amaranth.hdl import Cat, Const, EnableInserter, Module, Mux, Signal, Value
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from axtwin.gateware.primitives import Component, add_delay_line, create_wire, has_handshake, look_up_byte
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
    HammingCode,
)

_TOP_BIT_COUNT = 32 - HAMMING_DATA_OFFSET
# `top_bits` is a Hamming word's top 14 bits, or one copy of a tripled word.
CheckerResult = data.StructLayout({"top_bits": _TOP_BIT_COUNT, "is_hamming": 1, "verdict": 2})


class _Pipeline(Component):
    """A pipeline of `delay` stages from `input` to `output`, which all stall together."""

    delay: int
    _payloads: ClassVar[tuple[Any, Any]]
    _ports: ClassVar[dict[str, Any]] = {}

    def __init__(self, plus: bool = False):
        self._plus = plus
        input_stream, output_stream = map(stream.Signature, self._payloads)
        super().__init__(input=In(input_stream), output=Out(output_stream), **self._ports)

    def _add_stages(self, m: Module, payload: Any) -> Value:
        """Return the result for `payload`, `delay - 1` cycles later."""
        raise NotImplementedError

    def elaborate(self, platform: object) -> Module:
        m = Module()
        stages = Module()
        result = add_delay_line(stages, self._add_stages(stages, self.input.payload))
        valid = add_delay_line(stages, self.input.valid, self.delay, reset=True)
        stages.d.comb += [self.output.payload.eq(result), self.output.valid.eq(valid)]
        m.d.comb += self.input.ready.eq(~self.output.valid | self.output.ready)
        m.submodules.stages = EnableInserter(self.input.ready)(stages)
        return m


class MateEncoder(_Pipeline):
    """Encodes a float32 as a protected word.

    Parameters
    ----------
    plus : bool
        Implement MATE-plus instead of MATE.

    Attributes
    ----------
    input : In(stream(32))
        The float32. One word in each cycle. ``ready`` depends combinationally on ``output.ready``.
    output : Out(stream(32))
        The word to store, ``delay`` cycles later: 1, or 2 with ``plus``.
    """

    _payloads = (32, 32)

    def __init__(self, plus: bool = False):
        self.delay = 1 + plus
        super().__init__(plus)

    def _add_stages(self, m: Module, payload: Any) -> Value:
        top_bits = (
            add_delay_line(m, _round_to_even(m, payload)) if self._plus else payload[HAMMING_DATA_OFFSET:]
        )
        value = Cat(Const(FLAG_MASK, HAMMING_DATA_OFFSET), top_bits)
        bits = list(value)
        for code in HAMMING_CODES:
            for position, check in zip(code.check_bits, _compute_check_bits(value, code), strict=True):
                bits[position] = check
        hamming = Cat(bits) ^ (PLUS_INVERSION_MASK * self._plus)
        tripled = _triplicate(Cat(value[19:28], value[31]))
        return Mux(value[28:31] == TRIPLED_EXPONENT_PREFIX, tripled, hamming)


class MateChecker(_Pipeline):
    """Corrects a stored word, and counts the verdicts.

    Parameters
    ----------
    plus : bool
        Implement MATE-plus instead of MATE.

    Attributes
    ----------
    input : In(stream(32))
        The stored word. One word in each cycle. ``ready`` depends combinationally on ``output.ready``.
    output : Out(stream(CheckerResult))
        The corrected bits and the ``Verdict``, ``delay`` cycles later: 2, or 4 with ``plus``.
    clear : In(1)
        Zeroes the counters. A word that is output in the same cycle is not counted.
    corrected, uncorrectable : Out(32)
        Saturating counts of each verdict, updated a cycle after a transfer on ``output``.
    """

    _payloads = (32, CheckerResult)
    _ports: ClassVar = {"clear": In(1), "corrected": Out(32), "uncorrectable": Out(32)}

    def __init__(self, plus: bool = False):
        self.delay = 4 if plus else 2
        super().__init__(plus)

    def elaborate(self, platform: object) -> Module:
        m = super().elaborate(platform)
        for counter, verdict in (
            (self.corrected, DecodeStatus.CORRECTED),
            (self.uncorrectable, DecodeStatus.UNCORRECTABLE),
        ):
            has_verdict = self.output.payload.verdict == verdict
            incremented = create_wire(m, counter + 1)
            with m.If(self.clear):
                m.d.sync += counter.eq(0)
            with m.Elif(has_handshake(self.output) & has_verdict & ~incremented[-1]):
                m.d.sync += counter.eq(incremented)
        return m

    def _add_stages(self, m: Module, payload: Any) -> Value:
        return _check_by_distance(m, payload) if self._plus else _check_by_flags(m, payload)


class MateDecoder(_Pipeline):
    """Converts the checker's result to a float32.

    Parameters
    ----------
    plus : bool
        Implement MATE-plus instead of MATE.

    Attributes
    ----------
    input : In(stream(CheckerResult))
        One word in each cycle. ``ready`` depends combinationally on ``output.ready``.
    output : Out(stream(32))
        The float32, 1 cycle later.
    """

    delay = 1
    _payloads = (CheckerResult, 32)

    def _add_stages(self, m: Module, payload: Any) -> Value:
        top_bits = create_wire(m, Mux(payload.is_hamming, payload.top_bits, _expand_copy(payload.top_bits)))
        exceeds_limit = 0 if self._plus else top_bits[:-1] > MAGNITUDE_LIMIT >> HAMMING_DATA_OFFSET
        exponent_msb = top_bits[-2] & ~Value.cast(exceeds_limit)
        return Cat(Const(0, HAMMING_DATA_OFFSET), top_bits[:-2], exponent_msb, top_bits[-1])


def _compute_check_bits(word: Value, code: HammingCode) -> list[Value]:
    bits = [word[position] for position in code.data_bits]
    return [Cat(*bits[:index], *bits[index + 1 :]).xor() for index in range(len(bits))]


def _triplicate(copy: Value) -> Value:
    return Cat(Const(0, COPY_OFFSETS[-1]), copy.replicate(len(COPY_OFFSETS)))


def _expand_copy(copy: Value) -> Value:
    return Cat(Const(0, 1), copy[: COPY_BITS - 1], Const(TRIPLED_EXPONENT_PREFIX, 3), copy[COPY_BITS - 1])


def _round_to_even(m: Module, value: Value) -> Value:
    """Return the top 14 bits, rounded to nearest even. A tripled value keeps one bit fewer."""
    is_tripled = create_wire(m, value[28:31] == TRIPLED_EXPONENT_PREFIX)
    sticky = create_wire(m, value[:17].any())
    rounds_up = Mux(
        is_tripled, value[18] & (value[19] | value[17] | sticky), value[17] & (value[18] | sticky)
    )
    # A carry passes through the bit that is dropped.
    total = create_wire(m, Cat(value[18] | is_tripled, value[19:31]) + rounds_up)
    max_magnitude = (max(PLUS_HAMMING_PREFIXES) + 1 << 28 - HAMMING_DATA_OFFSET) - 1
    return Cat(Mux(total > max_magnitude, max_magnitude, total)[: _TOP_BIT_COUNT - 1], value[31])


def _vote_copies(m: Module, word: Value) -> tuple[Value, Value]:
    """Return the majority of the three copies, and the mask of the bits in which they differ."""
    first, second, third = (word[index : index + COPY_BITS] for index in COPY_OFFSETS)
    differs = create_wire(m, first ^ second)
    return differs & third | ~differs & first, differs | first ^ third


def _pack_nibbles(nibbles: Sequence[Value]) -> Value:
    """Return the codes' data bits as a word's top 14 bits."""
    bits = {
        position: bit
        for code, nibble in zip(HAMMING_CODES, nibbles, strict=True)
        for position, bit in zip(code.data_bits, nibble, strict=True)
    }
    return Cat(bits[position] for position in range(HAMMING_DATA_OFFSET, 32))


def _check_by_flags(m: Module, word: Value) -> Value:
    syndromes = [
        add_delay_line(m, Cat(_compute_check_bits(word, code)) ^ Cat(word[bit] for bit in code.check_bits))
        for code in HAMMING_CODES
    ]
    voted, mismatches = (add_delay_line(m, vote, name="vote") for vote in _vote_copies(m, word))
    word = add_delay_line(m, word)
    # An error in a data bit sets the three syndrome bits other than the one with its index.
    nibbles = [
        create_wire(m, Cat(word[bit] ^ (syndrome == 15 - 2**i) for i, bit in enumerate(code.data_bits)))
        for code, syndrome in zip(HAMMING_CODES, syndromes, strict=True)
    ]
    is_hamming = create_wire(m, word[:2].any() & (word[0] | nibbles[0][0]) & (word[1] | nibbles[1][0]))
    has_double_error = Cat(syndrome.any() & ~syndrome.xor() for syndrome in syndromes).any()
    verdict = Mux(
        is_hamming,
        Mux(has_double_error, DecodeStatus.UNCORRECTABLE, Cat(syndromes).any()),
        Cat(mismatches, word[:2]).any(),
    )
    return Cat(Mux(is_hamming, _pack_nibbles(nibbles), voted), is_hamming, verdict[:2])


_NibbleMatch = data.StructLayout({"nibble": 4, "distance": 3})
# As an unsigned number, it orders candidates by distance, then magnitude, then sign.
_Candidate = data.StructLayout(
    {"has_double_error": 1, "is_hamming": 1, "sign": 1, "magnitude": _TOP_BIT_COUNT - 1, "distance": 5}
)


def _find_nearest_nibble(m: Module, word: Value, code: HammingCode, top: int | None) -> Any:
    """Look up the nearest codeword whose flag is set and whose highest data bit is `top`, a cycle later."""
    codewords = [
        nibble | sum((nibble & ~(1 << index)).bit_count() % 2 << 4 + index for index in range(4))
        for nibble in range(16)
        if top in (None, nibble >> 3) and (code.data_bits[0] >= HAMMING_DATA_OFFSET or nibble & 1)
    ]
    # The sign is the top bit of its code, and has the lowest priority in a tie.
    nearest = [
        min(((codeword ^ byte).bit_count(), codeword & 7, codeword & 15) for codeword in codewords)
        for byte in range(256)
    ]
    table = bytes(distance << 4 | nibble for distance, _, nibble in nearest)
    byte = create_wire(m, Cat(word[index] for index in (*code.data_bits, *code.check_bits)))
    return add_delay_line(m, _NibbleMatch(look_up_byte(table, byte)[: _NibbleMatch.size]), name="match")


def _check_by_distance(m: Module, word: Value) -> Value:
    hamming_word = create_wire(m, word ^ PLUS_INVERSION_MASK)
    tables = [
        [
            _find_nearest_nibble(m, hamming_word, code, top)
            for top in ((None,) if 31 in code.data_bits else (0, 1))
        ]
        for code in HAMMING_CODES
    ]

    def add_candidate(bits: Value, distance: Value, is_hamming: int, has_double_error: Any) -> Any:
        register = Signal(_Candidate, reset_less=True)
        m.d.sync += register.eq(Cat(has_double_error, Const(is_hamming, 1), bits[-1], bits[:-1], distance))
        return register

    def select_nearer(first: Any, second: Any) -> Any:
        return _Candidate(create_wire(m, Mux(first.as_value() < second.as_value(), first, second), "nearer"))

    hamming = []
    for start in PLUS_HAMMING_PREFIXES:
        matches = [table[start >> index & 1] for index, table in enumerate(tables)]
        distance = sum(match.distance for match in matches)
        has_double_error = Cat(match.distance > 1 for match in matches).any()
        bits = _pack_nibbles([match.nibble for match in matches])
        hamming.append(add_candidate(bits, distance, 1, has_double_error))
    voted, mismatches = _vote_copies(m, word)
    flipped = add_delay_line(m, Cat(mismatches, word[:2]))
    distance = sum(flipped[:6]) + sum(flipped[6:])
    voted = add_delay_line(m, voted)
    tripled = add_delay_line(m, add_candidate(_expand_copy(voted), distance, 0, Const(0, 1)))
    best_hamming = add_delay_line(m, select_nearer(select_nearer(*hamming[:2]), select_nearer(*hamming[2:])))

    best = select_nearer(best_hamming, tripled)
    is_ambiguous = best.has_double_error | (best_hamming.distance == tripled.distance)
    bits = Mux(best.is_hamming, Cat(best.magnitude, best.sign), Cat(best.magnitude[1:COPY_BITS], best.sign))
    return Cat(bits, best.is_hamming, Mux(is_ambiguous, DecodeStatus.UNCORRECTABLE, best.distance.any())[:2])
