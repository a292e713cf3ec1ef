"""Parsing of neuron lists."""

import pytest

from axtwin import AxtwinError
from axtwin.studies.assess.neuron_lists import read_neurons


@pytest.mark.parametrize(
    "text",
    [
        "layer,row,column,channel,normalized_error\nconv2,1,2,3,0.9\nfc1,0,0,7,1.0\n",
        "\ufeffTo harden\r\n\r\n Channel ;LAYER;Column;Row\r\n3;CONV2;2,0;1\r\n"
        ";;;\r\n7;fc1;;\r\n3;conv2;2;1\r\n",
        "layer row column channel\nconv2 1.000000000000000000e+00 2E+00 3\nfc1 0.0e+00 0 7\n",
        'layer\tchannel\trow\tcolumn\n"conv2"\t3.0\t1\t2\nlayer\tchannel\trow\tcolumn\n\'fc1\t7\n',
    ],
)
def test_neuron_list_is_independent_of_csv_dialect(lenet5, tmp_path, text):
    (path := tmp_path / "list.csv").write_bytes(text.encode())
    assert read_neurons(path, lenet5) == [("conv2", 1, 2, 3), ("fc1", 0, 0, 7)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("conv2,1,2,3\n", "no header with the columns"),
        ("layer,channel\n", "lists no neurons"),
        (
            "layer,channel\nconv2,3\n",
            "line 2: conv2 has shape 10×10×16, so row must be from 0 to 9, got no value",
        ),
        ("title\nlayer,channel\n\nfc1,120\n", "line 4: .* from 0 to 119, got 120"),
        ("layer,channel\nfc1,-1\n", "got -1"),
        ("layer;channel\nfc1;1.000\n", "got 1.000"),
        ("layer,channel\nfc9,1\n", "unknown layer 'fc9'"),
        ("layer,channel,channel\nfc1,1,2\n", "two columns named channel"),
    ],
)
def test_invalid_neuron_list_is_rejected(lenet5, tmp_path, text, message):
    (path := tmp_path / "list.csv").write_text(text)
    with pytest.raises(AxtwinError, match=message):
        read_neurons(path, lenet5)
