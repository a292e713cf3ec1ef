"""A notebook plot that is updated during a stream."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any

from axtwin.common.errors import AxtwinError
from axtwin.network import NetworkErrors
from axtwin.report import plots

_MAX_DRAW_FRACTION = 0.2  # of the run time: a board's CPU draws slowly and also feeds the array


class LiveErrors:
    """A notebook plot of each neuron's mean error in one layer. Use it as a context manager.

    Parameters
    ----------
    errors : NetworkErrors or iterable of NetworkErrors
        One panel is drawn for each.
    layer : str
        The layer's name.

    Raises
    ------
    AxtwinError
        If ``errors`` is empty.
    """

    def __init__(self, errors: NetworkErrors | Iterable[NetworkErrors], layer: str):
        self._errors = [errors] if isinstance(errors, NetworkErrors) else list(errors)
        self._layer = layer
        if not self._errors:
            raise AxtwinError("`errors` must hold the errors of at least one plan, got none")
        self._handle: Any = None
        self._drawn_counts = list[int]()
        self._next_draw_time = 0.0
        self._draw()

    def update(self) -> None:
        """Redraw if there are new images and the drawing budget allows. Call it for each batch."""
        if time.monotonic() >= self._next_draw_time:
            self._draw()

    def _draw(self) -> None:
        from IPython.display import Image, display

        if self._drawn_counts == (counts := [errors.images for errors in self._errors]):
            return
        start_time = time.monotonic()
        image = Image(plots.encode_png(plots.plot_mean_error_maps(self._errors, self._layer)))
        if self._handle is None:
            self._handle = display(image, display_id=True)
        else:
            self._handle.update(image)
        self._drawn_counts = counts
        self._next_draw_time = start_time + (time.monotonic() - start_time) / _MAX_DRAW_FRACTION

    def __enter__(self) -> LiveErrors:
        return self

    def __exit__(self, *exception: object) -> None:
        self._draw()
