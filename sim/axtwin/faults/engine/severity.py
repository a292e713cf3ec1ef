"""The severity of a fault at the output of its own layer: Max Difference, PSNR and SSIM."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from axtwin.emulator.kernel_cache import cached_njit
from axtwin.faults.graph.steps import RowBatch, has_kernels, to_pixel_major

# The standard SSIM constants, as fractions of the golden output's range.
_K1 = 0.01
_K2 = 0.03


def compute_golden_statistics(golden: Tensor) -> NDArray[np.float64]:
    """Return each image's element count, mean, variance, maximum and range."""
    flat = (golden if golden.is_contiguous() else golden.movedim(1, -1)).flatten(1)
    mean = flat.mean(1)
    maximum = flat.amax(1)
    variance = (flat - mean[:, None]).square_().mean(1)
    columns = [torch.full_like(mean, flat.shape[1]), mean, variance, maximum, maximum - flat.amin(1)]
    return torch.stack(columns, 1).cpu().double().numpy()


def compute_severities(
    rows: RowBatch, faulty: Tensor, golden: Tensor, statistics: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return [row, metric] for the full or partial output `faulty`. See `outcomes.METRICS`."""
    if has_kernels(faulty):
        sums = _sum_errors(*map(to_pixel_major, (faulty, golden)), rows.images.numpy(), rows.channels.numpy())
    else:
        expected = rows.gather_golden(golden, faulty.shape[1]).flatten(1).double()
        error = faulty.flatten(1) - expected
        columns = [error.abs().amax(1), error.sum(1), error.square().sum(1), (error * expected).sum(1)]
        sums = torch.stack(columns, 1).cpu().numpy()
    return np.asarray(_convert_to_severities(sums, rows.images.cpu().numpy(), statistics))


@cached_njit(nogil=True)
def _sum_errors(faulty: Any, golden: Any, images: Any, channels: Any) -> Any:
    """Return each row's maximum absolute error and its sums of error, error² and error × golden."""
    row_count, pixel_count, width = faulty.shape
    sums = np.empty((row_count, 4))
    for row in range(row_count):
        image = images[row]
        start = 0 if width == golden.shape[2] else channels[row] * width
        max_error = error_sum = square_sum = cross_sum = 0.0
        for pixel in range(pixel_count):
            for channel in range(width):
                expected = np.float64(golden[image, pixel, start + channel])
                error = faulty[row, pixel, channel] - expected
                max_error = max(max_error, abs(error))
                error_sum += error
                square_sum += error**2
                cross_sum += error * expected
        sums[row] = square_sum if np.isnan(square_sum) else max_error, error_sum, square_sum, cross_sum
    return sums


@cached_njit(nogil=True, error_model="numpy")
def _convert_to_severities(sums: Any, images: Any, statistics: Any) -> Any:
    severities = np.zeros((len(images), 3))
    for row, image in enumerate(images):
        max_error, error_sum, square_sum, cross_sum = sums[row]
        if max_error == 0:
            continue
        size, mean, variance, peak, value_range = statistics[image]
        shift = error_sum / size
        mean_square = square_sum / size
        error_variance = max(mean_square - shift**2, 0.0)
        faulty_variance = variance + 2 * (cross_sum / size - mean * shift) + error_variance
        # The complements of SSIM's two factors, which keep their precision for very small errors.
        luminance = shift**2 / ((mean + shift) ** 2 + mean**2 + (_K1 * value_range) ** 2) if shift else 0.0
        denominator = faulty_variance + variance + (_K2 * value_range) ** 2
        structure = error_variance / denominator if error_variance else 0.0
        dissimilarity = luminance + structure - luminance * structure
        for metric, value in enumerate((max_error, mean_square / peak**2, dissimilarity)):
            severities[row, metric] = np.inf if np.isnan(value) else value
    return severities
