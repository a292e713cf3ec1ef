"""The options of `crossbar`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import axtwin
from axtwin.common.errors import AxtwinError, check_integer, make_choice_error
from axtwin.studies.common import options as shared
from axtwin.studies.common.parsers import parse_floats, parse_integers
from axtwin.studies.common.schema import INJECT_EXTRA, Command, CommandOptions, option
from axtwin.studies.storage.options import MAX_TRIALS, to_list

# Each pair is the fractions of cells stuck at low and at high resistance. ReConFI is "An Empirical Fault
# Vulnerability Exploration of ReRAM-based Process-in-Memory CNN Accelerators"; it cites these measured rates
# from Chen et al., IEEE Transactions on Computers 64(1).
PRESETS = {"measured": (0.0175, 0.0904)}
_SINGLE_RATES = (0.0001, 0.002, 0.005, 0.01, 0.02, 0.1, 0.2, 0.5)
_MIXED_RATES = ((0.002, 0.005), (0.01, 0.01), (0.01, 0.1), (0.02, 0.01), (0.02, 0.1), (0.2, 0.1), (0.2, 0.2))
# ReConFI's Figure 15, and the measured rates.
SWEEP = (
    *((rate, 0.0) for rate in _SINGLE_RATES),
    *((0.0, rate) for rate in _SINGLE_RATES),
    *sorted([*_MIXED_RATES, *PRESETS.values()]),
)
_STUCK_OPTIONS = "`stuck_low_resistance` and `stuck_high_resistance`"
_STUCK = "stuck cells\nTwo lists of rates are paired element by element."
_crossbar_option = partial(option, group="crossbar options")


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossbarOptions(shared.CampaignOptions, CommandOptions):
    command = Command(
        "crossbar lenet5 --data sample --stuck-low 0.01 --stuck-high 0.05",
        "run the network on ReRAM crossbars with stuck cells",
        output_kind="campaign",
        extra=INJECT_EXTRA,
    )

    stuck_low_resistance: float | Sequence[float] | None = option(
        "the fraction of cells stuck at low resistance (maximum conductance)",
        "R,…",
        parse=parse_floats,
        names=("--stuck-low-resistance", "--stuck-low"),
        group=_STUCK,
    )
    stuck_high_resistance: float | Sequence[float] | None = option(
        "the fraction of cells stuck at high resistance (minimum conductance)",
        "R,…",
        parse=parse_floats,
        names=("--stuck-high-resistance", "--stuck-high"),
        group=_STUCK,
    )
    by_count: bool = option("those two are cell counts, not fractions", default=False, group=_STUCK)
    preset: str | None = option("measured: 1.75% at low resistance and 9.04% at high", group=_STUCK)
    sweep: bool = option("each kind from 0.01% to 50%, and both together", default=False, group=_STUCK)
    layers: axtwin.LayerSource | None = option(shared.STORED_LAYERS, group=_STUCK)
    by_layer: bool = option("also try each of those layers alone", default=False, group=_STUCK)
    conductance: Sequence[float] = _crossbar_option(
        "a cell's range, in siemens", "MIN,MAX", default=(1e-6, 1e-4), parse=parse_floats
    )
    levels: int | None = _crossbar_option("programmable conductance levels", "N", default_text="continuous")
    tile: int | Sequence[int] = _crossbar_option(
        "the size of a tile", "ROWSxCOLUMNS", default=(128, 128), parse=parse_integers
    )
    voltage: float = _crossbar_option("the voltage of a layer's largest input", "V", default=0.3)
    cell_variation: float = _crossbar_option(
        "log-normal variation between cells, such as 0.05", "SIGMA", default=0.0
    )
    dac_bits: int | None = _crossbar_option("DAC resolution, with the sign", "N", default_text="ideal")
    adc_bits: int | None = _crossbar_option("ADC resolution, with the sign", "N", default_text="ideal")
    adc_range: float | None = _crossbar_option(
        "the current at which the ADC clips", "AMPERES", default_text="the maximum for a tile's weights"
    )
    trials: int | None = option(
        "trials for each setting", "T", group=_STUCK, default_text="until its interval is narrow"
    )

    def __post_init__(self) -> None:
        if self.trials is not None:
            check_integer("trials", self.trials, 1, MAX_TRIALS)
        has_amounts = self.stuck_low_resistance is not None or self.stuck_high_resistance is not None
        if has_amounts + (self.preset is not None) + self.sweep > 1 or (self.by_count and not has_amounts):
            raise AxtwinError(
                f"give one of `sweep`, `preset`, and {_STUCK_OPTIONS} with an optional `by_count`"
            )
        for pair in self.stuck_pairs:
            if self.by_count and not all(count >= 0 and count.is_integer() for count in pair):
                raise AxtwinError(
                    f"with `by_count`, {_STUCK_OPTIONS} must be non-negative integers, got {pair}"
                )
            if not self.by_count and not (min(pair) >= 0 and sum(pair) <= 1):
                raise AxtwinError(
                    f"{_STUCK_OPTIONS} must be fractions with a sum of at most 1 (0.02 is 2% of the cells), "
                    f"got {pair}. Pass `by_count=True` for cell counts"
                )
        if (self.layers is not None or self.by_layer) and not any(map(any, self.stuck_pairs)):
            raise AxtwinError("`layers` and `by_layer` select where cells are stuck, but no cell is stuck")

    @cached_property
    def stuck_pairs(self) -> Sequence[tuple[float, float]]:
        """Each setting's fractions or counts of cells stuck at low and at high resistance."""
        if self.sweep:
            return SWEEP
        if self.preset is not None:
            if self.preset.lower() not in PRESETS:
                raise make_choice_error("preset", self.preset, PRESETS)
            return [PRESETS[self.preset.lower()]]
        amounts = (self.stuck_low_resistance, self.stuck_high_resistance)
        lows, highs = ([0.0] if values is None else list(map(float, to_list(values))) for values in amounts)
        if not (lows and highs) or len({len(lows), len(highs)} - {1}) > 1:
            raise AxtwinError(
                f"{_STUCK_OPTIONS} are paired, so they need equal lengths or a single value, got {len(lows)} "
                f"and {len(highs)} values"
            )
        return list(dict.fromkeys(zip(lows * len(highs), highs * len(lows), strict=True)))
