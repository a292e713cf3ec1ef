"""Running a network on ReRAM crossbars with stuck and varying cells."""

from __future__ import annotations

from typing import Any

import numpy as np

from axtwin.common.errors import AxtwinError
from axtwin.faults.crossbar.config import CrossbarConfig
from axtwin.faults.crossbar.layer_map import find_mapped_layers, find_unmapped_matrices
from axtwin.faults.crossbar.store import CrossbarSetting, CrossbarStore, LoadedCrossbars
from axtwin.faults.models.parameters import ParameterResolver
from axtwin.studies.common.provenance import CommandBuilder
from axtwin.studies.common.schema import takes_options
from axtwin.studies.common.workload import load_campaign_inputs
from axtwin.studies.crossbar.options import CrossbarOptions
from axtwin.studies.crossbar.result import CrossbarDesign, CrossbarStatistics, CrossbarStudy
from axtwin.studies.storage.job import TrialSpec, run_trials

_DEFAULT_FULL_TRIALS = 10


@takes_options(CrossbarOptions)
def crossbar(options: CrossbarOptions) -> CrossbarStudy:
    """Map every convolution and dense layer to crossbars with stuck cells, and classify every image.

    Without ``trials``, each setting's trials continue until its interval is narrow. With ``output``, the same
    call resumes, and a call with more ``trials`` runs only the missing ones.

    Returns
    -------
    CrossbarStudy
        Each setting's accuracy.

    Raises
    ------
    AxtwinError
        If an option is invalid, the data does not fit the network, or ``output`` contains another study.
    """
    command = CommandBuilder(options)
    config_fields: dict[str, Any] = {
        "conductance": tuple(map(float, np.ravel(options.conductance))),
        "levels": options.levels,
        "tile": tuple(np.ravel(options.tile).tolist() * (2 if np.size(options.tile) == 1 else 1)),
        "voltage": float(options.voltage),
        "variation": float(options.cell_variation),
        "dac_bits": options.dac_bits,
        "adc_bits": options.adc_bits,
        "adc_range": options.adc_range,
    }
    config = CrossbarConfig(**config_fields)
    inputs = load_campaign_inputs(options, command)
    graph = inputs.model.graph
    if not (mapped_layers := find_mapped_layers(graph)):
        raise AxtwinError(
            f"{inputs.model.network.name} has no convolution or dense layer to map to a crossbar"
        )
    parameters = [parameter for layer in mapped_layers for parameter in layer.parameters]
    tensors = tuple(ParameterResolver(parameters, graph.executed_layers).select_tensors(options.layers))
    store = CrossbarStore(config, tensors, options.by_count)
    crossbars = inputs.model.load_store(store)[0]
    assert isinstance(crossbars, LoadedCrossbars)

    settings = [
        CrossbarSetting(*pair, layer, config.variation)
        for layer in [None, *dict.fromkeys(parameters[index].layer for index in tensors if options.by_layer)]
        for pair in options.stuck_pairs
        if any(pair) or layer is None
    ]
    fault_free = CrossbarSetting(0.0, 0.0)
    specs = [TrialSpec(fault_free, store)]
    for setting in settings:
        if options.by_count and (count := sum(setting[:2])) > (cell_count := crossbars.count_cells(setting)):
            raise AxtwinError(
                f"`by_count` asks for {count:,.0f} stuck cells in {setting.layer or 'the selected layers'}, "
                f"with only {cell_count:,} cells"
            )
        if setting != fault_free:
            specs.append(TrialSpec(setting, store, 0, crossbars.compute_unchanged_probability(setting)))
    indices = {spec.setting: index for index, spec in enumerate(specs)}
    if names := ", ".join(find_unmapped_matrices(graph, mapped_layers)):
        inputs.warnings.insert(
            0, f"these stay digital and free of faults, as no plain layer takes them: {names}"
        )
    tensor_names = [parameters[index].name for index in tensors]
    return run_trials(
        CrossbarStudy,
        options,
        inputs,
        command.build(),
        specs,
        full_trial_count=int(options.trials or _DEFAULT_FULL_TRIALS),
        is_sequential=options.trials is None,
        study="crossbar",
        design=CrossbarDesign(**config_fields, by_count=options.by_count, tensor_names=tensor_names),
        requested_indices=[indices[setting] for setting in settings],
        counter_names=LoadedCrossbars.counter_names,
        statistics=CrossbarStatistics(
            len(mapped_layers),
            2 * sum(parameter.values.size for parameter in parameters),
            crossbars.count_cells(fault_free),
            sum(layer.count_tiles(graph, *config.tile) for layer in mapped_layers),
        ),
    )
