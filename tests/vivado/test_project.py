"""The Vivado project, run in tclsh against a mock that records each command. Vivado itself is never run."""

import json
import os
import re
import shlex
import subprocess
from collections import Counter
from functools import cache

import pytest

import axtwin
from axtwin import AxtwinError
from axtwin.cli import main
from axtwin.spec.boards import BOARDS, find_board
from axtwin.spec.overlay import ACCELERATOR_IP, DMA_IP, TOP, ZYNQ_7000_DRAM_BYTES, read_manifest
from axtwin.vivado.project import count_required_dsps
from tests.support.fixtures import write_vivado
from tests.support.paths import ROOT

pytestmark = pytest.mark.xdist_group("vivado")

VCK190 = ROOT / "bitstreams/vck190.json"
PUBLISHED_NAMES = {
    tuple(line.split()[:2])
    for line in (ROOT / "tests/vivado/published_names.txt").read_text().splitlines()
    if line and not line.startswith("#")
}
# From Arm's AXI specifications: the signals that the master drives, then those that the slave does.
STREAM = ("tdata tkeep tlast tvalid", "tready")
LITE = (
    "awaddr awprot awvalid wdata wstrb wvalid bready araddr arprot arvalid rready",
    "awready wready bresp bvalid arready rdata rresp rvalid",
)
FULL = (
    f"{LITE[0]} awid awlen awsize awburst awlock awcache wlast arid arlen arsize arburst arlock arcache",
    f"{LITE[1]} bid rid rlast",
)
INTERFACES = {"s_axi": LITE, "m_axi": FULL, "s_axis": STREAM, "m_axis": STREAM}

generate_cached_verilog = cache(axtwin.accelerator_verilog)


@pytest.fixture(autouse=True)
def vivado(tmp_path, monkeypatch):
    """Put the mock on PATH, and use a working directory whose name would break if evaluated as Tcl."""
    program = write_vivado(tmp_path / "bin")
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("XILINX_VIVADO", raising=False)
    monkeypatch.setattr("axtwin.vivado.project.accelerator_verilog", generate_cached_verilog)
    (directory := tmp_path / "a [exit 3] $b {c").mkdir()
    monkeypatch.chdir(directory)
    return program


def record_calls(project):
    subprocess.run(["vivado", "-source", project.files[-1]], cwd=project.directory, check=True)
    return [line.split("\t") for line in (project.directory / "calls.txt").read_text().splitlines()]


def get_arguments(calls, command):
    return [call[1:] for call in calls if call[0] == command]


def get_cells(calls):
    return {call[-1]: call[-2].rpartition(":")[0] for call in get_arguments(calls, "create_bd_cell")}


def get_settings(calls):
    """Return each cell's properties."""
    words = {
        call[2]: shlex.split(re.sub("[{}]", '"', call[1]))
        for call in get_arguments(calls, "set_property")
        if call[0] == "-dict"
    }
    return {cell: dict(zip(tokens[::2], tokens[1::2], strict=True)) for cell, tokens in words.items()}


def collect_names(calls):
    """Return each name that Vivado must recognise, as an (owner, name) pair."""
    cells = {name: ip.split(":")[2] for name, ip in get_cells(calls).items() if ip != ACCELERATOR_IP}
    names = {("ip", ip) for ip in get_cells(calls).values() if ip != ACCELERATOR_IP}
    names |= {(cells[cell], key) for cell, settings in get_settings(calls).items() for key in settings}
    for command, *words in calls:
        names |= {
            ("command", command),
            *((command, word) for word in words if re.fullmatch(r"-[a-z_]+", word)),
        }
        if command in ("get_bd_pins", "get_bd_intf_pins") and (pin := words[0].split("/"))[0] in cells:
            names.add((cells[pin[0]], pin[1]))
        elif command in ("set_property", "get_property", "ipx::add_bus_parameter") and words[0] != "-dict":
            names.add((command, words[0]))
        if words[:1] in (["strategy"], ["-rule"]):
            names.add((words[0], words[1]))
        elif command == "create_project":
            names.add(("part", words[2]))
    return names


def parse_ports(verilog):
    top = re.search(rf"module {TOP}\(.*?endmodule", verilog, re.S)[0]
    matches = re.findall(r"(input|output) (?:\[(\d+):0\] )?(\w+);", top)
    return {name: (direction, int(high or 0) + 1) for direction, high, name in matches}


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.slow
def test_block_design_is_fully_connected_and_uses_only_published_names(board):
    project = axtwin.write_project("project", 2, board=board)
    calls = record_calls(project)
    bits = project.config.bus_bits
    assert collect_names(calls) - PUBLISHED_NAMES == set()

    ports = parse_ports((project.directory / f"{TOP}.v").read_text())
    expected = {"aclk": "input", "aresetn": "input"}
    for name, signals in INTERFACES.items():
        for words, direction in zip(
            signals, ("output", "input")[:: 1 if name[0] == "m" else -1], strict=True
        ):
            expected |= {f"{name}_{word}": direction for word in words.split()}
    assert {name: direction for name, (direction, _) in ports.items()} == expected
    interface_names = {*INTERFACES, "aclk", "aresetn"}
    assert {call[0] for call in get_arguments(calls, "ipx::get_bus_interfaces")} == interface_names
    assert {call[1] for call in get_arguments(calls, "ipx::associate_bus_interfaces")} == set(INTERFACES)

    buses = get_arguments(calls, "connect_bd_intf_net")
    nets = get_arguments(calls, "connect_bd_net")
    sinks = Counter([*(end for bus in buses for end in bus), *(sink for _, sink in nets)])
    assert set(sinks.values()) == {1}
    pins = {
        cell: {end.split("/")[1] for end in sinks if end.startswith(f"{cell}/")} for cell in get_cells(calls)
    }
    assert pins["accelerator"] == interface_names
    assert pins["dma"] == {
        *("S_AXI_LITE", "M_AXI_MM2S", "M_AXI_S2MM", "M_AXIS_MM2S", "S_AXIS_S2MM"),
        *("s_axi_lite_aclk", "m_axi_mm2s_aclk", "m_axi_s2mm_aclk", "axi_resetn"),
    }
    settings = get_settings(calls)
    for bus in ("control_bus", "memory_bus"):
        sides = (f"{s}{i:02}_AXI" for s in "SM" for i in range(int(settings[bus][f"CONFIG.NUM_{s}I"])))
        assert pins[bus] == {*sides, "aclk", "aresetn"}
    assert all(re.search("/[Mm]", master) and re.search("/[Ss]", slave) for master, slave in buses)
    assert len({source for source, sink in nets if "clk" in sink.lower()}) == 1

    dma = settings["dma"]
    assert get_cells(calls)["dma"] == DMA_IP
    assert (dma["CONFIG.c_include_sg"], dma["CONFIG.c_sg_length_width"]) == ("0", "26")
    assert {int(value) for key, value in dma.items() if key.endswith("data_width")} == {bits}
    assert {ports[name][1] for name in ("s_axis_tdata", "m_axis_tdata", "m_axi_rdata")} == {bits}
    assert [float(value) for key, value in settings["ps"].items() if key.endswith("FREQMHZ")] == [
        BOARDS[board].clock_mhz
    ]
    if BOARDS[board].processing_system == "processing_system7":
        assert int(settings["ps"]["CONFIG.PCW_DDR_RAM_HIGHADDR"], 16) == ZYNQ_7000_DRAM_BYTES - 1 == 2**30 - 1
        words, width = re.match(r"MT41K(\d+)M(\d+)", settings["ps"]["CONFIG.PCW_UIPARAM_DDR_PARTNO"]).groups()
        assert (int(words) * 2**20 * 32 // 8, int(width)) == (ZYNQ_7000_DRAM_BYTES, 16), "on a 32-bit bus"


@pytest.mark.slow
def test_build_writes_bit_and_hwh_that_match_the_manifest(capsys):
    assert main(shlex.split("hw bitstream --board kv260 --array 2 --clock 125 --json")) == 0
    path = axtwin.build_bitstream(array=2, board="kv260", clock_mhz=125).path
    summary = json.loads(capsys.readouterr().out)
    assert summary["bitstream"] == str(path) == "bitstreams/kv260-2x2-mask.bit"
    assert (summary["dsp_count"], summary["required_dsp_count"]) == (27, 24)
    assert sorted(file.suffix for file in path.parent.glob("[!.]*")) == [".bit", ".hwh", ".json"]
    manifest = read_manifest(path)
    project = axtwin.write_project("again", 2, board="kv260", clock_mhz=125)
    assert (manifest.clock_mhz, manifest.slack_ns, manifest.vivado_version) == (125, 0.25, "2024.1")
    assert (manifest.config, manifest.source_sha256) == (project.config.to_registers(), project.source_sha256)
    assert axtwin.write_project("slower", 2, board="kv260").source_sha256 != manifest.source_sha256
    path.with_suffix(".hwh").write_text("from another build")
    with pytest.raises(AxtwinError, match=r"mask\.hwh does not match its checksum"):
        read_manifest(path)


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("timing", r"timing is not met, with a setup slack of -1.5 ns.*--clock 82"),
        ("dsp", "used 23 DSP blocks, but the PEs and rescalers need 24, so some products are in LUTs"),
        ("clock", "should have one clock"),
        ("run", "synthesis or implementation failed"),
        ("inference", "did not infer the interface aclk"),
    ],
)
@pytest.mark.slow
def test_failed_build_reports_the_cause_and_keeps_the_previous_bitstream(failure, message, monkeypatch):
    previous = axtwin.build_bitstream(array=2, clock_mhz=50)
    monkeypatch.setenv("MOCK_FAILURE", failure)
    with pytest.raises(AxtwinError, match=message):
        axtwin.build_bitstream(array=2)
    assert read_manifest(previous.path) == previous.manifest


def test_missing_vivado_error_names_what_to_install(vivado, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(AxtwinError, match=r"Install AMD Vivado with support for Zynq UltraScale.* and Kria"):
        axtwin.build_bitstream(board="kv260")


@pytest.mark.slow
def test_non_zynq_board_gets_verilog_and_ip_only(capsys):
    assert main(["hw", "project", "--board", str(VCK190), "--array", "2", "-o", "versal", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["files"] == [f"{TOP}.v", "settings.tcl", "package_ip.tcl"]
    calls = record_calls(axtwin.write_project("versal", 2, board=VCK190))
    assert collect_names(calls) - PUBLISHED_NAMES == set()
    assert get_arguments(calls, "ipx::save_core")
    config = axtwin.configure(board=VCK190)
    assert (config.array, config.activation_cells, config.word_cells) == (24, 2**20, 4)
    with pytest.raises(AxtwinError, match="writes its Verilog and IP"):
        axtwin.build_bitstream(board=VCK190)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"part": "xc7z020} ; exec true {"}, "part must contain only letters"),
        ({"name": "../up"}, "name must contain only letters"),
        ({"lut": "53,200"}, "lut must be an integer"),
        ({"array": True}, "array must be an integer"),
        ({"array": 10**9}, "from 2 to 32"),
        ({"clock_mhz": 1e8}, "from 10 to 500 MHz"),
        ({"clock": 100}, "Did you mean clock_mhz"),
        ({"dsp": None}, "missing keys: dsp"),
        ({"bus_bytes": 128}, "bus_bytes must be a power of two from 8 to 16"),
    ],
)
def test_invalid_board_file_is_rejected(change, message, tmp_path):
    entries = json.loads(VCK190.read_text()) | change
    (path := tmp_path / "board.json").write_text(
        json.dumps({key: value for key, value in entries.items() if value is not None})
    )
    with pytest.raises(AxtwinError, match=message):
        axtwin.configure(board=path)


def test_board_file_accepts_windows_encodings(tmp_path):
    text = (
        VCK190.read_text()
        .replace('"lut": 899840', '"LUT": 899840.0')
        .replace('"vck190"', '" vck190"')
        .replace("\n", "\r\n")
    )
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "BOARD.JSON").write_bytes(text.encode(encoding))
        assert find_board(tmp_path / "BOARD.JSON") == find_board(VCK190)


@pytest.mark.parametrize("board", ["pynq-z2", "kv260"])
@pytest.mark.slow
def test_verilog_has_dsp_and_ultraram_attributes(board):
    verilog = generate_cached_verilog(axtwin.configure(2, board=board))
    modules = [module for module in verilog.split("endmodule") if "use_dsp" in module]
    assert len(modules) == 2 * 2**2
    for module in modules:
        marked = dict(re.findall(r'use_dsp = "yes" \*\)\s+(reg|wire) signed \[15:0\] (\w+)', module))
        assert re.search(rf"assign {marked['wire']} = \S+ \* \S+;", module)
        assert f"{marked['reg']} <= {marked['wire']};" in module
    rescaler_products = re.findall(r"operand\[.* \* .*multiplier\[", verilog)
    assert count_required_dsps(axtwin.configure(2, board=board)) == len(modules) + len(rescaler_products)
    assert verilog.count('(* ram_style = "ultra" *)') == (16 if board == "kv260" else 0)
    depths = [int(high) + 1 for high in re.findall(r"reg \[\d+:0\] \w+ \[(\d+):0\];", verilog)]
    assert {depth.bit_count() for depth in depths} == {1}
