"""Running a network from a memory with bit errors, under each protection."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from axtwin.common.errors import AxtwinError
from axtwin.faults.memory.store import LoadedMemory, MemorySetting, MemoryStore, compute_unchanged_probability
from axtwin.faults.models.parameters import ParameterResolver, StoredParameter
from axtwin.faults.storage.codec import Codec, TruncatedMantissa
from axtwin.faults.storage.protections import PROTECTIONS, get_protection
from axtwin.studies.common.provenance import CommandBuilder
from axtwin.studies.common.schema import takes_options
from axtwin.studies.common.workload import load_campaign_inputs
from axtwin.studies.memory.options import MANTISSA_BIT_COUNTS, MemoryOptions
from axtwin.studies.memory.result import MemoryDesign, MemoryStatistics, MemoryStudy, ProtectionCost
from axtwin.studies.storage.job import TrialSpec, run_trials

# Without `trials`, a setting runs as many trials on all the images as fit in this budget, within the range.
_SETTING_MACS = 5 * 10**10
_FULL_TRIAL_RANGE = (10, 100)


@takes_options(MemoryOptions)
def memory(options: MemoryOptions) -> MemoryStudy:
    """Flip each stored bit with probability ``ber``, read the parameters back, and classify every image.

    With neither ``ber`` nor ``removed_bits`` it sweeps both. Without ``trials``, each setting's trials
    continue until its interval is narrow. With ``output``, the same call resumes, and a call with more
    ``trials`` runs only the missing ones.

    Returns
    -------
    MemoryStudy
        Each setting's accuracy, and each protection's cost.

    Raises
    ------
    AxtwinError
        If an option is invalid, the data does not fit the network, or ``output`` contains another study.
    """
    command = CommandBuilder(options)
    rates = options.error_rates
    codecs = list(dict.fromkeys(map(get_protection, options.protection_names)))
    inputs = load_campaign_inputs(options, command)
    graph = inputs.model.graph
    tensors = tuple(ParameterResolver(graph.parameters, graph.executed_layers).select_tensors(options.layers))
    if not (parameters := [graph.parameters[index] for index in tensors]):
        raise AxtwinError(f"`layers` selects no tensor to store, got {options.layers!r}")
    is_float = parameters[0].values.dtype == np.float32
    valid_codecs = [codec for codec in PROTECTIONS.values() if is_float or not codec.needs_floats]
    float_only = [codec.name for codec in codecs if codec not in valid_codecs]
    if float_only := float_only + ["`removed_bits`"] * bool(options.removed_bit_counts and not is_float):
        raise AxtwinError(
            f"{float_only[0]} is for float32 weights, and {inputs.model.network.name} is int8 here. Valid "
            f"protections: {', '.join(codec.name for codec in valid_codecs)}"
        )

    specs: list[TrialSpec] = []
    requested_indices: list[int] = []
    costs = {}
    for codec in codecs or valid_codecs * bool(rates):
        store = MemoryStore(codec, tensors)
        exposure = store.count_exposure(graph)
        costs[codec.name] = _compute_cost(codec, exposure, parameters)
        fault_free_index = len(specs)
        specs.append(TrialSpec(MemorySetting(codec.name, 0.0), store))
        for rate in filter(None, rates):
            probability = compute_unchanged_probability(exposure, codec.bits, rate)
            specs.append(TrialSpec(MemorySetting(codec.name, rate), store, fault_free_index, probability))
        requested_indices += range(len(specs) - len(rates), len(specs))
    for bits in MANTISSA_BIT_COUNTS if options.is_sweep and is_float else options.removed_bit_counts:
        requested_indices += [len(specs)] * (not options.is_sweep)
        specs.append(
            TrialSpec(MemorySetting("none", 0.0, bits), MemoryStore(TruncatedMantissa(bits), tensors))
        )

    pass_macs = len(inputs.data) * sum(step.macs for step in graph.steps)
    default_trials = np.clip(_SETTING_MACS // pass_macs if pass_macs else 0, *_FULL_TRIAL_RANGE)
    return run_trials(
        MemoryStudy,
        options,
        inputs._replace(warnings=graph.notes * (not graph.is_opaque) + inputs.warnings),
        command.build(),
        specs,
        full_trial_count=int(options.trials or default_trials),
        is_sequential=options.trials is None,
        study="memory",
        design=MemoryDesign([parameter.name for parameter in parameters]),
        requested_indices=requested_indices,
        counter_names=LoadedMemory.counter_names,
        exponent_counts=_count_exponents(parameters) if is_float else {},
        statistics=MemoryStatistics(sum(parameter.values.size for parameter in parameters), costs),
    )


def _compute_cost(
    codec: Codec, exposure: Counter[int], parameters: Sequence[StoredParameter]
) -> ProtectionCost:
    out_of_range_count = 0
    for values in (parameter.values.reshape(-1) for parameter in parameters if codec.needs_floats):
        decoded = codec.decode(codec.encode(values)).values
        out_of_range_count += int(np.count_nonzero(~np.isclose(decoded, values, rtol=2**-4, atol=2**-9)))
    missed_count = sum(misses * word_count for misses, word_count in exposure.items())
    return ProtectionCost(
        codec.bits, exposure.total() * codec.bits, codec.bits / 32 - 1, missed_count, out_of_range_count
    )


def _count_exponents(parameters: Sequence[StoredParameter]) -> dict[str, list[int]]:
    counts = np.zeros((2, 256), np.int64)
    for parameter in parameters:
        counts[int(parameter.role != "weight")] += np.bincount(parameter.words >> 23 & 255, minlength=256)
    return dict(zip(("weights", "biases and others"), counts.tolist(), strict=True))
