"""The result of `assess`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.common.atomic_write import FileContents
from axtwin.common.errors import AxtwinError, make_choice_error
from axtwin.common.lazy_types import DataFrame, Figure
from axtwin.multipliers import Multiplier
from axtwin.network import NetworkErrors
from axtwin.report.data_frames import create_data_frame
from axtwin.report.html import Page
from axtwin.report.plots import plot_confusion, plot_error_map
from axtwin.stats.confusion import count_confusion
from axtwin.stats.intervals import estimate_mean_rate, estimate_proportion
from axtwin.studies.assess import plots, report
from axtwin.studies.assess.fidelity import find_counted_layer, find_reachable_layers
from axtwin.studies.assess.hardening import Hardening
from axtwin.studies.assess.proxies import ProxyComparison, ProxyRun
from axtwin.studies.assess.ranking import RankedLayer
from axtwin.studies.assess.trials import TrialResults
from axtwin.studies.common.input_provenance import InputProvenance
from axtwin.studies.common.result import StudyResult
from axtwin.studies.run.result import Classification


class CriticalNeuron(NamedTuple):
    """A row of ``critical_neurons.csv``. Errors are absolute, in int8 steps; counts cover all trials."""

    layer: str
    row: int
    column: int
    channel: int
    normalized_error: float
    mean_error: float
    largest_error: int
    wrong_images: int
    flipped_bits: int


class LayerMetrics(NamedTuple):
    """One layer's errors. The 95% ``bit_flip_rate_interval`` is None where all trials agree."""

    name: str
    neurons: int
    bit_flip_rate: float
    bit_flip_rate_interval: list[float] | None
    mean_error: float
    largest_error: int
    critical_neurons: int


@dataclass(frozen=True, eq=False, repr=False)
class Assessment(StudyResult):
    """The accuracy and neuron errors of the shadow lane. With faults, the metrics cover all trials.

    Attributes
    ----------
    outcome : TrialResults
        The predictions and neuron errors of the assessed plan.
    threshold : float
        The normalized error above which a neuron is critical.
    record : InputProvenance
        The inputs, and the command that repeats the study.
    warnings : tuple of str
        Signs of wrong preprocessing.
    comparison : ProxyComparison or None
        The second injection and the proxies; None without a ``fault_rate``.
    ranking : tuple of RankedLayer
        The layers by decreasing loss, of which the first is assessed; empty with ``layers`` or ``plan``.
    hardening : Hardening or None
        The accuracy that ``harden`` recovers.
    """

    outcome: TrialResults
    threshold: float
    record: InputProvenance
    warnings: tuple[str, ...]
    comparison: ProxyComparison | None
    ranking: tuple[RankedLayer, ...]
    hardening: Hardening | None

    @property
    def golden(self) -> Classification:
        """The golden lane's result."""
        return self.outcome.golden

    @property
    def shadow(self) -> Classification:
        """The shadow lane's result in the first trial."""
        return self.outcome.first_trial

    @property
    def errors(self) -> NetworkErrors:
        """The neuron errors, by layer name."""
        return self.outcome.errors

    @property
    def trials(self) -> int:
        """The number of passes over the images."""
        return len(self.outcome.predictions)

    @property
    def golden_accuracy(self) -> float | None:
        """The golden lane's accuracy, or None without labels."""
        return self.golden.accuracy

    @property
    def golden_interval(self) -> list[float] | None:
        """The 95% interval of ``golden_accuracy``, treating the images as a random sample."""
        correct = self.golden.correct
        return None if correct is None else estimate_proportion(correct, self.golden.images).interval

    @property
    def accuracy(self) -> float | None:
        """The shadow lane's accuracy, or None without labels."""
        return self.outcome.accuracy

    @property
    def changed(self) -> float:
        """The mean number of images in a trial for which the lanes predict different classes."""
        return self._count_per_trial(self.outcome.predictions != self.golden.predictions)

    @property
    def counted_layer(self) -> str:
        """The next convolution or dense layer that the error reaches, or else the last layer."""
        return find_counted_layer(self.outcome.plan).name

    @property
    def plotted_layers(self) -> list[str]:
        """``counted_layer`` and its successor, whose neuron errors the report plots."""
        names = [layer.name for layer in find_reachable_layers(self.outcome.plan)]
        return names[names.index(self.counted_layer) :][:2] if names else []

    @property
    def proxy(self) -> ProxyRun | None:
        """The proxy that best matches the fault injection."""
        return self.comparison.proxy if self.comparison else None

    @property
    def runs(self) -> list[TrialResults]:
        """``outcome``, followed by the results of the AxMult, suppressor and AxMult+ proxies."""
        return [self.outcome, *(run.outcome for run in (self.comparison.proxies if self.comparison else ()))]

    @property
    def multipliers(self) -> list[Multiplier]:
        """The approximate multipliers in ``runs``."""
        multipliers = dict.fromkeys(multiplier for run in self.runs for multiplier in run.plan.multipliers)
        return [multiplier for multiplier in multipliers if not multiplier.is_exact]

    @cached_property
    def layers(self) -> list[LayerMetrics]:
        """The metrics of each layer that has neurons."""
        return [
            LayerMetrics(
                errors.name,
                errors.total.size,
                errors.bit_flip_rate,
                estimate.interval if (estimate := estimate_mean_rate(rates)) else None,
                float(errors.mean.mean()),
                int(errors.largest.max()),
                int(errors.get_critical_mask(self.threshold).sum()),
            )
            for errors, rates in zip(self.errors, self.outcome.flip_rates.T, strict=True)
        ]

    @property
    def reachable_layers(self) -> list[LayerMetrics]:
        """``layers``, without those in which the lanes cannot differ."""
        names = {layer.name for layer in find_reachable_layers(self.outcome.plan)}
        return [row for row in self.layers if row.name in names or not names]

    def _count_per_trial(self, mask: NDArray[np.bool_]) -> float:
        return int(mask.sum()) / self.trials if self.trials > 1 else int(mask.sum())

    def critical_neurons(self, layer: str | None = None, most: int | None = None) -> list[CriticalNeuron]:
        """Return a layer's critical neurons.

        Parameters
        ----------
        layer : str, optional
            The layer's name; by default ``counted_layer``.
        most : int, optional
            The maximum number of neurons.

        Returns
        -------
        list of CriticalNeuron
            The neurons, by decreasing error.
        """
        errors = self.errors[layer or self.counted_layer]
        indices = errors.rank_critical_neurons(self.threshold)[:most]
        metrics = (errors.normalized, errors.mean, errors.largest, errors.wrong, errors.flipped)
        columns = [
            *np.unravel_index(indices, errors.total.shape),
            *(array.ravel()[indices] for array in metrics),
        ]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [CriticalNeuron(errors.name, *row) for row in rows]

    def count_confusion(self) -> dict[str, NDArray[np.int64]]:
        """Return rows of (true class, predicted class, count) for the golden lane, this run and ``proxy``."""
        runs = [self.outcome, *([self.proxy.outcome] if self.proxy else [])]
        lanes = {"golden": self.golden.predictions} | {run.title: run.predictions for run in runs}
        return {title: count_confusion(self.outcome.reference_classes, lane) for title, lane in lanes.items()}

    def summary(self) -> dict[str, Any]:
        """Return the object that ``--json`` prints and ``summary.json`` holds."""
        golden = self.golden
        predictions = self.outcome.predictions
        return {
            **self.shadow.summary(),
            **self.outcome.summary(),
            "finding": report.describe_findings(self),
            "warnings": list(self.warnings),
            "correct": None if golden.labels is None else self._count_per_trial(predictions == golden.labels),
            "agreement": float(np.mean(predictions == golden.predictions)),
            "golden_correct": golden.correct,
            "golden_accuracy": golden.accuracy,
            "golden_accuracy_interval": self.golden_interval,
            "changed_predictions": self.changed,
            "trials": self.trials,
            "threshold": self.threshold,
            "counted_layer": self.counted_layer,
            "layers": self._summarise_layers(),
            **(self.comparison.summary() if self.comparison else {}),
            **({"ranking": [layer.summary() for layer in self.ranking]} if self.ranking else {}),
            **({"hardening": self.hardening.summary()} if self.hardening else {}),
            "record": self.record.summary(),
        }

    def _summarise_layers(self) -> list[dict[str, Any]]:
        omitted_key = None if self.outcome.is_random else "bit_flip_rate_interval"
        return [
            {key: value for key, value in row._asdict().items() if key != omitted_key} for row in self.layers
        ]

    def to_pandas(self, table: str = "layers") -> DataFrame:
        """Return one of the study's tables.

        Parameters
        ----------
        table : {"layers", "critical_neurons", "ranking", "proxies", "hardening"}, default "layers"
            The table. ``"proxies"`` includes the second injection.

        Returns
        -------
        pandas.DataFrame
            Scalar columns named as in ``summary``; an interval becomes a ``_low`` and a ``_high`` column.
            The table is empty if the study has no such part.

        Raises
        ------
        AxtwinError
            If ``table`` is unknown, or pandas is not installed.
        """
        if table == "critical_neurons":
            neurons = (neuron for errors in self.errors for neuron in self.critical_neurons(errors.name))
            return create_data_frame(neurons, CriticalNeuron._fields)
        tables = {
            "layers": self._summarise_layers(),
            "ranking": [layer.summary() for layer in self.ranking],
            "proxies": [run.summary() for run in self.comparison.runs] if self.comparison else [],
            "hardening": self.hardening.summary()["curve"] if self.hardening else [],
        }
        if table not in tables:
            raise make_choice_error("table", table, [*tables, "critical_neurons"])
        return create_data_frame(map(_flatten_summary, tables[table]))

    def plot_bit_flips(self) -> Figure:
        """Plot the bit-flip rate of each reachable layer, for each of ``runs``."""
        return plots.plot_bit_flips(self.runs, [row.name for row in self.reachable_layers])

    def plot_neuron_errors(self, layer: str | None = None) -> Figure:
        """Plot each neuron's normalized error in ``layer``, by default ``counted_layer``, for each run."""
        return plots.plot_neuron_errors(self.runs, layer or self.counted_layer, self.threshold)

    def plot_error_map(self, layer: str | None = None) -> Figure:
        """Plot the normalized errors of ``layer``, by default ``counted_layer``, as one tile per channel."""
        return plot_error_map(self.errors[layer or self.counted_layer], self.threshold)

    def plot_confusion(self) -> Figure:
        """Plot the matrices of ``count_confusion``."""
        has_labels = self.golden.labels is not None
        return plot_confusion(self.count_confusion(), self.record.network.classes, has_labels)

    def plot_product_errors(self) -> Figure:
        """Plot the product errors of ``multipliers``. Raise ``AxtwinError`` if there are none."""
        if not self.multipliers:
            raise AxtwinError("there is nothing to plot: no approximate multiplier was run")
        return plots.plot_product_errors(self.multipliers)

    def plot_ranking(self) -> Figure:
        """Plot the loss of each layer in ``ranking``. Raise ``AxtwinError`` if it is empty."""
        if not self.ranking:
            raise AxtwinError("there is nothing to plot: layers are ranked only without `layers` and `plan`")
        return plots.plot_ranking(self.ranking)

    def plot_hardening(self) -> Figure:
        """Plot the curve of ``hardening``. Raise ``AxtwinError`` if it is None."""
        if self.hardening is None:
            raise AxtwinError("there is nothing to plot: `harden` was not given")
        return plots.plot_hardening(self.hardening)

    def _encode_files(self) -> FileContents:
        return report.encode_assessment_files(self)

    def _get_page(self) -> Page:
        return report.create_page(self)

    def __repr__(self) -> str:
        return report.format_report(self)


def _flatten_summary(summary: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return scalar columns: intervals are split, nested objects are prefixed, and other lists dropped."""
    columns: dict[str, Any] = {}
    for key, value in summary.items():
        if key.endswith("_interval"):
            stem = prefix + key.removesuffix("_interval")
            columns[f"{stem}_low"], columns[f"{stem}_high"] = value or (np.nan, np.nan)
        elif isinstance(value, dict):
            columns |= _flatten_summary(value, f"{prefix}{key}_")
        elif not isinstance(value, list):
            columns[prefix + key] = value
    return columns
