"""Choosing candidate plans on one half of the images, and testing them on the other half."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from functools import partial

import numpy as np

from axtwin.common.errors import AxtwinError
from axtwin.multipliers import EXACT, Multiplier
from axtwin.multipliers.loader import load_multipliers
from axtwin.network import Plan
from axtwin.runtime.evaluation import hash_dataset
from axtwin.runtime.plan_checkpoints import ResumableEvaluator
from axtwin.stats.confusion import get_reference_classes
from axtwin.stats.intervals import compute_paired_loss, estimate_paired_difference, estimate_proportion
from axtwin.stats.pareto import find_undominated
from axtwin.studies.common.compensation import Compensator, load_fitting_images
from axtwin.studies.common.input_provenance import open_study_checkpoints, record_inputs
from axtwin.studies.common.inputs import create_backend_config, load_inputs
from axtwin.studies.common.provenance import CommandBuilder
from axtwin.studies.common.schema import takes_options
from axtwin.studies.run.result import Classification
from axtwin.studies.run.run import log_input_warnings
from axtwin.studies.search.exploration import CANDIDATE_CONFIDENCES, PlanSpace, explore_plans
from axtwin.studies.search.options import SearchOptions
from axtwin.studies.search.result import FrontPoint, Search

_MIN_IMAGES = 20
_RISK = 0.05  # the probability that the returned plan's true loss exceeds `max_loss`
_TEST_CONFIDENCE = 1 - 2 * _RISK / len(CANDIDATE_CONFIDENCES)


@takes_options(SearchOptions)
def search(options: SearchOptions) -> Search:
    """Find the lowest-energy multiplier for each layer, within a loss of accuracy.

    Plans are chosen on a seeded half of the images and tested on the other half. The returned plan's true
    loss is within ``max_loss`` with a probability of at least 95%; too few images give the exact plan.
    Without ``multipliers``, the built-in ones are tried in both operand orders.

    Returns
    -------
    Search
        The plan, its loss and saving, and the front of the plans that were tried.

    Raises
    ------
    AxtwinError
        If an option is invalid, a multiplier's power is unknown, there are fewer than 20 images, the data
        does not fit the network, or ``output`` holds a campaign.
    """
    max_loss = options.max_loss
    backend_config = create_backend_config(options, options.scheduler)
    network, dataset, range_warnings = load_inputs(options)
    images_needed = _count_images_needed(max_loss)
    if len(dataset) < _MIN_IMAGES:
        raise AxtwinError(
            f"a search with `max_loss={max_loss:g}` needs at least {max(images_needed or 0, _MIN_IMAGES):,} "
            f"images, got {len(dataset)}"
        )
    multipliers = load_multipliers(options.multipliers, options.operands, options.baseline)
    layer_names = list(Plan.uniform(network, layers=options.layers).layers)
    space = PlanSpace(network, layer_names, _list_multipliers(multipliers, options.multipliers is None))
    if options.compensate is not None:
        uniform_plans = [Plan(network, dict.fromkeys(layer_names, entry)) for entry in space.multipliers]
        fitting_images = load_fitting_images(network, options.compensate, options.classes, dataset)
        space.compensator = Compensator(network, fitting_images, backend_config, uniform_plans)

    command = CommandBuilder(options)
    command.store_network(network, "source.axt")
    if options.multipliers is not None:
        command.store_multipliers("multipliers", multipliers)
    elif options.baseline is not None:
        command.options["baseline"] = multipliers[0].baseline_mw
    if options.layers is not None:
        command.store_layers(network, layer_names)
    record = record_inputs(command, network, dataset, hash_dataset(network, dataset), backend_config)

    order = np.random.default_rng(int(options.seed)).permutation(len(dataset))
    choosing_data, held_out_data = (dataset.select(np.sort(half)) for half in np.array_split(order, 2))
    exact = space.exact
    with open_study_checkpoints(options.output, record) as directory:
        create_evaluator = partial(
            ResumableEvaluator, network, backend_config=backend_config, directory=directory
        )
        evaluator = create_evaluator(held_out_data)
        logits = space.compute_logits(evaluator, [exact], "golden")[exact]
        golden = Classification(Plan(network), dataset.name, record.backend, logits, held_out_data.labels, {})
        warnings = log_input_warnings(network, dataset, golden, range_warnings)
        losses, candidates = explore_plans(space, choosing_data, create_evaluator, max_loss)
        tried = list(losses)
        savings = {assignment: space.compute_saving(assignment) for assignment in tried}
        undominated = find_undominated([-saving for saving in savings.values()], list(losses.values()))
        front = sorted(
            {exact, *candidates, *(tried[index] for index in undominated)}, key=savings.__getitem__
        )
        front_logits = space.compute_logits(evaluator, front, "testing")

    labels = get_reference_classes(held_out_data.labels, golden.predictions)
    is_correct = {
        assignment: network.predict(logits) == labels for assignment, logits in front_logits.items()
    }
    # The candidates are independent of the held-out images, so Bonferroni's bound holds.
    bounds = {exact: 0.0} | {
        candidate: estimate_paired_difference(is_correct[exact], is_correct[candidate], _TEST_CONFIDENCE).high
        for candidate in candidates - {exact}
    }
    best = max((candidate for candidate in bounds if bounds[candidate] <= max_loss), key=savings.__getitem__)
    points = [
        FrontPoint(
            space.build_plan(assignment),
            savings[assignment],
            *compute_paired_loss(is_correct[exact], is_correct[assignment]),
            losses[assignment],
        )
        for assignment in front
    ]
    return Search(
        golden=golden,
        choosing_images=len(choosing_data),
        max_loss=max_loss,
        best=points[front.index(best)],
        front=points,
        plans_tried=len(tried),
        loss_bound=bounds[best],
        images_needed=images_needed,
        warnings=warnings,
        record=record,
        checkpoint_directory=directory,
    )


def _count_images_needed(max_loss: float) -> int | None:
    """Return the total size of both halves at which a plan that changes no prediction passes the test."""

    def is_enough(count: int) -> bool:
        return estimate_proportion(0, count, _TEST_CONFIDENCE).high <= max_loss

    counts = range(1, 2**31 - 1)
    return 2 * counts[bisect.bisect_left(counts, True, key=is_enough)] if is_enough(counts[-1]) else None


def _list_multipliers(multipliers: Sequence[Multiplier], adds_swapped: bool) -> list[Multiplier]:
    """Return the distinct multipliers to search, starting with the exact one."""
    if names := [multiplier.name for multiplier in multipliers if multiplier.power_mw is None]:
        raise AxtwinError(
            f"`multipliers` has {names[0]}, whose power is unknown. Give it in mW, as in {names[0]}=0.3"
        )
    swapped = [multiplier.swapped() for multiplier in multipliers if adds_swapped]
    distinct: dict[tuple[Multiplier, float | None], Multiplier] = {}
    for multiplier in (EXACT, *multipliers, *swapped):
        distinct.setdefault((multiplier, multiplier.power_mw), multiplier)
    return list(distinct.values())
