"""The heading, findings and table of a search."""

from __future__ import annotations

from typing import TYPE_CHECKING

from axtwin.report.setup_text import describe_setup
from axtwin.report.text import Table, format_count, format_percent, format_points

if TYPE_CHECKING:
    from axtwin.studies.search.result import Search


def format_heading(search: Search) -> str:
    return (
        f"{search.plan.network.name}: the lowest-energy of {format_count(search.plans_tried, 'plan')} within "
        f"{format_count(100 * search.max_loss, 'point')}, chosen on {search.choosing_images:,} images of "
        f"{search.golden.data_name}"
    )


def describe_findings(search: Search) -> list[str]:
    return [
        _describe_best_plan(search),
        f"On the held-out half, the golden accuracy is {search.golden.format_accuracy()}.",
        "The plan is plan.json, for network.axt. Pass it as --plan to axtwin run, or to axtwin hw project "
        "for a Vivado project that can run it.",
        *describe_setup(search.plan.network, search.plan.multipliers),
    ]


def _describe_best_plan(search: Search) -> str:
    best = search.best
    if best.plan.layers:
        return (
            f"The plan saves {format_percent(best.energy_saving, 1)} of the multipliers' energy. It loses "
            f"{format_points(best.accuracy_loss)} ± {format_points(best.loss_error)} points on "
            f"{search.golden.images:,} held-out images. Its true loss is at most "
            f"{format_points(search.loss_bound)} points, with 95% confidence."
        )
    image_count = search.record.image_count
    if search.images_needed is None:
        reason = "No number of images can show that an approximate plan loses nothing."
    elif image_count < search.images_needed:
        reason = (
            f"To show that an approximate plan meets this limit, the search needs at least "
            f"{search.images_needed:,} images, and it has {image_count:,}."
        )
    else:
        reason = (
            f"{image_count:,} images do not show that any approximate plan meets this limit. Four times as "
            "many would halve the margin."
        )
    return f"The plan is the exact one, and saves nothing. {reason}"


def tabulate_plan(search: Search) -> Table:
    network = search.plan.network
    return [["layer", "multiplier", "MACs"]] + [
        [layer.name, str(search.plan[layer]), format_percent(layer.macs / network.macs, 1)]
        for layer in network.weighted_layers
    ]
