"""Loading a network source as an int8 `Network`, or as a float model for fault studies."""

from __future__ import annotations

import hashlib
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.common.files import PathLike
from axtwin.datasets import Dataset, DataSource, load_data
from axtwin.frontend.agreement import DEFAULT_MIN_AGREEMENT, make_agreement_error, measure_agreement
from axtwin.frontend.pixel_scale import check_pixel_scale
from axtwin.importers.float_graph import FloatGraph, Floats
from axtwin.network import Network, Preprocessing
from axtwin.network.decision import predict_classes
from axtwin.network.file import read_network
from axtwin.network.preprocessing import PIXEL_MAXIMUM
from axtwin.quantisation.quantiser import build_quantisation, quantise_graph
from axtwin.zoo.loader import (
    BUNDLED_DIRECTORY,
    FloatModel,
    NetworkSource,
    build_torch_model,
    find_network_file,
    import_file,
    parse_shape,
    wrap_import_errors,
)


def load_network(
    source: NetworkSource,
    *,
    weights: PathLike | None = None,
    calibrate: DataSource | None = None,
    divide: float | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    input_shape: Sequence[int] | None = None,
    min_agreement: float | None = None,
) -> Network:
    """Load a network as int8, quantising it if it is a float network.

    Pixels become ``(p / divide − mean) / std``. An int8 network stores those three values, and any that is
    given here replaces the stored one.

    Parameters
    ----------
    source : NetworkSource
        An ``.axt``, ``.tflite`` or ``.onnx`` file, a zoo name, ``module:factory`` or a torch module.
    weights : path-like, optional
        A safetensors file or a checkpoint, for a zoo name or a torch model.
    calibrate : DataSource, optional
        The images on which a float network is quantised.
    divide : float, optional
        By default 255 for pixels, and 1 for other values.
    mean, std : float or sequence of float, optional
        One value, or one for each channel; by default 0 and 1.
    input_shape : sequence of int, optional
        Height, width and channels, for a dynamic input shape; by default those of ``calibrate``.
    min_agreement : float, optional
        The minimum fraction of the float predictions that quantisation must keep; by default 0.7.

    Returns
    -------
    Network

    Raises
    ------
    AxtwinError
        If the source cannot be read, has an unsupported operator, or loses too many predictions.
    """
    check_min_agreement(min_agreement)
    overrides: dict[str, Any] = {"divide": divide, "mean": mean, "std": std}
    shape = parse_shape(input_shape)
    if source == "lenet5" and weights is None and calibrate is None:
        source = BUNDLED_DIRECTORY / "lenet5.axt"
    path = find_network_file(source, weights)
    if path is not None and path.suffix.lower() == ".axt":
        source = read_network(path)
    if isinstance(source, Network):
        if calibrate is not None or shape not in (None, source.input.shape):
            raise AxtwinError(
                f"{source.name} is already int8, so it takes no calibration data or other input shape"
            )
        # It passed the check when it was quantised, so only an explicit minimum applies again.
        if min_agreement and source.float_agreement is not None and source.float_agreement < min_agreement:
            raise make_agreement_error(source, min_agreement)
        preprocessing = source.preprocessing.with_overrides(**overrides)
        return (
            source if preprocessing == source.preprocessing else replace(source, preprocessing=preprocessing)
        )

    data = None if calibrate is None else load_data(calibrate, training=True)
    if path is not None:
        with wrap_import_errors(path):
            graph = import_file(path, data, shape)
            return _quantise_and_check(
                graph, data, Preprocessing().with_overrides(**overrides), min_agreement
            )
    float_model = build_torch_model(source, weights, data, shape)
    from axtwin.importers.torch_model import import_torch

    graph = import_torch(float_model.model, float_model.name, float_model.shape)
    return _quantise_and_check(
        graph, data, float_model.preprocessing.with_overrides(**overrides), min_agreement
    )


def load_as_stored(
    source: NetworkSource,
    data: Dataset,
    *,
    weights: PathLike | None = None,
    calibrate: DataSource | None = None,
    input_shape: Sequence[int] | None = None,
    min_agreement: float | None = None,
    **overrides: Any,
) -> Network | FloatModel:
    """Load as `load_network` does, but keep a float network in float32 unless `calibrate` is given."""
    check_min_agreement(min_agreement)
    path = find_network_file(source, weights)
    shape = parse_shape(input_shape)
    if calibrate is not None or isinstance(source, Network) or (path and path.suffix.lower() == ".axt"):
        return load_network(
            source,
            weights=weights,
            calibrate=calibrate,
            input_shape=shape,
            min_agreement=min_agreement,
            **overrides,
        )
    if path is None:
        float_model = build_torch_model(source, weights, data, shape)
        return float_model._replace(preprocessing=float_model.preprocessing.with_overrides(**overrides))
    with wrap_import_errors(path):
        graph = import_file(path, data, shape, tracks_parameters=True)
        preprocessing = Preprocessing().with_overrides(**overrides)
        if any(node.declared for node in graph.nodes):
            return _infer_divide(quantise_graph(graph, None, preprocessing))
    return FloatModel(
        graph.name, graph, graph.input_shape, preprocessing, hashlib.sha256(path.read_bytes()).digest()
    )


def check_min_agreement(min_agreement: float | None) -> None:
    if min_agreement is not None and not 0 <= min_agreement <= 1:
        raise AxtwinError(f"`min_agreement` must be in [0, 1], got {min_agreement}")


def _infer_divide(network: Network) -> Network:
    """Set `divide` to 1 for a model that was quantised for inputs from 0 to 255."""
    low, high = network.input.dequantise([-128, 127])
    if (
        network.preprocessing == Preprocessing()
        and low == 0
        and math.isclose(high, PIXEL_MAXIMUM, rel_tol=0.02)
    ):
        return replace(network, preprocessing=Preprocessing(1.0))
    return network


def _quantise_and_check(
    graph: FloatGraph, data: Dataset | None, preprocessing: Preprocessing, min_agreement: float | None
) -> Network:
    def predict(images: Floats) -> NDArray[np.intp]:
        with np.errstate(all="ignore"):
            (outputs,) = deque(graph.run(images), maxlen=1)
        return predict_classes(outputs.reshape(len(images), -1), graph.threshold)

    if data is not None and not any(node.declared for node in graph.nodes):
        check_pixel_scale(data, graph.input_shape, preprocessing, predict)
    quantisation = build_quantisation(graph, data, preprocessing)
    if data is None or not quantisation.is_calibrated:
        return _infer_divide(quantisation.network)
    minimum = DEFAULT_MIN_AGREEMENT if min_agreement is None else min_agreement
    return measure_agreement(quantisation, data, minimum)
