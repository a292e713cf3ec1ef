"""The result of `spiking`."""

# ruff: noqa: RUF009 (stored_as returns a dataclass field)

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError, require_extra
from axtwin.common.lazy_types import DataFrame, Figure
from axtwin.report.html import Page
from axtwin.runtime.study_directory import DirectoryLayout, list_column_to_matrix
from axtwin.spiking_network.chips import ChipSample
from axtwin.spiking_network.network import NeuronFailures, SpikingNetwork
from axtwin.spiking_network.patterns import PatternSet
from axtwin.stats.intervals import Estimate, estimate_mean_fractions
from axtwin.studies.common.records import encode_record, stored_as
from axtwin.studies.common.stored_result import StoredResult
from axtwin.studies.spiking import plots, report
from axtwin.studies.spiking.table import AXIS_NAMES, Grid, McrTable, list_points
from axtwin.studies.spiking.yields import ChipPopulation, Yield


@dataclass(frozen=True)
class SpikingDesign:
    outputs: int = stored_as("outputs")
    inhibitory: int = stored_as("inhibitory")
    epochs: int = stored_as("epochs")
    match: float = stored_as("match")


@dataclass(frozen=True)
class OutputStates:
    matches: list[int] = stored_as("matches")
    silent: list[bool] = stored_as("silent")
    frozen: list[bool] = stored_as("frozen")


@dataclass(frozen=True, kw_only=True)
class SpikingRecord:
    identity: dict[str, Any] = stored_as("identity")  # the hashes and options that determine the results
    axtwin_version: str = stored_as("axtwin")
    failures: list[int] = stored_as("failures")
    trial_count: int = stored_as("trials")
    grid: Grid | None = stored_as("grid")
    seed: int = stored_as("seed")
    confidence: float = stored_as("confidence")
    warnings: list[str] = stored_as("warnings")
    command: str | None = stored_as("command", is_optional=True)  # absent in format version 1
    max_mcr: float = stored_as("max_mcr")
    design: SpikingDesign = stored_as("design")
    pattern_source: str = stored_as("patterns")
    pattern_names: list[str] = stored_as("names")
    pattern_size: list[int] = stored_as("size")
    encoded_patterns: str = stored_as("ink")
    output_states: OutputStates = stored_as("fields")  # after the first trial, like the weights
    encoded_weights: str = stored_as("weights")
    chips: dict[str, Any] | None = stored_as("chips")  # from `ChipSample.to_record`


class ReceptiveFields(NamedTuple):
    """The output neurons after the first trial."""

    weights: NDArray[np.float64]  # [output, row, column], in steps of 1/255
    matches: list[int]  # the pattern that each output has learned, or −1
    silent: list[bool]
    frozen: list[bool]


def encode_images(images: NDArray[np.uint8]) -> str:
    return base64.b64encode(images.tobytes()).decode()


class SpikingStudy(StoredResult):
    """The result of ``spiking``. A member that needs a table or chips raises ``AxtwinError`` without them.

    Attributes
    ----------
    table : pyarrow.Table
        A row for each run, as in ``runs.parquet``.
    record : SpikingRecord
        The contents of ``campaign.json``.
    """

    layout = DirectoryLayout(
        "spiking", "runs.parquet", ("table.csv", "yield.csv", "distribution.csv", "chips.csv")
    )
    record: SpikingRecord

    def _decode_images(self, encoded: str) -> NDArray[np.uint8]:
        return np.frombuffer(base64.b64decode(encoded), np.uint8).reshape(-1, *self.record.pattern_size)

    @cached_property
    def network(self) -> SpikingNetwork:
        """The simulated network and its patterns."""
        record = self.record
        patterns = PatternSet(
            record.pattern_source, record.pattern_names, self._decode_images(record.encoded_patterns)
        )
        return SpikingNetwork(patterns, **asdict(record.design))

    @property
    def failures(self) -> NeuronFailures:
        """The failure counts that ``mcr``, ``missed`` and ``fields`` refer to."""
        return NeuronFailures(*self.record.failures)

    @property
    def trials(self) -> int:
        """The number of trials at each point."""
        return self.record.trial_count

    @property
    def fields(self) -> ReceptiveFields:
        """Each output's weights and state after the first trial."""
        weights = self._decode_images(self.record.encoded_weights) / 255
        return ReceptiveFields(weights, **asdict(self.record.output_states))

    @cached_property
    def _is_missed(self) -> NDArray[np.bool_]:
        """Indexed by [trial, pattern]."""
        index = list_points(self.record.grid, self.failures).index(self.failures)
        return ~list_column_to_matrix(self.table["learned"].slice(index * self.trials, self.trials))

    def _estimate_mcr(self, missed_counts: NDArray[Any]) -> NDArray[np.float64]:
        return estimate_mean_fractions(missed_counts, len(self.record.pattern_names), self.record.confidence)

    @property
    def estimate(self) -> Estimate:
        """``mcr`` with its confidence interval."""
        return Estimate(*self._estimate_mcr(self._is_missed.sum(axis=1)).tolist())

    @property
    def mcr(self) -> float:
        """The fraction of the patterns that no output has learned, averaged over the trials."""
        return self.estimate.value

    @property
    def mcr_by_trial(self) -> NDArray[np.float64]:
        """Each trial's MCR."""
        return np.asarray(self._is_missed.mean(axis=1))

    @property
    def missed(self) -> dict[str, float]:
        """For each pattern, the fraction of the trials that missed it."""
        return dict(zip(self.record.pattern_names, self._is_missed.mean(axis=0).tolist(), strict=True))

    @cached_property
    def mcr_table(self) -> McrTable:
        """MCR at any failure counts, interpolated from the grid."""
        if (grid := self.record.grid) is None:
            raise AxtwinError("this study has no table. Run it with `table=True`")
        shape = (*map(len, grid), self.trials)
        return McrTable(
            grid, self._estimate_mcr(self.table["missed"].to_numpy()[: np.prod(shape)].reshape(shape))
        )

    @cached_property
    def chips(self) -> ChipSample:
        """Each chip's failure counts."""
        if self.record.chips is None:
            raise AxtwinError("this study has no chips. Run it with `counts`, `traces` or `variation`")
        return ChipSample.from_record(self.record.chips)

    @cached_property
    def population(self) -> ChipPopulation:
        """The chips, grouped by their failure counts."""
        return ChipPopulation(self.chips, self.network.max_failures)

    @cached_property
    def _yield_analysis(self) -> tuple[list[Yield], NDArray[np.float64]]:
        return self.population.compute_yields(self.mcr_table, self.record.max_mcr, self.record.confidence)

    @property
    def yields(self) -> list[Yield]:
        """The yield at each level of variation."""
        return self._yield_analysis[0]

    @property
    def by_chip(self) -> NDArray[np.float64]:
        """Each chip's expected MCR and probability of passing."""
        return self._yield_analysis[1]

    def to_pandas(self) -> DataFrame:
        """Return a row for each run: its failure counts, its trial, the patterns ``missed`` and its MCR."""
        require_extra("pandas", "to_pandas()", "pandas")
        runs = self.table.select([*AXIS_NAMES, "trial", "missed"]).to_pandas()
        return runs.assign(mcr=runs["missed"] / len(self.record.pattern_names))

    def plot_fields(self) -> Figure:
        """Plot each output's weights after the first trial, with the pattern that it has learned."""
        return plots.plot_fields(self)

    def plot_patterns(self) -> Figure:
        """Plot the patterns as the network receives them."""
        return plots.plot_patterns(self.network.patterns)

    def plot_axes(self) -> Figure:
        """Plot MCR against each kind of failure alone, with the distribution of the chips."""
        return plots.plot_axes(self)

    def plot_slices(self, **axis_values: float | Sequence[float]) -> Figure:
        """Plot two-dimensional slices of the table.

        Parameters
        ----------
        **axis_values : float or sequence of float
            Where to slice an axis, as in ``silent_inputs=[0, 400]``. By default, each axis at 0.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        AxtwinError
            If an axis is unknown, or a value is outside the grid.
        """
        return plots.plot_slices(self.mcr_table, axis_values or dict.fromkeys(AXIS_NAMES, 0))

    def plot_yield(self) -> Figure:
        """Plot the yield against the level of variation."""
        return plots.plot_yield(self)

    def plot_distribution(self) -> Figure:
        """Plot the cumulative distribution of MCR over the chips."""
        return plots.plot_distribution(self)

    def summary(self) -> dict[str, Any]:
        """Return the object that ``--json`` prints."""
        record = self.record
        summary = {
            "study": "spiking",
            "patterns": record.pattern_source,
            "size": record.pattern_size,
            "trials": record.trial_count,
            "seed": record.seed,
            "confidence": record.confidence,
            "warnings": record.warnings,
            "inputs": self.network.inputs,
            **encode_record(record.design),
            **dict(zip(AXIS_NAMES, record.failures, strict=True)),
            "mcr": self.mcr,
            "interval": self.estimate.interval,
            "least": float(self.mcr_by_trial.min()),
            "greatest": float(self.mcr_by_trial.max()),
            "missed": self.missed,
            "runs": len(self.table),
            "grid": record.grid and dict(zip(AXIS_NAMES, record.grid, strict=True)),
        }
        if record.chips:
            summary |= {"chips_from": self.chips.source, "illustrative": self.chips.is_illustrative}
            summary |= {"max_mcr": record.max_mcr, "yields": [level.summary() for level in self.yields]}
        if record.command is not None:
            summary["record"] = {"version": record.axtwin_version, "command": record.command}
        return summary

    def _encode_files(self) -> dict[str, bytes]:
        return report.encode_files(self)

    def _get_page(self) -> Page:
        return report.build_page(self)

    def __repr__(self) -> str:
        return report.format_text(self)
