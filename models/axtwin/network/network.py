"""An int8 network: an input tensor and layers in execution order."""

from __future__ import annotations

import fnmatch
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

from axtwin.common.errors import AxtwinError, make_choice_error, require_extra
from axtwin.network.decision import LOGIT_THRESHOLD, infer_threshold, predict_classes
from axtwin.network.elementwise import Lookup
from axtwin.network.layers import Convolution, Layer, Tensor
from axtwin.network.movement import Rearrange
from axtwin.network.preprocessing import Preprocessing, can_be_pixels

# Limits per image. DenseNet-201 has 400 layers, and ResNet-152 has 35 million activations at 224×224.
MAX_LAYERS = 5000
MAX_ACTIVATIONS = 2**28
_CHUNK_PIXELS = 2**17


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """An int8 network, as ``load_network`` returns it.

    Attributes
    ----------
    name : str
        The name shown in reports.
    input : Tensor
        The shape and quantisation of the input.
    layers : tuple of Layer
        The layers in execution order. The last one outputs the logits.
    preprocessing : Preprocessing
        The conversion from stored pixels to real input values.
    float_agreement : float or None
        The fraction of predictions equal to the float network's. None unless axtwin quantised it.
    agreement_image_count : int
        The number of calibration images on which ``float_agreement`` was measured.
    real_threshold : float or None
        The real-valued decision threshold of a single output. None infers it from the layers.

    Raises
    ------
    AxtwinError
        If the layers are inconsistent or exceed the size limits.
    """

    name: str
    input: Tensor
    layers: tuple[Layer, ...]
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    float_agreement: float | None = None
    agreement_image_count: int = 0
    real_threshold: float | None = None

    def __post_init__(self) -> None:
        if self.float_agreement is not None and not 0 <= self.float_agreement <= 1:
            raise AxtwinError(f"float_agreement must be in [0, 1], got {self.float_agreement}")
        if not 1 <= len(self.layers) <= MAX_LAYERS:
            raise AxtwinError(f"a network must have 1 to {MAX_LAYERS:,} layers, got {len(self.layers):,}")
        if sum(tensor.size for tensor in self.tensors) > MAX_ACTIVATIONS:
            raise AxtwinError(f"network has more than {MAX_ACTIVATIONS:,} activations per image")
        name, count = Counter(layer.name for layer in self.layers).most_common(1)[0]
        if count > 1:
            raise AxtwinError(f"{count} layers are named {name!r}")
        for index, layer in enumerate(self.layers):
            if not all(0 <= source <= index for source in layer.inputs):
                raise AxtwinError(f"layer {layer.name!r} reads a tensor that is not computed before it")
            layer.validate(*self.get_input_tensors(layer))

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        """The input tensor, followed by each layer's output tensor."""
        return (self.input, *(layer.output for layer in self.layers))

    @cached_property
    def weighted_layers(self) -> tuple[Convolution, ...]:
        """The convolution and dense layers, which are those that use the multiplier."""
        return tuple(layer for layer in self.layers if isinstance(layer, Convolution))

    @cached_property
    def measured_layers(self) -> tuple[Layer, ...]:
        """The layers that have neurons, and therefore error statistics."""
        return tuple(layer for layer in self.layers if layer.has_neurons)

    @cached_property
    def last_consumers(self) -> dict[int, int]:
        """By tensor index, the index of the last layer that reads it, after which it can be freed."""
        return {source: index for index, layer in enumerate(self.layers) for source in layer.inputs}

    @cached_property
    def cut_points(self) -> tuple[int, ...]:
        """The indices of the intermediate tensors that no skip connection bypasses."""
        cut_points = []
        last_consumer = self.last_consumers.get(0, -1)
        for tensor in range(1, len(self.layers)):
            if last_consumer < tensor:
                cut_points.append(tensor)
            last_consumer = max(last_consumer, self.last_consumers.get(tensor, -1))
        return tuple(cut_points)

    def extract_section(self, start: int, stop: int) -> Network:
        """Extract the layers between two tensors.

        Parameters
        ----------
        start : int
            The index of the first tensor: 0 or one of ``cut_points``.
        stop : int
            The index of the last tensor.

        Returns
        -------
        Network
            A network of ``layers[start:stop]``.
        """
        layers = (
            replace(layer, inputs=tuple(source - start for source in layer.inputs))
            for layer in self.layers[start:stop]
        )
        return Network(self.name, self.tensors[start], tuple(layers), self.preprocessing)

    @property
    def output_count(self) -> int:
        """The number of columns of the logits."""
        return self.tensors[-1].size

    @property
    def classes(self) -> int:
        """The number of classes. A single output is a binary classifier."""
        return max(self.output_count, 2)

    @cached_property
    def threshold(self) -> float:
        """The int8 code, possibly fractional, above which a single output predicts class 1."""
        output = self.tensors[-1]
        real_threshold = self._infer_real_threshold() if self.real_threshold is None else self.real_threshold
        return output.zero_point + real_threshold / output.scale

    def _infer_real_threshold(self) -> float:
        """Infer the threshold from a final lookup table, which is how format version 1 stores a sigmoid."""
        layer = self.layers[-1]
        while isinstance(layer, Rearrange) and layer.inputs[0] > 0:
            layer = self.layers[layer.inputs[0] - 1]
        if not isinstance(layer, Lookup):
            return LOGIT_THRESHOLD
        values = layer.output.dequantise(layer.tables)
        return infer_threshold(float(values.min()), float(values.max()))

    def predict(self, logits: NDArray[Any]) -> NDArray[np.intp]:
        """Convert logits to predicted classes.

        Parameters
        ----------
        logits : numpy.ndarray
            Int8 logits, with the outputs on the last axis.

        Returns
        -------
        numpy.ndarray
            The index of each largest output, or the lowest index on a tie. For a single output, 1 if it
            exceeds ``threshold`` and otherwise 0.
        """
        return predict_classes(logits, self.threshold)

    @property
    def macs(self) -> int:
        """The number of multiply-accumulate operations per image."""
        return sum(layer.macs for layer in self.layers)

    @property
    def neurons(self) -> int:
        """The total number of outputs of ``measured_layers``."""
        return sum(layer.output.size for layer in self.measured_layers)

    def get_input_tensors(self, layer: Layer) -> list[Tensor]:
        """Return the list of the tensors that ``layer`` reads."""
        return [self.tensors[source] for source in layer.inputs]

    @cached_property
    def _layers_by_key(self) -> dict[str | int, Convolution]:
        layers = self.weighted_layers
        by_key: dict[str | int, Convolution] = {str(index): layer for index, layer in enumerate(layers)}
        return by_key | dict(enumerate(layers)) | {layer.name: layer for layer in layers}

    def match_layers(self, key: str | int) -> list[Convolution]:
        """Find convolution and dense layers by name, index or wildcard pattern.

        Parameters
        ----------
        key : str or int
            A key for ``get_weighted_layer`` or, failing that, an ``fnmatch`` pattern.

        Returns
        -------
        list of Convolution
            At least one layer.

        Raises
        ------
        AxtwinError
            If no layer matches.
        """
        if key in self._layers_by_key:
            return [self._layers_by_key[key]]
        matches = [layer for layer in self.weighted_layers if fnmatch.fnmatchcase(layer.name, str(key))]
        return matches or [self.get_weighted_layer(key)]

    def get_layer(self, key: str | int) -> Layer:
        """Find a layer of any kind.

        Parameters
        ----------
        key : str or int
            A layer's name, or an index among the convolution and dense layers.

        Returns
        -------
        Layer

        Raises
        ------
        AxtwinError
            If there is no such layer.
        """
        by_name: dict[str | int, Layer] = {layer.name: layer for layer in self.layers}
        if (layer := by_name.get(key, self._layers_by_key.get(key))) is None:
            raise make_choice_error("layer", key, map(str, by_name))
        return layer

    def get_weighted_layer(self, key: str | int) -> Convolution:
        """Get one convolution or dense layer.

        Parameters
        ----------
        key : str or int
            A layer name or, failing that, an index into ``weighted_layers``.

        Returns
        -------
        Convolution
            The layer.

        Raises
        ------
        AxtwinError
            If there is no such layer, or it has no multiplier.
        """
        if key in self._layers_by_key:
            return self._layers_by_key[key]
        layers = self.weighted_layers
        choices = [f"{layer.name} ({index})" for index, layer in enumerate(layers)]
        for layer in self.layers:
            if layer.name == key:
                raise AxtwinError(
                    f"layer {key!r} ({layer.kind}) has no multiplier. Valid choices: {', '.join(choices)}"
                )
        raise make_choice_error("layer", key, choices)

    def quantise_input(self, images: NDArray[Any]) -> NDArray[np.int8]:
        """Preprocess and quantise images.

        Parameters
        ----------
        images : numpy.ndarray
            Images with axes (image, row, column, channel). Int8 images are returned unchanged.

        Returns
        -------
        numpy.ndarray
            Int8 inputs of the same shape.

        Raises
        ------
        AxtwinError
            If the image shape differs from ``input.shape``.
        """
        if images.shape[1:] != self.input.shape:
            raise AxtwinError(
                f"{self.name} takes images of {format_shape(self.input.shape)}, got an array of "
                f"{format_shape(images.shape)}"
            )
        if images.dtype == np.int8:
            return images
        if images.dtype != np.uint8:
            return self.input.quantise(self.preprocessing.resolve_divide(can_be_pixels(images))(images))
        tables = self._pixel_tables
        codes = np.empty(images.shape, np.int8)
        # For a few channels, one transpose to channels-last is slower than a copy per channel.
        is_per_channel = len(set(tables)) > 1 or (len(tables) <= 4 and not images.flags.c_contiguous)
        chunk_size = max(1, _CHUNK_PIXELS // self.input.size)
        for start in range(0, len(images), chunk_size):
            for channel, table in enumerate(tables) if is_per_channel else [(slice(None), tables[0])]:
                chunk = np.s_[start : start + chunk_size, ..., channel]
                codes[chunk] = _apply_byte_table(images[chunk], table)
        return codes

    @cached_property
    def _pixel_tables(self) -> list[bytes]:
        pixels = np.broadcast_to(np.arange(256)[:, None], (256, self.input.shape[2]))
        return [column.tobytes() for column in self.input.quantise(self.preprocessing(pixels)).T]

    def summary(self) -> dict[str, Any]:
        """Return the totals and a row for each layer, as a JSON-compatible dictionary."""
        indices: dict[Layer, int] = {layer: index for index, layer in enumerate(self.weighted_layers)}
        return {
            "name": self.name,
            "input": self.input.shape,
            "neurons": self.neurons,
            "macs": self.macs,
            "float_agreement": self.float_agreement,
            "agreement_image_count": self.agreement_image_count,
            "layers": [
                {
                    "index": indices.get(layer),
                    "name": layer.name,
                    "kind": layer.kind,
                    "shape": layer.output.shape,
                    "neurons": layer.output.size * layer.has_neurons,
                    "macs": layer.macs,
                }
                for layer in self.layers
            ],
        }

    def to_pandas(self) -> Any:
        """Return the table of layers.

        Returns
        -------
        pandas.DataFrame
            One row per layer, with the columns ``index`` (in ``weighted_layers``; missing for other layers),
            ``name``, ``kind``, ``neurons``, ``macs``, ``height``, ``width`` and ``channels``.

        Raises
        ------
        AxtwinError
            If pandas is not installed.
        """
        require_extra("pandas", "to_pandas()", "pandas")
        import pandas as pd

        frame = pd.DataFrame(self.summary()["layers"]).astype({"index": "Int64"})
        frame[["height", "width", "channels"]] = frame.pop("shape").tolist()
        return frame

    def __repr__(self) -> str:
        rows = [{**layer, "shape": format_shape(layer["shape"])} for layer in self.summary()["layers"]]
        agreement = ""
        if self.float_agreement is not None:
            agreement = (
                f"agrees with the float network on {self.float_agreement:.1%} of "
                f"{self.agreement_image_count:,} calibration images\n"
            )
        return (
            f"{self.name}: input {format_shape(self.input.shape)}, {self.neurons:,} neurons, "
            f"{self.macs:,} MACs an image\n{agreement}\n"
            + tabulate(rows, "keys", intfmt=",", disable_numparse=[1])
        )


def _apply_byte_table(pixels: NDArray[np.uint8], table: bytes) -> NDArray[np.int8]:
    # Indexing would first widen every pixel to 64 bits.
    codes = np.ascontiguousarray(pixels).tobytes().translate(table)
    return np.frombuffer(codes, np.int8).reshape(pixels.shape)


def format_shape(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))
