"""Functional coverage of random runs, derived from the instructions and the hardware counters."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from axtwin.compiler import Program
from axtwin.compiler.schedule import DataMove, LayerTask
from axtwin.multipliers import MULTIPLIERS, Multiplier
from axtwin.network.faults import TARGETS
from axtwin.spec.config import Config
from axtwin.spec.instructions import Opcode
from axtwin.spec.registers import COUNTERS
from axtwin.verification.mismatches import PlannedBatch

_KINDS = ["convolution", "dense", "max pool", "average pool", "mean", "add", "multiply", "table"]
_KINDS += ["concatenate", "rearrange"]

# Predicates on a LAYER's fields (f) and the configuration (c).
_SHAPE_PREDICATES: dict[str, Callable[[dict[str, int], Config], object]] = {
    "a run that leaves rows of the array empty": lambda f, c: f["run"] % c.array,
    "a run of several tiles": lambda f, c: f["run"] > c.array,
    "channels that leave columns empty": lambda f, c: f["channels"] % c.array,
    "several tiles of channels": lambda f, c: f["channels"] > c.array,
    "padding above": lambda f, c: f["start_y"] < 0,
    "padding on the left": lambda f, c: f["start_x"] < 0,
    "only padding": lambda f, c: not f["end_y"],
    "a backward step": lambda f, c: min(f["step_y"], f["step_x"], f["tap_step_x"]) < 0,
    "diagonal weights": lambda f, c: f.get("diagonal"),
    "a sliding window": lambda f, c: f.get("last_reads"),
    "line buffers": lambda f, c: f.get("line_delay"),
    "sums from an earlier instruction": lambda f, c: f.get("continues"),
    "two passes": lambda f, c: f["passes"] == 2,
    "three passes over weights": lambda f, c: f["passes"] == 3 and not f.get("function"),
    "in-place output": lambda f, c: f["target"] in (f["source"], f["second_source"]) and f["end_y"],
    "part of each output row": lambda f, c: f["row_pixels"] * f["target_pixel"] < f["target_row"],
    "a single pixel": lambda f, c: f["pixels"] == 1,
    "a clamp": lambda f, c: f["low"] > -128,
}
# Predicates on a task with faults.
_FAULT_PREDICATES: dict[str, Callable[[LayerTask], object]] = {
    "a later group of channels": lambda task: task.first_output % task.layer.output.shape[2],
    "a later band of rows": lambda task: task.first_output >= task.fields["target_row"],
    "depthwise": lambda task: task.fields.get("diagonal"),
    "a sliding window": lambda task: task.fields.get("last_reads"),
    "a weight zero point": lambda task: task.fields["passes"] > 1,
}
_MOVES = [
    opcode.name + suffix for suffix in ("", " overlapped") for opcode in Opcode if opcode != Opcode.LAYER
]
_ARITHMETIC_BINS = ("suppressed", "truncated", "exact")
_STALL_COUNTERS = [name for name in COUNTERS if name.endswith("stall")]

Bin = tuple[str, str]  # a group and a name


class FunctionalCoverage:
    """Counts the networks that reach each bin: layers, shapes, transfers, arithmetic, faults and stalls.

    Parameters
    ----------
    config : Config
        The accelerator. A bin that it cannot reach, such as a fault without the injector, is omitted.
    multipliers : iterable of Multiplier
        Each has a bin. By default, the built-in ones.

    Attributes
    ----------
    bins : list of tuple
        Each bin's group and name.
    hits : collections.Counter
        The number of networks that reached each bin.
    """

    def __init__(self, config: Config, multipliers: Iterable[Multiplier] = MULTIPLIERS.values()) -> None:
        groups: dict[str, Iterable[str]] = {
            "layer": [f"{kind}{suffix}" for kind in _KINDS for suffix in ("", ", through DRAM")],
            "shape": _SHAPE_PREDICATES,
            "move": _MOVES,
            "multiplier": dict.fromkeys(multiplier.name for multiplier in multipliers),
            "arithmetic": _ARITHMETIC_BINS,
            "faults": [f"{target}, {kind}" for target in TARGETS for kind in _FAULT_PREDICATES]
            * config.injector,
            "group": ["one image", "several images", "full", "not the packet's first"],
            "counter": _STALL_COUNTERS,
        }
        is_reachable = {
            "several tiles of channels": config.parameter_entries >= 2 * config.slice_count,
            "a sliding window": config.sliding_taps > 1,
            "line buffers": config.has_line_buffers,
            "three passes over weights": config.exact_multipliers,
            "exact": config.exact_multipliers,
            "statistics_stall": config.lanes == 2,
        }
        self.bins = [
            (group, name) for group, names in groups.items() for name in names if is_reachable.get(name, True)
        ]
        self.hits = Counter[Bin]()

    def sample(self, program: Program, jobs: Sequence[PlannedBatch], counters: Mapping[str, int]) -> None:
        """Increment each bin that ``jobs`` reach in ``program``, and each stall counter that is not 0."""
        self.hits.update(set(iter_bins(program, jobs)))
        self.hits.update(("counter", name) for name in _STALL_COUNTERS if counters[name])

    def get_missed_bins(self) -> list[Bin]:
        """Return the group and name of each bin that has no hit."""
        return [key for key in self.bins if not self.hits[key]]

    def list_rows(self) -> list[tuple[str, str, int]]:
        """Return each bin's group, name and hit count."""
        return [(*key, self.hits[key]) for key in self.bins]


def iter_bins(program: Program, jobs: Sequence[PlannedBatch]) -> Iterator[Bin]:
    """Yield each bin that `jobs` reach, except the counter bins."""
    for images, plan in jobs:
        steps = list(program.iter_steps(len(images)))
        moves = [step.operation for step in steps if isinstance(step.operation, DataMove)]
        spilled_layers = {move.layer for move in moves if move.opcode in (Opcode.LOAD, Opcode.STORE)}
        for operation, group, overlaps in steps:
            yield "group", "one image" if len(group) == 1 else "several images"
            if len(group) == program.group_size:
                yield "group", "full"
            if group.start:
                yield "group", "not the packet's first"
            if not isinstance(operation, LayerTask):
                yield "move", operation.opcode.name + " overlapped" * overlaps
                continue
            yield "layer", operation.layer.kind + ", through DRAM" * (operation.layer in spilled_layers)
            for name, predicate in _SHAPE_PREDICATES.items():
                if predicate(operation.fields, program.config):
                    yield "shape", name
            for name, fault_predicate in _FAULT_PREDICATES.items():
                if (faults := plan[operation.layer].faults) and fault_predicate(operation):
                    yield "faults", f"{faults.target}, {name}"
        for layer in plan.network.weighted_layers:
            multiplier = plan[layer].multiplier
            yield "multiplier", multiplier.name
            yield "multiplier", multiplier.name.removesuffix(" (swapped)")
            flags = (multiplier.suppress, plan[layer].bits < 8, multiplier.is_exact)
            yield from (("arithmetic", name) for name in itertools.compress(_ARITHMETIC_BINS, flags))
