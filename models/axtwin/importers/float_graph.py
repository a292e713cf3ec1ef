"""The intermediate representation between the importers and the quantiser: float32, channels last."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from axtwin.importers.values import Constant, TrackedConstant, to_real
from axtwin.network import Tensor, Window
from axtwin.network.decision import LOGIT_THRESHOLD
from axtwin.network.layers import Shape
from axtwin.network.movement import Offsets, compute_gather_indices, gather_values

Floats = NDArray[np.float32]
UNLIMITED = (-math.inf, math.inf)


@dataclass(kw_only=True, eq=False)
class Node:
    """Node `i` produces tensor `i`. Only node 0, the input, is an instance of this base class."""

    keeps_scale: ClassVar[bool] = False  # the output has the scale and zero point of the input
    can_clamp: ClassVar[bool] = True  # the layer can apply `limits`

    name: str
    inputs: tuple[int, ...]
    shape: Shape
    limits: tuple[float, float] = UNLIMITED
    declared: Tensor | None = None  # the output's scale and zero point, if the model file has them

    def compute(self, *sources: Floats) -> Floats:
        return sources[0]

    def __call__(self, *sources: Floats) -> Floats:
        values = self.compute(*sources)
        return values if self.limits == UNLIMITED else np.clip(values, *self.limits)


@dataclass(kw_only=True, eq=False)
class ConvolutionNode(Node):
    window: Window
    weights: Constant  # laid out as in `Convolution`
    bias: NDArray[np.float64]  # float64 represents a quantised model's int32 bias exactly
    groups: int = 1
    is_dense: bool = False
    uses_uint8_rescale: bool = False  # rescales as LiteRT's uint8 kernels do
    tracked_bias: TrackedConstant | None = None  # replaces `bias` if set

    def compute(self, *sources: Floats) -> Floats:
        weights = to_real(self.weights).astype(np.float32, copy=False)
        output_count, _, _, input_count = weights.shape
        sums: Floats
        if self.groups == 1 and self.window in (Window((1, 1)), Window(sources[0].shape[1:3])):
            sums = sources[0].reshape(-1, weights[0].size) @ weights.reshape(output_count, -1).T
        elif self.groups == output_count and input_count == 1:
            taps = self.window.iter_taps(sources[0], fill=0)
            cell_weights = np.ascontiguousarray(weights[..., 0].transpose(1, 2, 0))
            sums, product = np.zeros((2, len(sources[0]), *self.shape), np.float32)
            for row, column, tap in taps:
                sums += np.multiply(tap, cell_weights[row, column], out=product)
        else:
            grouped_taps = [
                tap.reshape(*tap.shape[:3], self.groups, input_count)
                for *_, tap in self.window.iter_taps(sources[0], 0)
            ]
            windows = np.stack(grouped_taps, axis=-2).reshape(-1, self.groups, weights[0].size)
            group_weights = weights.reshape(self.groups, -1, weights[0].size).transpose(0, 2, 1)
            sums = (windows.transpose(1, 0, 2) @ group_weights).transpose(1, 0, 2)
        return sums.reshape(-1, *self.shape) + self.bias.astype(np.float32)


@dataclass(kw_only=True, eq=False)
class MaxPoolNode(Node):
    keeps_scale = True

    window: Window

    def compute(self, *sources: Floats) -> Floats:
        return reduce(np.maximum, (tap for *_, tap in self.window.iter_taps(sources[0], fill=-math.inf)))


@dataclass(kw_only=True, eq=False)
class AveragePoolNode(Node):
    keeps_scale = True

    window: Window
    origin: int

    def compute(self, *sources: Floats) -> Floats:
        counts = self.window.count_valid_cells(*sources[0].shape[1:3]).astype(np.float32)
        return _sum_windows(self.window, sources[0]) / counts


@dataclass(kw_only=True, eq=False)
class MeanNode(Node):
    window: Window
    divisor: int

    def compute(self, *sources: Floats) -> Floats:
        return _sum_windows(self.window, sources[0]) / np.float32(self.divisor)


def _sum_windows(window: Window, images: Floats) -> Floats:
    return reduce(np.add, (tap for *_, tap in window.iter_taps(images, fill=0)))


@dataclass(kw_only=True, eq=False)
class BinaryNode(Node):
    operation: np.ufunc  # add, subtract or multiply

    def compute(self, *sources: Floats) -> Floats:
        return np.asarray(self.operation(*sources))


@dataclass(kw_only=True, eq=False)
class MapNode(Node):
    """A pointwise function, which may depend on the channel (the last axis)."""

    function: Callable[..., NDArray[Any]]

    def compute(self, *sources: Floats) -> Floats:
        return np.asarray(self.function(*sources), np.float32)


@dataclass(kw_only=True, eq=False)
class AffineNode(Node):
    """A per-channel scale and offset. With the defaults it only applies `limits` or `declared`."""

    scale: Floats = field(default_factory=lambda: np.ones(1, np.float32))
    offset: Floats = field(default_factory=lambda: np.zeros(1, np.float32))

    @property
    def is_identity(self) -> bool:
        return bool((self.scale == 1).all() and not self.offset.any())

    def compute(self, *sources: Floats) -> Floats:
        return sources[0] * self.scale + self.offset


@dataclass(kw_only=True, eq=False)
class TrackedAffineNode(Node):
    """An affine node that keeps its per-channel parameter tensors separate, as fault targets."""

    tensors: dict[str, Constant]  # a weight, a bias, or both and a batch norm's mean and variance
    epsilon: float | None = None


@dataclass(kw_only=True, eq=False)
class ConstantNode(Node):
    can_clamp = False

    values: Floats

    def compute(self, *sources: Floats) -> Floats:
        return self.values[None]


@dataclass(kw_only=True, eq=False)
class ConcatenateNode(Node):
    keeps_scale = True
    can_clamp = False

    axis: int

    def compute(self, *sources: Floats) -> Floats:
        return np.concatenate(sources, self.axis + 1)


@dataclass(kw_only=True, eq=False)
class RearrangeNode(Node):
    keeps_scale = True
    can_clamp = False

    offsets: Offsets
    fill: float

    def compute(self, *sources: Floats) -> Floats:
        return gather_values(sources[0], compute_gather_indices(self.offsets), self.fill)


@dataclass(eq=False)
class FloatGraph:
    """Nodes in topological order. The last node produces the logits."""

    name: str
    nodes: list[Node]
    threshold: float = LOGIT_THRESHOLD  # a single output above this predicts class 1

    @property
    def output_count(self) -> int:
        return math.prod(self.nodes[-1].shape)

    @property
    def input_shape(self) -> Shape:
        return self.nodes[0].shape

    @property
    def macs(self) -> int:
        convolutions = (node for node in self.nodes if isinstance(node, ConvolutionNode))
        return sum(math.prod((*node.shape, *node.weights.shape[1:])) for node in convolutions)

    def run(
        self, images: Floats, substitute: Callable[[int, Floats], Floats] = lambda index, values: values
    ) -> Iterator[Floats]:
        """Yield every tensor in order, replaced by `substitute(index, values)`."""
        last_consumer = {source: node for node in self.nodes for source in node.inputs}
        tensors = {0: substitute(0, images)}
        yield tensors[0]
        for index, node in enumerate(self.nodes[1:], 1):
            values = substitute(index, node(*(tensors[source] for source in node.inputs)))
            tensors[index] = np.broadcast_to(values, (len(images), *node.shape))
            yield tensors[index]
            tensors = {key: value for key, value in tensors.items() if last_consumer.get(key) is not node}
