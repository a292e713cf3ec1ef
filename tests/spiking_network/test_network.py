"""The spiking network: its equations, its neuron failures and its criterion for a learned pattern."""

import json
from contextlib import nullcontext

import numpy as np
import pytest

import axtwin
from axtwin.cli import main
from axtwin.spiking_network.network import NeuronFailures, SpikingNetwork, SpikingTrial
from axtwin.spiking_network.patterns import load_patterns
from tools.reproduce.spiking import measure_learning_fractions

pytestmark = pytest.mark.xdist_group("spiking")  # one worker compiles the kernels


@pytest.fixture(scope="module")
def network():
    return SpikingNetwork(load_patterns(None))


@pytest.mark.slow
def test_healthy_network_learns_the_letters_and_untrained_network_does_not(capsys):
    assert main(["spiking", "--trials", "20", "--json"]) == 0
    healthy = json.loads(capsys.readouterr().out)
    assert (healthy["inputs"] + healthy["outputs"], healthy["inhibitory"], len(healthy["missed"])) == (
        1060,
        6,
        26,
    )
    assert healthy["interval"][0] <= healthy["mcr"] < healthy["interval"][1] <= 0.05
    assert axtwin.spiking(epochs=0).mcr == axtwin.spiking(silent_inputs=1024, trials=2).mcr == 1


def test_missed_patterns_stay_near_the_counting_bound_for_silent_outputs(network):
    for trial_index in range(3):
        trial = SpikingTrial(network, 7, trial_index)
        for silent in range(37):
            missed = 26 - len(set(trial.run(silent).matches) - {-1})
            assert silent - 10 <= missed <= max(silent - 10, 0) + 3


@pytest.mark.parametrize(
    ("patterns", "design", "failures", "is_compiled"),
    [
        (None, {"epochs": 1}, (100, 3, 5), False),
        # Greyscale, not square, a partial word of inputs, and so few outputs that their gains are reset.
        (
            np.random.default_rng(0).random((3, 9, 13)) ** 3,
            {"epochs": 12, "outputs": 2, "inhibitory": 3},
            (5, 0, 0),
            False,
        ),
        pytest.param(None, {}, (0, 0, 0), True, marks=pytest.mark.long),
    ],
)
@pytest.mark.slow
def test_spikes_and_weights_equal_brian2(patterns, design, failures, is_compiled):
    from tools import brian2_network

    trial = SpikingTrial(SpikingNetwork(load_patterns(patterns), **design), 0, 0, failures[0])
    run = trial.run(*failures[1:])
    (fired, ends, _) = trial.input_spikes
    with brian2_network.use_cpp_backend() if is_compiled else nullcontext():
        model = brian2_network.simulate_trial(trial, run)
        inputs, outputs = ((monitor.i[:], np.rint(monitor.t_[:] * 1000)) for monitor in model.monitors)
        np.testing.assert_array_equal(inputs, (fired, np.repeat(np.arange(len(run.winners)), np.diff(ends))))
        (steps,) = np.nonzero(run.winners >= 0)
        np.testing.assert_array_equal(outputs[1], steps)
        np.testing.assert_array_equal(np.flatnonzero(~run.silent)[outputs[0]], run.winners[steps])
        np.testing.assert_allclose(model.get_fields(), run.fields[~run.silent], rtol=1e-12)
    assert len(steps) > 2 * 62  # 62 wins raise a gain by a factor of 10^6


def test_silent_neurons_never_fire_and_frozen_neurons_never_learn(network):
    trial = SpikingTrial(network, 0, 0, silent_inputs=200)
    run = trial.run(8, 12)
    assert (trial.silent_inputs.sum(), run.silent.sum(), run.frozen.sum()) == (200, 8, 12)
    assert not trial.silent_inputs[trial.input_spikes.neurons].any()
    np.testing.assert_array_equal(np.isin(range(36), run.winners), ~run.silent)
    np.testing.assert_array_equal((run.fields == trial.initial_weights).all(axis=1), run.silent | run.frozen)


def test_seeded_draws_are_stable(network):
    """Users publish seeded results, so these values must never change."""
    trial = SpikingTrial(SpikingNetwork(network.patterns, epochs=1), 7, 3, silent_inputs=4)
    run = trial.run(3, 3)
    assert np.flatnonzero(trial.silent_inputs).tolist() == [241, 416, 452, 527]
    assert np.flatnonzero(run.silent).tolist() == [5, 14, 31]
    assert np.flatnonzero(run.frozen).tolist() == [5, 17, 31]
    assert trial.pattern_order[:5].tolist() == [23, 21, 5, 10, 17]
    assert trial.initial_weights[0, :2].tolist() == [0.29016933054323424, 0.5650857992746261]
    assert len(trial.input_spikes.neurons) == 25374
    assert run.matches[:8].tolist() == [21, 24, 22, 23, 3, -1, 18, 10]


def test_silent_and_frozen_outputs_are_drawn_independently():
    small_network = SpikingNetwork(load_patterns(np.eye(8)[None]), epochs=0)
    runs = [SpikingTrial(small_network, 0, trial_index).run(12, 18) for trial_index in range(1000)]
    overlaps = [np.sum(run.silent & run.frozen) for run in runs]
    assert np.mean(overlaps) == pytest.approx(12 * 18 / 36, abs=0.15)
    assert np.var(overlaps) == pytest.approx(12 * 0.25 * 24 / 35, rel=0.15)
    assert np.mean([run.silent for run in runs], axis=0) == pytest.approx(np.full(36, 1 / 3), abs=0.06)


def test_field_matches_the_pattern_with_the_highest_correlation(network):
    rng = np.random.default_rng(0)
    intensity = network.patterns.intensity.reshape(26, -1) / 255
    fields = rng.dirichlet(np.full(26, 0.1), 300) @ intensity + rng.random((300, 1024)) * rng.random((300, 1))
    correlations = np.corrcoef(fields, intensity)[:300, 300:]
    expected = np.where(correlations.max(axis=1) >= 0.7, correlations.argmax(axis=1), -1)
    assert 50 < np.sum(expected < 0) < 250
    np.testing.assert_array_equal(network.match_patterns(fields), expected)
    assert network.match_patterns(np.ones((1, 1024))).tolist() == [-1]


@pytest.mark.parametrize("failures", [(0, 0, 0), (200, 12, 6)])
def test_learned_letter_is_won_by_its_matching_output(network, failures):
    learned, won = measure_learning_fractions(network, NeuronFailures(*failures), 5)
    assert learned - 0.05 <= won <= learned


@pytest.mark.parametrize(
    "options",
    [
        {"size": (16, 48)},
        {"size": 64, "trials": 2},
        {"patterns": np.random.default_rng(0).random((26, 32, 32)) < 0.02},
        {"patterns": np.random.default_rng(0).random((60, 20, 20)) < 0.5, "outputs": 85},
    ],
)
def test_other_sizes_and_sparse_or_dense_patterns_are_learned(options):
    assert axtwin.spiking(**{"trials": 4} | options).mcr <= 0.05


def test_real_digits_are_learned(shared):
    data = axtwin.load_data(shared / "mnist").first(100)
    digits = data.arranged((28, 28, 1))[np.unique(data.labels, return_index=True)[1], ..., 0]
    assert axtwin.spiking(digits, outputs=14).mcr <= 0.05
