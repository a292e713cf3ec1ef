"""Plan, manifest, board and weight files of earlier format versions still load."""

import pytest

import axtwin
from axtwin.network import Preprocessing
from axtwin.spec.boards import find_board
from axtwin.spec.overlay import read_manifest
from axtwin.zoo.weights import read_weights
from tests.support.paths import ROOT

STORED = ROOT / "tests/stored"


def test_version_1_files_load_with_all_fields(lenet5):
    plan = axtwin.load_plan(STORED / "plan_v1/plan.json", lenet5)
    assert plan.layers["fc1"] == axtwin.Arithmetic(
        bits=6, faults=axtwin.Faults(0.01, "weights", (0, 7), 5, 2)
    )
    assert plan.energy_saving == pytest.approx(0.13703798)
    assert axtwin.run(lenet5, "sample", plan=plan, limit=2).logits.tolist() == [
        [-4, -20, -13, -10, -29, 1, -15, 9, -21, 45],
        [19, -35, 54, -16, 4, -21, 9, -34, -23, -24],
    ]
    manifest = read_manifest(STORED / "bitstream_v1/z2.bit")
    assert (manifest.board, manifest.clock_mhz, manifest.config["array"]) == ("pynq-z2", 100, 8)
    board = find_board(STORED / "board_v1.json")
    assert (board.name, board.uram, board.activation_cells, board.clock_mhz) == ("kv260", 64, 2**19, 166.667)
    weights = read_weights(STORED / "weights_v1.safetensors")
    assert (weights.image_shape, weights.preprocessing) == ((1, 2, 3), Preprocessing(2, (0.5,), (4,)))
    assert weights.tensors["1.weight"].ravel().tolist() == list(range(12))
