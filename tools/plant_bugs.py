"""Mutation testing: plant one bug at a time in a copy of the gateware, and check that a test detects it."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
TEST_DIRECTORIES = ("tests/gateware", "tests/rtl", "tests/verification")
_RANDOM_NETWORKS = "reach_every_bin and 3"
# A cocotb failure, a refuted proof, and a mismatch with the golden model.
_FAILURE_PATTERNS = ("failed with seed", "(True, True) == (False, True)", "Arrays are not equal")


class Bug(NamedTuple):
    description: str
    module: str  # in axtwin.gateware
    original: str  # source text that occurs exactly once in the module
    replacement: str
    test_selection: (
        str  # "KEYWORDS[: BENCHES]", for pytest's -k and --benches; the whole suite takes too long
    )

    @property
    def path(self) -> Path:
        return Path(f"hw/axtwin/gateware/{self.module}.py")


BUGS = [
    Bug(
        "the suppressor never clears the sign bit",
        "bit_suppressor",
        "~self.mask",
        "~(self.mask & 0x7FFF)",
        "test_blocks and n5: bit_suppressor",
    ),
    Bug(
        "a dropped partial product is kept",
        "pe",
        "sum(rows[1:], rows[0])",
        "sum(rows[2:], rows[0])",
        "test_blocks and n5: array",
    ),
    Bug(
        "the sums are too narrow",
        "pe",
        "self.product_bits + row.bit_length()",
        "self.product_bits + max(row - 1, 0).bit_length() - 1",
        "test_blocks and n5: array",
    ),
    Bug(
        "an unsigned product is sign-extended",
        "pe",
        " & ~has_offsets & ~has_signs",
        "",
        "verilog_file and offset: networks.*circuits",
    ),
    Bug(
        "a table PE reads the half being written",
        "pe",
        "weight.half))",
        "~weight.half))",
        "noisy_tables: array",
    ),
    Bug(
        "an exact pass is suppressed",
        "array",
        "suppress_delay - 1), 0,",
        "suppress_delay - 1) & 0, 0,",
        "test_blocks and n5: array",
    ),
    Bug(
        "magnitudes ignore the weight zero point",
        "array",
        "weight.as_signed(), self.weight_zero_point)",
        "weight.as_signed(), self.weight_zero_point & 0)",
        "noisy_tables: array",
    ),
    Bug(
        "padding rows use the circuit",
        "array",
        "self.in_use[row] & ",
        "",
        "verilog_file and offset: networks.*circuits",
    ),
    Bug(
        "max pooling compares as unsigned",
        "result_registers",
        "previous[:8].as_signed()",
        "previous[:8]",
        "test_blocks and n5: result_registers",
    ),
    Bug("negative ties round up", "rescaler", "Mux(negative, -1, 0)", "0", "test_blocks and n5: rescaler"),
    Bug(
        "a large product wraps",
        "rescaler",
        "_has_mixed_bits(value[_SHIFTED_BITS + 6 :]) | ",
        "",
        "test_blocks and n5: rescaler",
    ),
    Bug(
        "a multiplication operand is unsigned",
        "elementwise",
        "right[:9].as_signed()",
        "right[:9]",
        "test_blocks and n5: elementwise",
    ),
    Bug(
        "the maximum error is the last non-zero error",
        "error_detector",
        "error > previous.largest",
        "error != 0",
        "test_blocks and n5: error_detector",
    ),
    Bug(
        "a flip of bit 7 is not counted",
        "error_detector",
        "sum(other_bits, first_bit)",
        "sum(other_bits[:-1], first_bit)",
        "test_blocks and n5: error_detector",
    ),
    Bug(
        "a record wraps instead of saturating",
        "statistics",
        "Mux(total[-1], -1, total)",
        "total",
        "test_blocks and n5: statistics",
    ),
    Bug(
        "a job ends before its write responses",
        "statistics",
        "m.If(~self.writing)",
        "m.If(1)",
        "test_blocks and n5: statistics",
    ),
    Bug(
        "the row below the image is read",
        "window_walker",
        "y < layer.end_y",
        "y <= layer.end_y",
        "test_blocks and n5: window_walker",
    ),
    Bug(
        "a third block overwrites results",
        "window_walker",
        "range(3), init=2",
        "range(4), init=3",
        "test_blocks and n5: window_walker",
    ),
    Bug(
        "an add reads one operand twice",
        "window_walker",
        "layer.source, layer.second_source",
        "layer.source, layer.source",
        _RANDOM_NETWORKS,
    ),
    Bug(
        "the output row stride is ignored",
        "output_stage",
        "row_start + layer.target_row",
        "row_start + layer.row_pixels * layer.target_pixel",
        _RANDOM_NETWORKS,
    ),
    Bug(
        "the golden lane's output bits are dropped too",
        "output_stage",
        'if lane == "shadow":',
        "if lane:",
        _RANDOM_NETWORKS,
    ),
    Bug(
        "later passes stay approximate",
        "weight_loader",
        "row.exact.eq(~passes.is_last)",
        "row.exact.eq(0)",
        "test_blocks and n5: weight_loader",
    ),
    Bug(
        "a tile's address is rounded down",
        "scheduler",
        "fetch.beats + (BURST_BEATS - 1)",
        "fetch.beats + 0",
        "test_blocks and n5: scheduler",
    ),
    Bug(
        "a write enables every cell of an UltraRAM word",
        "activation_memory",
        "enable << rows[0][:select_bits]",
        "enable.replicate(4)",
        "test_blocks and n5: activation_memory",
    ),
    Bug(
        "input collides with a layer's write",
        "receiver",
        "~is_load & ~self.port_busy",
        "~is_load",
        "test_blocks and n5: receiver",
    ),
    Bug(
        "output collides with a layer's write",
        "sender",
        " & ~self.port_busy",
        "",
        "test_blocks and n5: sender",
    ),
    Bug(
        "the sender overflows its queue",
        "sender",
        "_QUEUE_DEPTH - delay - 4",
        "_QUEUE_DEPTH - delay + 1",
        "sender_queue_never_overflows",
    ),
    Bug(
        "a LOAD does not wait for the statistics",
        "sequencer",
        "opcode.matches(Opcode.LOAD, Opcode.STORE)\n",
        "opcode.matches(Opcode.STORE)\n",
        "test_blocks and n5: sequencer",
    ),
    Bug(
        "a full queue accepts an item",
        "primitives",
        "self.level < self._depth - 1",
        "self.level < self._depth",
        "each_item_once and 4",
    ),
    Bug(
        "a queue repeats its last item",
        "primitives",
        "unread_count[1:].any()",
        "unread_count.any()",
        "each_item_once and 4",
    ),
    Bug(
        "a write outside the DRAM window is enabled",
        "dram_port",
        "burst.in_window.replicate(len(bus.wstrb))",
        "-1",
        "test_blocks and n9: dram_port",
    ),
    Bug(
        "rvalid falls before the handshake",
        "control_port",
        "read_pending | (bus.rvalid & ~bus.rready)",
        "read_pending",
        "control_port_responds",
    ),
    Bug(
        "an odd first element takes its pair's first draw",
        "flip_generator",
        "draws[index + 1]",
        "draws[index]",
        "test_blocks and n5: flip_generator",
    ),
    Bug(
        "padding cells of a tile are flipped",
        "fault_injector",
        "row == column, in_run)",
        "row == column, 1)",
        "test_blocks and n5: fault_injector",
    ),
    Bug(
        "the pass for a weight zero point is flipped",
        "fault_injector",
        "Cat(first_pass & Mux",
        "Cat(Mux",
        "test_blocks and n5: fault_injector",
    ),
    Bug(
        "a flipped weight gets the products of the stored one",
        "table_loader",
        "in apply_weight_flips(self.input.payload)",
        "in self.input.payload.weights",
        "noisy_tables: table_loader",
    ),
    Bug(
        "two columns take the same table word",
        "table_loader",
        "steps[5] ^ column",
        "steps[5]",
        "noisy_tables: table_loader",
    ),
    Bug(
        "weights pass before the table is loaded",
        "table_loader",
        "has_settled & ~is_filling",
        "has_settled",
        "table_loader_writes",
    ),
    Bug(
        "the lower product borrows from the upper",
        "pe",
        "~lower[-1], upper)",
        "lower[-1], upper)",
        "shared_dsp_blocks: array",
    ),
    Bug(
        "a negative lower weight changes the upper",
        "array",
        "value.as_signed() - borrow",
        "value.as_signed() - (borrow & 0)",
        "shared_dsp_blocks: array",
    ),
    Bug("an odd column's taps are a cycle late", "array", "taps - 1)", "taps)", "shared_dsp_blocks: array"),
    Bug(
        "the first row cannot copy", "array", "row in (0, column)", "row == column", "fixed_pes_without_exact"
    ),
    Bug(
        "column 0 of the partial products is kept",
        "array",
        " | arithmetic.column_drop[0]",
        "",
        "test_blocks and n5: array",
    ),
    Bug(
        "a line is a cycle too long",
        "line_buffers",
        "2 - self.delay",
        "1 - self.delay",
        "test_blocks and n9: line_buffers",
    ),
    Bug(
        "a vertical stride is ignored",
        "window_walker",
        "layer.step_lines - 1",
        "-1",
        "test_blocks and n9: window_walker",
    ),
    Bug(
        "a row's last window is cut short",
        "window_walker",
        "ends_row | ends_image",
        "ends_image",
        "test_blocks and n5: window_walker",
    ),
    Bug(
        "a reused tile starts too early",
        "window_walker",
        "Signal(MIN_TILE_CYCLES - 2)",
        "Signal(MIN_TILE_CYCLES - 4)",
        "tiles_start_apart",
    ),
    Bug(
        "a chunk discards the earlier sums",
        "window_walker",
        "first_tile & ~layer.continues",
        "first_tile",
        "larger_than_the_memory",
    ),
    Bug(
        "an add's first operand stays in the low byte",
        "result_registers",
        "clears | self.shifts",
        "clears",
        "test_blocks and n5: result_registers",
    ),
    Bug(
        "a LOAD collides with a layer's write",
        "receiver",
        "& is_load & ~self.port_busy",
        "& is_load",
        "test_blocks and n5: receiver",
    ),
    Bug(
        "the zero-point correction is omitted",
        "weight_sums",
        "sums.shadow - correction",
        "sums.shadow",
        "test_blocks and n5: weight_sums",
    ),
    Bug(
        "MATE accepts a single flag bit",
        "mate",
        "& (word[0] | nibbles[0][0])",
        "& 1",
        "test_mate_blocks: mate*checker",
    ),
    Bug(
        "MATE counts a stalled word again",
        "mate",
        "has_handshake(self.output)",
        "self.output.valid",
        "test_mate_blocks: mate*checker",
    ),
    Bug(
        "MATE-plus rounds a tie up",
        "mate",
        "(value[19] | value[17] | sticky)",
        "1",
        "test_mate_blocks: mate*encoder",
    ),
    Bug(
        "MATE treats 512 as over the limit",
        "mate",
        "top_bits[:-1] > MAGNITUDE_LIMIT",
        "top_bits[:-1] >= MAGNITUDE_LIMIT",
        "test_mate_blocks: mate*decoder",
    ),
]


def plant_bug(bug: Bug) -> str:
    """Return the source of `bug.module` with the bug in it."""
    source = (ROOT / bug.path).read_text("utf-8")
    if (count := source.count(bug.original)) != 1:
        raise ValueError(f"expected 1 occurrence of {bug.original!r} in {bug.path}, got {count}")
    return source.replace(bug.original, bug.replacement)


def run_tests(selection: str, bug: Bug | None = None) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for name in ("hw", "tests"):
            shutil.copytree(ROOT / name, directory / name)
        shutil.copy(ROOT / "pyproject.toml", directory)
        search_path = [str(directory / "hw"), *(str(ROOT / name) for name in ("host", "sim", "models"))]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}
        if bug:
            (directory / bug.path).write_text(plant_bug(bug), "utf-8")
            environment["AXTWIN_CACHE"] = temporary_directory
        keywords, _, benches = selection.partition(": ")
        options = ["-q", "-x", "--tb=short", "-m", "not long", "-k", keywords, f"--benches={benches}"]
        command = [sys.executable, "-m", "pytest", *options, *TEST_DIRECTORIES]
        return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


def check_bug(bug: Bug) -> bool:
    """Return whether a test detects `bug` by a wrong result. An elaboration error does not count."""
    result = run_tests(bug.test_selection, bug)
    is_caught = result.returncode == 1 and any(pattern in result.stdout for pattern in _FAILURE_PATTERNS)
    print(f"{'caught' if is_caught else 'MISSED'}  {bug.module}: {bug.description}", flush=True)
    return is_caught


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", help="plant only the bugs in these gateware modules")
    modules = parser.parse_args().modules
    bugs = [bug for bug in BUGS if bug.module in modules or not modules]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        keywords = {bug.test_selection.partition(": ")[0] for bug in bugs}
        baseline = pool.submit(run_tests, " or ".join(f"({keyword})" for keyword in keywords))
        caught_count = sum(pool.map(check_bug, bugs))
    if baseline.result().returncode:
        sys.exit(f"the same tests fail with no bug planted:\n{baseline.result().stdout}")
    print(f"{caught_count} of {len(bugs)} bugs caught, by tests that pass with none planted")
    sys.exit(caught_count < len(bugs))
