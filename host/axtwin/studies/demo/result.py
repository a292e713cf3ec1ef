"""The result of `demo`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from axtwin.common.atomic_write import FileContents
from axtwin.common.lazy_types import DataFrame
from axtwin.report.html import Page
from axtwin.studies.assess.report import create_page, encode_assessment_files
from axtwin.studies.assess.result import Assessment
from axtwin.studies.common.result import StudyResult


@dataclass(frozen=True, eq=False, repr=False)
class Demo(StudyResult):
    """An assessment of the bundled LeNet-5, and its verification on the simulated RTL.

    Attributes
    ----------
    assessment : Assessment
        All the images, on the emulator.
    on_rtl : Assessment
        The first 40 images on the RTL, whose results equal the emulator's.
    """

    assessment: Assessment
    on_rtl: Assessment

    def summary(self) -> dict[str, Any]:
        """Return the summary of ``assessment``, with that of ``on_rtl`` under ``"rtl"``."""
        return self.assessment.summary() | {"rtl": self.on_rtl.summary()}

    def to_pandas(self) -> DataFrame:
        """Return the layer metrics of ``assessment``."""
        return self.assessment.to_pandas()

    def _encode_files(self) -> FileContents:
        return encode_assessment_files(self.assessment)

    def _get_page(self) -> Page:
        return create_page(self.assessment, self.on_rtl)

    def __repr__(self) -> str:
        shadow = self.on_rtl.shadow
        return (
            f"{self.assessment}\n\n"
            f"The first {shadow.images} images also ran on the simulated {shadow.format_backend()}.\n"
            "Every logit and every neuron's statistics equal the emulator's."
        )
