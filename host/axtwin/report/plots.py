"""Plot primitives, error maps and confusion matrices."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import make_choice_error
from axtwin.common.lazy_types import Axes, Figure
from axtwin.network import LayerErrors, NetworkErrors
from axtwin.network.decision import NAN_CLASS

if TYPE_CHECKING:
    from matplotlib.image import AxesImage

_WIDTH = 8.0  # inches
ORANGE = "#c2410c"
BLUE = "#3b6ea5"
DARK = "#1c1917"
GREY = "#a8a29e"
ERROR_COLOURS = "magma"
_MAX_TICK_LABELS = 16
_VARIABLE_METADATA = {"svg": "Date", "pdf": "CreationDate", "png": "Software"}
_MAX_ANNOTATED_CLASSES = 12
_MAX_MATRIX_CELLS = 256  # a side of a confusion matrix; more classes are drawn in blocks
_MAX_MAP_PIXELS = 700  # on a side
_GAP_COLOUR_INDEX = 255


def encode_png(figure: Figure) -> bytes:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    buffer = io.BytesIO()
    # `savefig` would draw it twice.
    FigureCanvasAgg(figure).print_png(buffer, metadata={"Software": None}, pil_kwargs={"compress_level": 3})  # type: ignore[no-untyped-call]
    return buffer.getvalue()


def check_plot_format(plot_format: str | None) -> None:
    if plot_format not in (None, *_VARIABLE_METADATA):
        raise make_choice_error("`plot_format`", plot_format, _VARIABLE_METADATA)


def encode_figure(figure: Figure, plot_format: str) -> bytes:
    """Return an SVG, PDF or PNG file that is the same in every run."""
    import matplotlib

    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "axtwin"}):
        figure.savefig(buffer, format=plot_format, metadata={_VARIABLE_METADATA[plot_format]: None})
    return buffer.getvalue()


def encode_colour_map_png(values: NDArray[np.float64]) -> bytes:
    """Encode `values` from 0 to 1 in the error map's colours, which is much faster than a figure.

    A large array is downsampled by max pooling.
    """
    import matplotlib
    from PIL import Image

    step = math.ceil(max(values.shape) / _MAX_MAP_PIXELS)
    for axis in (0, 1):
        values = np.fmax.reduceat(values, np.arange(0, values.shape[axis], step), axis)
    image = Image.fromarray(
        np.nan_to_num(np.rint(values * (_GAP_COLOUR_INDEX - 1)), nan=_GAP_COLOUR_INDEX).astype(np.uint8)
    )
    colours = matplotlib.colormaps[ERROR_COLOURS](np.linspace(0, 1, _GAP_COLOUR_INDEX), bytes=True)
    image.putpalette(colours[:, :3].tobytes() + b"\xff" * 3)
    image.save(buffer := io.BytesIO(), "png", compress_level=3)
    return buffer.getvalue()


def create_figure(height: float) -> Figure:
    from matplotlib.figure import Figure  # slow to import, and most commands draw nothing

    figure = Figure(figsize=(_WIDTH, height), dpi=110, layout="constrained")
    # A notebook shows the figure even when pyplot has never been imported.
    vars(figure)["_repr_png_"] = lambda: encode_png(figure)
    return figure


def create_axes(height: float) -> tuple[Figure, Axes]:
    figure = create_figure(height)
    return figure, figure.subplots()


def remove_box(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)


def escape_text(name: str) -> str:
    return name.replace("$", r"\$")  # or matplotlib reads it as mathematics


def shorten_label(name: str, max_length: int = 36) -> str:
    """Return `name` as plot text, truncated at the start, since layer names differ at the end."""
    return escape_text(name if len(name) <= max_length else "…" + name[1 - max_length :])


def label_rows(axes: Axes, names: Sequence[object]) -> None:
    axes.set_yticks(range(len(names)), [shorten_label(str(name)) for name in names], fontsize="small")
    axes.set_ylim(len(names) - 0.5, -0.5)


def plot_error_map(errors: LayerErrors, threshold: float) -> Figure:
    figure, axes = create_axes(1)
    image = _draw_tiles(axes, errors.normalized)
    figure.set_figheight(float(np.clip(1.1 + _get_tiles_height(image), 2, 9)))
    axes.set(title=escape_text(errors.name))
    scale = figure.colorbar(image, label="normalized error", fraction=0.03, aspect=14)
    scale.ax.axhline(threshold, color="#22d3ee", linewidth=2)
    return figure


def plot_mean_error_maps(plans: Sequence[NetworkErrors], layer: str) -> Figure:
    """Plot a panel for each plan on one square-root scale, so that small errors remain visible."""
    from matplotlib.colors import PowerNorm

    means = [errors[layer].total / max(errors.images, 1) for errors in plans]
    figure = create_figure(1)
    panels = figure.subplots(len(plans), squeeze=False)[:, 0]
    for axes, errors, mean in zip(panels, plans, means, strict=True):
        image = _draw_tiles(axes, mean)
        image.set_norm(PowerNorm(0.5, 0, max(values.max() for values in means) or 1))
        axes.set_title(escape_text(f"{errors.plan}: {errors.images:,} images"), loc="left", fontsize="medium")
    figure.set_figheight(max(2.4, len(plans) * (0.7 + min(_get_tiles_height(image), 3))))
    figure.colorbar(image, ax=list(panels), label=escape_text(f"mean error in {layer}"), fraction=0.03)
    return figure


def _draw_tiles(axes: Axes, values: NDArray[np.float64]) -> AxesImage:
    (height, width, channels) = values.shape
    (columns, gap) = _choose_tiling(values)
    image = axes.imshow(tile_channels(values), cmap=ERROR_COLOURS, vmin=0, vmax=1, interpolation="nearest")

    tick_columns = range(0, columns, math.ceil(columns / _MAX_TICK_LABELS))
    tick_rows = range(0, math.ceil(channels / columns), math.ceil(channels / columns / _MAX_TICK_LABELS))
    axes.set_xticks(
        [column * (width + gap) + (width - 1) / 2 for column in tick_columns], [f"+{c}" for c in tick_columns]
    )
    axes.set_yticks(
        [row * (height + gap) + (height - 1) / 2 for row in tick_rows], [str(r * columns) for r in tick_rows]
    )
    axes.set(ylabel="channel")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return image


def _get_tiles_height(image: AxesImage) -> float:
    rows, columns = image.get_size()
    return 0.8 * _WIDTH * rows / columns


def _choose_tiling(values: NDArray[np.float64]) -> tuple[int, int]:
    """Return the tiles in a row and the gap between them, for a wide image with a power of two a row."""
    height, width, channels = values.shape
    gap = 0 if height == width == 1 else max(1, round(max(height, width) / 14))
    ideal = math.sqrt(5 * channels * (height + gap) / (width + gap))
    return channels if channels <= 10 else min(channels, 2 ** max(0, round(math.log2(ideal)))), gap


def tile_channels(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return one image with a tile for each channel, in row-major order."""
    columns, gap = _choose_tiling(values)
    padding = ((0, gap), (0, gap), (0, -values.shape[2] % columns))
    tiles = np.pad(values, padding, constant_values=np.nan)
    grid = tiles.reshape(*tiles.shape[:2], -1, columns).transpose(2, 0, 3, 1)
    image = grid.reshape(grid.shape[0] * grid.shape[1], -1)
    return image[: image.shape[0] - gap, : image.shape[1] - gap]


def plot_confusion(lanes: Mapping[str, NDArray[np.int64]], class_count: int, is_labelled: bool) -> Figure:
    """Plot row-normalised matrices. `lanes` have rows of (true class, predicted class, count)."""
    figure = create_figure(1 + 6.6 / max(len(lanes), 2))
    classes_per_cell = math.ceil(class_count / _MAX_MATRIX_CELLS)
    side = math.ceil(class_count / classes_per_cell)
    panels = figure.subplots(1, len(lanes), sharey=True, squeeze=False)[0]
    for axes, (title, cells) in zip(panels, lanes.items(), strict=True):
        labels, predictions, cell_counts = cells.T
        is_nan = predictions == NAN_CLASS
        width = side + bool(is_nan.any())
        columns = np.where(is_nan, side, predictions // classes_per_cell)
        counts = np.bincount(labels // classes_per_cell * width + columns, cell_counts, side * width).reshape(
            side, width
        )
        percentages = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        extent = (-0.5, width * classes_per_cell - 0.5, side * classes_per_cell - 0.5, -0.5)
        image = axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100, extent=extent)
        axes.set(title=title, xlabel="predicted class" + " (last: NaN)" * (width > side))
        if class_count <= _MAX_ANNOTATED_CLASSES:
            axes.set(yticks=range(class_count))
            axes.set_xticks(range(width), [*map(str, range(class_count)), "–"][:width])
            for row, column in np.argwhere(percentages > 0.5):
                percentage = percentages[row, column]
                style = {
                    "color": "white" if percentage > 55 else DARK,
                    "size": 19 / len(lanes),
                    "in_layout": False,
                }
                axes.text(column, row, f"{percentage:.0f}", ha="center", va="center", **style)
    panels[0].set(ylabel="true class" if is_labelled else "golden prediction")
    if class_count > _MAX_ANNOTATED_CLASSES:
        for axes in panels:
            axes.locator_params(integer=True)
        figure.colorbar(image, ax=list(panels), label="% of the row", fraction=0.03)
    return figure
