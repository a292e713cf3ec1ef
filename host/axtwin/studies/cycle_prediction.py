"""Predicting a network's cycle count on the accelerator."""

from __future__ import annotations

from typing import Any

from axtwin.common.errors import check_integer
from axtwin.compiler import Program, timing
from axtwin.frontend import load_network
from axtwin.multipliers import MultiplierSource
from axtwin.network.plan_file import PlanSource
from axtwin.spec.config import DEFAULT_ARRAY, Config
from axtwin.studies.common.inputs import build_plan
from axtwin.studies.common.options import PlanOptions
from axtwin.zoo import NetworkSource


def predict(
    network: NetworkSource,
    array: int | Config = DEFAULT_ARRAY,
    *,
    limit: int | None = None,
    errors: bool = False,
    multiplier: MultiplierSource | None = None,
    plan: PlanSource | None = None,
    **load_options: Any,
) -> timing.CyclePrediction:
    """Predict each layer's cycles without simulating the hardware.

    Parameters
    ----------
    network : NetworkSource
        As for `load_network`.
    array : int or Config
        The accelerator.
    limit : int, optional
        The number of images; by default one batch.
    errors : bool
        Include the accumulation of each neuron's errors, as in `assess`.
    multiplier : MultiplierSource, optional
        The multiplier of every layer. Table PEs take cycles to load it.
    plan : PlanSource, optional
        The arithmetic of each layer, instead of ``multiplier``.
    **load_options
        The keywords of `load_network`.

    Returns
    -------
    CyclePrediction

    Raises
    ------
    AxtwinError
        If the network or the plan does not fit the accelerator.
    """
    int8_network = load_network(network, **load_options)
    program = Program(int8_network, array if isinstance(array, Config) else Config.for_array(array))
    layer_plan = build_plan(int8_network, PlanOptions(multiplier=multiplier, plan=plan))
    image_count = program.batch_images if limit is None else check_integer("limit", limit, 1)
    return timing.predict_cycles(program, layer_plan, image_count, errors)
