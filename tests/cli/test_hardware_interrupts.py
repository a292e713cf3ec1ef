"""Ctrl-C ends a hardware tool within 2 s, and leaves no process and no partial file."""

import os
import select
import signal
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import axtwin
from axtwin.driver import Driver
from axtwin.rtl import SimulatedTransport

# It ignores signals, writes a temporary file, and shares a FIFO with a child of its own.
BLOCKING_TOOL = """#!/bin/sh
[ "$1" = --version ] && exit
trap '' INT TERM HUP
exec 4>"$FIFO"
mktemp >/dev/null
sleep 60 &
echo started >&4
wait
"""
# Generating the design takes seconds, and is not under test.
LAUNCH = """
import sys
from axtwin.cli import main
from axtwin.common import yosys
from axtwin.rtl import build
from axtwin.vivado import project
build.to_cxxrtl = build.to_rtlil = build.build_block = build.split_functions = lambda *_: ""
project.accelerator_verilog = lambda *_: ""
yosys._LAUNCH_SCRIPT = "import os; os.execlp('vivado', 'vivado')"
sys.exit(main(sys.argv[1:]))
"""
COMMANDS = {
    "compiler": "run lenet5 --data sample --limit 1 --backend rtl --array 2",
    "yosys": "multipliers circuit.v",
    "vivado": "hw bitstream --array 2",
}


def read_fifo(descriptor, timeout):
    assert select.select([descriptor], [], [], timeout)[0], f"no data or EOF within {timeout} s"
    return os.read(descriptor, 100)


@pytest.mark.parametrize(
    ("tool", "signal_number"), [*((tool, signal.SIGINT) for tool in COMMANDS), ("vivado", signal.SIGKILL)]
)
@pytest.mark.slow
def test_signal_ends_the_tool_and_its_children(tool, signal_number, tmp_path):
    for name in ("bin", "cache", "temporary"):
        (tmp_path / name).mkdir()
    (program := tmp_path / "bin/vivado").write_text(BLOCKING_TOOL)
    program.chmod(0o755)
    (tmp_path / "circuit.v").write_text(
        "module m(input [7:0] A, B, output [15:0] O); assign O = A * B; endmodule"
    )
    os.mkfifo(tmp_path / "fifo")
    environment = os.environ | {
        "PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}",
        "CXX": str(program),
        "FIFO": str(tmp_path / "fifo"),
        "TMPDIR": str(tmp_path / "temporary"),
        "AXTWIN_CACHE": str(tmp_path / "cache"),
        "YOWASP_CACHE_DIR": str(tmp_path / "cache"),
    }
    descriptor = os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK)
    command = [sys.executable, "-c", LAUNCH, *COMMANDS[tool].split()]
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as process:
        try:
            assert read_fifo(descriptor, 60) == b"started\n"
            process.send_signal(signal_number)
            assert process.wait(timeout=2) == (130 if signal_number == signal.SIGINT else -signal_number)
            assert read_fifo(descriptor, 2) == b"", "EOF means that every process of the tool has ended"
        finally:
            process.kill()
            os.close(descriptor)
    assert [path for path in (tmp_path / "cache").rglob("[!.]*") if path.is_file()] == []
    assert tool == "vivado" or list((tmp_path / "temporary").iterdir()) == []
    assert not (tmp_path / "bitstreams").exists()


@pytest.mark.xdist_group("rtl8")
@pytest.mark.slow
def test_interrupt_does_not_simulate_the_transfers_in_flight(lenet5, images):
    def generate_batches():
        yield axtwin.Batch(np.ascontiguousarray(images[:2]), axtwin.Plan(lenet5))
        raise KeyboardInterrupt

    transport = SimulatedTransport(axtwin.configure(8))
    transport.receive = mock.Mock(wraps=transport.receive)
    with pytest.raises(KeyboardInterrupt), Driver(lenet5, transport) as driver:
        list(driver.run(generate_batches()))
    transport.receive.assert_not_called()
