"""Resource counts from Yosys."""

import json

import pytest

import axtwin
from axtwin import AxtwinError
from axtwin.cli import main
from axtwin.spec.boards import BOARDS
from axtwin.synthesis.resources import Resources, count_resources


def run_json_command(capsys, line):
    assert main([*line.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_primitive_costs_match_xilinx():
    """A RAM64M is four LUTs and a shift register one. Two RAMB18 occupy one RAMB36."""
    cells = {
        "LUT2": 3,
        "RAM64M": 2,
        "SRLC32E": 1,
        "CARRY4": 9,
        "FDRE": 4,
        "FDSE": 1,
        "RAMB18E1": 3,
        "DSP48E1": 2,
    }
    assert count_resources(cells) == {"lut": 12, "ff": 5, "dsp": 2, "bram36": 1.5, "uram": 0}
    with pytest.raises(AxtwinError, match="LDCE"):
        count_resources({"LDCE": 1})


@pytest.mark.parametrize(
    ("array_only", "dsp_count", "expected"), [(False, 128, True), (True, 128, None), (True, 512, False)]
)
def test_array_only_counts_never_report_a_fit(array_only, dsp_count, expected):
    blocks = {"array": count_resources({"DSP48E1": dsp_count})}
    resources = Resources(axtwin.configure(8), "xc7", BOARDS["pynq-z2"], blocks, array_only)
    assert resources.summary()["fits"] is expected


@pytest.mark.slow
def test_synth_counts_two_dsps_per_pe_pair(capsys):
    counts = run_json_command(capsys, "hw synth --array 2 --array-only")
    assert (counts["array"], counts["dsp"], list(counts["blocks"])) == (2, 8, ["array", "result_registers"])
    assert counts["lut"] == sum(block["lut"] for block in counts["blocks"].values()) > 0


@pytest.mark.xdist_group("rtl8")
@pytest.mark.slow
def test_inspect_predicts_the_cycles_that_run_counts(capsys):
    prediction = run_json_command(capsys, "inspect lenet5 --array 8 --limit 130")
    measurement = run_json_command(capsys, "run lenet5 --data sample --limit 130 --backend rtl --array 8")
    assert prediction["cycles"] == pytest.approx(measurement["cycles"], rel=0.01)
    assert prediction["cycles"] == prediction["transfer_cycles"] + sum(
        layer["cycles"] for layer in prediction["layers"]
    )


@pytest.mark.long
def test_a_pair_of_mask_pes_takes_at_most_65_luts_and_2_dsps():
    total = axtwin.synthesise(16, array_only=True).total
    assert total["lut"] <= 65 * 256
    assert total["dsp"] <= 2 * 256


@pytest.mark.long
@pytest.mark.parametrize("board", ["pynq-z2", "ultra96", "kv260", "zcu104"])
@pytest.mark.parametrize("lanes", [1, 2])
def test_a_preset_takes_at_most_85_percent_of_its_board_with_the_dma(board, lanes):
    assert (
        max(
            axtwin.synthesise(
                axtwin.configure(board=board, lanes=lanes), board=board
            ).board_fractions.values()
        )
        <= 0.85
    )


@pytest.mark.long
def test_table_pes_fit_a_z2():
    assert axtwin.synthesise(axtwin.configure(board="pynq-z2", pe="table"), board="pynq-z2").fits


@pytest.mark.long
def test_one_lane_of_an_approximate_circuit_needs_no_dsp_and_fewer_luts_than_an_exact_one():
    approximate, exact = (
        axtwin.synthesise(axtwin.configure(4, pe=name, lanes=1), array_only=True).total
        for name in ("mul8s_1L2N", "mul8s_1KV6")
    )
    assert approximate["dsp"] == exact["dsp"] == 0
    assert approximate["lut"] < 0.8 * exact["lut"]
