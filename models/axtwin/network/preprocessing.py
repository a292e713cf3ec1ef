"""Converting stored pixels to the real values on which a network was trained."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from axtwin.common.errors import AxtwinError

PIXEL_MAXIMUM = 255.0
_MIN_PIXEL_PEAK = 32  # non-integer data with a lower maximum is features, or already scaled pixels
_MAX_OVERSHOOT = 0.25  # relative to the maximum: bicubic and Lanczos resizing overshoot 0…255


def can_be_pixels(values: NDArray[Any]) -> bool:
    """Return whether `values`, with a leading axis of images, are plausibly pixels from 0 to 255."""
    if values.dtype == np.uint8:
        return True
    minimum = float(values.min())
    maximum = float(values.max())
    if np.array_equal(values, np.round(values)):
        return minimum >= 0 and 1 < maximum <= PIXEL_MAXIMUM
    is_image = sum(length > 1 for length in values.shape[1:]) >= 2
    is_in_range = minimum >= -_MAX_OVERSHOOT * maximum and maximum <= (1 + _MAX_OVERSHOOT) * PIXEL_MAXIMUM
    return is_image and is_in_range and maximum > _MIN_PIXEL_PEAK


@dataclass(frozen=True)
class Preprocessing:
    """The input transform ``(pixel / divide - mean) / std``. Call it on a channels-last array.

    Attributes
    ----------
    divide : float
        The positive divisor.
    mean, std : tuple of float
        One value, or one for each channel. ``std`` must be positive.
    always_divides : bool
        Whether a ``divide`` of 255 was given explicitly, and so also applies to data that is not pixels.
    """

    divide: float = PIXEL_MAXIMUM
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    always_divides: bool = False

    def __post_init__(self) -> None:
        if not np.isfinite([self.divide, *self.mean, *self.std]).all() or min(self.divide, *self.std) <= 0:
            raise AxtwinError(f"`divide` and `std` must be positive and `mean` must be finite, got {self}")

    def with_overrides(
        self, divide: float | None = None, mean: ArrayLike | None = None, std: ArrayLike | None = None
    ) -> Preprocessing:
        """Return a copy with some values replaced.

        Parameters
        ----------
        divide, mean, std : optional
            The new values. None keeps the current one.

        Returns
        -------
        Preprocessing
            The copy.
        """
        means, stds = (
            old if new is None else tuple(np.asarray(new, float).ravel().tolist())
            for old, new in ((self.mean, mean), (self.std, std))
        )
        if divide is None:
            return replace(self, mean=means, std=stds)
        return Preprocessing(float(divide), means, stds, always_divides=bool(divide == PIXEL_MAXIMUM))

    @property
    def has_default_divide(self) -> bool:
        """Whether ``divide`` is the implicit default, which applies only to 0…255 pixels."""
        return self.divide == PIXEL_MAXIMUM and not self.always_divides

    def resolve_divide(self, has_pixel_values: bool) -> Preprocessing:
        """Return a copy without the default division if ``has_pixel_values`` is false, or else ``self``."""
        return replace(self, divide=1.0) if self.has_default_divide and not has_pixel_values else self

    def to_keywords(self) -> dict[str, Any]:
        """Return the keywords with which ``Preprocessing().with_overrides`` reproduces this object."""
        divide = None if self.has_default_divide else self.divide
        return {"divide": divide, "mean": self.mean, "std": self.std}

    def __call__(self, pixels: NDArray[Any]) -> NDArray[np.float32]:
        channels = pixels.shape[-1]
        for option, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, channels):
                raise AxtwinError(f"`{option}` has {len(values)} values for images of {channels} channel(s)")
        mean = np.array(self.mean, np.float32)
        std = np.array(self.std, np.float32)
        return np.asarray((pixels.astype(np.float32) / np.float32(self.divide) - mean) / std, np.float32)
