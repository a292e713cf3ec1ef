"""Folding the pruned and normalised tensors of a state dict into plain weights."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

import torch
from torch import Tensor


def _apply_weight_norm(magnitude: Tensor, direction: Tensor) -> Tensor:
    squares = direction.square().sum_to_size(magnitude.shape)
    return magnitude * direction / squares.sqrt()


def _apply_spectral_norm(weight: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return weight / (left @ weight.flatten(1) @ right)


_PARAMETRISED = "parametrizations.{}."
# The keys that torch stores instead of a tensor's own name, and the function that gives the tensor.
_FORMS: dict[tuple[str, ...], Callable[..., Tensor]] = {
    ("{}_orig", "{}_mask"): torch.mul,
    ("{}_orig", "{}_u", "{}_v"): _apply_spectral_norm,
    ("{}_g", "{}_v"): _apply_weight_norm,
    (_PARAMETRISED + "original0", _PARAMETRISED + "original1"): _apply_weight_norm,
    (_PARAMETRISED + "original", _PARAMETRISED + "0._u", _PARAMETRISED + "0._v"): _apply_spectral_norm,
}


def fold_state_dict(tensors: dict[str, Tensor], model_keys: Collection[str] = ()) -> dict[str, Tensor]:
    """Return `tensors` with each reparametrisation folded, unless `model_keys` has its keys too."""
    folded = dict(tensors)
    for templates, compute_tensor in _FORMS.items():
        pattern = r"(.*\.)?" + re.escape(templates[0]).replace(r"\{\}", "(weight|bias)")
        for match in filter(None, (re.fullmatch(pattern, key) for key in tensors)):
            prefix, name = match.groups("")
            keys = [prefix + template.format(name) for template in templates]
            if all(key in folded and key not in model_keys for key in keys):
                folded[prefix + name] = compute_tensor(*(folded.pop(key).float() for key in keys))
    return folded
