"""Waveforms of the rtl backend, read back with pyvcd."""

import re
from pathlib import Path

import numpy as np
import pytest
from vcd.reader import TokenKind, tokenize

import axtwin
from axtwin.cli import main
from axtwin.verification.random_networks import make_random_images, make_random_network

CONFIG = axtwin.Config(2, bus_bytes=8, activation_cells=1024, rescalers=1)


def read_waveform(path):
    """Return each signal's value at every rising clock edge, by its name below the top module."""
    scope = []
    identifiers = {}
    values = {}
    samples = []
    with Path(path).open("rb") as file:
        for token in tokenize(file):
            if token.kind is TokenKind.SCOPE:
                scope.append(token.scope.ident)
            elif token.kind is TokenKind.UPSCOPE:
                scope.pop()
            elif token.kind is TokenKind.VAR:
                identifiers[".".join([*scope[1:], token.var.reference])] = token.var.id_code
            elif token.kind in (TokenKind.CHANGE_SCALAR, TokenKind.CHANGE_VECTOR):
                values[token.data.id_code] = int(token.data.value)
            elif token.kind is TokenKind.CHANGE_TIME and token.time_change % 10 == 5:
                assert values[identifiers["aclk"]] == 1
                samples.append(dict(values))
    return {
        name: np.array([sample[code] for sample in samples], object) for name, code in identifiers.items()
    }


@pytest.mark.slow
def test_waveform_has_the_logits_and_a_layer_has_exactly_its_own_writes(tmp_path):
    rng = np.random.default_rng(3)
    network = make_random_network(rng, 4, 3, kinds=["convolution", "max pool", "dense"])
    images = make_random_images(rng, network, 2)
    options = {"multiplier": "1L2N", "fault_rate": 0.05, "target": "weights"}
    result = axtwin.run(
        network, images, backend="rtl", array=CONFIG, waveform=tmp_path / "all.vcd", **options
    )
    np.testing.assert_array_equal(
        result.logits, axtwin.run(network, images, backend="golden", **options).logits
    )
    signals = read_waveform(tmp_path / "all.vcd")
    beats = signals["m_axis_tdata"][(signals["m_axis_tvalid"] & signals["m_axis_tready"]) == 1]
    reply = np.frombuffer(b"".join(beat.to_bytes(8, "little") for beat in beats), np.int8)
    np.testing.assert_array_equal(reply[1::2][: result.logits.size], result.logits.ravel())
    assert signals["walker.step_valid"].sum() == result.measurements["array_busy"]
    assert int.from_bytes(b"FETCH  ", "big") in signals["sequencer.state"]
    traces = re.findall(r"(?m)(?:^|} )axtwin_accelerator\.([\w.]+)", (tmp_path / "all.gtkw").read_text())
    assert "array.approximate_1_0.product" in traces
    assert set(traces) <= set(signals)

    for index, key in enumerate([0, "layer1", "1"]):
        axtwin.run(
            network,
            images,
            backend="rtl",
            array=CONFIG,
            waveform=tmp_path / "one.vcd",
            waveform_layer=key,
            **options,
        )
        layer_signals = read_waveform(tmp_path / "one.vcd")
        assert set(layer_signals["layer_index"]) == {index}
        assert layer_signals["outputs.write_count"].sum() == 2 * network.layers[index].output.size
        is_layer = signals["layer_index"] == index
        np.testing.assert_array_equal(
            layer_signals["array.exact_1_1.sum_out"], signals["array.exact_1_1.sum_out"][is_layer]
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--waveform w.vcd", "--waveform needs --backend rtl, got emulator"),
        ("--backend rtl --waveform-layer conv1", "needs a --waveform file"),
        ("--backend rtl --waveform w.fst", "must be a .vcd file"),
        ("--backend rtl --waveform w.vcd --waveform-layer conv9", "unknown layer 'conv9'"),
        ("--backend rtl --waveform w.vcd", "the limit is 10 GB. Record less with --limit 1"),
    ],
)
def test_invalid_waveform_is_rejected_before_the_run(options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["run", "lenet5", "--data", "sample", *options.split()]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
