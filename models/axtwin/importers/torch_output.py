"""Logit extraction and decision thresholds for torch modules in eager mode."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from axtwin.common.errors import AxtwinError
from axtwin.network.decision import LOGIT_THRESHOLD, infer_threshold

SIGMOIDS = ("sigmoid", "sigmoid_", "special_expit", "log_sigmoid")
SOFTMAXES = ("softmax", "log_softmax", "special_softmax", "special_log_softmax")
_PERTURBATION_COUNT = 32


class _ActivationCapture(TorchFunctionMode):
    """Records the input and output of the last call to one of `function_names`."""

    def __init__(self, function_names: Collection[str]):
        super().__init__()
        self._function_names = function_names
        self.source: Tensor | None = None
        self.result: Tensor | None = None

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Mapping[str, Any] | None = None
    ) -> Any:
        options = options or {}
        if function.__name__ not in self._function_names:
            return function(*arguments, **options)
        source = arguments[0] if arguments else options["input"]
        self.source = source.clone() if function.__name__.endswith("_") or "out" in options else source
        self.result = function(*arguments, **options)
        return self.result


class LogitExtractor:
    """Runs `model` and returns its first output, from before the final activation if there is one.

    `function_names` are the activations to drop. `inputs` are sample images, used to detect whether the
    model ends in one.
    """

    def __init__(self, model: nn.Module, inputs: Tensor, function_names: Collection[str]):
        self.model = model
        self._function_names = function_names
        with torch.no_grad(), _ActivationCapture(function_names) as capture:
            output = get_first_output(model(inputs.clone()))
        self.drops_activation = capture.result is not None and _is_derived_from(output, capture.result)

    def __call__(self, inputs: Tensor) -> Tensor:
        if not self.drops_activation:
            return get_first_output(self.model(inputs))
        capture = _ActivationCapture(self._function_names)
        with capture:
            output = get_first_output(self.model(inputs))
        if capture.source is None or capture.source.numel() != output.numel():
            raise AxtwinError("the model applies its final sigmoid or softmax to some inputs only")
        return capture.source


def get_first_output(result: Any) -> Tensor:
    """Return the first tensor, as a model with extra outputs puts its logits first."""
    for leaf in pytree.tree_leaves(result):
        if isinstance(leaf, Tensor):
            return leaf
    raise AxtwinError(f"the model returns a {type(result).__name__}, not a tensor of outputs")


def _is_derived_from(output: Tensor, activation: Tensor) -> bool:
    """Return whether `output` is `activation`, or its logarithm or exponential, in any shape and dtype."""
    values = activation.detach().flatten()
    return any(
        torch.equal(output.flatten().nan_to_num(), candidate.to(output.dtype).nan_to_num())
        for candidate in (values, values.log(), values.exp())
    )


def probe_threshold(model: nn.Module, compute_outputs: Callable[[], Tensor]) -> float | None:
    """Return the decision threshold that the range of the outputs implies, or None if that is ambiguous.

    The range is taken over random parameters. A logit then takes both signs, whatever the images are,
    and a probability stays in [0, 1]. The parameters of `model` are restored.
    """
    parameters = [parameter for parameter in model.parameters() if parameter.is_floating_point()]
    originals = [parameter.detach().clone() for parameter in parameters]
    generator = torch.Generator().manual_seed(0)
    minimum = math.inf
    maximum = -math.inf
    with torch.no_grad():
        try:
            for trial in range(_PERTURBATION_COUNT):
                outputs = compute_outputs().float()
                minimum = min(minimum, float(outputs.nan_to_num(math.inf).min()))
                maximum = max(maximum, float(outputs.nan_to_num(-math.inf).max()))
                if minimum < 0 < maximum:
                    return LOGIT_THRESHOLD
                for parameter, original in zip(parameters, originals, strict=True):
                    noise = torch.randn(parameter.shape, generator=generator).to(parameter)
                    parameter.copy_(noise * (original.abs().mean() + 0.01) * 2 ** (trial % 4))
        finally:
            for parameter, original in zip(parameters, originals, strict=True):
                parameter.copy_(original)
    threshold = infer_threshold(minimum, maximum)
    return None if threshold == LOGIT_THRESHOLD else threshold


def make_threshold_error() -> AxtwinError:
    return AxtwinError(
        "the model's single output has no known decision threshold: it is never negative, so it is not a "
        "logit, and it exceeds 1, so it is not a probability. Make the model return a logit or a sigmoid"
    )
