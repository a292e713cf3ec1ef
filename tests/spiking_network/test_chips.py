"""Reading failure counts from CSV files."""

import pytest

import axtwin
from axtwin.spiking_network.chips import read_counts
from axtwin.spiking_network.network import SpikingNetwork
from axtwin.spiking_network.patterns import load_patterns

NETWORK = SpikingNetwork(load_patterns(None))


@pytest.fixture
def write_csv(tmp_path):
    def write(text):
        (tmp_path / "file.csv").write_bytes(text.encode())
        return tmp_path / "file.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        "variation,chip,integrate,learn\n0.1,a,1040,3\n0.05,a,0,0\n0.1,b,7,36\n",
        "\ufeffMonte Carlo\r\n\r\nLearn;Notes;Integrate;Sigma\r\n"
        "3;x;1040;0,1\r\n;;;\r\n0;;0,0;0,050\r\n36;;7;0,10\r\n",
        "variation\tFailed to integrate\tFailed to learn\n10%\t1040\t3\n5%\t0\t0\n1e-1\t7\t36",
    ],
)
def test_counts_are_read_from_common_csv_dialects(write_csv, text):
    chips = read_counts(write_csv(text), NETWORK)
    assert (chips.levels, chips.independent) == ([0.05, 0.1], [1, 2])
    assert chips.counts.tolist() == [[1, 1040, 1060, 3, 36], [0, 0, 1060, 0, 36], [1, 7, 1060, 36, 36]]


def test_chips_of_one_global_point_are_one_sample(write_csv):
    rows = "".join(f"ss,{point},{count},0,200\n" for point in "ab" for count in range(5))
    chips = read_counts(write_csv("corner,global,integrate,learn,neurons\n" + rows), NETWORK)
    assert (chips.levels, chips.independent, chips.counts[4].tolist()) == (["ss"], [2], [0, 4, 200, 0, 200])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("integrate,learn\n3,37", "line 2: learn must be an integer from 0 to 36"),
        ("integrate,learn\n0.03,0", "got '0.03'"),
        ("integrate,learn\n3,", "got ''"),
        ("integrate,learn,neurons\n11,0,10", "from 0 to 10"),
        ("integrate,learn,neurons\n1,0,10\n1,0,", "only some rows"),
        ("chip,neuron,integrate,learn\na,1,1,0\na,2,0,0", "duplicate row"),
        ("global,local,integrate,learn\na,1,1,0\na,2,0,0", "chips or single neurons"),
        ("variation,integrate,learn\n0.1,1,0\n,2,0", "only some chips"),
        ("variation,integrate,learn\n0.1,1,0\nn/a,2,0", "the name 'n/a'"),
        ("variation,integrate,learn\n" + "".join(f"{level},0,0\n" for level in range(101)), "101 levels"),
    ],
)
def test_invalid_counts_are_rejected(write_csv, text, message):
    with pytest.raises(axtwin.AxtwinError, match=message):
        read_counts(write_csv(text), NETWORK)
