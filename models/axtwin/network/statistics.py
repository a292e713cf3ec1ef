"""Per-neuron error statistics (shadow minus golden), accumulated over images."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError, make_choice_error, require_extra
from axtwin.network.plan import Plan


@dataclass(eq=False, repr=False)
class LayerErrors:
    """The error statistics of one layer. Each array has the output's shape: (row, column, channel).

    Attributes
    ----------
    name : str
        The layer name.
    images : int
        The number of images accumulated.
    total : numpy.ndarray
        The sum of the absolute errors.
    largest : numpy.ndarray
        The maximum absolute error.
    wrong : numpy.ndarray
        The number of images on which the lanes differ.
    flipped : numpy.ndarray
        The total number of bits that differ.
    """

    name: str
    images: int
    total: NDArray[np.int64]
    largest: NDArray[np.int64]
    wrong: NDArray[np.int64]
    flipped: NDArray[np.int64]

    def accumulate(
        self,
        images: int,
        total: NDArray[Any],
        largest: NDArray[Any],
        wrong: NDArray[Any],
        flipped: NDArray[Any],
    ) -> None:
        """Add the statistics of further images, in place.

        Parameters
        ----------
        images : int
            The number of those images.
        total, largest, wrong, flipped : numpy.ndarray
            Their statistics, defined as the attributes are.
        """
        self.images += images
        self.total += total
        np.maximum(self.largest, largest, out=self.largest)
        self.wrong += wrong
        self.flipped += flipped

    @property
    def mean(self) -> NDArray[np.float64]:
        """The mean absolute error of each neuron, in int8 steps."""
        return self.total / self._require_image_count()

    @property
    def max_total(self) -> int:
        """The maximum of ``total``, and at least 1: the divisor of ``normalized``."""
        return max(int(self.total.max()), 1)

    @property
    def normalized(self) -> NDArray[np.float64]:
        """``mean`` divided by its maximum in the layer, or all zeros if the lanes never differ."""
        return self.total / self.max_total

    def get_critical_mask(self, threshold: float) -> NDArray[np.bool_]:
        """Mark the critical neurons.

        Parameters
        ----------
        threshold : float
            The normalized error above which a neuron is critical.

        Returns
        -------
        numpy.ndarray
            A boolean array with the output's shape.
        """
        return self.normalized > threshold

    def rank_critical_neurons(self, threshold: float) -> NDArray[np.intp]:
        """Sort the critical neurons by descending mean error.

        Parameters
        ----------
        threshold : float
            The normalized error above which a neuron is critical.

        Returns
        -------
        numpy.ndarray
            Flat neuron indices. Ties are in index order.
        """
        indices = np.flatnonzero(self.get_critical_mask(threshold))
        return indices[np.argsort(-self.total.ravel()[indices], kind="stable")]

    @property
    def bit_flip_rate(self) -> float:
        """The fraction of output bits that differ between the lanes."""
        return int(self.flipped.sum()) / (8 * self.flipped.size * self._require_image_count())

    def to_pandas(self) -> Any:
        """Return the statistics as a table.

        Returns
        -------
        pandas.DataFrame
            One row per neuron, with the columns ``layer``, ``row``, ``column``, ``channel``,
            ``normalized_error``, ``mean_error``, ``largest_error``, ``wrong_images`` and ``flipped_bits``.

        Raises
        ------
        AxtwinError
            If pandas is not installed, or no images have been accumulated.
        """
        require_extra("pandas", "to_pandas()", "pandas")
        import pandas as pd

        columns: dict[str, Any] = dict(
            zip(("row", "column", "channel"), np.indices(self.total.shape), strict=True)
        )
        columns |= {"normalized_error": self.normalized, "mean_error": self.mean}
        columns |= {"largest_error": self.largest, "wrong_images": self.wrong, "flipped_bits": self.flipped}
        return pd.DataFrame({"layer": self.name} | {name: array.ravel() for name, array in columns.items()})

    def _require_image_count(self) -> int:
        if not self.images:
            raise AxtwinError(f"layer {self.name!r} has no statistics: no images have been accumulated")
        return self.images

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LayerErrors) and all(
            np.array_equal(value, vars(other)[key]) for key, value in vars(self).items()
        )

    def __repr__(self) -> str:
        return f"<LayerErrors of {self.name}: {self.total.size:,} neurons over {self.images:,} images>"


class NetworkErrors:
    """The error statistics of every measured layer under one plan.

    Pass it as ``Batch.errors`` to accumulate into it. Index it by layer name, or iterate over it, to get
    ``LayerErrors``.

    Parameters
    ----------
    plan : Plan
        The plan of every batch that accumulates into it.
    """

    def __init__(self, plan: Plan):
        self.plan = plan
        self._layers = {
            layer.name: LayerErrors(layer.name, 0, *np.zeros((4, *layer.output.shape), np.int64))
            for layer in plan.network.measured_layers
        }

    def __getitem__(self, name: str) -> LayerErrors:
        if name not in self._layers:
            raise make_choice_error("layer", name, self._layers)
        return self._layers[name]

    def __iter__(self) -> Iterator[LayerErrors]:
        return iter(self._layers.values())

    def merge(self, other: NetworkErrors) -> None:
        """Add the statistics of another trial, in place.

        Parameters
        ----------
        other : NetworkErrors
            Statistics of the same network.
        """
        for target, source in zip(self, other, strict=True):
            target.accumulate(source.images, source.total, source.largest, source.wrong, source.flipped)

    @property
    def compromised_flip_rate(self) -> float:
        """The bit flip rate over the outputs of the layers in ``plan.layers``."""
        layers = [self[name] for name in self.plan.layers]
        neuron_count = sum(layer.total.size for layer in layers)
        return sum(layer.bit_flip_rate * (layer.total.size / neuron_count) for layer in layers)

    @property
    def images(self) -> int:
        """The number of images accumulated."""
        return next(iter(self)).images

    def to_pandas(self) -> Any:
        """Return the statistics of all layers as one table.

        Returns
        -------
        pandas.DataFrame
            One row per neuron, with the columns of ``LayerErrors.to_pandas``.

        Raises
        ------
        AxtwinError
            If pandas is not installed, or no images have been accumulated.
        """
        require_extra("pandas", "to_pandas()", "pandas")
        import pandas as pd

        return pd.concat([layer.to_pandas() for layer in self], ignore_index=True)

    def __repr__(self) -> str:
        return f"<NetworkErrors over {self.images:,} images with {self.plan}>"
