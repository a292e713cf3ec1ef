"""Cooperative cancellation of thread pool tasks, which do not receive `KeyboardInterrupt`."""

from __future__ import annotations

import threading
from concurrent.futures import CancelledError

_local = threading.local()


def set_cancel_event(event: threading.Event) -> None:
    """Make `check_cancelled` raise in the current thread once `event` is set."""
    _local.event = event


def check_cancelled() -> None:
    if hasattr(_local, "event") and _local.event.is_set():
        raise CancelledError
