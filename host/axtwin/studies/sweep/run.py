"""Evaluating each multiplier in all the selected layers, and optionally in one layer at a time."""

from __future__ import annotations

from axtwin.multipliers.loader import load_multipliers
from axtwin.network import Arithmetic, Plan
from axtwin.runtime.evaluation import cache_dataset, hash_dataset
from axtwin.runtime.plan_checkpoints import ResumableEvaluator
from axtwin.stats.confusion import get_reference_classes
from axtwin.stats.intervals import compute_paired_loss, estimate_paired_difference
from axtwin.studies.common.compensation import Compensator, load_fitting_images
from axtwin.studies.common.input_provenance import open_study_checkpoints, record_inputs
from axtwin.studies.common.inputs import create_backend_config, load_inputs
from axtwin.studies.common.provenance import CommandBuilder
from axtwin.studies.common.schema import takes_options
from axtwin.studies.run.result import Classification
from axtwin.studies.run.run import log_input_warnings
from axtwin.studies.sweep.options import SweepOptions
from axtwin.studies.sweep.result import Sweep, SweepRow


@takes_options(SweepOptions)
def sweep(options: SweepOptions) -> Sweep:
    """Measure the accuracy, energy and run time of each multiplier at each output width.

    Returns
    -------
    Sweep
        A row for each multiplier and width in all of ``layers`` and, with ``fine``, in each of them alone.

    Raises
    ------
    AxtwinError
        If an option is invalid, the data does not fit the network, or ``output`` holds a campaign.
    """
    backend_config = create_backend_config(options, options.scheduler)
    network, dataset, range_warnings = load_inputs(options)
    layer_names = list(Plan.uniform(network, layers=options.layers).layers)
    multipliers = load_multipliers(options.multipliers, options.operands, options.baseline)
    settings = [
        Arithmetic(multiplier.with_suppression(int(options.suppress)), width)
        for multiplier in multipliers
        for width in options.bit_widths
    ]
    cases = [(setting, layer) for layer in [None, *layer_names * options.fine] for setting in settings]
    plans = [
        Plan(network, dict.fromkeys([layer] if layer else layer_names, setting)) for setting, layer in cases
    ]
    if options.compensate is not None:
        fitting_images = load_fitting_images(network, options.compensate, options.classes, dataset)
        compensator = Compensator(network, fitting_images, backend_config, plans)
        plans = compensator.apply_significant_corrections(plans)

    command = CommandBuilder(options)
    command.store_network(network, "source.axt")
    if options.multipliers is not None or options.baseline is not None:
        command.store_multipliers("multipliers", multipliers)
    if options.layers is not None:
        command.store_layers(network, layer_names)
    images = cache_dataset(network, dataset)
    record = record_inputs(command, network, dataset, hash_dataset(network, images), backend_config)

    with open_study_checkpoints(options.output, record) as checkpoint_directory:
        evaluator = ResumableEvaluator(network, images, backend_config, checkpoint_directory)
        (output,) = evaluator.run_groups([[Plan(network)]], "golden")
        golden = Classification(
            Plan(network), dataset.name, record.backend, output.values, dataset.labels, {}
        )
        warnings = log_input_warnings(network, dataset, golden, range_warnings)
        labels = get_reference_classes(dataset.labels, golden.predictions)
        # Each plan for all the layers is a group of its own, so that its time is that of the whole network.
        groups = [*([plan] for plan in plans[: len(settings)]), plans[len(settings) :]]
        outputs = evaluator.run_groups(groups, "sweeping", lambda logits: network.predict(logits) == labels)

    golden_correct = golden.predictions == labels
    rows = []
    for (setting, layer), plan, (_, is_correct, seconds) in zip(cases, plans, outputs, strict=True):
        correct = None if dataset.labels is None else int(is_correct.sum())
        loss, loss_error = compute_paired_loss(golden_correct, is_correct)
        _, loss_low, loss_high = estimate_paired_difference(golden_correct, is_correct)
        row = SweepRow(
            multiplier=str(setting.multiplier),
            bits=setting.bits,
            layer=layer,
            correct=correct,
            accuracy=None if correct is None else correct / len(dataset),
            accuracy_loss=loss,
            loss_error=loss_error,
            energy_saving=plan.energy_saving,
            seconds=seconds,
            compensated=plan.network is not network,
            loss_low=loss_low,
            loss_high=loss_high,
            operands=setting.multiplier.operands,
            activation_port=setting.multiplier.activation_port,
        )
        rows.append(row)
    return Sweep(golden, rows, warnings, multipliers, record, checkpoint_directory)
