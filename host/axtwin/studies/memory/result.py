"""The result of `memory`."""

# ruff: noqa: RUF009 (stored_as returns a dataclass field)

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.common.lazy_types import Figure
from axtwin.faults.memory.store import MemorySetting
from axtwin.report.html import Page
from axtwin.report.text import format_count
from axtwin.studies.common.records import stored_as
from axtwin.studies.memory import plots, report
from axtwin.studies.storage.result import SettingResult, StorageRecord, StorageStudy


@dataclass(frozen=True)
class MemoryDesign:
    tensor_names: list[str] = stored_as("tensors")


@dataclass(frozen=True)
class ProtectionCost:
    bits_per_word: int = stored_as("bits_per_word")
    total_bits: int = stored_as("bits")
    overhead: float = stored_as("overhead")
    missed_single_errors: int = stored_as("single_errors_missed")
    out_of_range_count: int = stored_as("out_of_range")  # values distorted beyond rounding, without errors


@dataclass(frozen=True)
class MemoryStatistics:
    value_count: int = stored_as("parameters")
    costs: dict[str, ProtectionCost] = stored_as("storage")  # by protection


@dataclass(frozen=True, kw_only=True)
class MemoryRecord(StorageRecord):
    design: MemoryDesign = stored_as("design")
    statistics: MemoryStatistics = stored_as("figures")


class MemoryStudy(StorageStudy):
    """The result of ``memory``.

    Attributes
    ----------
    table : pyarrow.Table
        A row for each trial, as in ``trials.parquet``.
    record : MemoryRecord
        The contents of ``campaign.json``.
    """

    setting_type = MemorySetting
    record: MemoryRecord

    @property
    def curves(self) -> dict[str, list[SettingResult]]:
        """Each protection's results, in order of increasing error rate from 0."""
        curves: dict[str, list[SettingResult]] = {}
        for result in self.results:
            if not result.setting.removed_bits:
                curves.setdefault(result.setting.protection, []).append(result)
        return curves

    @property
    def mantissa(self) -> list[SettingResult]:
        """The results without errors and with low bits of each mantissa removed."""
        return [result for result in self.results if result.setting.removed_bits]

    @property
    def exponents(self) -> dict[str, NDArray[np.int64]]:
        """A histogram of the 256 exponents, for ``"weights"`` and for ``"biases and others"``."""
        return {role: np.array(counts) for role, counts in (self.record.exponent_counts or {}).items()}

    def format_setting(self, setting: MemorySetting) -> str:
        """Return the setting's label in tables, plots and ``confusion.csv``."""
        if setting.removed_bits:
            return f"{format_count(setting.removed_bits, 'mantissa bit')} removed"
        errors = f"bit error rate {report.format_rate(setting.ber)}" if setting.ber else "no errors"
        return f"{'no protection' if setting.protection == 'none' else setting.protection}, {errors}"

    def plot_accuracy(self) -> Figure:
        """Plot normalized accuracy against the bit error rate, for each protection."""
        return plots.plot_error_rates(self)

    def plot_mantissa(self) -> Figure:
        """Plot normalized accuracy against the mantissa bits removed. Raises AxtwinError if none were."""
        if not self.mantissa:
            raise AxtwinError("plot_mantissa needs a study run with `removed_bits`")
        return plots.plot_mantissa(self)

    def plot_exponents(self) -> Figure:
        """Plot ``exponents``. Raises AxtwinError for an int8 network."""
        if not self.exponents:
            raise AxtwinError(f"plot_exponents needs float32 weights, got {self.record.arithmetic}")
        return plots.plot_exponents(self)

    def _get_page(self) -> Page:
        return report.build_page(self)

    def __repr__(self) -> str:
        return report.format_text(self)
