"""Compilation limits and portability."""

import numpy as np
import pytest

import axtwin
from axtwin import AxtwinError, Config
from axtwin.compiler import Program
from axtwin.network import Convolution, Network, Tensor, Window
from axtwin.verification.random_networks import make_weighted_layer
from tests.support.networks import make_overflow_network
from tests.support.paths import ROOT


def test_oversized_network_error_gives_the_required_cells():
    """The size is one row of 200,000 inputs, 128 cells for LOAD alignment, and 4 logits."""
    source = Tensor((1, 2, 100_000), 1.0, 0)
    layer = make_weighted_layer(
        np.random.default_rng(0), Convolution, source, Window((1, 1)), 2, name="wide", inputs=(0,)
    )
    with pytest.raises(AxtwinError, match="needs 200,132 activation cells, and there are 180,224"):
        axtwin.open_backend(Network("wide", source, (layer,)), "rtl", 3)


def test_dense_input_may_be_larger_than_the_memory():
    assert axtwin.predict(make_overflow_network(200_000)[0], 3).cycles > 200_000 / 3


def test_program_is_identical_with_32_bit_default_integers(monkeypatch):
    """NumPy's default integer has 32 bits on a Zynq-7000. The test imitates that only in `arange`."""
    network = axtwin.load_network(ROOT / "tests/stored/every_layer_v1.axt")
    arange = np.arange
    expected = Program(network, Config.for_array()).weights
    monkeypatch.setattr(np, "arange", lambda *bounds, dtype=np.int32: arange(*bounds, dtype=dtype))
    np.testing.assert_array_equal(Program(network, Config.for_array()).weights, expected)
