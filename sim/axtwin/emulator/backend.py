"""The CPU emulator: each thread runs chunks of a few images through the whole network."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin import network as net
from axtwin.common.errors import AxtwinError
from axtwin.common.processes import count_usable_cores
from axtwin.emulator.convolution import ConvolutionStep, FaultyConvolutionStep
from axtwin.emulator.flips import flip_outputs
from axtwin.emulator.lanes import LayerStep, StepCache
from axtwin.emulator.loops import MAX_COMPARED_IMAGES, accumulate_errors
from axtwin.emulator.packing import count_row_bytes
from axtwin.emulator.steps import make_elementwise_step, make_movement_step, make_pooling_step
from axtwin.network import Arithmetic, Batch, BatchOutputs, Layer, Network, Plan, SoftwareBackend

_CHUNK_BYTES = 2**19  # of the largest tensor, so that a chunk's activations fit in a core's cache
_BATCH_BYTES = 2**25
_THREAD_MACS = 2**37  # per thread and batch, so that progress is reported every few seconds
_COUNTER_BYTES = 2**28  # limit for all error counters; above it, threads share counters
_ROW_BUDGET_BYTES = 2**28  # for precomputed product rows; the smallest layers have priority


def _drain_queue(queue: deque[slice]) -> Iterator[slice]:
    """Pop chunks until `queue` is empty. Threads share it, so testing its length first would race."""
    with contextlib.suppress(IndexError):
        while True:
            yield queue.popleft()


class _ErrorCounters:
    """Per-neuron error counters of one batch, for the layers in which the lanes can differ."""

    def __init__(self, network: Network, dtype: np.dtype[Any]):
        self._dtype = dtype
        self._locks = {layer.name: threading.Lock() for layer in network.layers}
        self.layers: dict[str, NDArray[Any]] = {}

    def accumulate(self, name: str, golden: NDArray[np.int8], shadow: NDArray[np.int8]) -> None:
        with self._locks[name]:
            if name not in self.layers:
                self.layers[name] = np.zeros((4, golden.shape[1]), self._dtype)
            accumulate_errors(golden, shadow, self.layers[name])


class Emulator(SoftwareBackend):
    """The multithreaded CPU backend, bit-exact with the golden model.

    Parameters
    ----------
    network : Network
        The int8 network to run.
    threads : int, optional
        Number of worker threads. By default, every core in the process's affinity mask.

    Raises
    ------
    AxtwinError
        If ``threads`` is less than 1.
    """

    def __init__(self, network: Network, threads: int | None = None):
        super().__init__(network)
        if threads is not None and threads < 1:
            raise AxtwinError(f"`threads` must be at least 1, got {threads}")
        self._thread_count = threads or count_usable_cores()
        max_tensor_size = max(tensor.size for tensor in network.tensors)
        self._chunk_size = int(np.clip(_CHUNK_BYTES // max_tensor_size, 1, MAX_COMPARED_IMAGES))
        max_batch_size = min(
            8192, _BATCH_BYTES // network.input.size, _THREAD_MACS * self._thread_count // (network.macs or 1)
        )
        self.batch_size = max(self._chunk_size * self._thread_count, max_batch_size)
        row_sizes = np.sort([count_row_bytes(layer) for layer in network.weighted_layers])
        self._max_row_bytes = int(row_sizes[row_sizes.cumsum() <= _ROW_BUDGET_BYTES].max(initial=0))
        self._neuron_count = network.neurons or 1
        self._executor = ThreadPoolExecutor(self._thread_count)
        self._steps = StepCache(network, self._make_step, flip_outputs)

    def get_golden_steps(self) -> tuple[list[LayerStep], int]:
        """Return the layers of the golden lane as functions.

        Returns
        -------
        steps : list of callable
            One function per layer, from its int8 input arrays to its output.
        max_images : int
            Maximum number of images in one call of a step.
        """
        return self._steps.get_golden_steps(), self._chunk_size

    def _make_step(self, layer: Layer, arithmetic: Arithmetic, has_weight_faults: bool) -> LayerStep:
        sources = self.network.get_input_tensors(layer)
        match layer:
            case net.Convolution() if has_weight_faults:
                return FaultyConvolutionStep(layer, sources[0], arithmetic, self._chunk_size)
            case net.Convolution():
                return ConvolutionStep(layer, sources[0], arithmetic, self._chunk_size, self._max_row_bytes)
            case net.Pool():
                return make_pooling_step(layer, sources[0])
            case net.Movement():
                return make_movement_step(layer)
        return make_elementwise_step(layer, sources)

    def _run_lane(self, image: NDArray[np.int8], plan: Plan, image_index: int) -> list[NDArray[np.int8]]:
        return self._steps.compute_tensors(np.ascontiguousarray(image), image_index, plan)

    def _run_batch(self, batch: Batch) -> BatchOutputs:
        images = np.ascontiguousarray(batch.images)
        protected = batch.protected or {}
        run_lanes = self._steps.bind_lanes(batch)
        logits = np.empty((1 if batch.errors is None else 2, len(images), self.network.output_count), np.int8)

        chunk_size = min(self._chunk_size, -(-len(images) // self._thread_count))
        chunks = deque(slice(start, start + chunk_size) for start in range(0, len(images), chunk_size))
        worker_count = min(self._thread_count, len(chunks))
        # A large network's counters exceed the cache, and 16-bit counters cut the traffic to a quarter.
        dtype = np.dtype(np.uint16 if len(images) <= MAX_COMPARED_IMAGES else np.int64)
        set_count = np.clip(_COUNTER_BYTES // (4 * dtype.itemsize * self._neuron_count), 1, worker_count)
        counter_sets = [_ErrorCounters(self.network, dtype) for _ in range(set_count if batch.errors else 0)]

        def process_chunks(worker_index: int) -> None:
            def merge_lanes(layer: Layer, golden: NDArray[np.int8], shadow: NDArray[np.int8]) -> None:
                if layer.name in protected:
                    shadow[:, protected[layer.name]] = golden[:, protected[layer.name]]
                elif counter_sets:
                    counter_sets[worker_index % set_count].accumulate(layer.name, golden, shadow)

            for chunk in _drain_queue(chunks):
                lanes = run_lanes(images[chunk], batch.start_index + chunk.start, merge_lanes)
                for lane_logits, lane in zip(logits, lanes[::-1], strict=False):
                    lane_logits[chunk] = lane

        try:
            list((self._executor.map if worker_count > 1 else map)(process_chunks, range(worker_count)))
        finally:
            chunks.clear()  # after an interrupt, the threads stop at their next chunk
        if batch.errors is None:
            return BatchOutputs(logits[0], None)
        for errors in batch.errors:
            errors.images += len(images)
            for counters in counter_sets:
                if errors.name in counters.layers:
                    errors.accumulate(0, *counters.layers[errors.name].reshape(4, *errors.total.shape))
        return BatchOutputs(logits[0], logits[1])

    def close(self) -> None:
        """Stop the worker threads and release the packed weights."""
        self._executor.shutdown()
        self._steps.clear()
