"""Whole memory studies."""

import itertools
import math
from statistics import NormalDist

import numpy as np
import pytest

import axtwin
from axtwin.zoo.weights import read_weights
from tests.support.campaigns import assert_option_error, run_json_command
from tests.support.paths import ROOT

pytestmark = pytest.mark.xdist_group("campaigns")


@pytest.fixture(scope="module")
def tensors():
    return read_weights(ROOT / "models/axtwin/zoo/lenet5.safetensors").tensors


def count_corrected_patterns(codec, values, error_count):
    """Return, for each word, the number of patterns of `error_count` flipped bits that decode correctly."""
    stored = codec.encode(values)
    expected = codec.decode(stored, np.uint32).values
    counts = np.zeros(len(stored))
    for bits in itertools.combinations(range(codec.bits), error_count):
        corrupted = stored.copy()
        for bit in bits:
            corrupted[:, bit // 32] ^= np.uint32(1 << bit % 32)
        counts += codec.decode(corrupted, np.uint32).values == expected
    return counts


@pytest.mark.parametrize(("name", "ber"), [("none", 3e-4), ("mate", 1e-3), ("secded", 3e-3)])
@pytest.mark.slow
def test_unchanged_probability_is_a_lower_bound_and_trials_match_the_exact_value(name, ber, tensors):
    """The study's bound counts up to one error in a word. Decoding every double error gives the gap.

    Only words with three or more errors remain unknown, which brackets the exact probability. The observed
    fraction is binomial, and its tolerance is the two-sided 99.9% normal quantile.
    """
    trial_count = 1000
    codec = axtwin.PROTECTIONS[name]
    values = np.concatenate([np.ravel(tensors[tensor]) for tensor in ("conv1.weight", "conv1.bias")])
    pattern_probabilities = [ber**count * (1 - ber) ** (codec.bits - count) for count in range(3)]
    terms = [
        probability * count_corrected_patterns(codec, values, count)
        for count, probability in enumerate(pattern_probabilities)
    ]
    unknown = 1 - sum(math.comb(codec.bits, count) * pattern_probabilities[count] for count in range(3))
    low = np.prod(sum(terms))
    high = np.prod(sum(terms) + unknown)

    study = axtwin.memory("lenet5", "sample", ber, name, layers="conv1", trials=trial_count, limit=1)
    bound = study.record.unchanged_probabilities[1]
    assert 0.1 < bound < 0.95
    assert bound == pytest.approx(np.prod(sum(terms[:2])))
    observed = np.mean(study.table["wrong_words"].to_numpy()[1:] == 0)
    tolerance = NormalDist().inv_cdf(0.9995) * math.sqrt(low * (1 - low) / trial_count)
    assert low - tolerance < observed < high + tolerance


@pytest.mark.slow
def test_default_trials_on_a_small_network_detect_a_rare_failure():
    result = axtwin.memory("lenet5", "sample", 1e-5, "none", limit=20).result()
    assert result.trials > 100
    assert result.normalized_accuracy == pytest.approx(0.89, abs=0.08)


@pytest.mark.slow
def test_sweep_reports_costs_exponents_and_mantissa_lengths(tensors, tmp_path, capsys):
    summary = run_json_command(capsys, f"memory lenet5 --data sample --limit 20 --trials 1 -o {tmp_path}")
    assert [cost["overhead"] for cost in summary["storage"].values()] == [0, 0, 0, 0, 7 / 32, 2]
    study = axtwin.load_study(tmp_path)
    assert [result.setting.ber for result in study.curves["tmr"]] == pytest.approx(
        [0, *np.logspace(-10, -2, 9)]
    )
    assert [result.setting.removed_bits for result in study.mantissa] == list(range(1, 24))
    weights = np.concatenate(
        [np.ravel(values) for name, values in tensors.items() if name.endswith("weight")]
    )
    expected = np.bincount(np.frexp(weights)[1] + 126, minlength=256)
    np.testing.assert_array_equal(study.exponents["weights"], expected)
    assert (tmp_path / "report.html").read_text().count("<img") == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ber 5", "from 0 to 0.5"),
        ("--ber nan", "from 0 to 0.5"),
        ("--protect ecc", "unknown protection"),
        ("--removed-bits 24", "--removed-bits must be an integer from 0 to 23"),
        ("--removed-bits 3 --protect mate", "a rate in --ber"),
        ("--trials 0", "--trials must be an integer from 1"),
        ("--trials 100000", "up to 1,000,000 trials"),
        ("--layers conv9", "Did you mean conv"),
    ],
)
def test_invalid_option_is_reported_and_writes_nothing(options, message, tmp_path, capsys):
    assert_option_error("memory", options, message, tmp_path, capsys)
