"""The thread executor."""

import time

from axtwin.common.cancellation import check_cancelled
from axtwin.runtime.executor import open_thread_executor


def test_leaving_a_thread_pool_cancels_its_running_tasks():
    def run_task(_, index):
        deadline = time.monotonic() + 30
        while index and time.monotonic() < deadline:
            check_cancelled()
            time.sleep(0.001)
        finished.append(index)

    finished = []
    with open_thread_executor(None, 2) as mapper:
        next(mapper(run_task, range(3)))
    assert finished == [0]
