"""The base class of the results of `memory` and `crossbar`."""

# ruff: noqa: RUF009 (stored_as returns a dataclass field)

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError, make_choice_error
from axtwin.common.lazy_types import DataFrame, Figure
from axtwin.report.csv_files import encode_confusion_csv, encode_summaries_csv, split_interval
from axtwin.report.data_frames import create_data_frame
from axtwin.runtime.study_directory import STOPPING_RULE, DirectoryLayout, list_column_to_matrix
from axtwin.stats.confusion import count_confusion
from axtwin.stats.intervals import Estimate
from axtwin.studies.common.records import WorkloadRecord, encode_record, stored_as
from axtwin.studies.common.stored_result import WorkloadResult
from axtwin.studies.storage import estimation, plots


@dataclass(frozen=True, kw_only=True)
class StorageRecord(WorkloadRecord):
    """Each study narrows `design` and `statistics` to its own record types."""

    study: str = stored_as("study")
    design: Any = stored_as("design")
    requested_indices: list[int] = stored_as("asked")  # into `settings`
    counter_names: Sequence[str] = stored_as("counted")
    exponent_counts: dict[str, list[int]] | None = stored_as("exponents", is_optional=True)  # `memory` only
    statistics: Any = stored_as("figures")
    seed: int = stored_as("seed")
    confidence: float = stored_as("confidence")
    settings: list[dict[str, Any]] = stored_as("settings")
    fault_free_indices: list[int | None] = stored_as("sound")
    unchanged_probabilities: list[float] = stored_as("unharmed")

    @property
    def full_trial_count(self) -> int:
        """The number of each faulty setting's trials that run on all the images."""
        return int(self.identity["trials"])

    @property
    def is_sequential(self) -> bool:
        """Whether trials continue on subsets of the images until each interval is narrow."""
        return bool(self.identity.get(STOPPING_RULE))


class SettingResult(NamedTuple):
    """One setting's statistics over its trials. Without labels, accuracy is agreement with the golden run.

    Attributes
    ----------
    setting : MemorySetting or CrossbarSetting
    trials : int
    accuracy : Estimate
        The mean. Its interval allows for rare failures that no trial encountered.
    standard_error : float or None
        The standard error of the mean, from the trials alone.
    least, greatest : float
        The minimum and maximum accuracy of the trials that ran on all the images.
    normalized_accuracy : float or None
        The mean divided by the golden accuracy, and at most 1.
    counts : dict
        The mean of each fault counter.
    is_fault_free : bool
        Whether the setting has no faults, and so ran once.
    """

    setting: Any
    trials: int
    accuracy: Estimate
    standard_error: float | None
    least: float
    greatest: float
    normalized_accuracy: float | None
    counts: dict[str, float]
    is_fault_free: bool

    def summary(self) -> dict[str, Any]:
        """Return the setting's entry in ``summary.json``."""
        return {
            **self.setting._asdict(),
            "trials": self.trials,
            "accuracy": self.accuracy.value,
            "interval": self.accuracy.interval,
            "standard_error": self.standard_error,
            "least": self.least,
            "greatest": self.greatest,
            "normalized_accuracy": self.normalized_accuracy,
            **self.counts,
        }


class StorageStudy(WorkloadResult):
    """Trials of several settings. ``table`` has a row for each trial, as in ``trials.parquet``."""

    layout = DirectoryLayout("storage", "trials.parquet", ("results.csv", "confusion.csv"))
    setting_type: ClassVar[Any]
    record: StorageRecord

    @abstractmethod
    def format_setting(self, setting: Any) -> str:
        """Return the setting's label in tables, plots and ``confusion.csv``."""

    @property
    def baseline(self) -> float:
        """The golden accuracy, or 1 without labels."""
        return self._golden_correct_count / self.images

    @cached_property
    def _trials_by_setting(self) -> dict[Any, pa.Table]:
        counts = np.bincount(self.table["setting"].to_numpy())
        return {
            self.setting_type(**setting): self.table.slice(end - count, count)
            for setting, count, end in zip(self.record.settings, counts, counts.cumsum(), strict=True)
        }

    @cached_property
    def results(self) -> list[SettingResult]:
        """Every setting's result, including the fault-free references."""
        results: list[SettingResult] = []
        for index, (setting, trials) in enumerate(self._trials_by_setting.items()):
            reference_index = self.record.fault_free_indices[index]
            fault_free = None if reference_index is None else results[reference_index].accuracy.value
            results.append(
                self._compute_result(setting, trials, fault_free, self.record.unchanged_probabilities[index])
            )
        return results

    def _compute_result(
        self, setting: Any, trials: pa.Table, fault_free: float | None, unchanged: float
    ) -> SettingResult:
        """`fault_free` is the accuracy of the setting's store without faults; None for that store itself."""
        correct = trials["correct"].to_numpy()
        confidence = self.record.confidence
        nan_outputs = trials["nan_outputs"].to_numpy()
        if self.record.is_sequential and fault_free is not None:
            is_repeat = trials["is_repeat"].to_numpy(zero_copy_only=False)
            correct = correct[is_repeat | (np.arange(len(trials)) < self.record.full_trial_count)]
            trials = trials.filter(~is_repeat)
            nan_outputs = nan_outputs[~is_repeat] / trials["images"].to_numpy() * self.images
            losses = estimation.compute_losses(trials)
            accuracy = estimation.estimate_sequential_accuracy(losses, fault_free, unchanged, confidence)
            error = estimation.compute_standard_error(losses)
        else:
            mean = int(correct.sum()) / (len(trials) * self.images)
            reference = mean if fault_free is None else fault_free
            accuracy = estimation.estimate_fixed_accuracy(mean, len(trials), reference, unchanged, confidence)
            error = estimation.compute_standard_error(correct, self.images)
        counts = {name: float(trials[name].to_numpy().mean()) for name in self.record.counter_names}
        return SettingResult(
            setting,
            len(trials),
            accuracy,
            0.0 if fault_free is None else error,
            int(correct.min()) / self.images,
            int(correct.max()) / self.images,
            min(accuracy.value / self.baseline, 1.0) if self.baseline else None,
            {"nan_outputs": float(nan_outputs.mean())} | counts,
            fault_free is None,
        )

    @property
    def requested_results(self) -> list[SettingResult]:
        """The results of the settings that the options named."""
        return [self.results[index] for index in self.record.requested_indices]

    def result(self, **setting: Any) -> SettingResult:
        """Find one setting's result, looking among the requested settings first.

        Parameters
        ----------
        **setting
            Fields of the setting, such as ``protection="mate", ber=1e-3``.

        Returns
        -------
        SettingResult

        Raises
        ------
        AxtwinError
            If a field is unknown, or the values do not match exactly one setting.
        """
        names = self.setting_type._fields
        for name in setting.keys() - names:
            raise make_choice_error("setting", name, names)
        for candidates in (self.requested_results, self.results):
            if matches := [row for row in candidates if setting.items() <= row.setting._asdict().items()]:
                break
        if len(matches) != 1:
            raise AxtwinError(
                f"{len(matches)} of the study's settings match {setting}. Select one with result(), by "
                f"{', '.join(names)}"
            )
        return matches[0]

    @property
    def accuracy(self) -> float:
        """The mean accuracy of a study with one setting."""
        return self.result().accuracy.value

    @property
    def normalized_accuracy(self) -> float | None:
        """The normalized accuracy of a study with one setting."""
        return self.result().normalized_accuracy

    def get_predictions(self, result: SettingResult) -> NDArray[np.int16]:
        """Return the predictions of ``result``'s first trials, which ran on all images, as [trial, image]."""
        column = self._trials_by_setting[result.setting]["predictions"]
        return list_column_to_matrix(column[: self.record.full_trial_count])

    def confusion(self, results: Sequence[SettingResult]) -> dict[str, NDArray[np.int64]]:
        """Return rows of (true class, predicted class, count) for each of ``results``, over its trials."""
        return {
            self.format_setting(result.setting): count_confusion(
                self._reference_classes, self.get_predictions(result)
            )
            for result in results
        }

    @property
    def confusion_results(self) -> list[SettingResult]:
        """The results whose confusion matrices the report shows: the worst, after its reference."""
        worst = min(self.requested_results, key=lambda result: result.accuracy.value)
        reference_index = self.record.fault_free_indices[self.results.index(worst)]
        return [worst] if reference_index is None else [self.results[reference_index], worst]

    def plot_confusion(self, *results: SettingResult) -> Figure:
        """Plot the confusion matrices of ``results``; by default the first two of ``confusion_results``."""
        matrices = self.confusion(results or self.confusion_results[:2])
        return plots.plot_setting_confusion(
            matrices, self.record.class_count, self.golden_accuracy is not None
        )

    def to_pandas(self) -> DataFrame:
        """Return a row for each setting, with the columns of ``results.csv``."""
        return create_data_frame(split_interval(result.summary(), "accuracy") for result in self.results)

    def summary(self) -> dict[str, Any]:
        """Return the object that ``--json`` prints."""
        record = self.record
        return {
            "study": record.study,
            "network": record.network_name,
            "data": record.data_name,
            "arithmetic": record.arithmetic,
            "seed": record.seed,
            "confidence": record.confidence,
            "warnings": record.warnings,
            "design": encode_record(record.design),
            **self._summarise_provenance(),
            "images": self.images,
            "golden_accuracy": self.golden_accuracy,
            "accuracy": None,
            "normalized_accuracy": None,
            **(self.result().summary() if len(record.requested_indices) == 1 else {}),
            **encode_record(record.statistics),
            "results": [result.summary() for result in self.results],
        }

    def _encode_files(self) -> dict[str, bytes]:
        return {
            "results.csv": encode_summaries_csv([result.summary() for result in self.results], "accuracy"),
            "confusion.csv": encode_confusion_csv(self.confusion(self.confusion_results)),
        }
