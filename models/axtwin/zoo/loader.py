"""Resolving a network source to its file, its float graph or its torch module."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from axtwin.common.errors import AxtwinError, get_first_line, make_choice_error, require_extra
from axtwin.common.factories import is_object_reference
from axtwin.common.files import PathLike
from axtwin.common.lazy_types import Module
from axtwin.datasets import Dataset
from axtwin.importers.float_graph import FloatGraph
from axtwin.network import Network, Preprocessing
from axtwin.network.layers import Shape
from axtwin.zoo.catalogue import ZOO

NetworkSource: TypeAlias = Network | PathLike | Module

BUNDLED_DIRECTORY = Path(__file__).parent
_SUFFIXES = (".axt", ".tflite", ".onnx")
_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt")
_KERAS_SUFFIXES = (".keras", ".h5")
_CHOICES = (*ZOO, *(f"FILE{suffix}" for suffix in _SUFFIXES), "module:factory")


class FloatModel(NamedTuple):
    name: str
    model: Any  # a torch module or a `FloatGraph`
    shape: Shape
    preprocessing: Preprocessing
    file_digest: bytes = b""


def find_network_file(source: NetworkSource, weights: PathLike | None) -> Path | None:
    is_file = isinstance(source, str | os.PathLike) and source not in ZOO and not is_object_reference(source)
    if weights is not None and (is_file or isinstance(source, Network)):
        raise AxtwinError(
            f"`weights` is for a zoo name or a torch model, and this network has its own; got {weights}"
        )
    return _check_network_file(source) if is_file else None


def parse_shape(lengths: Sequence[int] | None) -> Shape | None:
    if lengths is None:
        return None
    if len(lengths) != 3 or min(lengths) < 1:
        raise AxtwinError(f"`input_shape` must be a height, a width and a number of channels, got {lengths}")
    return lengths[0], lengths[1], lengths[2]


def _check_network_file(source: Any) -> Path:
    path = Path(source)
    if not path.exists() and not path.suffix:
        raise make_choice_error("network", source, _CHOICES)
    if path.suffix.lower() in _WEIGHT_SUFFIXES:
        raise AxtwinError(
            f"{source} holds only weights. Give the model as a zoo name or module:factory, and add "
            f"`weights='{source}'`"
        )
    if path.suffix.lower() in _KERAS_SUFFIXES:
        raise AxtwinError(f"{source} is a Keras model. Convert it with tf.lite.TFLiteConverter first")
    if not path.is_file() or path.suffix.lower() not in _SUFFIXES:
        problem = "is not in a supported network format" if path.exists() else "does not exist"
        raise AxtwinError(f"{source} {problem}. Valid choices: {', '.join(_CHOICES)}")
    return path


@contextmanager
def wrap_import_errors(path: Path) -> Iterator[None]:
    """Report any exception as an import error, since a damaged model can parse and still be inconsistent."""
    try:
        yield
    except (AxtwinError, MemoryError):
        raise
    except Exception as error:
        raise AxtwinError(f"cannot import {path}, which may be damaged: {get_first_line(error)}") from error


def import_file(
    path: Path, data: Dataset | None, shape: Shape | None, tracks_parameters: bool = False
) -> FloatGraph:
    image_shape = shape or (None if data is None else data.image_shape)
    if path.suffix.lower() == ".onnx":
        require_extra("importers", "Importing an ONNX model", "onnx")
        from axtwin.importers.onnx_model import import_onnx

        graph = import_onnx(path, image_shape, tracks_parameters)
    else:
        require_extra("importers", "Importing a TFLite model", "ai_edge_litert")
        from axtwin.importers.tflite_model import import_tflite

        graph = import_tflite(
            path, image_shape, tracks_parameters, shape is None and data is not None and data.is_resizable
        )
    if shape not in (None, graph.input_shape):
        raise AxtwinError(f"{path.name} has a fixed input of {graph.input_shape}, so it cannot take {shape}")
    return graph


def build_torch_model(
    source: Any, path: PathLike | None, data: Dataset | None, shape: Shape | None
) -> FloatModel:
    name = source if isinstance(source, str) else type(source).__name__
    if not isinstance(source, str) and not hasattr(source, "state_dict"):
        raise AxtwinError(f"a {name} is not a network. Valid choices: {', '.join(_CHOICES)}, a torch module")
    path = BUNDLED_DIRECTORY / "lenet5.safetensors" if source == "lenet5" and path is None else path
    if path is None and isinstance(source, str) and source in ZOO:
        raise AxtwinError(
            f"{name} has no bundled weights. Give `weights`, or train them with: axtwin train {name}"
        )
    if data is None:
        raise AxtwinError(f"{name} is a float network. Give `calibrate`, the images to quantise it on")
    require_extra("torch", "Importing a torch model", "torch", "safetensors")
    from axtwin.zoo.torch_source import build_module, infer_image_shape
    from axtwin.zoo.weights import read_weights

    weights = None if path is None else read_weights(path)
    shape = shape or infer_image_shape(source, data, weights)
    preprocessing = (weights and weights.preprocessing) or Preprocessing()
    return FloatModel(name, build_module(source, shape, weights), shape, preprocessing)
