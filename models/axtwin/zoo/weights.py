"""Reading and writing a torch model's weights. Reading runs no code from the file."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save

from axtwin.common.atomic_write import write_files
from axtwin.common.errors import AxtwinError
from axtwin.common.files import PathLike, wrap_read_errors
from axtwin.network import Preprocessing
from axtwin.network.layers import Shape
from axtwin.zoo.checkpoint import read_checkpoint
from axtwin.zoo.reparametrisation import fold_state_dict

_WRAPPER_PREFIXES = re.compile(r"^((module|_orig_mod)\.)+")  # of DataParallel and torch.compile
_STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model", "net")
_MAX_LISTED_KEYS = 3


@dataclass(frozen=True)
class Weights:
    """A state dict. A file from `axtwin train` also has the image shape and the preprocessing."""

    path: PathLike
    tensors: dict[str, torch.Tensor]
    image_shape: Shape | None = None
    preprocessing: Preprocessing | None = None

    def has_tensors_for(self, model: torch.nn.Module) -> bool:
        keys = {
            _WRAPPER_PREFIXES.sub("", key)
            for key in model.state_dict()
            if not key.endswith("num_batches_tracked")
        }
        return keys <= self._select_tensors(keys).keys()

    def _select_tensors(self, keys: Set[str]) -> dict[str, torch.Tensor]:
        """Return the tensors under the names that a model with these `keys` gives them."""
        tensors = fold_state_dict(self.tensors, keys)
        if not keys.isdisjoint(tensors):
            return tensors
        # A model saved as part of a larger one, as Lightning does.
        inner = fold_state_dict({key.partition(".")[2]: value for key, value in self.tensors.items()}, keys)
        return inner if keys <= inner.keys() else tensors

    def load_into(self, model: torch.nn.Module) -> None:
        model_tensors = {
            _WRAPPER_PREFIXES.sub("", key): (key, value) for key, value in model.state_dict().items()
        }
        tensors = self._select_tensors(model_tensors.keys())
        loaded = {key: value for key, value in tensors.items() if not key.endswith("num_batches_tracked")}
        expected = {
            key: value for key, (_, value) in model_tensors.items() if not key.endswith("num_batches_tracked")
        }
        problems = {
            "lacks": [key for key in expected if key not in loaded],
            "has unexpected tensors": [key for key in loaded if key not in expected],
            "has the wrong shape for": [
                f"{key} ({list(loaded[key].shape)}, not {list(value.shape)})"
                for key, value in expected.items()
                if key in loaded and loaded[key].shape != value.shape
            ],
        }
        if causes := [f"it {problem} {_format_keys(keys)}" for problem, keys in problems.items() if keys]:
            raise AxtwinError(f"{self.path} does not fit the model: {'; '.join(causes)}")
        model.load_state_dict({model_tensors[key][0]: value for key, value in loaded.items()}, strict=False)


def _format_keys(keys: list[str]) -> str:
    return ", ".join(keys[:_MAX_LISTED_KEYS]) + (
        f" and {len(keys) - _MAX_LISTED_KEYS} more" if len(keys) > _MAX_LISTED_KEYS else ""
    )


def read_weights(path: PathLike) -> Weights:
    if not Path(path).is_file():
        raise AxtwinError(
            f"weights file {path} does not exist. Give a .safetensors file or a torch checkpoint"
        )
    if Path(path).suffix.lower() != ".safetensors":
        with wrap_read_errors(path, "a torch checkpoint"):
            return Weights(path, _extract_state_dict(read_checkpoint(path)))
    with wrap_read_errors(path, "a .safetensors file"), safe_open(path, "pt") as file:
        tensors = _extract_state_dict(load_file(path))
        metadata_json = (file.metadata() or {}).get("axtwin")
        if metadata_json is None:
            return Weights(path, tensors)
        metadata = json.loads(metadata_json)
        height, width, channels = metadata["image_shape"]
        # Format version 1 has no `always_divides`, so its `divide` of 255 is the default.
        preprocessing = Preprocessing().with_overrides(**metadata["preprocessing"])
        preprocessing = replace(preprocessing, always_divides=bool(metadata.get("always_divides")))
        return Weights(path, tensors, (height, width, channels), preprocessing)


def save_weights(
    model: torch.nn.Module, image_shape: Shape, preprocessing: Preprocessing, path: PathLike
) -> None:
    metadata_json = json.dumps(
        {
            "image_shape": image_shape,
            "preprocessing": preprocessing.to_keywords(),
            "always_divides": preprocessing.always_divides,
        }
    )
    tensors = {key: value.contiguous() for key, value in model.state_dict().items()}
    write_files({Path(path): save(tensors, {"axtwin": metadata_json})})


def _extract_state_dict(checkpoint: Any) -> dict[str, torch.Tensor]:
    for key in _STATE_DICT_KEYS:
        if isinstance(checkpoint, Mapping) and isinstance(checkpoint.get(key), Mapping):
            checkpoint = checkpoint[key]
    entries = checkpoint.items() if isinstance(checkpoint, Mapping) else ()
    tensors = {str(key): value for key, value in entries if isinstance(value, torch.Tensor)}
    if not tensors:
        raise AxtwinError(f"it is not a state dict, and has none under {', '.join(_STATE_DICT_KEYS)}")
    return {_WRAPPER_PREFIXES.sub("", key): value for key, value in tensors.items()}
