"""Each failure raises a specific error, frees the buffers and leaves the board usable."""

import fcntl

import numpy as np
import pynq
import pytest
from pynq.buffer import PynqBuffer

import axtwin
from axtwin import AxtwinError, SelfTestError
from axtwin.compiler import Program
from axtwin.driver.pynq_transport import PynqTransport
from axtwin.spec import dma
from axtwin.spec.config import DRAM_ALIGNMENT
from axtwin.verification.mismatches import run_jobs
from tests.support.networks import assert_equals_golden


def assert_usable(board, jobs):
    assert board.device.allocations == {}
    with axtwin.open_backend(jobs[0][1].network, board) as backend:
        assert_equals_golden(backend, jobs)


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("stalled_channel", dma.SENDER, "timeout: .* is sending it instructions"),
        ("stalled_channel", dma.RECEIVER, "timeout"),
        ("error", (dma.SENDER, dma.DECODE_ERROR), "sending to the accelerator: the buffer address"),
        ("error", (dma.RECEIVER, dma.SLAVE_ERROR), "receiving from the accelerator: memory returned"),
    ],
)
def test_stalled_stream_or_dma_error_raises_and_board_recovers(
    board, jobs, network, monkeypatch, attribute, value, message
):
    monkeypatch.setattr("axtwin.driver.pynq_transport.TIMEOUT_SECONDS", 0.01)
    setattr(board.device.dma_faults, attribute, value)
    with axtwin.open_backend(network, board) as backend:
        with pytest.raises(AxtwinError, match=message):
            run_jobs(backend, jobs)
        with pytest.raises(AxtwinError, match="Open the backend again"):
            run_jobs(backend, jobs)
    assert_usable(board, jobs)


def test_long_transfer_with_progress_does_not_time_out(board, monkeypatch):
    monkeypatch.setattr("axtwin.driver.pynq_transport.TIMEOUT_SECONDS", 0)
    assert axtwin.run("lenet5", "sample", limit=16, backend=board).measurements["cycles"] > 3 * 500 * 50


def test_reply_longer_than_its_buffer_raises(board, jobs, network, monkeypatch):
    with monkeypatch.context() as patch, axtwin.open_backend(network, board) as backend:
        patch.setattr(Program, "get_reply_bytes", lambda *_: 8)
        with pytest.raises(AxtwinError, match="a packet longer than its buffer"):
            run_jobs(backend, jobs)
    assert_usable(board, jobs)


@pytest.mark.parametrize("read_count", [1, 7, 12, 40, 150, 400])
def test_freed_memory_is_not_written_after_keyboard_interrupt(board, jobs, monkeypatch, read_count):
    device = board.device
    lenet5 = axtwin.load_network("lenet5")
    read = device.read_registers
    remaining_reads = [read_count]

    def read_or_interrupt(address, length):
        remaining_reads[0] -= 1
        if not remaining_reads[0]:
            raise KeyboardInterrupt
        return read(address, length)

    images = next(axtwin.load_data("sample").inputs(lenet5, 2))
    with axtwin.open_backend(lenet5, board) as backend:
        monkeypatch.setattr(device, "read_registers", read_or_interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_jobs(backend, [(images, axtwin.Plan.uniform(lenet5, "1L2N"))] * 3)
        freed_memory = device.dram[: max(map(sum, device.allocations.items()))]
    freed_memory[:] = 0x3C
    device.dma.advance_clock(20_000)
    assert (freed_memory == 0x3C).all()
    assert_usable(board, jobs)


def test_opening_a_backend_closes_the_previous_one(board, jobs, network):
    stale_backend = axtwin.open_backend(network, board)
    next(stream := stale_backend.run(axtwin.Batch(images, plan) for images, plan in jobs * 200))
    with axtwin.open_backend(network, board) as backend:
        assert_equals_golden(backend, jobs)
        with pytest.raises(AxtwinError, match="has been closed"):
            run_jobs(stale_backend, jobs)
        with pytest.raises(AxtwinError, match="ended early"):
            list(stream)
    assert_usable(board, jobs)


def test_replaced_overlay_or_locked_board_raises(board, jobs, network):
    with axtwin.open_backend(network, board) as backend:
        pynq.Overlay(str(board.bitstream), device=board.device)
        with pytest.raises(AxtwinError, match="another overlay has been loaded"):
            run_jobs(backend, jobs)
    with board.bitstream.open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(AxtwinError, match="another process is using the board"):
            axtwin.open_backend(network, board)
    assert_usable(board, jobs)


def test_insufficient_contiguous_memory_raises(board, jobs, network):
    board.device.allocations[0] = len(board.device.dram) - 5 * 2**21
    with pytest.raises(AxtwinError, match=r"cannot allocate 2\.0 MiB of contiguous memory"):
        axtwin.open_backend(network, board)
    del board.device.allocations[0]
    assert_usable(board, jobs)


@pytest.mark.parametrize(
    ("method", "message"), [("flush", "wrong checksum"), ("invalidate", "the self-test failed")]
)
def test_missing_flush_or_invalidate_is_detected(board, monkeypatch, method, message):
    monkeypatch.setattr(PynqBuffer, method, lambda _: None)
    with pytest.raises(AxtwinError, match=message):
        axtwin.selftest(board)


def test_self_test_reports_the_first_mismatching_layer_and_neuron(board, monkeypatch):
    """Flip one bit of the bias of conv2's channel 1 in DRAM."""
    lenet5 = axtwin.load_network("lenet5")
    write = PynqTransport.write_dram
    conv2 = lenet5.get_weighted_layer("conv2")
    task = next(task for task in Program(lenet5, board.config).schedule.operations if task.layer is conv2)

    def write_corrupted(transport, offset, values):
        values = values.copy()
        values[task.fields["dram"] * DRAM_ALIGNMENT + 9 + 2] ^= 0x02
        write(transport, offset, values)

    monkeypatch.setattr(PynqTransport, "write_dram", write_corrupted)
    with pytest.raises(SelfTestError, match=r"first layer that differs is 'conv2'.* channel 1:") as raised:
        axtwin.selftest(board)
    mismatch = raised.value.mismatch
    lenet5 = mismatch.plan.network
    images = next(axtwin.load_data("sample").inputs(lenet5, 3))
    with axtwin.open_backend(lenet5, board) as faulty_backend:
        actual = faulty_backend.tensors(images, mismatch.plan)["conv2"].golden
    expected = axtwin.open_backend(lenet5, "golden").tensors(images, mismatch.plan)["conv2"].golden
    first_index = tuple(np.argwhere(actual != expected)[0])
    assert (mismatch.neuron, mismatch.actual, mismatch.expected) == (
        first_index[1:],
        actual[first_index],
        expected[first_index],
    )
