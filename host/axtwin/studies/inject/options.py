"""The options of `inject`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import axtwin
from axtwin.common.errors import AxtwinError
from axtwin.studies.common import options as shared
from axtwin.studies.common.parsers import parse_floats, parse_names
from axtwin.studies.common.schema import INJECT_EXTRA, Command, CommandOptions, option

DEFAULT_TRIALS = 10
DEFAULT_LARGEST_SHARE = 0.5
DEFAULT_FACTORS = (0.05, 0.2, 0.8, 1.0, 4.0, 10.0)
_FILTERS = ("layers", "fault_bits", "models")
# Each way to select faults, and the options that it accepts.
_SELECTORS = {
    "faults": (),
    "sample": (*_FILTERS, "by_layer"),
    "margin": (*_FILTERS, "by_layer"),
    "exhaustive": _FILTERS,
    "rates": ("layers", "models", "factors", "largest_share", "trials"),
}
_fault_option = partial(option, group=shared.FAULT_GROUP)


@dataclass(frozen=True, eq=False)
class InjectOptions(shared.CampaignOptions, CommandOptions):
    command = Command(
        "inject lenet5 --data sample --sample 2000 -o campaign",
        "run a campaign of faults in the stored parameters",
        output_kind="campaign",
        extra=INJECT_EXTRA,
    )

    faults: axtwin.PathLike | Iterable[Sequence[Any]] | None = _fault_option(
        "a list with the columns Layer, TensorIndex, Bit and optionally Model",
        "FILE.csv",
        python_help="Also tuples of those values.",
        is_path=True,
    )
    _: KW_ONLY
    sample: int | None = _fault_option("draw N faults, without replacement", "N")
    margin: float | None = _fault_option(
        "draw enough faults for this error margin, such as 0.01, at the `confidence`", "E"
    )
    exhaustive: bool = _fault_option("run every fault", default=False)
    rates: Sequence[float] | None = _fault_option(
        "inject into these fractions of a tensor at once", "R,…", parse=parse_floats
    )
    by_layer: bool = _fault_option("draw the sample, or meet the margin, in each layer", default=False)
    layers: axtwin.LayerSource | None = option(shared.STORED_LAYERS)
    fault_bits: Iterable[int] | None = option(shared.FAULT_BITS)
    models: str | Iterable[str] | None = _fault_option(
        "bit-flip, [double-|triple-]stuck-at-0 or -1, or all; "
        "with `rates`, stuck-at-value, -largest, -smallest or -both",
        "MODEL,…",
        parse=parse_names,
        names=("--models", "--model"),
        default_text="bit-flip; with `rates`, all",
    )
    factors: Sequence[float] | None = _fault_option(
        "stuck-at-value adds F times the value", "F,…", parse=parse_floats, default_text=DEFAULT_FACTORS
    )
    largest_share: float | None = _fault_option(
        "the fraction of stuck-at-both's elements that take the largest value",
        "S",
        default_text=DEFAULT_LARGEST_SHARE,
    )
    trials: int | None = _fault_option(
        "trials for each tensor, model and rate", "T", default_text=DEFAULT_TRIALS
    )
    predict: str | None = option(
        "predict most outcomes from max_difference, psnr or ssim at the faulty layer", "METRIC"
    )
    output: axtwin.PathLike | None = option(shared.CHECKPOINT_OUTPUT, required=True)
    export: bool = option("also write every output, in the LeNet-5 data set's format", default=False)

    def __post_init__(self) -> None:
        values = {name: getattr(self, name) for name in set(_SELECTORS).union(*_SELECTORS.values())}
        names = {name for name, value in values.items() if value is not None and value is not False}
        if len(selectors := sorted(names & _SELECTORS.keys())) != 1:
            raise AxtwinError(
                "give exactly one of `faults`, `sample`, `margin`, `exhaustive` and `rates`, got "
                + (" and ".join(f"`{name}`" for name in selectors) or "none")
            )
        for name in sorted(names - {*selectors, *_SELECTORS[selectors[0]]}):
            raise AxtwinError(f"`{name}` cannot be combined with `{selectors[0]}`")
        if self.margin is not None and not 0 < self.margin < 1:
            raise AxtwinError(f"`margin` must be a fraction in (0, 1), such as 0.01, got {self.margin}")
        if self.sample is not None and self.sample < 1:
            raise AxtwinError(f"`sample` must be at least 1, got {self.sample}")
        if self.export and (self.output is None or self.rates is not None or self.predict):
            raise AxtwinError("`export` needs `output`, and cannot be combined with `rates` or `predict`")
