"""Python 3.10 writes the same `.axt` bytes as a workstation, so a report's hash is the file's."""

import axtwin
from axtwin.network.file import encode_network
from tests.support.paths import ROOT


def test_encoding_equals_the_file_from_a_workstation():
    path = ROOT / "tests/stored/every_layer_v1.axt"
    assert encode_network(axtwin.load_network(path)) == path.read_bytes()
