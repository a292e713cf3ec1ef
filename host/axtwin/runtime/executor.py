"""Running tasks on this machine's threads or on a Dask cluster."""

from __future__ import annotations

import hashlib
import importlib.metadata
import logging
import pickle
import sys
import sysconfig
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

from axtwin.common.cancellation import set_cancel_event
from axtwin.common.errors import AxtwinError, get_first_line, require_extra

# Calls `function(shared, item)` for each item, and yields the results in order.
Mapper = Callable[[Callable[[Any, Any], Any], Iterable[Any]], Iterator[Any]]

_TASKS_PER_THREAD = 3  # submitted ahead
_CONNECT_TIMEOUT = 10  # seconds
_NO_WORKER_TIMEOUT = 15  # seconds; an adaptive cluster starts workers only once it has tasks
_POLL_SECONDS = 0.5
_log = logging.getLogger(__name__)


def _map_in_order(
    submit: Callable[[Any], Any],
    items: Iterable[Any],
    count_threads: Callable[[], int],
    get_result: Callable[[Any], Any] = Future.result,
) -> Iterator[Any]:
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            while len(pending) >= _TASKS_PER_THREAD * count_threads():
                yield get_result(pending.popleft())
        while pending:
            yield get_result(pending.popleft())
    finally:
        for future in pending:
            future.cancel()


def open_executor(
    shared: Any, scheduler: str | None, threads: int, classes: Iterable[type] = ()
) -> AbstractContextManager[Mapper]:
    if scheduler is None:
        return open_thread_executor(shared, threads)
    return open_cluster_executor(shared, scheduler, classes)


@contextmanager
def open_thread_executor(shared: Any, threads: int) -> Iterator[Mapper]:
    cancel_event = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=set_cancel_event, initargs=(cancel_event,))
    try:
        yield lambda function, items: _map_in_order(
            lambda item: pool.submit(function, shared, item), items, lambda: threads
        )
    finally:
        cancel_event.set()
        pool.shutdown(cancel_futures=True)


@contextmanager
def open_cluster_executor(shared: Any, scheduler: str, classes: Iterable[type] = ()) -> Iterator[Mapper]:
    """Connect to `scheduler`, without listening on a port. User-defined `classes` are pickled by value."""
    require_extra("cluster", "`scheduler`", "distributed")
    import distributed

    payload = _pickle_shared_state(shared, classes)
    key = f"axtwin-{hashlib.sha256(payload).hexdigest()}"
    try:
        client: Any = distributed.Client(scheduler, timeout=_CONNECT_TIMEOUT, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise AxtwinError(f"cannot reach a Dask scheduler at {scheduler}: {get_first_line(error)}") from error
    with client:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # A task, not scattered data, so that the scheduler can recompute it when its worker dies.
            payload_future = client.submit(bytes, payload, key=key)

        def count_threads() -> int:
            return int(client.scheduler_info(n_workers=0).get("total_threads", 0))

        def get_result(future: Any) -> Any:
            """Wait for `future` while the cluster has a worker."""
            deadline = time.monotonic() + _NO_WORKER_TIMEOUT
            while not future.done():
                with suppress(distributed.TimeoutError):
                    future.exception(timeout=_POLL_SECONDS)
                    break
                if count_threads():
                    deadline = time.monotonic() + _NO_WORKER_TIMEOUT
                elif time.monotonic() > deadline:
                    raise AxtwinError(
                        f"the Dask cluster at {scheduler} has had no workers for {_NO_WORKER_TIMEOUT} s. "
                        "Start some with `dask worker`, and run the command again"
                    )
            return future.result()

        if not count_threads():
            _log.warning("the Dask cluster at %s has no workers; waiting for one", scheduler)

        def submit(function: Any, item: Any) -> Any:
            return client.submit(
                _run_task, function, _get_version(), payload_future, pickle.dumps(item), pure=False
            )

        try:
            yield lambda function, items: _map_in_order(
                partial(submit, function), items, lambda: max(4, count_threads()), get_result
            )
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise AxtwinError(
                f"the cluster at {scheduler} did not finish a task: {get_first_line(error)}"
            ) from error


def _pickle_shared_state(shared: Any, classes: Iterable[type]) -> bytes:
    import cloudpickle

    library_paths = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    with ExitStack() as registrations:
        for name in {cls.__module__ for cls in classes}:
            module = sys.modules.get(name)
            if (
                module
                and not name.startswith(("axtwin.", "torch."))
                and not str(getattr(module, "__file__", "")).startswith(library_paths)
            ):
                cloudpickle.register_pickle_by_value(module)
                registrations.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return bytes(cloudpickle.dumps(shared))
        except Exception as error:  # a model may hold anything
            raise AxtwinError(f"cannot send the network to a cluster: {get_first_line(error)}") from error


@lru_cache(1)
def _get_version() -> str:
    return importlib.metadata.version("axtwin")


_unpickle_cached = lru_cache(2)(pickle.loads)


def _run_task(function: Callable[[Any, Any], Any], version: str, payload: bytes, item: bytes) -> Any:
    if version != _get_version():
        raise AxtwinError(f"a worker has axtwin {_get_version()}, not {version}")
    return function(_unpickle_cached(payload), pickle.loads(item))
