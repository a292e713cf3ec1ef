"""Evaluation of many plans on the same images, with caching of the leading layers that they share."""

from __future__ import annotations

import hashlib
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from axtwin.datasets import ArrayDataset, Dataset
from axtwin.network import Batch, Network, Plan
from axtwin.runtime.backends import BackendConfig
from axtwin.runtime.executor import open_cluster_executor

_MAX_CACHED_BYTES = 2**28  # for one tensor of all the images
_MAX_CACHED_TENSORS = 2
_PLANS_PER_TASK = 4

TimedLogits = tuple[NDArray[np.int8], float]  # logits, and the run time in seconds


def cache_dataset(network: Network, data: Dataset) -> Dataset:
    """Return `data` quantised to int8 in memory, or unchanged if that exceeds `_MAX_CACHED_BYTES`."""
    is_cached = isinstance(data, ArrayDataset) and data.images.dtype == np.int8
    is_too_large = network.input.size * len(data) > _MAX_CACHED_BYTES
    if is_too_large or (is_cached and data.image_shape == network.input.shape):
        return data
    return ArrayDataset(np.concatenate(list(data.inputs(network, 256))), data.labels, data.name)


def hash_dataset(network: Network, data: Dataset) -> str:
    """Return the SHA-256 of the int8 images, followed by the labels as int64."""
    digest = hashlib.sha256()
    for images in data.inputs(network, 256):
        digest.update(images.tobytes())
    digest.update(b"" if data.labels is None else data.labels.astype("<i8").tobytes())
    return digest.hexdigest()


class PlanEvaluator:
    """Runs plans as sections of the network between cut points, which every backend supports."""

    def __init__(self, network: Network, data: Dataset, backend_config: BackendConfig):
        self._network = network
        self._backend_config = backend_config
        self._cut_points = [0] + [
            cut for cut in network.cut_points if network.tensors[cut].size * len(data) <= _MAX_CACHED_BYTES
        ]
        self._data = cache_dataset(network, data)

    def iter_logits(self, plans: Sequence[Plan]) -> Iterator[NDArray[np.int8]]:
        """Yield each plan's logits. Adjacent plans share their common prefix; their weights may differ."""
        return (logits for logits, _ in self.iter_timed_logits([plans]))

    def iter_timed_logits(self, groups: Sequence[Sequence[Plan]]) -> Iterator[TimedLogits]:
        """Yield each plan's logits and run time. Only plans of the same group share a prefix."""
        if (scheduler := self._backend_config.scheduler) is None:
            yield from itertools.chain.from_iterable(map(self._run_group, groups))
            return
        tasks = [
            group[start : start + _PLANS_PER_TASK]
            for group in groups
            for start in range(0, len(group), _PLANS_PER_TASK)
        ]
        with open_cluster_executor(self, scheduler) as map_tasks:
            yield from itertools.chain.from_iterable(map_tasks(PlanEvaluator._run_task, tasks))

    def _run_task(self, plans: Sequence[Plan]) -> list[TimedLogits]:
        return list(self._run_group(plans))

    def _run_group(self, plans: Sequence[Plan]) -> Iterator[TimedLogits]:
        cache: dict[int, Dataset] = {}
        for plan, next_plan in itertools.zip_longest(plans, plans[1:]):
            start_time = time.perf_counter()
            shared_cut = (
                0 if next_plan is None else self._find_last_cut_point(_count_shared_layers(plan, next_plan))
            )
            if shared_cut > max(cache, default=0):
                cache[shared_cut] = ArrayDataset(self._compute_tensor(plan, cache, shared_cut))
            logits = self._compute_tensor(plan, cache, len(plan.network.layers)).reshape(len(self._data), -1)
            yield logits, time.perf_counter() - start_time
            cache = dict([item for item in cache.items() if item[0] <= shared_cut][-_MAX_CACHED_TENSORS:])

    def iter_golden_tensors(self, tensor_indices: Iterable[int]) -> Iterator[NDArray[np.int8]]:
        """Yield the golden lane's tensors at `tensor_indices`, for all the images."""
        exact_plan = Plan(self._network)
        cache = dict[int, Dataset]()
        for tensor_index in tensor_indices:
            cut = self._find_last_cut_point(tensor_index)
            cache = {index: values for index, values in cache.items() if index <= cut}
            cache = {cut: ArrayDataset(self._compute_tensor(exact_plan, cache, cut))}
            yield self._compute_tensor(exact_plan, cache, tensor_index)

    def _find_last_cut_point(self, tensor_index: int) -> int:
        return max(cut for cut in self._cut_points if cut <= tensor_index)

    def _compute_tensor(self, plan: Plan, cache: dict[int, Dataset], stop: int) -> NDArray[np.int8]:
        start = max(cache, default=0)
        source = cache.get(start, self._data)
        shape = plan.network.tensors[stop].shape
        if start == stop:
            return source.arranged(shape) if start else np.concatenate(list(source.inputs(plan.network, 256)))
        section = plan.network.extract_section(start, stop)
        plan = plan.for_network(section)
        with self._backend_config.open(section) as backend:
            outputs = backend.run(
                Batch(images, plan) for images in source.inputs(section, backend.batch_size)
            )
            return np.concatenate([output.logits for output in outputs]).reshape(-1, *shape)


def _count_shared_layers(first: Plan, second: Plan) -> int:
    pairs = zip(first.network.layers, second.network.layers, strict=True)
    is_shared = (layer is other and first[layer] == second[other] for layer, other in pairs)
    return sum(itertools.takewhile(bool, is_shared))
