"""The result of `crossbar`."""

# ruff: noqa: RUF009 (stored_as returns a dataclass field)

from __future__ import annotations

from dataclasses import dataclass

from axtwin.common.errors import AxtwinError, make_choice_error
from axtwin.common.lazy_types import Figure
from axtwin.faults.crossbar.store import CrossbarSetting
from axtwin.report.html import Page
from axtwin.studies.common.records import stored_as
from axtwin.studies.crossbar import plots, report
from axtwin.studies.storage.result import SettingResult, StorageRecord, StorageStudy

_CONFUSION_RATES = (0.2, 0.1)  # those of ReConFI's Figure 16; options.py has its title


@dataclass(frozen=True)
class CrossbarDesign:
    conductance: list[float] = stored_as("conductance")
    levels: int | None = stored_as("levels")
    tile: list[int] = stored_as("tile")
    voltage: float = stored_as("voltage")
    variation: float = stored_as("variation")
    dac_bits: int | None = stored_as("dac_bits")
    adc_bits: int | None = stored_as("adc_bits")
    adc_range: float | None = stored_as("adc_range")
    by_count: bool = stored_as("by_count")
    tensor_names: list[str] = stored_as("tensors")


@dataclass(frozen=True)
class CrossbarStatistics:
    layer_count: int = stored_as("layers")
    cell_count: int = stored_as("cells")
    selected_cell_count: int = stored_as("cells_that_can_stick")
    tile_count: int = stored_as("tiles")


@dataclass(frozen=True, kw_only=True)
class CrossbarRecord(StorageRecord):
    design: CrossbarDesign = stored_as("design")
    statistics: CrossbarStatistics = stored_as("figures")


class CrossbarStudy(StorageStudy):
    """The result of ``crossbar``.

    Attributes
    ----------
    table : pyarrow.Table
        A row for each trial, as in ``trials.parquet``.
    record : CrossbarRecord
        The contents of ``campaign.json``.
    """

    setting_type = CrossbarSetting
    record: CrossbarRecord

    @property
    def by_layer(self) -> dict[str | None, list[SettingResult]]:
        """The requested results by faulty layer. The key None has faults in all the selected layers."""
        groups: dict[str | None, list[SettingResult]] = {}
        for result in self.requested_results:
            groups.setdefault(result.setting.layer, []).append(result)
        return groups

    @property
    def confusion_results(self) -> list[SettingResult]:
        """The fault-free result, then those with 20% and 10% stuck cells, or else at the worst rates."""
        target = min(
            self.by_layer[None],
            key=lambda result: (result.setting[:2] != _CONFUSION_RATES, result.accuracy.value),
        )
        return [self.results[0], *(row for row in self.results[1:] if row.setting[:2] == target.setting[:2])]

    def format_setting(self, setting: CrossbarSetting) -> str:
        """Return the setting's label in tables, plots and ``confusion.csv``."""
        clauses = [
            f"{report.format_amount(self, amount)} at {level} resistance"
            for amount, level in zip(setting[:2], ("low", "high"), strict=True)
            if amount
        ]
        clauses += [f"variation {setting.variation:g}"] * bool(setting.variation)
        return ", ".join(clauses or ["no faults"]) + (
            "" if setting.layer is None else f", in {setting.layer}"
        )

    def plot_accuracy(self, layer: str | None = None) -> Figure:
        """Plot accuracy against the stuck cells.

        Parameters
        ----------
        layer : str, optional
            In a study run with ``by_layer``, the only faulty layer. By default, all the selected layers.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        AxtwinError
            If the study has no results for ``layer``.
        """
        if layer not in self.by_layer:
            raise make_choice_error("layer", layer, map(str, self.by_layer))
        return plots.plot_stuck_cells(self, self.by_layer[layer])

    def plot_layers(self) -> Figure:
        """Plot accuracy by faulty layer and setting. Raises AxtwinError without ``by_layer``."""
        if len(self.by_layer) == 1:
            raise AxtwinError("plot_layers needs a study run with `by_layer=True`")
        return plots.plot_layers(self)

    def _get_page(self) -> Page:
        return report.build_page(self)

    def __repr__(self) -> str:
        return report.format_text(self)
