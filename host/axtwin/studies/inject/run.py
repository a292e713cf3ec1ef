"""Running a fault injection campaign."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError, make_choice_error
from axtwin.faults.engine.outcomes import FULL_STAGE, METRICS, PREDICTED_STAGE, VALIDATION_STAGE
from axtwin.faults.models.definitions import BitFaults, FaultList
from axtwin.faults.models.parameters import StoredParameter
from axtwin.report.csv_files import encode_csv
from axtwin.runtime.study_directory import hash_arrays
from axtwin.studies.common.provenance import CommandBuilder
from axtwin.studies.common.schema import takes_options
from axtwin.studies.common.workload import load_campaign_inputs, open_workload
from axtwin.studies.inject.export import export_outputs
from axtwin.studies.inject.job import InjectionJob
from axtwin.studies.inject.options import InjectOptions
from axtwin.studies.inject.record import CampaignRecord, TensorRecord
from axtwin.studies.inject.result import Campaign
from axtwin.studies.inject.sampling import select_faults

_FITTING_FRACTION = 0.05  # of the faults; as many again validate the predictor
_MIN_FITTING_FAULTS = 200


@takes_options(InjectOptions)
def inject(options: InjectOptions) -> Campaign:
    """Inject one fault at a time into the network's stored parameters, and classify every image.

    Give exactly one of ``faults``, ``sample``, ``margin``, ``exhaustive`` and ``rates``. Without
    ``calibrate``, a float network stays in float32. With ``output``, the same call resumes, and a sweep over
    ``rates`` with more ``trials`` runs only the missing ones.

    Returns
    -------
    Campaign
        Each fault's outcomes, and the rates derived from them.

    Raises
    ------
    AxtwinError
        If an option is invalid, the data does not fit the network, or ``output`` contains another study.
    """
    command = CommandBuilder(options)
    metric = None if options.predict is None else options.predict.lower().replace("-", "_")
    if metric not in (None, *METRICS):
        raise make_choice_error("metric", options.predict, METRICS)
    model, dataset, warnings = load_campaign_inputs(options, command)
    graph = model.graph
    if metric and graph.is_opaque:
        raise AxtwinError(f"`predict` needs the model's layers, and {graph.notes[0]}")
    selection = select_faults(options, graph)
    faults = selection.faults
    if selection.design == "list" and not isinstance(options.faults, str | os.PathLike):
        command.store_file("faults", "fault_list.csv", _encode_fault_list(faults, graph.parameters))
    provenance = command.build()
    stages = _assign_stages(len(faults), metric, options.seed)
    identity = {
        "faults": hash_arrays(faults.get_columns().values()),
        "prediction": metric and [metric, options.seed],
    }
    tensors = [
        TensorRecord(
            tensor.name, tensor.layer, tensor.role, [*tensor.values.shape], graph.find_first_use(step)
        )
        for tensor, step in zip(graph.parameters, graph.parameter_steps, strict=True)
    ]
    with open_workload(model, dataset, options.scheduler) as workload:
        record = CampaignRecord(
            **workload.collect_record_fields(options, provenance.command, graph.notes + warnings, identity),
            design=selection.design,
            population_size=selection.population_size,
            sampling_weights=selection.sampling_weights,
            confidence=options.confidence,
            seed=options.seed,
            predictor_metric=metric,
            has_layer_outputs=not graph.is_opaque,
            tensors=tensors,
            step_names=[step.name for step in graph.steps],
        )
        export = None
        if options.export and options.output and isinstance(faults, BitFaults):
            export = export_outputs(Path(options.output), workload, faults)
        job = InjectionJob(workload, faults, stages, metric)
        return Campaign.from_job(job, record, options.output, provenance.files, export)


def _encode_fault_list(faults: FaultList, parameters: Sequence[StoredParameter]) -> bytes:
    columns = (faults.get_columns()[name].tolist() for name in ("tensor", "element", "bit", "model"))
    rows = (
        (parameters[tensor].name, element, bit, faults.models[model])
        for tensor, element, bit, model in zip(*columns, strict=True)
    )
    return encode_csv(["Layer", "TensorIndex", "Bit", "Model"], rows)


def _assign_stages(fault_count: int, metric: str | None, seed: int) -> NDArray[np.int8]:
    if metric is None:
        return np.full(fault_count, FULL_STAGE, np.int8)
    fitting_count = max(_MIN_FITTING_FAULTS, round(_FITTING_FRACTION * fault_count))
    if fault_count <= 2 * fitting_count:
        raise AxtwinError(
            f"`predict` needs more than the {2 * fitting_count} faults that fit and validate it, got "
            f"{fault_count}"
        )
    rows = np.random.default_rng([seed, 1]).choice(fault_count, 2 * fitting_count, replace=False)
    stages = np.full(fault_count, PREDICTED_STAGE, np.int8)
    stages[rows[:fitting_count]] = FULL_STAGE
    stages[rows[fitting_count:]] = VALIDATION_STAGE
    return stages
