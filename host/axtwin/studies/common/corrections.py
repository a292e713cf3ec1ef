"""Fitting of one layer's weights and biases to an approximate multiplier."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.multipliers import EXACT, Multiplier
from axtwin.multipliers.multiplier import BYTE_VALUES
from axtwin.network import Batch, Convolution, Network, Plan, Tensor, Window
from axtwin.network.products import ProductTables
from axtwin.runtime.backends import BackendConfig

Float64Array = NDArray[np.float64]

_MAX_WINDOWS = 2**14
_MAX_SAMPLED_VALUES = 2**24
_BLOCK_SIZE = 576  # inputs among which weight errors are propagated
_DAMPING = 0.02  # of the mean variance, so that a few windows cannot demand large weights


class LayerCorrector:
    """Samples windows of a layer's golden inputs: half to fit corrections, and half to validate them."""

    def __init__(
        self,
        layer: Convolution,
        input_tensor: Tensor,
        inputs: NDArray[np.int8],
        backend_config: BackendConfig,
    ):
        self._layer = layer
        self._input_tensor = input_tensor
        self._backend_config = backend_config
        windows = _sample_windows(layer, inputs, input_tensor.zero_point)
        training_windows = windows[: (len(windows) + 1) // 2]
        self._validation_windows = windows[len(windows) // 2 :]
        self._training_windows = training_windows.transpose(1, 2, 0)  # [group, input, window]
        self._weights = _group_weights(layer)
        first_bins = np.arange(windows[0].size).reshape(*windows.shape[1:], 1) * 256
        bins = first_bins + self._training_windows.view(np.uint8)
        counts = np.bincount(bins.ravel(), minlength=windows[0].size * 256)
        self._value_frequencies = counts.reshape(*windows.shape[1:], 256) / len(training_windows)
        self._golden_outputs = self._compute_outputs(layer, EXACT)

    def fit_correction(self, multiplier: Multiplier) -> Convolution:
        """Return the layer unchanged, with new biases, or with new weights too, whichever errs least."""
        if multiplier.is_exact:
            return self._layer
        products = ProductTables.for_layer(self._layer, self._input_tensor.zero_point, multiplier)
        indices = products.indices.reshape(self._layer.groups, 1, -1)
        tables = [(table, indices == index) for index, table in enumerate(products.tables)]
        fitted_weights = self._weights.copy()
        for table, channels in tables:
            columns = channels.any(axis=(0, 1))
            fitted = self._fit_weights(table, columns)
            fitted_weights[..., columns] = np.where(
                channels[..., columns], fitted, fitted_weights[..., columns]
            )
        candidates = [
            self._layer,
            *(self._correct_bias(choice, tables) for choice in (self._weights, fitted_weights)),
        ]
        return min(
            candidates,
            key=lambda layer: float(
                np.mean((self._compute_outputs(layer, multiplier) - self._golden_outputs) ** 2)
            ),
        )

    def _correct_bias(
        self, weights: NDArray[np.int8], tables: list[tuple[NDArray[Any], NDArray[np.bool_]]]
    ) -> Convolution:
        """Return the layer with `weights`, and with each channel's mean error subtracted from its bias.

        `tables` pairs each product table with a mask of the output channels that use it.
        """

        def compute_mean_sums(grouped_weights: NDArray[np.int8], table: NDArray[Any]) -> Float64Array:
            # Indexed by [group, input, weight].
            means = self._value_frequencies @ table - self._input_tensor.zero_point * BYTE_VALUES
            selected_means = np.take_along_axis(means, grouped_weights.view(np.uint8), axis=2)
            return np.asarray(selected_means.sum(axis=1).ravel())

        approximate_sums = sum(
            compute_mean_sums(weights, table) * channels.ravel() for table, channels in tables
        )
        bias = self._layer.bias + np.rint(compute_mean_sums(self._weights, EXACT.table) - approximate_sums)
        groups, _, outputs = weights.shape
        _, rows, columns, inputs = self._layer.weights.shape
        layer_weights = (
            weights.reshape(groups, inputs, rows, columns, outputs)
            .transpose(0, 4, 2, 3, 1)
            .reshape(self._layer.weights.shape)
        )
        return replace(
            self._layer,
            weights=np.ascontiguousarray(layer_weights),
            bias=bias.astype(np.int64).astype(np.int32),
        )

    def _fit_weights(self, table: NDArray[Any], columns: NDArray[np.bool_]) -> NDArray[np.int8]:
        """Return the weights of the output `columns` that best reproduce the exact products with `table`.

        Each stored weight is modelled as a slope plus noise. The best is selected for each input in turn,
        and the residual of its slope is propagated to the later inputs.
        """
        weights = self._weights[..., columns]
        for start in range(0, weights.shape[1], _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            slopes, noise = _fit_linear_model(self._value_frequencies[:, block], table.astype(np.float64))
            feedback = _compute_feedback_matrix(self._training_windows[:, block])
            targets = weights[:, block].astype(np.float64)
            for index in range(targets.shape[1]):
                diagonal = feedback[:, index, index, None, None]
                residuals = (targets[:, index, :, None] - slopes[:, index, None]) / diagonal
                best = (residuals**2 + noise[:, index, None]).argmin(axis=2)
                weights[:, start + index] = BYTE_VALUES[best]
                residual = np.take_along_axis(residuals, best[..., None], axis=2)[..., 0]
                targets[:, index:] -= feedback[:, index, index:, None] * residual[:, None]
        return weights

    def _compute_outputs(self, layer: Convolution, multiplier: Multiplier) -> NDArray[np.int32]:
        """Run `layer` on the validation windows, each as one pixel of a 1×1 convolution."""
        weights = _group_weights(layer).transpose(0, 2, 1)
        channels = len(layer.bias)
        pointwise_layer = replace(
            layer,
            inputs=(0,),
            window=Window((1, 1)),
            weights=weights.reshape(channels, 1, 1, -1),
            output=replace(layer.output, shape=(1, 1, channels)),
        )
        input_tensor = replace(self._input_tensor, shape=(1, 1, self._validation_windows[0].size))
        network = Network(layer.name, input_tensor, (pointwise_layer,))
        pixels = self._validation_windows.reshape(-1, *input_tensor.shape)
        with self._backend_config.open(network) as backend:
            (outputs,) = backend.run([Batch(pixels, Plan.uniform(network, multiplier))])
        return outputs.logits.astype(np.int32)


def _group_weights(layer: Convolution) -> NDArray[np.int8]:
    """Return the weights as [group, input, output], with each input channel's kernel cells adjacent."""
    outputs, rows, columns, inputs = layer.weights.shape
    grouped = layer.weights.reshape(layer.groups, -1, rows * columns, inputs).transpose(0, 3, 2, 1)
    return np.ascontiguousarray(grouped).reshape(layer.groups, -1, outputs // layer.groups)


def _sample_windows(layer: Convolution, inputs: NDArray[np.int8], zero_point: int) -> NDArray[np.int8]:
    """Return a seeded sample of windows as [window, group, input], in the order of `_group_weights`."""
    positions = (len(inputs), *layer.output.shape[:2])
    count = min(_MAX_WINDOWS, max(2, _MAX_SAMPLED_VALUES // (layer.weights[0].size * layer.groups)))
    flat_indices = np.random.default_rng(0).choice(
        np.prod(positions), min(count, int(np.prod(positions))), replace=False
    )
    indices = np.unravel_index(flat_indices, positions)
    windows = np.stack([tap[indices] for *_, tap in layer.window.iter_taps(inputs, zero_point)], axis=-1)
    return windows.reshape(len(flat_indices), layer.groups, -1)


def _fit_linear_model(frequencies: Float64Array, table: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the slope of product against activation and the residual variance, by input and weight."""
    centred = BYTE_VALUES - (frequencies @ BYTE_VALUES)[..., None]
    variance = (frequencies * centred**2).sum(axis=-1, keepdims=True)
    # A constant input has no defined slope, so the weight's own value is used.
    slopes = np.where(
        variance > 0, (frequencies * centred) @ table / np.maximum(variance, 1e-12), BYTE_VALUES
    )
    return slopes, np.maximum(frequencies @ table**2 - (frequencies @ table) ** 2 - slopes**2 * variance, 0)


def _compute_feedback_matrix(windows: NDArray[np.int8]) -> Float64Array:
    """Return the upper Cholesky factor of the inputs' inverse covariance.

    The method is from "GPTQ: Accurate Post-Training Quantization for Generative Pre-trained Transformers"
    (Frantar et al., 2023).
    """
    centred = windows - windows.mean(axis=2, keepdims=True, dtype=np.float32)
    covariance = (centred @ centred.transpose(0, 2, 1)).astype(np.float64) / windows.shape[2]
    damping = _DAMPING * np.einsum("gii->g", covariance) / windows.shape[1] + 1e-3
    inverse = np.linalg.inv(covariance + damping[:, None, None] * np.eye(windows.shape[1]))
    return np.asarray(np.linalg.cholesky(inverse).transpose(0, 2, 1), np.float64)
