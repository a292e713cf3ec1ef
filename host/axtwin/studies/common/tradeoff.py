"""What sweeps and searches share: the loss axis of their plots, and the base class of their results."""

from __future__ import annotations

from abc import abstractmethod
from pathlib import Path
from typing import ClassVar

from axtwin.common.atomic_write import FileContents
from axtwin.common.files import PathLike
from axtwin.report.html import Page
from axtwin.report.text import Table, format_terminal_report
from axtwin.runtime.plan_checkpoints import clear_checkpoints
from axtwin.studies.common.result import StudyResult

LOSS_LABEL = "accuracy loss (points; log scale above 1)"
SAVING_LABEL = "multiplier energy saved (%)"
LINEAR_RANGE = 1  # in points; the scale is logarithmic beyond it
LOSS_TICKS = (-10, -1, 0, 1, 3, 10, 30, 100)


class TradeoffResult(StudyResult):
    """A comparison of plans by accuracy and energy. Saving it deletes its checkpoints."""

    _template: ClassVar[str]  # extends tradeoff.html
    checkpoint_directory: Path | None

    @abstractmethod
    def _format_sections(self) -> tuple[str, Table, list[str]]:
        """Return the report's heading, table and findings."""

    def _write_files(self, directory: PathLike, contents: FileContents) -> None:
        super()._write_files(directory, contents)
        clear_checkpoints(self.checkpoint_directory)

    def _get_page(self) -> Page:
        heading, rows, findings = self._format_sections()
        return Page(self._template, heading, {"result": self, "rows": rows, "findings": findings})

    def __repr__(self) -> str:
        heading, rows, findings = self._format_sections()
        return format_terminal_report(heading, [rows], findings, 2)
