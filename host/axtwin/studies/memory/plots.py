"""Plots of a memory study."""

from __future__ import annotations

from typing import TYPE_CHECKING

from axtwin.common.lazy_types import Figure
from axtwin.report.plots import BLUE, DARK, GREY, ORANGE, create_axes, escape_text, remove_box
from axtwin.studies.storage.plots import draw_curve, set_log_scale

if TYPE_CHECKING:
    from axtwin.studies.memory.result import MemoryStudy

_PROTECTION_STYLES = {
    "none": (DARK, "o"),
    "st-drc": (GREY, "v"),
    "mate": (BLUE, "s"),
    "mate-plus": (ORANGE, "D"),
    "secded": ("#15803d", "^"),
    "tmr": ("#7e22ce", "x"),
}


def plot_error_rates(study: MemoryStudy) -> Figure:
    figure, axes = create_axes(3.8)
    scale = 1 / (study.baseline or 1)
    for index, (name, (fault_free, *curve)) in enumerate(study.curves.items()):
        colour, marker = _PROTECTION_STYLES.get(name, (f"C{9 - index % 10}", "P"))
        overhead = study.record.statistics.costs[name].overhead
        label = escape_text(name) + f" (+{overhead:.0%} bits)" * bool(overhead)
        rates = [result.setting.ber for result in curve] or [0]
        draw_curve(axes, rates, curve or [fault_free], scale, color=colour, marker=marker, label=label)
        if curve:
            set_log_scale(axes, rates)
    axes.set(xlabel="bit error rate", ylabel="normalized accuracy", ylim=(0, max(1.05, axes.get_ylim()[1])))
    figure.legend(loc="outside upper right", ncol=6, frameon=False, fontsize="small", columnspacing=1)
    return figure


def plot_mantissa(study: MemoryStudy) -> Figure:
    figure, axes = create_axes(2.8)
    bit_counts = [result.setting.removed_bits for result in study.mantissa]
    draw_curve(axes, bit_counts, study.mantissa, 1 / (study.baseline or 1), color=BLUE, marker="o")
    axes.set(xlabel="low bits of the mantissa removed", ylabel="normalized accuracy", xticks=bit_counts)
    return figure


def plot_exponents(study: MemoryStudy) -> Figure:
    figure, axes = create_axes(2.8)
    axes.axvspan(96, 128, color="#f5f5f4")
    for (role, counts), colour in zip(study.exponents.items(), (BLUE, ORANGE), strict=True):
        axes.stairs(counts, range(257), color=colour, label=role, lw=1.3, zorder=2)
    axes.set_yscale("symlog", linthresh=1, linscale=0.3)
    axes.set_xticks(range(0, 257, 32), [""] * 9)
    axes.set_xticks(range(16, 256, 32), [f"{prefix:03b}" for prefix in range(8)], minor=True)
    axes.tick_params("x", which="minor", length=0)
    axes.set(xlabel="exponent, by its first three bits", ylabel="values", xlim=(-1, 257), ylim=(0, None))
    axes.legend(frameon=False, loc="upper right")
    remove_box(axes)
    return figure
