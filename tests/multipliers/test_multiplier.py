"""The built-in multipliers, their error metrics and the bit suppressor."""

import csv
import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from axtwin import MULTIPLIERS, AxtwinError, Multiplier, error_metrics, load_multiplier
from axtwin.emulator.terms import compute_product_terms
from axtwin.multipliers import EXACT

VALUES = np.arange(256, dtype=np.uint8).view(np.int8).astype(int)
MASK_MULTIPLIERS = st.builds(Multiplier.from_mask, st.just("any"), st.binary(min_size=8, max_size=8))


@pytest.fixture(scope="module")
def published_rows(shared):
    with (shared / "multipliers/evoapprox_signed.csv").open() as file:
        return {row["name"]: row for row in csv.DictReader(file)}


@pytest.mark.parametrize("name", MULTIPLIERS)
def test_built_in_multiplier_matches_evoapproxlib(name, published_rows):
    multiplier = MULTIPLIERS[name]
    row = published_rows[name]
    assert list(MULTIPLIERS) == list(published_rows)
    assert hashlib.sha256(multiplier.table.astype("<i2").tobytes()).hexdigest() == row["table_sha256"]
    assert (multiplier.power_mw, multiplier.area_um2) == (float(row["power_mw"]), float(row["area_um2"]))
    assert len(compute_product_terms(multiplier.rows)[0]) == int(row["rank"])
    metrics = error_metrics(multiplier)
    assert metrics.wce == float(row["wce"])
    # EvoApproxLib prints two or three digits, and derives MAE % from the MAE already rounded.
    for metric, tolerance in (
        ("mae", 0.05),
        ("mae_percent", 0.06),
        ("wce_percent", 0.03),
        ("mre_percent", 0.02),
    ):
        assert getattr(metrics, metric) == pytest.approx(float(row[metric]), rel=tolerance)


def test_var_ed_and_rms_ed_match_a_closed_form():
    """1KVM's error distance is |w| for odd activations and 0 for even ones."""
    mean_square = sum(w * w for w in range(-128, 128)) / 512
    metrics = error_metrics(MULTIPLIERS["mul8s_1KVM"])
    assert (metrics.rms_ed**2, metrics.var_ed) == pytest.approx((mean_square, mean_square - 32**2))


def test_exact_table_equals_the_product():
    np.testing.assert_array_equal(EXACT.table, np.outer(VALUES, VALUES))
    assert MULTIPLIERS["mul8s_1KV6"] == EXACT


def test_six_built_in_multipliers_are_not_commutative():
    assert sum(multiplier != multiplier.swapped() for multiplier in MULTIPLIERS.values()) == 6


@given(MASK_MULTIPLIERS)
def test_swapping_transposes_the_table(multiplier):
    np.testing.assert_array_equal(multiplier.swapped().table, multiplier.table.T)


@given(MASK_MULTIPLIERS, st.integers(0, 0xFFFF))
def test_the_suppressor_clears_bits_of_the_16_bit_product(multiplier, mask):
    expected = multiplier.table.astype(np.uint16) & np.uint16(0xFFFF - mask)
    np.testing.assert_array_equal(multiplier.with_suppression(mask).table, expected.view(np.int16))


def test_suppressing_the_sign_bit_makes_a_negative_product_large():
    assert EXACT.with_suppression(0x8000).table[-1, 1] == 32767


@pytest.mark.parametrize("mask", [-1, 0x10000])
def test_suppress_mask_outside_16_bits_is_rejected(mask):
    with pytest.raises(AxtwinError, match="16 bits"):
        EXACT.with_suppression(mask)


def test_names_ignore_case_and_prefix():
    assert load_multiplier("1l2n") is load_multiplier("MUL8S_1L2N") is MULTIPLIERS["mul8s_1L2N"]
