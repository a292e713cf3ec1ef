"""The result of `inject`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError, make_choice_error, require_extra
from axtwin.common.lazy_types import DataFrame, Figure
from axtwin.faults.engine.outcomes import FULL_STAGE, METRICS, OUTCOMES, VALIDATION_STAGE
from axtwin.report.html import Page
from axtwin.report.plots import plot_confusion
from axtwin.runtime.study_directory import DirectoryLayout
from axtwin.stats.intervals import Estimate
from axtwin.studies.common.stored_result import WorkloadResult
from axtwin.studies.inject import plots, rates, report, separation
from axtwin.studies.inject.masking import MaskingPoint, compute_contained_fraction, list_masking_points
from axtwin.studies.inject.rates import AccuracyStatistics, OutcomeRates
from axtwin.studies.inject.record import CampaignRecord
from axtwin.studies.inject.totals import CampaignTotals

EXPORT_DIRECTORY_NAME = "data_set"


class Campaign(WorkloadResult):
    """The result of ``inject``. ``campaign[name]`` is a column of ``table``, with NaN for a missing number.

    Attributes
    ----------
    table : pyarrow.Table
        A row for each fault, in the list's order, as in ``faults.parquet``.
    record : CampaignRecord
        The contents of ``campaign.json``.
    """

    layout = DirectoryLayout(
        "inject",
        "faults.parquet",
        ("rates.csv", "accuracy.csv", "confusion.csv", "deaths.csv", "sweep.csv"),
        (f"{EXPORT_DIRECTORY_NAME}/**/",),
    )
    record: CampaignRecord

    @cached_property
    def totals(self) -> CampaignTotals:
        """The aggregates that the rows do not contain."""
        return CampaignTotals.from_json(self.stored_totals)

    @property
    def faults(self) -> int:
        """The number of faults."""
        return int(self.table.num_rows)

    @property
    def is_sweep(self) -> bool:
        """Whether the campaign was run with ``rates``."""
        return self.record.design == "sweep"

    @property
    def grouping_columns(self) -> tuple[str, ...]:
        """The columns by which the report groups the rates."""
        return "role", "layer", "rate" if self.is_sweep else "bit", "model"

    def __getitem__(self, column: str) -> NDArray[Any]:
        return rates.read_column(self.table, column)

    def sum_column(self, column: str) -> int:
        """Return the sum of a column of ``table``, ignoring missing values."""
        return int(np.nansum(self[column]))

    def to_pandas(self) -> DataFrame:
        """Return ``table``, with strings instead of dictionary columns and NaN for missing numbers."""
        require_extra("pandas", "to_pandas()", "pandas")
        columns = list(map(rates.decode_dictionary, self.table.columns))
        return pa.table(columns, self.table.column_names).to_pandas()

    @cached_property
    def _weights(self) -> NDArray[np.float64] | None:
        if self.record.sampling_weights is None:
            return None
        groups, names = rates.group_rows(self.table, self.record, ["tensor"])
        return np.take([float(self.record.sampling_weights.get(name, 0)) for name in names], groups)

    @cached_property
    def _cache(self) -> dict[tuple[str, ...], list[Any]]:
        return {}

    @cached_property
    def role_fractions(self) -> dict[str, float]:
        """Each role's fraction of the fault population."""
        groups, names = rates.group_rows(self.table, self.record, ["role"])
        totals = np.bincount(groups, self._weights)
        return {
            name: float(total / totals.sum()) for name, total in zip(names, totals, strict=False) if total
        }

    def rates(self, *by: str) -> list[OutcomeRates]:
        """Estimate the masked, non-critical and critical rates.

        Parameters
        ----------
        *by : str
            ``"role"`` or columns of ``table``, such as ``"layer"``, ``"bit"`` and ``"model"``.

        Returns
        -------
        list of OutcomeRates
            One for each group, with confidence intervals. Without ``by`` there is one group.

        Raises
        ------
        AxtwinError
            If a column is unknown.
        """
        if (key := ("rates", *by)) not in self._cache:
            groups, names = rates.group_rows(self.table, self.record, by)
            counts = np.bincount(groups)
            fractions = (self[outcome] / self.images for outcome in OUTCOMES)
            columns = [
                rates.estimate_group_rates(groups, values, self._weights, self.record.confidence)
                for values in fractions
            ]
            self._cache[key] = [
                OutcomeRates(names[group], int(counts[group]), *(column[group] for column in columns))
                for group in columns[0]
            ]
        return list(self._cache[key])

    def get_bit_rates(self, role: str) -> list[OutcomeRates]:
        """Return the rates by bit within one ``role``: an int8 weight has 8 bits, and its bias has 32."""
        return [row._replace(name=row.name[1]) for row in self.rates("role", "bit") if row.name[0] == role]

    def _select_simulated_faults(self) -> tuple[NDArray[np.bool_], NDArray[np.int32], Any]:
        """Return which faults ran in full, and their correct counts and sampling weights."""
        is_simulated = ~self["predicted"]
        correct = self.images - self["critical"] if self.golden_accuracy is None else self["correct"]
        weights = None if self._weights is None else self._weights[is_simulated]
        return is_simulated, correct[is_simulated].astype(np.int32), weights

    def compute_accuracies(self, *by: str) -> list[AccuracyStatistics]:
        """Compute the accuracy statistics of the faults that ran in full.

        Parameters
        ----------
        *by : str
            The grouping columns, as for ``rates``.

        Returns
        -------
        list of AccuracyStatistics
            One for each group. Without labels, accuracy is agreement with the golden run.
        """
        if (key := ("accuracies", *by)) not in self._cache:
            groups, names = rates.group_rows(self.table, self.record, by)
            is_simulated, correct, weights = self._select_simulated_faults()
            rows = rates.compute_group_accuracies(
                groups[is_simulated], correct, weights, self._golden_correct_count, self.images
            )
            self._cache[key] = [AccuracyStatistics(names[group], *row) for group, row in rows.items()]
        return list(self._cache[key])

    @cached_property
    def mean_accuracy(self) -> Estimate:
        """The mean accuracy with one fault. The intervals of the loss and the gain combine in quadrature."""
        _, correct, weights = self._select_simulated_faults()
        changes = (correct - self._golden_correct_count) / self.images
        mean = self.compute_accuracies()[0].mean
        return rates.estimate_mean_accuracy(mean, changes, weights, self.record.confidence)

    def confusion(self) -> dict[str, NDArray[np.int64]]:
        """Count the predictions by class.

        Returns
        -------
        dict of numpy.ndarray
            Rows of (true class, predicted class, count) for ``"golden"``, ``"all faults"``,
            ``"worst fault"`` and ``"best fault"``.
        """
        golden = np.array(self.record.golden_predictions)
        simulated_count = self.faults - self.sum_column("predicted")
        return self.totals.count_confusion(self._reference_classes, golden, simulated_count)

    @cached_property
    def histograms(self) -> NDArray[np.int64]:
        """Pair counts by [metric, outcome, bin], for the faults that change their word and ran in full."""
        return self.totals.sum_histograms(FULL_STAGE, VALIDATION_STAGE)

    @property
    def separations(self) -> list[separation.Separation]:
        """How well each metric of the faulty layer's output separates the outcomes."""
        return separation.compute_separations(self.histograms) if self.record.has_layer_outputs else []

    @cached_property
    def masking_points(self) -> list[MaskingPoint]:
        """Where masked pairs vanish. Faults that change no word, or that no layer reads, are excluded."""
        return list_masking_points(self.totals, self.record)

    @property
    def contained(self) -> float | None:
        """The fraction of those masked pairs that change no other convolution or dense layer's output."""
        return compute_contained_fraction(self.masking_points, self.record) if self.masking_points else None

    @property
    def prediction(self) -> separation.PredictorValidation | None:
        """The outcome predictor's thresholds and errors, or None without ``predict``."""
        if self.record.predictor_metric is None:
            return None
        metric = METRICS.index(self.record.predictor_metric)
        predictor = separation.fit_predictor(self.totals.sum_histograms(FULL_STAGE), metric)
        return separation.validate_predictor(predictor, self.totals.sum_histograms(VALIDATION_STAGE))

    def summary(self) -> dict[str, Any]:
        """Return the object that ``--json`` prints."""
        record = self.record
        overall = dict(zip(OUTCOMES, self.rates()[0][2:], strict=True))
        return {
            "faults": self.faults,
            "images": self.images,
            "network": record.network_name,
            "data": record.data_name,
            "arithmetic": record.arithmetic,
            "design": record.design,
            "population": record.population_size,
            "confidence": record.confidence,
            "warnings": record.warnings,
            **self._summarise_provenance(),
            "golden_accuracy": self.golden_accuracy,
            **{outcome: rate.value for outcome, rate in overall.items()},
            "intervals": {outcome: rate.interval for outcome, rate in overall.items()},
            **{name: self.sum_column(name) for name in ("nan_outputs", "nan_non_critical", "predicted")},
            "accuracy": self.compute_accuracies()[0]._asdict(),
            **{f"by_{column}": _to_dicts(self.rates(column)) for column in self.grouping_columns},
            "by_role_and_bit": [] if self.is_sweep else _to_dicts(self.rates("role", "bit")),
            "by_tensor": _to_dicts(self.compute_accuracies("tensor")),
            "contained": self.contained,
            "separation": _to_dicts(self.separations),
            "prediction": self.prediction and self.prediction._asdict(),
        }

    def plot_rates(self, by: str = "layer", role: str | None = None) -> Figure:
        """Plot each outcome's rate with its confidence interval.

        Parameters
        ----------
        by : str
            The grouping column, as for ``rates``.
        role : {"weight", "bias", "other"}, optional
            With ``by="bit"``, plot only the tensors of this role.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        AxtwinError
            If ``by`` or ``role`` is invalid.
        """
        if role is not None and (by != "bit" or role not in self.role_fractions):
            raise AxtwinError(
                f"`role` needs `by='bit'` and must be one of {list(self.role_fractions)}, got {role!r}"
            )
        return plots.plot_rates(self.rates(by) if role is None else self.get_bit_rates(role), by)

    def plot_accuracy(self) -> Figure:
        """Plot each tensor's range of accuracy, and the fractions of its faults that lower or raise it."""
        return plots.plot_accuracy(self.compute_accuracies("tensor"), self.golden_accuracy)

    def plot_confusion(self) -> Figure:
        """Plot the matrices of ``confusion``."""
        return plot_confusion(self.confusion(), self.record.class_count, self.golden_accuracy is not None)

    def plot_metrics(self) -> Figure:
        """Plot the distribution of each metric of the faulty layer's output, by outcome."""
        return plots.plot_metrics(self.histograms)

    def plot_masking_points(self) -> Figure:
        """Plot how far masked faults propagate, by layer."""
        return plots.plot_masking_points(self.masking_points)

    def plot_sweep(self, statistic: str = "mean") -> Figure:
        """Plot the accuracy by tensor and fault rate.

        Parameters
        ----------
        statistic : {"least", "mean", "greatest"}
            The statistic over the trials.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        AxtwinError
            If the campaign was not run with ``rates``, or ``statistic`` is unknown.
        """
        if not self.is_sweep:
            raise AxtwinError(f"plot_sweep needs a campaign run with `rates`, got a {self.record.design}")
        if statistic not in (statistics := ("least", "mean", "greatest")):
            raise make_choice_error("`statistic`", statistic, statistics)
        return plots.plot_sweep(self.compute_accuracies(*report.SWEEP_COLUMNS), statistic)

    def _encode_files(self) -> dict[str, bytes]:
        return report.encode_files(self)

    def _get_page(self) -> Page:
        return report.build_page(self)

    def __repr__(self) -> str:
        return report.format_text(self)


def _to_dicts(rows: Sequence[Any]) -> list[dict[str, Any]]:
    return [
        {
            key: value._asdict() if isinstance(value, Estimate) else value
            for key, value in row._asdict().items()
        }
        for row in rows
    ]
