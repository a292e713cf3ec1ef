"""A process that keeps the DMA buffers allocated if their owner is killed, until the fabric has stopped."""

from __future__ import annotations

import gc
import os
import signal
import stat
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn


class Watchdog:
    """Forks a child that calls `stop_fabric` when this process dies, by any signal, and then exits.

    Create it after allocating. The child inherits the buffers' mappings, the allocator's file descriptor and
    the board's lock, so Linux releases none of them before it exits.
    """

    def __init__(self, stop_fabric: Callable[[], object]):
        read_descriptor, self._write_descriptor = os.pipe()
        # The child never unblocks them, so it survives a signal that is sent to a whole service.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self.pid = os.fork()
            if not self.pid:
                _run_child(read_descriptor, stop_fabric)
            os.setpgid(self.pid, self.pid)  # Jupyter sends SIGKILL to a kernel's process group
        finally:
            os.close(read_descriptor)
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def close(self, is_fabric_stopped: bool) -> None:
        """Wait for the child to exit. Unless `is_fabric_stopped`, it calls `stop_fabric` first."""
        if is_fabric_stopped:
            os.kill(self.pid, signal.SIGKILL)
        else:
            os.write(self._write_descriptor, b"\0")
        os.close(self._write_descriptor)
        os.waitpid(self.pid, 0)


def _run_child(read_descriptor: int, stop_fabric: Callable[[], object]) -> NoReturn:
    try:
        gc.disable()  # a finaliser would free resources that the parent still uses
        _close_pipes_and_sockets(keep={2, read_descriptor})
        os.read(read_descriptor, 1)
        stop_fabric()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _close_pipes_and_sockets(keep: set[int]) -> None:
    """Close pipes and sockets except `keep`, so that peers see EOF when the parent closes its copies."""
    for descriptor in set(map(int, os.listdir("/dev/fd"))) - keep:  # noqa: PTH208
        with suppress(OSError):  # the listing's own descriptor is closed already
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
                os.close(descriptor)
