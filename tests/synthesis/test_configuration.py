"""The selection of sizes, boards and PEs."""

import subprocess

import numpy as np
import pytest

import axtwin
from axtwin import AxtwinError, Config
from axtwin.spec.boards import BOARDS
from axtwin.synthesis.configuration import _generate_mask_verilog


@pytest.mark.parametrize(
    ("array", "board"), [(2, "pynq-z2"), (8, "pynq-z2"), (9, "ultra96"), (12, "kv260"), (32, "zcu104")]
)
def test_default_board_is_the_smallest_that_fits_the_array(array, board):
    assert axtwin.configure(array) == axtwin.configure(array, board=board)


def test_default_array_fits_the_board():
    assert [axtwin.configure(board="PYNQ-Z2", pe=pe).array for pe in ("mask", "table")] == [8, 4]
    for name, board in BOARDS.items():
        config = axtwin.configure(board=name)
        assert (config.array, Config.from_registers(config.to_registers())) == (board.array, config)


def test_one_lane_doubles_the_array_and_shares_dsp_blocks_only_where_it_must():
    configs = {
        name: axtwin.configure(board=name, lanes=1) for name in ("pynq-z2", "ultra96", "kv260", "zcu104")
    }
    assert [(config.array, config.pes_per_dsp) for config in configs.values()] == [
        (16, 2),
        (16, 1),
        (32, 2),
        (32, 1),
    ]
    assert all(Config.from_registers(config.to_registers()) == config for config in configs.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pe": "tabel"}, "Did you mean table"),
        ({"pe": "products.bin"}, "unknown kind of PE"),
        ({"pe": "absent.v"}, "does not exist"),
        ({"board": "zedboard"}, "unknown board"),
        ({"lanes": 3}, "`lanes` must be 1 or 2, got 3"),
        ({"array": 33}, "from 2 to 32"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(AxtwinError, match=message):
        axtwin.configure(**options)


@pytest.mark.parametrize("name", ["mul8s_1KV6", "mul8s_1KX5", "mul8s_1L12", "mask:5a00ff813cc37e99"])
@pytest.mark.slow
def test_mask_verilog_equals_the_product_table(name, tmp_path):
    multiplier = axtwin.load_multiplier(name)
    (tmp_path / "mask.v").write_text(_generate_mask_verilog(multiplier))
    np.testing.assert_array_equal(
        axtwin.load_multiplier(tmp_path / "mask.v", layout="signed").table, multiplier.table
    )


@pytest.mark.parametrize("pe", ["table", "file"])
@pytest.mark.slow
def test_table_and_fixed_pe_verilog_lints_and_omits_source_names(pe, tmp_path):
    circuit = tmp_path / "secret\n`define.v"
    circuit.write_text(
        "module axtwin_accelerator(input [7:0] secret_a, secret_b, output [15:0] secret_o);"
        '(* secret = "*/" *) wire [15:0] \\secret`x = secret_a * secret_b;'
        "assign secret_o = \\secret`x ; endmodule"
    )
    verilog = axtwin.accelerator_verilog(axtwin.configure(2, pe=circuit if pe == "file" else pe))
    assert "secret" not in verilog
    (tmp_path / "axtwin.v").write_text(verilog)
    result = subprocess.run(
        ["verilator", "--lint-only", "axtwin.v"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
