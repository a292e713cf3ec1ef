"""The result of `sweep`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from axtwin.common.atomic_write import FileContents
from axtwin.common.lazy_types import DataFrame, Figure
from axtwin.multipliers import Multiplier
from axtwin.report.csv_files import encode_csv
from axtwin.report.data_frames import create_data_frame
from axtwin.report.plots import encode_png
from axtwin.report.text import Table
from axtwin.studies.common.input_provenance import InputProvenance
from axtwin.studies.common.tradeoff import TradeoffResult
from axtwin.studies.run.result import Classification
from axtwin.studies.sweep import plots, report


class SweepRow(NamedTuple):
    """One multiplier at one output width. Accuracies, losses and savings are fractions.

    Attributes
    ----------
    layer : str or None
        The approximated layer, or None for all the swept layers.
    correct : int or None
        The number of correct predictions. It and ``accuracy`` are None without labels.
    accuracy_loss : float
        The golden accuracy minus ``accuracy``; without labels, the fraction of predictions that change.
    loss_error : float
        The standard error of ``accuracy_loss``.
    energy_saving : float or None
        None if the multiplier's power is unknown.
    loss_low, loss_high : float
        The 95% interval of ``accuracy_loss``, treating the images as a random sample.
    """

    multiplier: str
    bits: int
    layer: str | None
    correct: int | None
    accuracy: float | None
    accuracy_loss: float
    loss_error: float
    energy_saving: float | None
    seconds: float
    compensated: bool
    loss_low: float
    loss_high: float
    operands: str
    activation_port: str


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(TradeoffResult):
    """The accuracy, energy and run time of each multiplier.

    Attributes
    ----------
    golden : Classification
        The result with exact arithmetic.
    rows : list of SweepRow
        The rows for all the swept layers, followed by those of each single layer.
    multipliers : list of Multiplier
        The swept multipliers, before suppression.
    warnings : tuple of str
        Signs of wrong preprocessing.
    record : InputProvenance
        The inputs, and the command that repeats the study.
    checkpoint_directory : pathlib.Path or None
        The checkpoints within ``output``. ``save`` deletes them once it has written the results.
    """

    _template = "studies/sweep/report.html"

    golden: Classification
    rows: list[SweepRow]
    warnings: tuple[str, ...]
    multipliers: list[Multiplier]
    record: InputProvenance
    checkpoint_directory: Path | None

    def summary(self) -> dict[str, Any]:
        """Return the object that ``--json`` prints and ``summary.json`` holds."""
        return self.record.summarise_setup() | {
            "images": self.golden.images,
            "golden_accuracy": self.golden.accuracy,
            "warnings": list(self.warnings),
            "rows": [row._asdict() for row in self.rows],
            "record": self.record.summary(),
        }

    def to_pandas(self) -> DataFrame:
        """Return ``rows`` as a table with the columns of ``sweep.csv``."""
        return create_data_frame(self.rows, SweepRow._fields)

    def plot(self) -> Figure:
        """Plot each multiplier's loss, with its 95% interval, and its energy saving."""
        return plots.plot_sweep(self.rows, self.record.network.name)

    def _encode_files(self) -> FileContents:
        table = encode_csv(SweepRow._fields, self.rows)
        return {"sweep.csv": table, "sweep.png": encode_png(self.plot()), **self.record.files}

    def _format_sections(self) -> tuple[str, Table, list[str]]:
        return report.format_heading(self), report.tabulate_rows(self), report.describe_findings(self)
