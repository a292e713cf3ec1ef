"""Building a study's network, data set, backend configuration and plan from its options."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from axtwin.common.errors import AxtwinError
from axtwin.datasets import Dataset, load_data
from axtwin.frontend import load_network
from axtwin.importers.input_shape import FreeInputShapeError
from axtwin.multipliers import EXACT, load_multiplier
from axtwin.network import Faults, Network, Plan
from axtwin.network.file import encode_network
from axtwin.network.plan import LayerKey
from axtwin.network.plan_file import load_plan
from axtwin.runtime.backends import BackendConfig
from axtwin.runtime.inputs import fit_to_network
from axtwin.studies.common.options import BackendOptions, FaultOptions, InputOptions, PlanOptions

LayerSource = LayerKey | Iterable[LayerKey]


def load_dataset(options: InputOptions) -> Dataset:
    return load_data(options.data).select_range(options.images).first(options.limit)


def load_inputs(options: InputOptions) -> tuple[Network, Dataset, list[str]]:
    """Return the int8 network, the selected images labelled for it, and any warning about their range."""
    dataset = load_dataset(options)
    try:
        network = load_network(options.network, **options.load_options)
    except FreeInputShapeError:
        if dataset.is_resizable:  # image files need not have the size that the model was trained on
            raise
        load_options: dict[str, Any] = options.load_options | {"input_shape": dataset.image_shape}
        network = load_network(options.network, **load_options)
    return network, *fit_to_network(network, dataset, options.classes)


def create_backend_config(options: BackendOptions, scheduler: str | None = None) -> BackendConfig:
    return BackendConfig(options.backend, options.array, options.device, scheduler)


def create_faults(options: FaultOptions) -> Faults | None:
    return Faults.from_options(
        fault_rate=options.fault_rate, target=options.target, fault_bits=options.fault_bits, seed=options.seed
    )


def build_plan(
    network: Network, options: PlanOptions, faults: Faults | None = None, seed: int | None = None
) -> Plan:
    """Return the plan that `options` describe. `seed`, `operands` and `baseline` override a plan file's."""
    load = partial(load_multiplier, operands=options.operands, baseline=options.baseline)
    if options.plan is None:
        multiplier = load(EXACT if options.multiplier is None else options.multiplier)
        bits = 8 if options.bits is None else options.bits
        return Plan.uniform(network, multiplier, options.suppress or 0, options.layers, bits, faults)
    uniform_options = (options.multiplier, options.suppress, options.bits, options.layers, faults)
    if any(value is not None for value in uniform_options):
        raise AxtwinError(
            "`plan` replaces `multiplier`, `suppress`, `bits`, `fault_rate` and `layers`, so give it alone"
        )
    if (
        isinstance(options.plan, Plan)
        and options.plan.network is not network
        and encode_network(options.plan.network) != encode_network(network)
    ):
        raise AxtwinError(
            "`plan` belongs to a network with other weights. Run plan.network, or pass plan.layers"
        )
    plan = load_plan(options.plan, network).map_multipliers(load)
    return plan if seed is None else plan.map_faults(partial(replace, seed=seed))
