"""Network limits and the table of layers."""

from dataclasses import replace

import pytest

import axtwin


def test_too_many_layers_are_rejected(lenet5):
    with pytest.raises(axtwin.AxtwinError, match="1 to 5,000 layers"):
        replace(lenet5, layers=lenet5.layers * 1000)


def test_to_pandas_has_one_row_per_layer(lenet5):
    frame = lenet5.to_pandas()
    assert frame["name"].tolist() == [layer.name for layer in lenet5.layers]
    assert frame["index"].dropna().tolist() == list(range(len(lenet5.weighted_layers)))
    assert (frame["macs"].sum(), frame["neurons"].sum()) == (lenet5.macs, lenet5.neurons)
    shapes = frame[["height", "width", "channels"]].to_numpy().tolist()
    assert shapes == [list(layer.output.shape) for layer in lenet5.layers]
