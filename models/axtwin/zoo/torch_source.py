"""Building a torch module from a zoo name or a factory, and loading its weights."""

from __future__ import annotations

from typing import Any

import torch

from axtwin.common.errors import AxtwinError
from axtwin.common.factories import import_object
from axtwin.datasets import Dataset
from axtwin.importers.torch_copy import copy_module, fold_reparametrisations
from axtwin.network.layers import Shape
from axtwin.zoo import architectures
from axtwin.zoo.catalogue import ZOO
from axtwin.zoo.reparametrisation import fold_state_dict
from axtwin.zoo.weights import Weights


def infer_image_shape(source: Any, data: Dataset, weights: Weights | None) -> Shape:
    """Return the data's shape or, for resizable image files, the shape that the model is known to take."""
    if not data.is_resizable:
        return data.image_shape
    if weights is not None and weights.image_shape:
        return weights.image_shape
    if source == "resnet18" and weights is not None and "fc.weight" in fold_state_dict(weights.tensors):
        return ZOO["densenet121"][0]
    return ZOO[source][0] if isinstance(source, str) and source in ZOO else data.image_shape


def build_module(
    source: Any,
    shape: Shape,
    weights: Weights | None,
    class_count: int | None = None,
    is_training: bool = False,
) -> torch.nn.Module:
    """Return the module for a zoo name, `module:factory` or a module, which is not modified.

    If `weights` are plain and the model is pruned, the pruning is removed, unless `is_training`.
    """
    if isinstance(source, torch.nn.Module):
        model = source if weights is None else copy_module(source)
    elif source in ZOO:
        model = _build_zoo_module(source, shape, weights, class_count)
    else:
        with import_object(source) as factory:
            model = copy_module(factory) if isinstance(factory, torch.nn.Module) else factory()
        if not isinstance(model, torch.nn.Module):
            raise AxtwinError(f"{source} returned a {type(model).__name__}, not a torch module")
    if weights is not None:
        if not is_training and not weights.has_tensors_for(model):
            fold_reparametrisations(model)
        weights.load_into(model)
    return model


def _build_zoo_module(
    name: str, shape: Shape, weights: Weights | None, class_count: int | None
) -> torch.nn.Module:
    if weights is not None:
        with torch.device("meta"):
            *_, last_bias = architectures.build_architecture(name, shape, 1).state_dict()
        tensors = fold_state_dict(weights.tensors)
        class_count = tensors[last_bias].numel() if last_bias in tensors else class_count
    return architectures.build_architecture(name, shape, class_count or ZOO[name][1])
