"""The options of `memory`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import axtwin
from axtwin.common.errors import AxtwinError, check_integer
from axtwin.studies.common import options as shared
from axtwin.studies.common.parsers import parse_bit_ranges, parse_floats, parse_names
from axtwin.studies.common.schema import INJECT_EXTRA, Command, CommandOptions, option
from axtwin.studies.storage.options import MAX_TRIALS, to_list

SWEEP = tuple(float(f"1e-{power}") for power in range(10, 1, -1))
MANTISSA_BIT_COUNTS = range(1, 24)
_MAX_BER = 0.5
_GROUP = "memory options\nWith neither `ber` nor `removed_bits`, it sweeps both."


@dataclass(frozen=True, eq=False)
class MemoryOptions(shared.CampaignOptions, CommandOptions):
    command = Command(
        "memory lenet5 --data sample --ber 1e-4 --protect none,mate,mate-plus",
        "flip random bits in the weights' memory, under each protection",
        output_kind="campaign",
        extra=INJECT_EXTRA,
    )

    ber: float | Iterable[float] | None = option(
        "the probability that a stored bit flips; a sweep covers 1e-10 to 1e-2",
        "R,…",
        parse=parse_floats,
        group=_GROUP,
    )
    protect: str | Iterable[str] | None = option(
        "none, secded, tmr, and for float32 also mate, mate-plus, st-drc",
        "NAME,…",
        parse=parse_names,
        group=_GROUP,
        default_text="all",
    )
    _: KW_ONLY
    removed_bits: int | Iterable[int] | None = option(
        "also try clearing this many low bits of each mantissa, such as 16-23",
        "N,…",
        parse=parse_bit_ranges,
        group=_GROUP,
    )
    layers: axtwin.LayerSource | None = option(shared.STORED_LAYERS, group=_GROUP)
    trials: int | None = option(
        "trials for each protection and rate", "T", group=_GROUP, default_text="until its interval is narrow"
    )

    def __post_init__(self) -> None:
        if self.trials is not None:
            check_integer("trials", self.trials, 1, MAX_TRIALS)
        for rate in self.error_rates:
            if not 0 <= rate <= _MAX_BER:
                raise AxtwinError(
                    f"`ber` must be a probability from 0 to {_MAX_BER}, such as 1e-5, got {rate:g}"
                )
        if self.protect is not None and not (self.protection_names and self.error_rates):
            raise AxtwinError("`protect` needs at least one protection, and a rate in `ber` to test it at")
        if not (self.removed_bit_counts or self.error_rates):
            raise AxtwinError("give a rate in `ber`, or a count above 0 in `removed_bits`")

    @property
    def is_sweep(self) -> bool:
        return self.ber is None and self.removed_bits is None

    @cached_property
    def error_rates(self) -> list[float]:
        return sorted(SWEEP if self.is_sweep else set(map(float, to_list(self.ber))))

    @cached_property
    def protection_names(self) -> list[str]:
        return to_list(self.protect)

    @cached_property
    def removed_bit_counts(self) -> list[int]:
        counts = to_list(self.removed_bits)
        return sorted(
            {check_integer("removed_bits", count, 0, MANTISSA_BIT_COUNTS[-1]) for count in counts} - {0}
        )
