"""Selecting a campaign's faults from its options."""

from __future__ import annotations

import os
from typing import NamedTuple

from axtwin.common.errors import AxtwinError
from axtwin.faults.graph.steps import FaultGraph
from axtwin.faults.models import list_files, lists
from axtwin.faults.models.definitions import FaultList
from axtwin.faults.models.parameters import ParameterResolver
from axtwin.studies.inject.options import (
    DEFAULT_FACTORS,
    DEFAULT_LARGEST_SHARE,
    DEFAULT_TRIALS,
    InjectOptions,
)


class FaultSelection(NamedTuple):
    faults: FaultList
    design: str  # list, exhaustive, sample or sweep
    population_size: int | None = None
    sampling_weights: dict[str, float] | None = None  # by tensor: the inverse of the sampling fraction


def select_faults(options: InjectOptions, graph: FaultGraph) -> FaultSelection:
    parameters = graph.parameters
    resolver = ParameterResolver(parameters, graph.executed_layers)
    if isinstance(options.faults, str | os.PathLike):
        return FaultSelection(list_files.read_faults(options.faults, resolver), "list")
    if options.faults is not None:
        return FaultSelection(list_files.parse_faults(options.faults, resolver), "list")
    tensors = resolver.select_tensors(options.layers)
    if options.rates is not None:
        factors = DEFAULT_FACTORS if options.factors is None else options.factors
        fraction = DEFAULT_LARGEST_SHARE if options.largest_share is None else options.largest_share
        trial_count = DEFAULT_TRIALS if options.trials is None else options.trials
        faults = lists.build_rate_sweep(
            parameters, tensors, options.rates, options.models, factors, fraction, trial_count, options.seed
        )
        return FaultSelection(faults, "sweep")
    population = lists.FaultPopulation(parameters, tensors, options.fault_bits, options.models)
    if not options.by_layer and (options.sample or 0) > population.size:
        raise AxtwinError(
            f"`sample` is {options.sample:,}, but there are only {population.size:,} faults. Pass "
            "`exhaustive=True` to run them all"
        )
    strata = []
    weights = dict[str, float]()
    for stratum in population.group_by_layer() if options.by_layer else [list(population.sizes)]:
        size = sum(population.sizes[tensor] for tensor in stratum)
        count = min(options.sample or size, size)
        if options.margin:
            count = lists.compute_sample_size(size, options.margin, options.confidence)
        strata.append((stratum, count))
        weights |= {parameters[tensor].name: size / count for tensor in stratum}
    design = "exhaustive" if options.exhaustive else "sample"
    return FaultSelection(population.sample_faults(strata, options.seed), design, population.size, weights)
