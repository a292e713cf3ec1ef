"""The base class of results that have a report."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from axtwin.common.atomic_write import FileContents, publish_files
from axtwin.common.files import PathLike
from axtwin.report.html import Page, render_page
from axtwin.report.plots import check_plot_format


class StudyResult(ABC):
    """A study's result. It displays its report in a notebook, and prints as the command's text."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """Return the object that ``--json`` prints and ``summary.json`` holds."""

    @abstractmethod
    def _get_page(self) -> Page:
        """Return the report's template and its context."""

    @abstractmethod
    def _encode_files(self) -> FileContents:
        """Return the data files, by name."""

    def save(self, directory: PathLike, plot_format: str | None = None) -> Path:
        """Write ``report.html``, ``summary.json`` and the data files.

        Parameters
        ----------
        directory : path-like
            Created if necessary. Existing results of the same names move to ``earlier/N``.
        plot_format : {"svg", "pdf", "png"}, optional
            Also write each plot of the report as a file in this format.

        Returns
        -------
        pathlib.Path
            The path of ``report.html``.

        Raises
        ------
        AxtwinError
            If the directory is not writable or holds another campaign, or the format is unknown.
        """
        check_plot_format(plot_format)
        summary = json.dumps(self.summary(), indent=2) + "\n"
        html, plot_files = render_page(self._get_page(), plot_format=plot_format)
        contents = {"report.html": html.encode(), "summary.json": summary.encode(), **plot_files}
        self._write_files(directory, {**contents, **self._encode_files()})
        return Path(directory, "report.html")

    def _write_files(self, directory: PathLike, contents: FileContents) -> None:
        publish_files(directory, contents)

    def _repr_html_(self) -> str:
        return render_page(self._get_page(), is_fragment=True)[0]
