"""Compromising layers in the shadow lane, and measuring the error of every neuron."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from axtwin.common.errors import AxtwinError, make_choice_error
from axtwin.common.files import PathLike
from axtwin.compiler.arithmetic import get_arithmetic_fields
from axtwin.multipliers import EXACT, MULTIPLIERS, Multiplier
from axtwin.multipliers.loader import load_multipliers
from axtwin.network import Network, Plan
from axtwin.network.plan_file import encode_plan_files
from axtwin.report.csv_files import encode_csv
from axtwin.runtime.evaluation import cache_dataset
from axtwin.spec.config import Config
from axtwin.studies.assess.hardening import run_hardening
from axtwin.studies.assess.neuron_lists import NeuronPosition, read_neurons, validate_neurons
from axtwin.studies.assess.options import AssessOptions
from axtwin.studies.assess.proxies import compare_proxies
from axtwin.studies.assess.ranking import rank_layers
from axtwin.studies.assess.result import Assessment
from axtwin.studies.assess.trials import TrialExecutor
from axtwin.studies.common.input_provenance import record_inputs
from axtwin.studies.common.inputs import build_plan, create_backend_config, create_faults, load_inputs
from axtwin.studies.common.provenance import CommandBuilder
from axtwin.studies.common.schema import takes_options
from axtwin.studies.run.run import log_input_warnings

_TARGET_SAMPLE_COUNT = 5000  # images × trials, which sets the default number of trials
_DEFAULT_TRIAL_RANGE = (2, 5)
_PLAN_FILE = "assessed.json"


@takes_options(AssessOptions)
def assess(options: AssessOptions) -> Assessment:
    """Run both lanes, with faults or approximate arithmetic in the shadow lane, and compare every neuron.

    Without ``layers`` or ``plan``, each layer is compromised in turn, and the one that loses the most
    accuracy is assessed.

    Returns
    -------
    Assessment
        The accuracy and the neuron errors, with any layer ranking, proxy comparison and hardening curve.

    Raises
    ------
    AxtwinError
        If an option is invalid, no option compromises a layer, or the data does not fit the network.
    """
    faults = create_faults(options)
    backend_config = create_backend_config(options)
    network, dataset, range_warnings = load_inputs(options)
    plan = build_plan(network, options, faults, options.seed)
    if options.trials is not None and not plan.has_faults:
        raise AxtwinError(f"`trials={options.trials}` repeats random faults, but there is no fault rate")
    if options.plan is None and not plan.layers:
        raise AxtwinError(f"there is no convolution or dense layer to compromise in {network.name}")
    candidates = _load_proxy_candidates(options, backend_config.config) if faults else None
    neurons = None if options.harden is None else _resolve_harden(options.harden, network)

    needs_ranking = options.plan is None and options.layers is None
    default_trials = np.clip(math.ceil(_TARGET_SAMPLE_COUNT / len(dataset)), *_DEFAULT_TRIAL_RANGE)
    images = cache_dataset(network, dataset) if needs_ranking or plan.has_faults or neurons else dataset
    executor = TrialExecutor(images, backend_config, int(options.trials or default_trials))
    ranking = rank_layers(network, next(iter(plan.layers.values())), executor) if needs_ranking else ()
    if ranking:
        plan = Plan(network, {ranking[0].name: plan.layers[ranking[0].name]})
    (outcome,) = executor.run_plans({"injection" if plan.has_faults else "shadow": plan})
    warnings = log_input_warnings(network, dataset, outcome.golden, range_warnings)
    comparison = compare_proxies(outcome, executor, candidates, options.threshold) if faults else None

    if isinstance(neurons, str):
        errors = outcome.errors[neurons]
        indices = np.unravel_index(errors.rank_critical_neurons(options.threshold), errors.total.shape)
        neurons = [NeuronPosition(errors.name, *index) for index in np.transpose(indices).tolist()]
    hardening = None if neurons is None else run_hardening(neurons, outcome, executor, options.seed or 0)

    command = _build_command(options, plan, candidates, neurons)
    command.options |= {
        "trials": len(outcome.predictions) if plan.has_faults else None,
        "limit": len(dataset),
    }
    record = record_inputs(command, network, dataset, executor.data_sha256, backend_config)
    return Assessment(outcome, options.threshold, record, warnings, comparison, ranking, hardening)


def _build_command(
    options: AssessOptions,
    plan: Plan,
    candidates: list[Multiplier] | None,
    neurons: list[NeuronPosition] | None,
) -> CommandBuilder:
    """Return the command that repeats the study, with its network, plan and lists stored as files."""
    command = CommandBuilder(options)
    command.store_network(plan.network, "assessed.axt")
    command.files |= encode_plan_files(plan, _PLAN_FILE)
    command.options |= {"threshold": options.threshold, "harden": None, "proxies": None}
    if options.plan is not None:
        command.store_file("plan", _PLAN_FILE, command.files[_PLAN_FILE])
        command.options |= {"operands": None, "baseline": None}
    elif options.multiplier is not None:
        command.store_multipliers("multiplier", plan.multipliers[:1])
        command.options["suppress"] = None
    if options.layers is not None:
        command.store_layers(plan.network, plan.layers)
    if options.fault_rate is not None:
        if candidates is None:
            command.options["proxies"] = "none"
        elif options.proxies is not True or candidates != list(MULTIPLIERS.values()):
            command.store_multipliers("proxies", candidates or [EXACT])
    if neurons:
        command.store_file("harden", "hardened.csv", encode_csv(NeuronPosition._fields, neurons))
    return command


def _load_proxy_candidates(options: AssessOptions, hardware: Config | None) -> list[Multiplier] | None:
    """Load `proxies`. One that `hardware` cannot run is skipped if it is a default, and otherwise raises."""
    if options.proxies is False:
        return None
    sources = None if options.proxies is True else options.proxies
    candidates = []
    for multiplier in () if sources == [] else load_multipliers(sources, options.operands):
        try:
            if hardware:
                get_arithmetic_fields(multiplier, hardware)
            candidates.append(multiplier)
        except AxtwinError:
            if sources is not None:
                raise
    return candidates


def _resolve_harden(
    harden: PathLike | int | Iterable[Sequence[Any]], network: Network
) -> str | list[NeuronPosition]:
    """Return the validated neurons, or the name of a layer whose critical neurons are not yet known."""
    if isinstance(harden, int) or re.fullmatch(r"\d+", str(harden)):
        return network.get_weighted_layer(harden if isinstance(harden, int) else int(str(harden))).name
    if not isinstance(harden, str | os.PathLike):
        return validate_neurons(harden, network)
    names = [layer.name for layer in network.measured_layers]
    if isinstance(harden, str) and harden in names:
        return harden
    if isinstance(harden, str) and not Path(harden).exists():
        raise make_choice_error("layer or file to harden", harden, [*names, "FILE.csv"])
    return read_neurons(harden, network)
