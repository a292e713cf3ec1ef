"""Rendering a study as one HTML page that needs no network access and no script."""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from axtwin.common.lazy_types import Figure
from axtwin.network.network import format_shape
from axtwin.report import plots, text

if TYPE_CHECKING:
    from numpy.typing import NDArray

_TEMPLATE_DIRECTORIES = (Path(__file__).with_name("templates"), Path(__file__).parents[1])


@dataclass(frozen=True)
class Page:
    template: str  # a path relative to the axtwin package
    title: str
    context: Mapping[str, Any]


def render_page(
    page: Page, is_fragment: bool = False, plot_format: str | None = None
) -> tuple[str, dict[str, bytes]]:
    """Return the HTML and, with a `plot_format`, a file for each plot. A fragment has no <html> element."""
    import jinja2

    plot_files: dict[str, bytes] = {}
    name_counts = Counter[str]()

    def embed_image(image: Figure | NDArray[np.float64], name: str = "plot") -> str:
        if isinstance(image, np.ndarray):
            content = plots.encode_colour_map_png(image)
        else:
            content = plots.encode_png(image)
            name_counts[name] += 1
            if plot_format:
                suffix = f"-{name_counts[name]}" if name_counts[name] > 1 else ""
                plot_files[f"{name}{suffix}.{plot_format}"] = plots.encode_figure(image, plot_format)
        return "data:image/png;base64," + base64.b64encode(content).decode()

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATE_DIRECTORIES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "embedded": embed_image,
        "tiles": plots.tile_channels,
        "as": format,
        "shape": format_shape,
        "percent": text.format_percent,
        "points": text.format_points,
    }
    template = environment.get_template(page.template if is_fragment else "page.html")
    return template.render(body=page.template, title=page.title, **page.context), plot_files
