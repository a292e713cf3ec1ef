"""The codecs that protect a memory's words."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest

from axtwin import PROTECTIONS, AxtwinError
from axtwin.faults.storage.codec import TruncatedMantissa
from axtwin.verification.random_words import sample_corrupted_words, sample_edge_case_floats
from tests.support import reference_mate
from tests.support.reference_mate import REPRESENTABLE_FLOATS

MATE = PROTECTIONS["mate"]
MATE_PLUS = PROTECTIONS["mate-plus"]


def flip_bits(stored, *bits):
    stored = stored.copy()
    for bit in bits:
        stored[:, bit // 32] ^= np.uint32(1 << bit % 32)
    return stored


def decode_words(codec, stored):
    return codec.decode(stored, np.uint32)


def list_valid_words(codec):
    return np.unique(codec.encode(REPRESENTABLE_FLOATS), axis=0)


def test_reference_code_has_extended_hamming_weights():
    weights = Counter(codeword.count("1") for codeword in reference_mate.CODEWORDS)
    assert weights == {0: 1, 4: 14, 8: 1}


def test_mate_matches_reference():
    rng = np.random.default_rng(0)
    floats = sample_edge_case_floats(rng, 2000)
    words = sample_corrupted_words(MATE, rng, 3000)
    assert MATE.encode(floats)[:, 0].tolist() == list(
        map(reference_mate.encode_word, floats.view(np.uint32).tolist())
    )
    decoded = zip(*(column.tolist() for column in decode_words(MATE, words)), strict=True)
    assert list(decoded) == list(map(reference_mate.decode_word, words[:, 0].tolist()))


@pytest.mark.parametrize(
    ("name", "written", "expected"),
    [
        ("mate", [0.1, -1.99, 2.49, 0.0, 512, -527], [0.09765625, -1.9375, 2.4375, 0.0, 512, -512]),
        ("mate", [528, -np.inf], [528 * 2.0**-128, -1]),
        ("mate-plus", [0.1, -1.99, 2.49, 1.03125, 1.09375, 528], [0.1015625, -2, 2.5, 1, 1.125, 528]),
        ("st-drc", [0.1, -3, 0], [0.1, -np.nextafter(np.float32(2), 0), 2.0**-31]),
    ],
)
def test_round_trip_matches_worked_examples(name, written, expected):
    codec = PROTECTIONS[name]
    np.testing.assert_array_equal(
        codec.decode(codec.encode(np.float32(written))).values, np.float32(expected)
    )


def test_single_error_correction_on_every_valid_word():
    """MATE fails only where a flipped flag makes a tripled word decode as a Hamming word."""
    for codec, word_count, expected in ((MATE_PLUS, 9216, [0] * 32), (MATE, 15360, [64, 64, *[0] * 30])):
        fault_free = decode_words(codec, stored := list_valid_words(codec))
        assert (len(stored), fault_free.verdicts.any()) == (word_count, False)
        decoded = [decode_words(codec, flip_bits(stored, bit)) for bit in range(32)]
        assert [(result.values != fault_free.values).sum() for result in decoded] == expected
        assert codec is MATE or all((result.verdicts == 1).all() for result in decoded)


@pytest.mark.parametrize("codec", PROTECTIONS.values(), ids=PROTECTIONS)
def test_exposure_counts_the_single_errors_that_change_a_value(codec):
    stored = codec.encode(values := np.random.default_rng(6).standard_normal(500, np.float32) ** 5)
    wrong = [
        decode_words(codec, flip_bits(stored, bit)).values != decode_words(codec, stored).values
        for bit in range(codec.bits)
    ]
    assert codec.count_exposure(values) == Counter(np.sum(wrong, axis=0).tolist())


def test_mate_plus_word_formats_have_hamming_distance_five():
    words = list_valid_words(MATE_PLUS)[:, 0]
    assert np.bitwise_count(words[words & 3 == 0, None] ^ words[words & 3 == 3]).min() == 5


def test_mate_plus_decodes_to_the_nearest_word_with_minimum_magnitude():
    values = MATE_PLUS.decode(valid := list_valid_words(MATE_PLUS)).values
    order = np.lexsort([np.signbit(values), np.abs(values)])
    words = sample_corrupted_words(MATE_PLUS, np.random.default_rng(1), 3000)
    distances = np.bitwise_count(words ^ valid[order, 0])
    decoded = decode_words(MATE_PLUS, words)
    np.testing.assert_array_equal(decoded.values, values[order][distances.argmin(axis=1)].view(np.uint32))
    np.testing.assert_array_equal(decoded.verdicts == 0, distances.min(axis=1) == 0)
    is_tied = (distances == distances.min(axis=1, keepdims=True)).sum(axis=1) > 1
    assert (decoded.verdicts[is_tied & (distances.min(axis=1) < 3)] == 2).all()


def test_mate_plus_rounds_to_the_nearest_representable_value():
    floats = sample_edge_case_floats(np.random.default_rng(2), 3000)
    floats = floats[np.isfinite(floats)]
    values = np.unique(MATE_PLUS.decode(list_valid_words(MATE_PLUS)).values).astype(float)
    clipped = floats.astype(float).clip(values[0], values[-1])
    decoded = MATE_PLUS.decode(MATE_PLUS.encode(floats)).values
    np.testing.assert_array_equal(np.abs(decoded - clipped), np.abs(values - clipped[:, None]).min(axis=1))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float32])
def test_secded_and_tmr_correct_one_error_and_secded_detects_two(dtype):
    values = np.random.default_rng(3).integers(-128, 128, 21).astype(dtype)
    for codec in (PROTECTIONS["secded"], PROTECTIONS["tmr"]):
        stored = codec.encode(values)
        assert len(stored) == math.ceil(values.nbytes / 4)
        for bits in [(), *zip(range(codec.bits))]:
            decoded, verdicts = codec.decode(flip_bits(stored, *bits), dtype)
            np.testing.assert_array_equal(decoded[:21], values)
            assert set(verdicts) == {len(bits)}
        for bits in itertools.combinations(range(codec.bits), 2) if codec.name == "secded" else ():
            decoded, verdicts = decode_words(codec, corrupted := flip_bits(stored, *bits))
            assert (set(verdicts), decoded.tolist()) == ({2}, corrupted[:, 0].tolist())


def test_st_drc_corrects_only_three_exponent_bits():
    stored = (codec := PROTECTIONS["st-drc"]).encode(np.float32([0.3]))
    assert [bit for bit in range(32) if decode_words(codec, flip_bits(stored, bit)).values == stored[0]] == [
        28,
        29,
        30,
    ]


def test_removing_16_bits_truncates_to_bfloat16():
    floats = np.float32([1 + 2**-7 + 2**-8, -math.pi])
    assert TruncatedMantissa(16).encode(floats).view(np.float32).ravel().tolist() == [1 + 2**-7, -3.140625]


def test_codec_rejects_wrong_dtype_and_shape():
    with pytest.raises(AxtwinError, match="must be float32 for mate, got float64"):
        MATE.encode(np.ones(3))
    with pytest.raises(AxtwinError, match=r"shape \(words, 3\) for tmr, got uint32 of shape \(3, 1\)"):
        PROTECTIONS["tmr"].decode(MATE.encode(np.ones(3, np.float32)))
