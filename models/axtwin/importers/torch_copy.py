"""Module copies, and folding of pruning and other reparametrisations into ordinary weights."""

from __future__ import annotations

import copy
from collections import OrderedDict
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm


def copy_module(module: nn.Module) -> nn.Module:
    """Return a deep copy. Attributes that cannot be copied, such as locks and open files, are shared."""
    try:
        return copy.deepcopy(module)
    except Exception:  # an attribute's `__deepcopy__` or `__reduce__` may raise anything
        return _copy_by_attribute(module)


def fold_reparametrisations(model: nn.Module) -> nn.Module:
    """Replace each pruned, normalised or parametrised tensor by its value in evaluation mode, in place."""
    for module in list(fold_weight_hooks(model).modules()):
        if parametrize.is_parametrized(module):
            _fold_parametrisations(module)
    return model


def fold_weight_hooks(model: nn.Module) -> nn.Module:
    """Fold only pruning and the normalisations that are forward hooks, in place."""
    for module in model.eval().modules():
        for hook in reversed(list(module._forward_pre_hooks.values())):
            if isinstance(hook, prune.BasePruningMethod):
                prune.remove(module, hook._tensor_name)  # type: ignore[no-untyped-call]
            elif isinstance(hook, WeightNorm):
                nn.utils.remove_weight_norm(module, hook.name)
            elif isinstance(hook, SpectralNorm):
                nn.utils.remove_spectral_norm(module, hook.name)
    return model


def _fold_parametrisations(module: Any) -> None:
    # `remove_parametrizations` edits the class, which a copy shares with the user's module.
    tensors = {name: getattr(module, name).detach().clone() for name in module.parametrizations}
    module.__class__ = parametrize.type_before_parametrizations(module)
    del module.parametrizations
    for name, tensor in tensors.items():
        module.register_parameter(name, nn.Parameter(tensor))


def _copy_by_attribute(root: nn.Module) -> nn.Module:
    """Bypass each module's own `__deepcopy__` and `__getstate__`."""
    modules = [module for module in root.modules() if not isinstance(module, torch.jit.ScriptModule)]
    memo: dict[int, Any] = {id(module): object.__new__(type(module)) for module in modules}
    for module in modules:
        attributes = {name: _copy_value(value, memo) for name, value in vars(module).items()}
        vars(memo[id(module)]).update(attributes)
    return copy.deepcopy(root, memo)


def _copy_value(value: Any, memo: dict[int, Any]) -> Any:
    if isinstance(value, torch.Tensor) and not value.is_leaf:
        return value.detach().clone()
    attempt = dict(memo)  # a failed copy leaves incomplete objects in its memo
    try:
        copied = copy.deepcopy(value, attempt)
    except Exception:
        if type(value) in (dict, OrderedDict):
            return type(value)((key, _copy_value(item, memo)) for key, item in value.items())
        if type(value) in (list, tuple):
            return type(value)(_copy_value(item, memo) for item in value)
        return value
    memo.update(attempt)
    return copied
