"""A fault graph with some steps replaced, for faults that affect many tensors at once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from axtwin.faults.graph.steps import FaultGraph, GraphStep, run_steps


@dataclass(frozen=True, eq=False)
class GraphVariant:
    graph: FaultGraph
    steps: list[GraphStep]
    constants: dict[int, Tensor]
    affected: frozenset[int] = frozenset()  # the values that may differ from the parent variant's

    @classmethod
    def from_graph(cls, graph: FaultGraph) -> GraphVariant:
        return cls(graph, graph.steps, graph.constants)

    def replace_steps(self, replacements: Mapping[int, GraphStep]) -> GraphVariant:
        """Return a child variant with `replacements`, recomputing the constants that depend on them."""
        steps = [replacements.get(index, step) for index, step in enumerate(self.steps)]
        affected = set(replacements)
        for index, step in enumerate(self.steps):
            if not affected.isdisjoint(step.inputs):
                affected.add(index)
        constants = {index: value for index, value in self.constants.items() if index not in affected}
        stale = self.constants.keys() & affected
        run_steps(steps, constants, sorted(stale), {})
        for index in affected - replacements.keys():
            if not stale.isdisjoint(inputs := steps[index].inputs):
                steps[index] = steps[index].bind_constants([constants.get(source) for source in inputs])
        return GraphVariant(self.graph, steps, constants, frozenset(affected))

    def compute_outputs(self, images: Tensor, cache: dict[int, Tensor] | None = None) -> Tensor:
        """Run `images`. Variants with the same parent share their unaffected values through `cache`."""
        indices = range(len(self.steps))
        cacheable = set() if cache is None else set(indices) - self.affected
        values = {index: value for index, value in (cache or {}).items() if index in cacheable}
        values |= self.constants | {0: self.steps[0].run(images)}
        release_after = {
            index: consumers[-1]
            for index, consumers in enumerate(self.graph.consumers)
            if consumers and index not in cacheable
        }
        run_steps(self.steps, values, indices, release_after)
        if cache is not None:
            cache.update((index, values[index]) for index in cacheable)
        return values[indices[-1]]
