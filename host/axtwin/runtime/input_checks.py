"""Detecting images or labels that do not match how a network was trained."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.datasets import Dataset
from axtwin.datasets.image_files import ImageFileDataset
from axtwin.frontend.pixel_scale import is_clearly_better
from axtwin.network import Network, Preprocessing

MIN_IMAGES = 20  # fewer give too noisy an accuracy
_CHANCE_MARGIN = 0.15  # as a fraction of the range from chance to 100%
_SAMPLED_VALUES = 2**18
# The fraction of the input's range that pixels from 0 to 255, or other values, must span.
_MIN_PIXEL_SPAN = 0.6
_MIN_VALUE_SPAN = 0.25
_MAX_CLIPPED_FRACTION = 0.2
_GROSS_VALUE_SPAN = 0.02
_RAW_PIXEL_RANGE = 200  # an input range above this expects undivided pixels
_ORDER_IMAGES = 200
_MIN_ORDER_GAIN = 0.1  # of accuracy
_log = logging.getLogger(__name__)


def log_warnings(warnings: list[str]) -> list[str]:
    """Log `warnings`, and return them for the study's record."""
    for warning in warnings:
        _log.warning("warning: %s", warning)
    return warnings


def is_near_chance(accuracy: float | None, image_count: int, class_count: int) -> bool:
    return (
        accuracy is not None
        and image_count >= MIN_IMAGES
        and accuracy <= 1 / class_count + _CHANCE_MARGIN * (1 - 1 / class_count)
    )


def format_near_chance_warning(preprocessing: Preprocessing, class_count: int, accuracy: float) -> str:
    return (
        f"golden accuracy is {accuracy:.1%}, near chance for {class_count} classes. "
        f"{_describe_preprocessing(preprocessing)}. Also check the order of the colours and the numbering of "
        "the classes"
    )


def check_input_range(network: Network, data: Dataset) -> str | None:
    """Compare the images with the range that the input was quantised for.

    A gross mismatch under the default preprocessing is an error. For any other, return a warning.
    """
    sample = data.draw_sample(max(1, _SAMPLED_VALUES // network.input.size))
    pixels = next(sample.iter_batches(len(sample), network.input.shape))
    if pixels.dtype == np.int8:
        return None
    preprocessing = data.resolve_preprocessing(network.preprocessing)
    values = preprocessing(pixels)
    low, high = network.input.dequantise([-128, 127])
    margin = 0.05 * (high - low)
    is_clipped = np.mean((values < low - margin) | (values > high + margin)) > _MAX_CLIPPED_FRACTION
    is_pixels = data.has_pixel_values and not data.is_prepared
    if is_pixels:
        values = preprocessing(np.repeat([[0], [255]], pixels.shape[-1], axis=1))
    span = (values.max() - values.min()) / (high - low)
    if not is_clipped and span >= (_MIN_PIXEL_SPAN if is_pixels else _MIN_VALUE_SPAN):
        return None
    message = (
        f"the images give values from {values.min():.3g} to {values.max():.3g}, but {network.name} was "
        f"quantised for {low:.3g} to {high:.3g}. {_describe_preprocessing(preprocessing)}"
    )
    # A symmetric quantiser leaves the negative half unused for inputs from 0 to 1.
    is_symmetric = network.input.zero_point == 0 and abs(high / values.max(initial=1e-30) - 1) < 0.005
    is_gross = is_clipped or (not is_symmetric if is_pixels else 0 < span < _GROSS_VALUE_SPAN)
    is_default = preprocessing == Preprocessing() if is_pixels else network.preprocessing.has_default_divide
    is_scaled_twice = values.max() <= 1 and high > _RAW_PIXEL_RANGE
    if is_gross and (is_default or (is_scaled_twice and not network.preprocessing.always_divides)):
        raise AxtwinError(
            f"{message}. For example, `mean=0.5` `std=0.5` maps pixels to −1…1, and an explicit "
            f"`divide={preprocessing.divide:g}` keeps these values"
        )
    return message


def check_class_order(data: Dataset, class_count: int, predict: Callable[[Dataset], NDArray[Any]]) -> None:
    """Refuse numbered class directories if the network counts them in text order: 0, 1, 10, 11, 2, …"""
    if not isinstance(data, ImageFileDataset) or data.directories is None or not data.directories.is_numbered:
        return
    names = data.directories.occupied_names
    text_ordered = data.with_labels({name: index for index, name in enumerate(names)})
    if len(names) > class_count or [int(name) for name in names] == list(range(len(names))):
        return
    predictions = predict(data.draw_sample(_ORDER_IMAGES))
    text_correct, numeric_correct = (
        predictions == dataset.draw_sample(_ORDER_IMAGES).labels for dataset in (text_ordered, data)
    )
    if is_clearly_better(text_correct, numeric_correct, _MIN_ORDER_GAIN):
        raise AxtwinError(
            f"the class directories of {data.name} fit the network in text order ({', '.join(names[:4])}, "
            f"…), with {text_correct.mean():.0%} correct, and not in numeric order, with "
            f"{numeric_correct.mean():.0%}. Give `classes`, with their names in the order of its outputs"
        )


def _describe_preprocessing(preprocessing: Preprocessing) -> str:
    mean, std = (
        ",".join(f"{value:g}" for value in values) for values in (preprocessing.mean, preprocessing.std)
    )
    return (
        "Pixels become (p / divide − mean) / std, "
        f"here with `divide={preprocessing.divide:g}` `mean={mean}` `std={std}`; "
        "these must be what the network was trained with"
    )
