"""Computing a layer's test vectors with the golden model."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.golden import run_lane
from axtwin.golden.arithmetic import compute_sums
from axtwin.golden.exact import iterate_tensors
from axtwin.multipliers import EXACT, load_multiplier
from axtwin.network import Network, Plan
from axtwin.runtime.input_checks import log_warnings
from axtwin.studies.common.inputs import load_inputs
from axtwin.studies.common.provenance import CommandBuilder
from axtwin.studies.common.schema import takes_options
from axtwin.studies.vectors.options import VectorsOptions
from axtwin.studies.vectors.result import LayerVectors

_MAX_VALUES = 2**26  # inputs and outputs of all the images
_BATCH_VALUES = 2**21


@takes_options(VectorsOptions)
def vectors(options: VectorsOptions) -> LayerVectors:
    """Compute one layer's inputs, and its expected outputs with exact and with approximate arithmetic.

    Returns
    -------
    LayerVectors
        The arrays and constants. Its ``save`` writes them as ``$readmemh`` files.

    Raises
    ------
    AxtwinError
        If an option is invalid, or the vectors have more than 2**26 inputs and outputs.
    """
    network, dataset, warnings = load_inputs(options)
    layer = network.get_weighted_layer(options.layer)
    (source,) = network.get_input_tensors(layer)
    if (value_count := len(dataset) * (source.size + layer.output.size)) > _MAX_VALUES:
        raise AxtwinError(
            f"these vectors have {value_count:,} inputs and outputs, and the limit is {_MAX_VALUES:,}. "
            "Select fewer images with `limit`"
        )
    multiplier = load_multiplier(
        EXACT if options.multiplier is None else options.multiplier, operands=options.operands
    )
    section = Network(network.name, source, (replace(layer, inputs=(0,)),))
    plan = Plan.uniform(section, multiplier, options.suppress, bits=options.bits)
    multiplier = plan.multipliers[0]
    batches: list[tuple[NDArray[Any], ...]] = []
    for images in dataset.inputs(network, max(1, _BATCH_VALUES // network.neurons)):
        inputs = next(itertools.islice(iterate_tensors(network, images), layer.inputs[0], None))
        sums = compute_sums(layer, inputs, source.zero_point, multiplier).astype(np.int32)
        batches.append((inputs, sums, run_lane(inputs, plan)[-1], run_lane(inputs, Plan(section))[-1]))
    inputs, sums, expected, expected_exact = map(np.concatenate, zip(*batches, strict=True))
    arrays: dict[str, NDArray[Any]] = {
        "inputs": inputs,
        "weights": layer.weights,
        "weight_zero_points": np.zeros_like(layer.bias, np.int8)
        if layer.weight_zero_points is None
        else layer.weight_zero_points,
        "bias": layer.bias,
        "rescale_multipliers": layer.rescale.multiplier,
        "rescale_shifts": layer.rescale.shift,
        "products": multiplier.outputs.astype(np.uint16),
        "sums": sums,
        "expected": expected,
        "expected_exact": expected_exact,
    }
    builder = CommandBuilder(options)
    builder.store_network(network)
    builder.store_multipliers("multiplier", [multiplier])
    builder.options["suppress"] = None
    return LayerVectors(plan, arrays, tuple(log_warnings(warnings)), builder.build())
