"""Progress bars for long-running operations."""

from __future__ import annotations

import sys
import threading
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm


@cache
def _create_bar_class() -> Any:
    from tqdm import tqdm

    class ProgressBar(tqdm):  # type: ignore[type-arg]
        @property
        def format_dict(self) -> Any:
            """Clamp `n` to `total`: fractional updates can sum to slightly more, and tqdm then warns."""
            return dict(super().format_dict, n=min(self.n, self.total or self.n))

    # tqdm's default is a multiprocessing lock, which spawns a resource tracker process.
    ProgressBar.set_lock(threading.RLock())
    return ProgressBar


def create_progress_bar(description: str, total: int | None, unit: str = "image") -> tqdm[NoReturn]:
    """Create a progress bar on stderr that appears after one second and is cleared when it closes.

    It is enabled in a terminal or a notebook, and disabled for a pipe or a file.
    """
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    options = {"delay": 1, "leave": False, "mininterval": 0.5, "disable": False if is_notebook else None}
    bar: tqdm[NoReturn] = _create_bar_class()(desc=description, total=total, unit=unit, **options)
    return bar
