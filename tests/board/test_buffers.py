"""Buffers are inside the design's address map, and stay allocated until the fabric stops writing."""

import contextlib
import fcntl
import mmap
import multiprocessing
import os
import pickle
import signal
import socket
import subprocess
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pynqmetadata
import pytest
from pynq.pl_server import global_state

import axtwin
from axtwin import AxtwinError
from axtwin.driver.address_map import AddressMap
from axtwin.driver.pynq_board import SimulatedBoard
from axtwin.driver.watchdog import Watchdog
from axtwin.rtl.simulation import DRAM_BASE
from axtwin.verification.mismatches import run_jobs
from tests.support.networks import assert_equals_golden

TIMEOUT_SECONDS = 60
VIVADO_HANDOFF = Path(pynqmetadata.__file__).parent / "tests/hwhs/resizer.hwh"


def test_address_map_parses_a_vivado_handoff():
    address_map = AddressMap(VIVADO_HANDOFF)
    address_map.check_buffer(2**29 - 4096, 4096)
    with pytest.raises(
        AxtwinError, match=r"axi_dma_0/M_AXI_MM2S in resizer\.hwh reaches only 0x0 to 0x1fffffff"
    ):
        address_map.check_buffer(2**29 - 4096, 4097)
    with pytest.raises(AxtwinError, match="4 GiB"):
        address_map.check_buffer(2**35, 4096)


def test_buffers_above_512_mib_give_golden_results(board, jobs, network):
    board.device.allocations[0] = 2**29 - DRAM_BASE
    with axtwin.open_backend(network, board) as backend:
        assert_equals_golden(backend, jobs)


@pytest.mark.parametrize("master", ["m_axi", "M_AXI_MM2S", "M_AXI_S2MM"])
def test_unreachable_buffer_is_refused_before_any_transfer(board, network, master):
    device = board.device
    handoff_path = device.bitstream.with_suffix(".hwh")
    suffix = f'" MASTERBUSINTERFACE="{master}"'
    handoff_path.write_text(handoff_path.read_text().replace(f"0x3fffffff{suffix}", f"0x1fffffff{suffix}"))
    device.allocations[0] = 2**29 - DRAM_BASE
    with pytest.raises(AxtwinError, match=f"at 0x20000000 .*/{master} in .* reaches only 0x0 to 0x1fffffff"):
        axtwin.open_backend(network, SimulatedBoard(device.bitstream, None, device))
    assert (list(device.allocations), device.dma.transfers) == ([0], [])


class RemoteFabric:
    """The simulated fabric stays in this process, and a forked client reaches its registers by a socket."""

    def __init__(self, board, socket_path):
        self.board = board
        self.device = board.device
        self.device.dram = np.frombuffer(mmap.mmap(-1, 2**26), np.uint8)
        self.device._reset()
        self.socket_path = str(socket_path)
        self.server = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.server.bind(self.socket_path)
        self.server.settimeout(0.01)
        self.write_count = 0

    def run_client(self):
        os.setsid()
        for method in ("read_registers", "write_registers"):
            setattr(self.device, method, partial(self.send_request, method))
        lenet5 = axtwin.load_network("lenet5")
        images = next(axtwin.load_data("sample").inputs(lenet5, 2))
        run_jobs(axtwin.open_backend(lenet5, self.board), [(images, axtwin.Plan(lenet5))] * 3)

    def send_request(self, method, address, argument):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
            client.bind("")  # an anonymous address for the reply
            client.settimeout(TIMEOUT_SECONDS)
            argument = argument if method == "read_registers" else bytes(argument)
            client.sendto(pickle.dumps((method, address, argument)), self.socket_path)
            return pickle.loads(client.recv(4096))

    def serve_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline
            with contextlib.suppress(TimeoutError, ConnectionRefusedError):
                request, client_address = self.server.recvfrom(4096)
                method, *arguments = pickle.loads(request)
                self.server.sendto(pickle.dumps(getattr(self.device, method)(*arguments)), client_address)
                self.write_count += method == "write_registers"

    def is_released(self):
        """Linux releases the lock and the buffers together, with the last process that has them open."""
        with self.board.bitstream.open() as lock_file, contextlib.suppress(BlockingIOError):
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    def count_late_writes(self):
        """Count the bytes that the fabric changes from now on."""
        snapshot = self.device.dram.copy()
        self.device.dma.advance_clock(60_000)
        return np.count_nonzero(self.device.dram != snapshot)


def kill_during_stream(fabric, kill_client):
    client = multiprocessing.get_context("fork").Process(target=fabric.run_client)
    client.start()
    try:
        fabric.serve_until(lambda: len(fabric.device.dma.transfers) == 2)
        fabric.device.dma.advance_clock(3000)
        fabric.write_count = 0
        kill_client(client.pid)
        fabric.serve_until(fabric.is_released)
    finally:
        client.kill()
        client.join()


def terminate_with_children(pid):
    for child_pid in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        os.kill(int(child_pid), signal.SIGTERM)
    os.kill(pid, signal.SIGTERM)


def kill_group(pid):
    os.killpg(pid, signal.SIGKILL)


@pytest.fixture
def fabric(board, tmp_path_factory):
    fabric = RemoteFabric(board, tmp_path_factory.mktemp("fabric") / "socket")
    with fabric.server:
        yield fabric


@pytest.mark.parametrize("kill_client", [kill_group, terminate_with_children])
def test_fabric_stops_before_a_killed_process_releases_its_buffers(fabric, kill_client):
    kill_during_stream(fabric, kill_client)
    assert fabric.count_late_writes() == 0


def test_fabric_writes_to_released_buffers_without_the_watchdog(fabric, monkeypatch):
    monkeypatch.setattr("axtwin.driver.pynq_transport.Watchdog", mock.Mock())
    kill_during_stream(fabric, kill_group)
    assert fabric.count_late_writes() > 0


def test_watchdog_does_not_write_to_an_overlay_that_was_loaded_later(fabric, tmp_path, monkeypatch):
    bitstream = tmp_path / "other.bit"
    bitstream.write_bytes(b"other")  # PYNQ 3.0.1 hashes it

    def load_overlay_and_kill(pid):
        global_state.save_global_state(
            global_state.GlobalState(bitfile_name=str(bitstream), active_name="other", timestamp="later")
        )
        kill_group(pid)

    monkeypatch.setattr(global_state, "STATE_DIR", str(tmp_path))
    kill_during_stream(fabric, load_overlay_and_kill)
    assert fabric.write_count == 0


def test_close_reaps_the_watchdog(board, network):
    with axtwin.open_backend(network, board) as backend:
        pid = backend._transport._watchdog.pid
        assert os.waitpid(pid, os.WNOHANG) == (0, 0)
    with pytest.raises(ChildProcessError):
        os.waitpid(pid, os.WNOHANG)


def test_interrupted_close_delegates_the_stop_to_the_watchdog(board, network, tmp_path, monkeypatch):
    parent_pid = os.getpid()

    def stop_fabric(transport):
        if os.getpid() == parent_pid:
            raise KeyboardInterrupt
        (tmp_path / "stopped").touch()

    monkeypatch.setattr("axtwin.driver.pynq_transport.PynqTransport._stop", stop_fabric)
    backend = axtwin.open_backend(network, board)
    with pytest.raises(KeyboardInterrupt):
        backend.close()
    assert (tmp_path / "stopped").exists()


def test_watchdog_does_not_hold_the_parents_pipes_open():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process, contextlib.ExitStack() as stack:
        stack.callback(Watchdog(mock.Mock()).close, is_fabric_stopped=True)
        process.stdin.close()
        assert process.wait(timeout=10) == 0
