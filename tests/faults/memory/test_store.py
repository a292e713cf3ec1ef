"""Memory trials against full forward passes with the decoded weights."""

from dataclasses import replace

import numpy as np
import pytest

from axtwin import PROTECTIONS
from axtwin.faults.memory import store as memory
from axtwin.faults.memory.store import MemorySetting, MemoryStore
from tests.support.random_modules import compute_float_outputs
from tests.support.reference_faults import create_model_under_test, use_one_thread
from tests.support.store_trials import (
    compute_golden_logits,
    copy_with_values,
    make_module,
    preprocess_inputs,
    run_trials,
)

pytestmark = pytest.mark.xdist_group("campaigns")


def read_faulty_memory(model_under_test, store, ber, trial):
    """Encode all tensors, flip the trial's bits one at a time, and return the decoded tensors by name."""
    codec = store.codec
    parameters = [model_under_test.graph.parameters[index] for index in store.tensors]
    stored = [codec.encode(parameter.values) for parameter in parameters]
    words = np.concatenate(stored)
    for error in np.concatenate(
        list(model_under_test.load_store(store)[0].iter_bit_errors(ber, 7, trial))
    ).tolist():
        word, bit = divmod(error, codec.bits)
        words[word, bit // 32] ^= np.uint32(1 << bit % 32)
    chunks = np.split(words, np.cumsum(list(map(len, stored)))[:-1])
    return {
        parameter.name: codec.decode(tensor_words, parameter.values.dtype)
        .values[: parameter.values.size]
        .reshape(parameter.values.shape)
        for parameter, tensor_words in zip(parameters, chunks, strict=True)
    }


@pytest.mark.parametrize("seed", range(12))
def test_float_trial_matches_a_full_forward_pass(seed, monkeypatch):
    monkeypatch.setattr(memory, "_MAX_CHUNK_ERRORS", 8)
    model, inputs = make_module(seed)
    codec = [*PROTECTIONS.values()][seed % 6]
    model_under_test = create_model_under_test(model, inputs)
    parameters = model_under_test.graph.parameters
    trained = tuple(index for index, parameter in enumerate(parameters) if "running" not in parameter.name)
    store = MemoryStore(codec, trained)
    word_count = sum(parameters[index].values.size for index in trained)
    ber = 0.1 / word_count if codec.name in ("none", "st-drc") else 0.15 / word_count**0.5
    actual = run_trials(
        model_under_test,
        store,
        MemorySetting(codec.name, ber),
        preprocess_inputs(model_under_test, inputs),
        range(12),
    )
    faulty_values = (read_faulty_memory(model_under_test, store, ber, trial) for trial in range(12))
    with use_one_thread():
        expected = [
            compute_float_outputs(copy_with_values(model, values), inputs) for values in faulty_values
        ]
    bounded = [pair for pair in zip(actual, expected, strict=True) if np.abs(pair[1]).max() < 1e6]
    assert len({outputs.tobytes() for _, outputs in bounded}) > 1
    for trial_actual, trial_expected in bounded:
        np.testing.assert_allclose(
            trial_actual, trial_expected.reshape(trial_actual.shape), atol=1e-4 * np.abs(trial_expected).max()
        )


@pytest.mark.parametrize(("name", "ber"), [("none", 1e-4), ("secded", 2e-3), ("tmr", 5e-3)])
def test_int8_trial_matches_the_golden_model(name, ber, lenet5, images):
    model_under_test = create_model_under_test(lenet5, images[:6])
    store = MemoryStore(PROTECTIONS[name], tuple(range(10)))
    (actual,) = run_trials(model_under_test, store, MemorySetting(name, ber), images[:6])
    decoded = read_faulty_memory(model_under_test, store, ber, 0)
    layers = [
        replace(layer, weights=decoded[f"{layer.name}.weight"], bias=decoded[f"{layer.name}.bias"])
        if layer.macs
        else layer
        for layer in lenet5.layers
    ]
    np.testing.assert_array_equal(
        actual, compute_golden_logits(replace(lenet5, layers=tuple(layers)), images[:6])
    )
    assert (actual != compute_golden_logits(lenet5, images[:6])).any()
