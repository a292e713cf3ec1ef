"""Input shape resolution for models with dynamic dimensions."""

from __future__ import annotations

from axtwin.common.errors import AxtwinError
from axtwin.network.layers import Shape


class FreeInputShapeError(AxtwinError):
    """The model's input has a dynamic dimension, and no image shape was given."""


def complete_shape(name: str, shape: list[int], image_shape: Shape | None, channels_first: bool) -> list[int]:
    """Return `shape`, which has no batch axis, with each 0 replaced by a length of `image_shape`.

    `channels_first` is the order to try first.
    """
    if all(shape):
        return shape
    if image_shape is None:
        raise FreeInputShapeError(
            f"{name} has a dynamic input size: pass `input_shape` as height, width and channels"
        )
    height, width, channels = image_shape
    orders = [(channels, height, width), image_shape]
    for order in orders if channels_first else reversed(orders):
        lengths = order if len(shape) == 3 else [length for length in order if length > 1]
        lengths = [1] * (len(shape) - len(lengths)) + list(lengths)
        if len(lengths) == len(shape) and all(
            declared in (0, length) for declared, length in zip(shape, lengths, strict=True)
        ):
            return lengths
    expected = "×".join(str(length or "any") for length in shape)
    raise AxtwinError(f"{name} expects input shape {expected}, got images of {height}×{width}×{channels}")
