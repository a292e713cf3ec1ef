"""What every result states about its quantisation and its multipliers' operands."""

from __future__ import annotations

from collections.abc import Iterable

from axtwin.multipliers import EXACT, Multiplier
from axtwin.network import Network

_MAPPINGS = {
    "signed": "signed operands (the stored bytes)",
    "magnitude": "magnitude operands (|value − zero point|)",
    "offset": "offset operands (value + 128)",
    "sign-magnitude": "sign-magnitude operands (|stored byte|)",
}
_LISTED_NAMES = 4


def describe_agreement(float_agreement: float | None, image_count: int) -> list[str]:
    if float_agreement is None:
        return []
    return [
        f"The int8 network agrees with the float one on {float_agreement:.1%} of {image_count:,} calibration "
        "images."
    ]


def describe_operands(multipliers: Iterable[Multiplier]) -> list[str]:
    """Return a sentence for each combination of operand mapping and activation port in use."""
    groups: dict[tuple[str, str], dict[str, None]] = {}
    for multiplier in multipliers:
        if multiplier.name != EXACT.name:
            groups.setdefault((multiplier.operands, multiplier.activation_port), {})[multiplier.name] = None
    return [
        f"{', '.join(names) if len(names) <= _LISTED_NAMES else f'{len(names)} multipliers'}: "
        f"{_MAPPINGS[operands]}, with the activation on port {port}."
        for (operands, port), names in groups.items()
    ]


def describe_setup(network: Network, multipliers: Iterable[Multiplier]) -> list[str]:
    """Return one paragraph, or none if there is nothing to state."""
    agreement = describe_agreement(network.float_agreement, network.agreement_image_count)
    paragraph = " ".join([*agreement, *describe_operands(multipliers)])
    return [paragraph] if paragraph else []
