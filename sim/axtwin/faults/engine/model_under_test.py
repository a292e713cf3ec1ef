"""The network that faults are injected into, in a form that can be pickled for remote workers."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from axtwin.datasets import Dataset
from axtwin.faults.engine.injection import InjectionTask, disable_tf32, run_injection_task
from axtwin.faults.engine.outcomes import OutcomeCounts
from axtwin.faults.engine.trials import LoadedStore, WeightStore
from axtwin.faults.graph.file_graph import build_file_graph
from axtwin.faults.graph.int8_graph import build_int8_graph
from axtwin.faults.graph.steps import FaultGraph
from axtwin.faults.graph.torch_graph import build_torch_graph
from axtwin.faults.graph.variants import GraphVariant
from axtwin.importers.float_graph import FloatGraph
from axtwin.network import Network
from axtwin.zoo.loader import FloatModel

_PROBE_IMAGE_COUNT = 3
_MAX_BLOCK_BYTES = {"cpu": 2**26, "cuda": 2**32}  # of all the golden activations of a block of images
_MAX_BLOCK_IMAGES = {"cpu": 256, "cuda": 16384}
_OPAQUE_SIZE_FACTOR = 100  # allowance for the internal activations of an opaque model


def iter_network_inputs(network: Network | FloatModel, data: Dataset, size: int) -> Iterator[NDArray[Any]]:
    """Yield preprocessed batches of `size` images."""
    if isinstance(network, Network):
        return data.inputs(network, size)
    batches = data.iter_batches(size, network.shape)
    return (data.preprocess_batch(pixels, network.preprocessing) for pixels in batches)


@dataclass(frozen=True, eq=False)
class ModelUnderTest:
    network: Network | FloatModel
    probe_images: NDArray[Any]  # the first preprocessed images, for tracing
    device: str

    @classmethod
    def from_dataset(cls, network: Network | FloatModel, data: Dataset, device: str) -> ModelUnderTest:
        return cls(network, np.array(next(iter_network_inputs(network, data, _PROBE_IMAGE_COUNT))), device)

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelUnderTest, (self.network, self.probe_images, self.device)

    @cached_property
    def _graph_and_size(self) -> tuple[FaultGraph, int]:
        """The graph and one image's activation bytes. One run fills its caches, so threads can share it."""
        images = torch.tensor(self.probe_images, device=self.device)
        with disable_tf32(self.device), torch.no_grad():
            if isinstance(self.network, Network):
                graph = build_int8_graph(self.network, self.device)
            elif isinstance(self.network.model, FloatGraph):
                graph = build_file_graph(self.network.model, self.network.file_digest, self.device)
            else:
                graph = build_torch_graph(self.network.model, images)
            values = zip(graph.run(images[:1]), graph.is_activation, strict=True)
        return graph, sum(value.nbytes for value, is_activation in values if is_activation)

    @property
    def graph(self) -> FaultGraph:
        return self._graph_and_size[0]

    @property
    def block_size(self) -> int:
        """Images in a task. It can affect rounding, so it depends only on the model and the device."""
        image_bytes = self._graph_and_size[1] * (_OPAQUE_SIZE_FACTOR if self.graph.is_opaque else 1)
        return int(np.clip(_MAX_BLOCK_BYTES[self.device] // image_bytes, 1, _MAX_BLOCK_IMAGES[self.device]))

    @cached_property
    def digest(self) -> str:
        """The SHA-256 that identifies the network in a checkpoint. Changing it prevents resuming."""
        digest = hashlib.sha256(self.graph.signature)
        digest.update(repr([step.name for step in self.graph.steps]).encode())
        for parameter in self.graph.parameters:
            digest.update(repr((parameter.name, parameter.values.shape)).encode())
            digest.update(parameter.values.tobytes())
        return digest.hexdigest()

    @cached_property
    def load_store(self) -> Callable[[Any], tuple[LoadedStore, GraphVariant]]:
        """Write the network into a store, and return that with its fault-free variant. Caches two stores."""
        graph = self.graph

        @lru_cache(2)
        def load_store(store: WeightStore) -> tuple[LoadedStore, GraphVariant]:
            loaded = store.load_graph(graph)
            return loaded, GraphVariant.from_graph(graph).replace_steps(loaded.fault_free_steps)

        return load_store

    def compute_outputs(self, images: NDArray[Any]) -> NDArray[Any]:
        """Return the fault-free outputs."""
        variant = GraphVariant.from_graph(self.graph)
        return variant.compute_outputs(torch.tensor(images, device=self.device)).cpu().numpy()

    def run_task(self, task: InjectionTask) -> OutcomeCounts:
        return run_injection_task(self.graph, task, self.device)
