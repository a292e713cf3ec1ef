"""A torch module's outputs as the logits that a cross-entropy loss takes."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from axtwin.importers.torch_output import (
    SIGMOIDS,
    SOFTMAXES,
    LogitExtractor,
    make_threshold_error,
    probe_threshold,
)
from axtwin.network.decision import LOG_PROBABILITY_THRESHOLD, LOGIT_THRESHOLD, PROBABILITY_THRESHOLD

_EPSILON = 1e-6


class TrainingLogits:
    """Computes [image, class] logits for any final activation. `model` must be in evaluation mode."""

    def __init__(self, model: nn.Module, inputs: Tensor):
        self._extract = LogitExtractor(model, inputs, (*SIGMOIDS, *SOFTMAXES))
        self._threshold: float | None = LOGIT_THRESHOLD
        if not self._extract.drops_activation:
            self._threshold = probe_threshold(model, lambda: self._extract(inputs.clone()))

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = self._extract(inputs).reshape(len(inputs), -1)
        if outputs.shape[1] > 1:
            return (outputs + _EPSILON).log() if self._threshold == PROBABILITY_THRESHOLD else outputs
        if self._threshold is None:
            raise make_threshold_error()
        if self._threshold == LOG_PROBABILITY_THRESHOLD:
            outputs = outputs.exp()
        if self._threshold != LOGIT_THRESHOLD:
            outputs = torch.logit(outputs, _EPSILON)
        # The cross-entropy of [0, logit] is the binary cross-entropy, and its argmax is `logit > 0`.
        return nn.functional.pad(outputs, (1, 0))
