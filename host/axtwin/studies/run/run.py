"""Classifying a data set under a plan."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from axtwin.common.atomic_write import check_writable
from axtwin.common.errors import AxtwinError
from axtwin.common.progress import create_progress_bar
from axtwin.datasets import Dataset
from axtwin.network import Backend, Batch, Network, Plan
from axtwin.runtime.backends import BackendConfig
from axtwin.runtime.input_checks import format_near_chance_warning, is_near_chance, log_warnings
from axtwin.studies.common.compensation import compensate_plan, load_fitting_images
from axtwin.studies.common.inputs import build_plan, create_backend_config, create_faults, load_inputs
from axtwin.studies.common.schema import takes_options
from axtwin.studies.run.options import RunOptions
from axtwin.studies.run.result import Classification

_CHECKED_IMAGES = 100


@takes_options(RunOptions)
def run(options: RunOptions) -> Classification:
    """Classify images under a plan, or with one multiplier or fault rate in the selected layers.

    Returns
    -------
    Classification
        The logits, the predictions and the accuracy.

    Raises
    ------
    AxtwinError
        If an option is invalid, or the data does not fit the network.
    """
    for path in filter(None, (options.logits, options.waveform)):
        check_writable(path)
    faults = create_faults(options)
    backend_config = create_backend_config(options)
    if options.waveform is None and options.waveform_layer is not None:
        raise AxtwinError(f"`waveform_layer={options.waveform_layer}` needs a `waveform` file")
    if options.waveform is not None and backend_config.backend != "rtl":
        raise AxtwinError(f"`waveform` needs `backend='rtl'`, got {backend_config.name}")
    network, dataset, range_warnings = load_inputs(options)
    plan = build_plan(network, options, faults, options.seed)
    if options.compensate is not None:
        fitting_images = load_fitting_images(network, options.compensate, options.classes, dataset)
        plan = compensate_plan(plan, fitting_images, backend_config)
    recorder = None
    if options.waveform is not None and (config := backend_config.config):
        from axtwin.runtime.waveforms import open_recording_backend

        recorder = open_recording_backend(
            plan, config, len(dataset), options.waveform, options.waveform_layer
        )
    result = classify(plan, dataset, backend_config, recorder)
    golden = None
    exact_plan = Plan(network)
    if plan == exact_plan:
        golden = result
    elif dataset.labels is None:
        golden = classify(exact_plan, dataset, backend_config)
    elif is_near_chance(result.accuracy, result.images, network.classes):
        # Distinguish a destructive multiplier from wrongly preprocessed data.
        golden = classify(exact_plan, dataset.draw_sample(_CHECKED_IMAGES), backend_config)
    agreement = compute_agreement(result, golden) if golden is not None and dataset.labels is None else None
    warnings = log_input_warnings(network, dataset, golden, range_warnings)
    if options.logits is not None:
        result.save_logits(options.logits)
    return replace(result, agreement=agreement, warnings=warnings, compensated=plan.network is not network)


def classify(
    plan: Plan,
    data: Dataset,
    backend_config: BackendConfig,
    recorder: AbstractContextManager[Backend] | None = None,
) -> Classification:
    name = backend_config.name
    logits = []
    with (
        recorder or backend_config.open(plan.network) as backend,
        create_progress_bar(name, len(data)) as progress,
    ):
        batches = (Batch(images, plan) for images in data.inputs(plan.network, backend.batch_size))
        for outputs in backend.run(batches):
            logits.append(outputs.logits)
            progress.update(len(outputs.logits))
        measurements = backend.measurements()
    return Classification(plan, data.name, name, np.concatenate(logits), data.labels, measurements)


def compute_agreement(first: Classification, second: Classification) -> float:
    return float(np.mean(first.predictions == second.predictions))


def log_input_warnings(
    network: Network, data: Dataset, golden: Classification | None, range_warnings: list[str]
) -> tuple[str, ...]:
    """Log and return the signs of wrong preprocessing: the input range, and near-chance golden accuracy."""
    warnings = list(range_warnings)
    if golden is not None and is_near_chance(golden.accuracy, golden.images, network.classes):
        preprocessing = data.resolve_preprocessing(network.preprocessing)
        warnings.append(format_near_chance_warning(preprocessing, network.classes, golden.accuracy or 0))
    return tuple(log_warnings(warnings))
