"""The emulator on a CUDA device. Only images, logits and statistics are transferred for each batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
import triton
from numpy.typing import ArrayLike, NDArray

from axtwin import network as net
from axtwin.common.errors import require_gpu
from axtwin.emulator import gpu_kernels as kernels
from axtwin.emulator.flips import get_flip_tables
from axtwin.emulator.gpu_convolution import GpuConvolution
from axtwin.emulator.lanes import LayerStep, StepCache
from axtwin.emulator.terms import compute_binary_terms, compute_pooling_terms
from axtwin.network import Arithmetic, Batch, BatchOutputs, Faults, Layer, Network, SoftwareBackend, Tensor
from axtwin.network.movement import PADDING, compute_gather_indices

_CHUNK_VALUES = 2**27  # of the largest tensor, because the kernels use 32-bit offsets
_MAX_IMAGES = 2**16  # limited by the size of a CUDA grid's second axis
_BLOCK_SIZE = 1024
_IMAGES_PER_PROGRAM = 64  # compared by one program before its atomic additions


class GpuEmulator(SoftwareBackend):
    """The CUDA backend, bit-exact with the golden model.

    With ``TRITON_INTERPRET=1``, the same kernels run on the CPU in Triton's interpreter.

    Parameters
    ----------
    network : Network
        The int8 network to run.

    Raises
    ------
    AxtwinError
        If no GPU is available.
    """

    def __init__(self, network: Network):
        super().__init__(network)
        self._device = "cpu" if triton.knobs.runtime.interpret else "cuda"
        if self._device == "cuda":
            require_gpu()
        max_tensor_size = max(tensor.size for tensor in network.tensors)
        self.batch_size = int(np.clip(_CHUNK_VALUES // max_tensor_size, 1, _MAX_IMAGES))
        self._steps = StepCache(network, self._make_step, self._flip_bits)
        self._get_flip_tables = lru_cache(64)(
            lambda *key: [self._upload(table, np.int64) for table in get_flip_tables(*key)]
        )

    def get_golden_steps(self) -> tuple[list[LayerStep], int]:
        """Return the layers of the golden lane as functions.

        Returns
        -------
        steps : list of callable
            One function per layer, from its int8 input tensors on the device to its output.
        max_images : int
            Maximum number of images in one call of a step.
        """
        return self._steps.get_golden_steps(), self.batch_size

    def _run_lane(self, image: NDArray[np.int8], plan: net.Plan, image_index: int) -> list[NDArray[np.int8]]:
        tensors = self._steps.compute_tensors(self._upload(image), image_index, plan)
        return [values.cpu().numpy() for values in tensors]

    def _run_batch(self, batch: Batch) -> BatchOutputs:
        run_lanes = self._steps.bind_lanes(batch)
        protected = {
            name: self._upload(neurons, np.int64) for name, neurons in (batch.protected or {}).items()
        }
        counters: dict[str, torch.Tensor] = {}

        def merge_lanes(layer: Layer, golden: torch.Tensor, shadow: torch.Tensor) -> None:
            if layer.name in protected:
                shadow[:, protected[layer.name]] = golden[:, protected[layer.name]]
            if batch.errors is None:
                return
            if layer.name not in counters:
                counters[layer.name] = golden.new_zeros((4, *layer.output.shape), dtype=torch.int64)
            grid = (math.ceil(golden.shape[1] / _BLOCK_SIZE), math.ceil(len(golden) / _IMAGES_PER_PROGRAM))
            sizes = (*golden.shape, _IMAGES_PER_PROGRAM, _BLOCK_SIZE)
            kernels.accumulate_errors[grid](golden, shadow, counters[layer.name], *sizes)

        results = []
        for start in range(0, len(batch.images), self.batch_size):
            images = self._upload(batch.images[start : start + self.batch_size])
            results.append(run_lanes(images, batch.start_index + start, merge_lanes))
        golden, shadow = zip(*results, strict=True)
        logits = torch.cat(shadow).cpu().numpy()
        if batch.errors is None:
            return BatchOutputs(logits, None)
        for errors in batch.errors:
            errors.images += len(batch.images)
            if errors.name in counters:
                errors.accumulate(0, *counters[errors.name].cpu().numpy())
        return BatchOutputs(logits, torch.cat(golden).cpu().numpy())

    def _flip_bits(
        self, layer_name: str, faults: Faults, first_image: int, values: torch.Tensor, copies: int = 0
    ) -> torch.Tensor:
        """Return `values` with each image's bit flips. With `copies`, first repeat its single image."""
        output = values.new_empty((copies or len(values), *values.shape[1:]), dtype=torch.int8)
        tables = self._get_flip_tables(layer_name, faults)
        arguments = (values[0].numel(), values.numel(), first_image, *tables)
        _launch_elementwise(kernels.flip_bits, arguments, values.view(torch.int8), output)
        return output

    def _make_weight_fault_step(self, layer: net.Convolution, convolution: GpuConvolution) -> LayerStep:
        chunk_size = max(1, _CHUNK_VALUES // layer.weights.size)

        def run_step(faults: Faults, first_image: int, values: torch.Tensor) -> torch.Tensor:
            output = values.new_empty((len(values), *layer.output.shape))
            stored_weights = convolution.weight_bytes[None]
            for start in range(0, len(values), chunk_size):
                images = values[start : start + chunk_size]
                weights = self._flip_bits(
                    layer.name, faults, first_image + start, stored_weights, len(images)
                )
                convolution.run_with_image_weights(weights, images, output[start : start + chunk_size])
            return output

        return run_step

    def _upload(self, values: ArrayLike, dtype: Any = None) -> torch.Tensor:
        return torch.from_numpy(np.array(values, dtype, order="C")).to(self._device)

    def _make_step(self, layer: Layer, arithmetic: Arithmetic, has_weight_faults: bool) -> LayerStep:
        sources = self.network.get_input_tensors(layer)
        match layer:
            case net.Convolution():
                settings = self._upload_settings(layer, layer.output.zero_point, arithmetic.bits)
                convolution = GpuConvolution(layer, sources[0], arithmetic.multiplier, settings, self._upload)
                if has_weight_faults:
                    return self._make_weight_fault_step(layer, convolution)
                return partial(_run_launcher, layer, convolution)
            case net.Pool():
                return partial(_run_launcher, layer, self._make_pool_launcher(layer, sources[0]))
            case net.Add() | net.Multiply():
                return partial(_run_launcher, layer, self._make_binary_launcher(layer, sources))
            case net.Lookup():
                tables = self._upload(np.clip(layer.tables, *layer.limits).ravel())
                starts = self._upload(256 * np.arange(len(layer.tables)) + 128, np.int32)
                return lambda values: tables[values + starts]
            case net.Constant():
                constant = self._upload(layer.values)
                return lambda images: constant.repeat(len(images), 1, 1, 1)
            case net.Concatenate():
                return lambda *parts: torch.cat(parts, layer.axis + 1)
            case net.Rearrange():
                indices = self._upload(compute_gather_indices(layer.offsets))
                return lambda values: (
                    values.flatten(1)[:, indices].masked_fill(indices == PADDING, layer.fill).contiguous()
                )
        raise NotImplementedError(layer.kind)

    def _upload_settings(self, layer: Layer, zero_point: int, bits: int = 8) -> torch.Tensor:
        return self._upload([zero_point, *layer.limits, -1 << 8 - bits], np.int32)

    def _make_pool_launcher(self, layer: net.Pool, source: Tensor) -> Callable[..., None]:
        fill, zero_point, terms, term_indices = compute_pooling_terms(layer, source)
        settings = self._upload_settings(layer, zero_point)
        arguments = (settings, self._upload(terms.T), int(fill), self._upload(term_indices, np.int32))
        geometry = kernels.WindowGeometry.from_layer(layer, source)
        constants = (len(terms), geometry, isinstance(layer, net.MaxPool))
        return partial(_launch_elementwise, kernels.apply_pooling, (*arguments, *constants))

    def _make_binary_launcher(
        self, layer: net.Add | net.Multiply, sources: list[Tensor]
    ) -> Callable[..., None]:
        settings = self._upload_settings(layer, layer.output.zero_point)
        zero_points = self._upload([source.zero_point for source in sources], np.int32)
        factors = (
            (1 << layer.headroom, -1 if layer.subtracts else 1) if isinstance(layer, net.Add) else (0, 1)
        )
        arguments = (settings, self._upload(compute_binary_terms(layer).T), zero_points, *factors)

        def launch(left: torch.Tensor, right: torch.Tensor, output: torch.Tensor) -> None:
            operands = (operand.expand_as(output).contiguous() for operand in (left, right))
            _launch_elementwise(kernels.apply_binary, arguments, *operands, output)

        return launch

    def close(self) -> None:
        """Release the weights and tables on the device."""
        self._steps.clear()


def _run_launcher(layer: Layer, launch: Callable[..., None], *inputs: torch.Tensor) -> torch.Tensor:
    """Allocate the output of `layer`, and fill it with `launch(*inputs, output)`."""
    output = inputs[0].new_empty((len(inputs[0]), *layer.output.shape))
    launch(*inputs, output)
    return output


def _launch_elementwise(kernel: Any, arguments: tuple[Any, ...], *tensors: torch.Tensor) -> None:
    """Launch `kernel` over the elements of the last of `tensors`."""
    count = tensors[-1].numel()
    kernel[(math.ceil(count / _BLOCK_SIZE),)](*tensors, count, *arguments, _BLOCK_SIZE)
