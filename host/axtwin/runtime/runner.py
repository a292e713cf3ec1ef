"""The resumable runner: it restores a study's finished parts, runs the rest, and checkpoints each one."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, Protocol

from axtwin.common.progress import create_progress_bar
from axtwin.runtime.checkpoints import CheckpointStore, Part

AdvanceProgress = Callable[[float], object]  # takes the number of finished units, which may be fractional
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage(Generic[Part]):
    """Pending work whose parts do not depend on one another."""

    description: str
    unit_count: int | None
    run: Callable[[AdvanceProgress], Iterable[Part]]


class ResumableJob(Protocol[Part]):
    unit: str  # such as "fault" or "trial"

    def add_part(self, part: Part) -> int:
        """Merge a restored or new part, and return how many of its units the job uses."""

    def iter_stages(self) -> Iterable[Stage[Part]]:
        """Yield the pending work. Each stage's parts are added before the next stage is requested."""


def run_resumable(job: ResumableJob[Part], store: CheckpointStore[Part]) -> None:
    if restored_count := sum(map(job.add_part, store.load_parts())):
        _log.info("resuming after %s %s", f"{restored_count:,}", job.unit + "s" * (restored_count > 1))
    for stage in job.iter_stages():
        with create_progress_bar(stage.description, stage.unit_count, job.unit) as progress:
            progress.unit_scale = True
            for part in stage.run(progress.update):
                store.save_part(part)
                job.add_part(part)
