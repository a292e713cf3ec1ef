"""The 13 signed multipliers of EvoApproxLib v1.2022 (Mrazek et al., MIT licence)."""

from __future__ import annotations

from dataclasses import replace

from axtwin.multipliers.multiplier import SIGNED_BASELINE_MW, Multiplier

# Name, partial-product mask, and the power (mW) and area (µm²) that EvoApproxLib publishes.
_CIRCUITS = [
    ("mul8s_1KV6", "ff ff ff ff ff ff ff ff", SIGNED_BASELINE_MW, 729.8),
    ("mul8s_1KV8", "fc fe ff ff ff ff ff ff", 0.422, 711.0),
    ("mul8s_1KV9", "f8 fc fe ff ff ff ff ff", 0.410, 685.2),
    ("mul8s_1KVA", "f0 f8 fc fe ff ff ff ff", 0.391, 641.1),
    ("mul8s_1KVM", "00 ff ff ff ff ff ff ff", 0.369, 652.8),
    ("mul8s_1KVP", "00 fc fe ff ff ff ff ff", 0.363, 635.0),
    ("mul8s_1KVQ", "00 f8 fc fe ff ff ff ff", 0.351, 599.8),
    ("mul8s_1KX5", "00 00 f8 fc fe ff ff ff", 0.289, 543.0),
    ("mul8s_1KXF", "00 00 00 ff ff ff ff ff", 0.237, 482.4),
    ("mul8s_1L2J", "00 fe fe fe fe fe fe fe", 0.301, 558.9),
    ("mul8s_1L2L", "00 00 fc fc fc fc fc fc", 0.200, 411.6),
    ("mul8s_1L2N", "00 00 00 f8 f8 f8 f8 f8", 0.126, 284.9),
    ("mul8s_1L12", "00 00 00 00 00 00 ff ff", 0.052, 172.2),
]

MULTIPLIERS = {
    name: replace(Multiplier.from_mask(name, bytes.fromhex(rows)), power_mw=power, area_um2=area)
    for name, rows, power, area in _CIRCUITS
}
EXACT = replace(MULTIPLIERS["mul8s_1KV6"], name="exact")
