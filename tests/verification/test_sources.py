"""Reading a user's Verilog, and the block RAM model that completes Yosys's cell library."""

import subprocess

import pytest

from axtwin import AxtwinError
from axtwin.common.yosys import run_yosys
from axtwin.verification.sources import read_sources

MEMORY = """
module memory(input clock, input [{address_bits}-1:0] write_address, read_address, input [{width}-1:0] data,
              input write, read, output reg [{width}-1:0] result, output reg has_read);
  (* ram_style = "block" *) reg [{width}-1:0] words [0:2**{address_bits}-1];
  initial words[5] = 123456789;
  always @(posedge clock) begin
    if (write) words[write_address] <= data;
    if (read) result <= words[read_address];
    has_read <= read;
  end
endmodule
"""
TESTBENCH = """
module testbench;
  reg clock = 0, write, read;
  reg [{address_bits}-1:0] write_address, read_address;
  reg [{width}-1:0] data;
  wire [{width}-1:0] expected, actual;
  memory source(clock, write_address, read_address, data, write, read, expected, );
  netlist gates(.clock(clock), .write_address(write_address), .read_address(read_address), .data(data),
                .write(write), .read(read), .result(actual));
  integer cycle, compared = 0, different = 0;
  initial begin
    for (cycle = 0; cycle < 2000; cycle = cycle + 1) begin
      // Sparse addresses use every address bit, and still collide.
      {{write, read, data}} = {{$random, $random, $random}};
      write_address = $random & $random & $random & $random;
      read_address = cycle % 50 ? $random & $random & $random & $random : 5;
      #1 clock = 1;
      #1 clock = 0;
      compared = compared + (^expected !== 1'bx);
      different = different + (^expected !== 1'bx && actual !== expected);
    end
    $display("%0d %0d", compared, different);
  end
endmodule
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("width", "address_bits"),
    [(72, 9), *(pytest.param(*sizes, marks=pytest.mark.long) for sizes in [(2, 14), (9, 11), (36, 9)])],
)
def test_synthesised_block_ram_equals_its_source(width, address_bits, tmp_path):
    sizes = {"width": width, "address_bits": address_bits}
    (tmp_path / "memory.v").write_text(MEMORY.format(**sizes))
    (tmp_path / "testbench.v").write_text(TESTBENCH.format(**sizes))
    commands = ["read_verilog memory.v", "synth_xilinx -top memory -noiopad", "rename memory netlist"]
    run_yosys([*commands, "write_verilog -noattr netlist.v"], tmp_path)
    assert "RAMB" in (tmp_path / "netlist.v").read_text()
    files = read_sources([tmp_path / "netlist.v"], "netlist").files
    for name, text in files.items():
        (tmp_path / name).write_bytes(text)
    subprocess.run(
        ["iverilog", "-g2012", "-stestbench", "testbench.v", "memory.v", *files], cwd=tmp_path, check=True
    )
    output = subprocess.run(["vvp", "a.out"], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    compared_count, different_count = map(int, output.split())
    assert compared_count > 1000
    assert different_count == 0


def test_file_names_are_safe_and_a_working_block_ram_is_kept(tmp_path):
    text = b"module RAMB18E1(input a, output b);\n  assign b = a;\nendmodule\nmodule top; endmodule\n"
    (path := tmp_path / "$(my) file;.VG").write_bytes(b"\xef\xbb\xbf" + text)
    assert read_sources([path], "top").files == {"0___my__file_.v": text}


def test_missing_file_and_missing_top_module_are_named(tmp_path):
    with pytest.raises(AxtwinError, match=r"absent\.v"):
        read_sources([tmp_path / "absent.v"], "top")
    (tmp_path / "other.v").write_text("module other; endmodule")
    with pytest.raises(AxtwinError, match="defines no module 'top'"):
        read_sources([tmp_path / "other.v"], "top")
