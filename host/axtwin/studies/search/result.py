"""The result of `search`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from axtwin.common.atomic_write import FileContents
from axtwin.common.lazy_types import DataFrame, Figure
from axtwin.network import Plan
from axtwin.network.file import encode_network
from axtwin.network.plan_file import encode_plan_files
from axtwin.report.csv_files import encode_csv
from axtwin.report.data_frames import create_data_frame
from axtwin.report.plots import encode_png
from axtwin.report.text import Table
from axtwin.studies.common.input_provenance import InputProvenance
from axtwin.studies.common.tradeoff import TradeoffResult
from axtwin.studies.run.result import Classification
from axtwin.studies.search import plots, report


class FrontPoint(NamedTuple):
    """One plan of the front of accuracy against energy. Losses and savings are fractions.

    Attributes
    ----------
    accuracy_loss : float
        The loss on the held-out images.
    loss_error : float
        The standard error of ``accuracy_loss``.
    choosing_loss : float
        The loss on the images on which plans were chosen.
    """

    plan: Plan
    energy_saving: float
    accuracy_loss: float
    loss_error: float
    choosing_loss: float

    def summary(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return self._asdict() | {"plan": self.plan.summary()}


@dataclass(frozen=True, eq=False, repr=False)
class Search(TradeoffResult):
    """The lowest-energy plan within a loss of accuracy, and the front that contains it.

    Attributes
    ----------
    golden : Classification
        The result with exact arithmetic, on the held-out images.
    choosing_images : int
        The number of images on which plans were chosen.
    max_loss : float
        The accepted loss of accuracy.
    best : FrontPoint
        The lowest-energy candidate whose ``loss_bound`` is within ``max_loss``.
    front : list of FrontPoint
        The candidates, and the plans that are undominated on the choosing images, by increasing saving.
    plans_tried : int
        The number of plans that ran on the choosing images.
    loss_bound : float
        The upper confidence bound on the true loss of ``best``.
    images_needed : int or None
        The minimum number of images with which an approximate plan can pass; None if no number suffices.
    warnings : tuple of str
        Signs of wrong preprocessing.
    record : InputProvenance
        The inputs, and the command that repeats the study.
    checkpoint_directory : pathlib.Path or None
        The checkpoints within ``output``. ``save`` deletes them once it has written the results.
    """

    _template = "studies/search/report.html"

    golden: Classification
    choosing_images: int
    max_loss: float
    best: FrontPoint
    front: list[FrontPoint]
    plans_tried: int
    loss_bound: float
    images_needed: int | None
    warnings: tuple[str, ...]
    record: InputProvenance
    checkpoint_directory: Path | None

    @property
    def plan(self) -> Plan:
        """The plan of ``best``. Its network includes any compensation."""
        return self.best.plan

    def summary(self) -> dict[str, Any]:
        """Return the object that ``--json`` prints and ``summary.json`` holds."""
        golden_accuracy = self.golden.accuracy
        return self.record.summarise_setup() | {
            "images": self.golden.images,
            "choosing_images": self.choosing_images,
            "max_loss": self.max_loss,
            "golden_accuracy": golden_accuracy,
            "accuracy": None if golden_accuracy is None else golden_accuracy - self.best.accuracy_loss,
            **self.best.summary(),
            "loss_bound": self.loss_bound,
            "images_needed": self.images_needed,
            "record": self.record.summary(),
            "plans_tried": self.plans_tried,
            "warnings": list(self.warnings),
            "front": [point.summary() for point in self.front],
        }

    def to_pandas(self) -> DataFrame:
        """Return ``front`` with the columns of ``front.csv``: the metrics, then each layer's multiplier."""
        columns, rows = self._tabulate_front()
        return create_data_frame(rows, columns)

    def plot(self) -> Figure:
        """Plot the front's loss against its energy saving, on both halves of the images."""
        return plots.plot_front(self.front, self.best, self.max_loss, self.plan.network.name)

    def _tabulate_front(self) -> tuple[list[str], list[tuple[Any, ...]]]:
        layers = self.plan.network.weighted_layers
        rows = [(*point[1:], *(str(point.plan[layer]) for layer in layers)) for point in self.front]
        return [*FrontPoint._fields[1:], *(layer.name for layer in layers)], rows

    def _encode_files(self) -> FileContents:
        return {
            "network.axt": encode_network(self.plan.network),
            "front.csv": encode_csv(*self._tabulate_front()),
            "front.png": encode_png(self.plot()),
            **encode_plan_files(self.plan, "plan.json"),
            **self.record.files,
        }

    def _format_sections(self) -> tuple[str, Table, list[str]]:
        return report.format_heading(self), report.tabulate_plan(self), report.describe_findings(self)
