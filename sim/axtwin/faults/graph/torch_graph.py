"""The fault graph of a float32 torch module. It is built from a copy, so the module is not modified."""

from __future__ import annotations

import copy
import re
import threading
import warnings
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from axtwin.common.errors import AxtwinError, get_first_line
from axtwin.faults.graph.float_steps import TorchCallStep
from axtwin.faults.graph.fusion import fuse_epilogues
from axtwin.faults.graph.steps import ConstantStep, FaultGraph, GraphStep
from axtwin.faults.graph.torch_tracing import CallRecorder, RecordedValue
from axtwin.faults.graph.torch_translation import CallTranslator
from axtwin.faults.models.parameters import STATISTIC_ROLES, StoredParameter
from axtwin.importers.torch_copy import copy_module, fold_weight_hooks
from axtwin.importers.torch_model import find_input_layout, format_module_name
from axtwin.importers.torch_output import SIGMOIDS, LogitExtractor, make_threshold_error, probe_threshold
from axtwin.network.decision import LOGIT_THRESHOLD

_RELATIVE_TOLERANCE = 1e-3  # of the largest output; rounding errors are much smaller


def build_torch_graph(module: nn.Module, images: Tensor) -> FaultGraph:
    """Trace `module` on `images`, a few data set images on the campaign's device."""
    model = _copy_model(module)
    _, height, width, channels = images.shape
    arrange_input = find_input_layout(model, (height, width, channels))
    tensors = _get_fault_tensors(model.to(images.device))
    copies = {
        name: value.detach().clone(memory_format=torch.contiguous_format) for name, value in tensors.items()
    }
    parameters = [
        StoredParameter(name, *_get_layer_and_role(model, name), tensor.cpu().numpy())
        for name, tensor in copies.items()
    ]
    initial_steps = [
        TorchCallStep(name="input", function=arrange_input),
        *(ConstantStep(name=name, values=copies[name]) for name in copies),
    ]
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # vmap warns about operators without a batching rule
        extractor = _create_extractor(model, arrange_input(images))
        expected, repeated = (_run_model(extractor, arrange_input(images)).clone() for _ in range(2))
        if not torch.equal(expected.nan_to_num(), repeated.nan_to_num()):
            raise AxtwinError("the model is non-deterministic in evaluation mode, so it has no golden run")
        threshold = _find_threshold(extractor, arrange_input(images), expected.shape[1])
        recorder = CallRecorder(image := arrange_input(images[:1]).clone(), list(tensors.values()))
        try:
            with recorder.record_calls(model):
                output = extractor(image)
            translator = CallTranslator(recorder.values, initial_steps)
            steps = fuse_epilogues(translator.build_steps(recorder.get_index(output)))
            fallback_reason = recorder.fallback_reason or _check_replay(steps, extractor, images, expected)
        except Exception as error:  # the model's code may raise anything
            fallback_reason = recorder.fallback_reason or f"replaying it failed ({get_first_line(error)})"
    signature = _compute_signature(recorder.values[len(initial_steps) :])
    if fallback_reason is None:
        return FaultGraph(steps, parameters, signature, threshold=threshold)
    run_model = partial(_run_with_parameters, extractor, list(tensors), threading.Lock())
    model_step = TorchCallStep(name="model", inputs=tuple(range(len(initial_steps))), function=run_model)
    steps = [*initial_steps, model_step]
    note = f"each fault runs the whole model, which is slower and hides its layers, because {fallback_reason}"
    called_layers = _list_called_layers(extractor, parameters, arrange_input(images[:1]))
    return FaultGraph(
        steps, parameters, signature, [note], is_opaque=True, threshold=threshold, called_layers=called_layers
    )


def _list_called_layers(
    extractor: LogitExtractor, parameters: list[StoredParameter], source: Tensor
) -> list[str]:
    called: list[str] = []
    # By path, since a layer with `weight_norm` has two matrices.
    layers = {
        parameter.name.rpartition(".")[0]: parameter.layer for parameter in parameters if parameter.is_matrix
    }
    with ExitStack() as hooks, torch.no_grad():
        for path, layer in layers.items():
            module = extractor.model.get_submodule(path)
            hooks.enter_context(module.register_forward_pre_hook(lambda *_, name=layer: called.append(name)))
        _run_model(extractor, source)
    return called


def _get_layer_and_role(model: nn.Module, tensor_name: str) -> tuple[str, str]:
    """Return a tensor's layer and role. A parametrisation's inputs take those of the computed tensor."""
    plain_name = re.sub(r"parametrizations\.(\w+)\.original\d*$", r"\1", tensor_name)
    path, _, role = plain_name.rpartition(".")
    module_type = parametrize.type_before_parametrizations(model.get_submodule(path))
    return format_module_name(path, module_type.__name__) or plain_name, role


def _copy_model(module: nn.Module) -> nn.Module:
    model = fold_weight_hooks(copy_module(module)).cpu().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.is_floating_point() and parameter.dtype != torch.float32:
            raise AxtwinError(f"model parameters must be float32, got {parameter.dtype}: call .float()")
    return model


def _compute_signature(recorded: list[RecordedValue]) -> bytes:
    """Serialise the calls and the non-parameter constants, for the graph's hash."""
    calls = re.sub(r" at 0x\w+", "", repr([(call.kind, call.inputs, call.arguments) for call in recorded]))
    constants = (call.value.detach().cpu().double().numpy() for call in recorded if call.function is None)
    return b"".join([calls.encode(), *(value.tobytes() for value in constants)])


def _get_fault_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Return the float32 parameters and batch norm statistics in state dict order, shared ones once."""
    tensors = dict(model.named_parameters()) | {
        name: buffer for name, buffer in model.named_buffers() if name.rpartition(".")[2] in STATISTIC_ROLES
    }
    ordered = {name: tensors[name] for name in model.state_dict() if name in tensors} | tensors
    return {name: value for name, value in ordered.items() if value.dtype == torch.float32 and value.numel()}


def _create_extractor(model: nn.Module, source: Tensor) -> LogitExtractor:
    try:
        return LogitExtractor(model, source, SIGMOIDS)
    except RuntimeError:  # the model may support only a batch size of 1
        return LogitExtractor(model, source[:1], SIGMOIDS)


def _find_threshold(extractor: LogitExtractor, source: Tensor, output_count: int) -> float:
    if output_count > 1 or extractor.drops_activation:
        return LOGIT_THRESHOLD
    threshold = probe_threshold(extractor.model, partial(_run_model, extractor, source))
    if threshold is None:
        raise make_threshold_error()
    return threshold


def _run_model(extractor: LogitExtractor, source: Tensor) -> Tensor:
    try:
        return extractor(source.clone()).reshape(len(source), -1)
    except RuntimeError:
        if len(source) == 1:
            raise
        # The model may support only a batch size of 1.
        return torch.cat([_run_model(extractor, image) for image in torch.split(source, 1)])


def _run_with_parameters(
    extractor: LogitExtractor, names: list[str], lock: Any, source: Tensor, *values: Tensor
) -> Tensor:
    with lock, torch.no_grad():
        tensors = _get_fault_tensors(extractor.model)
        for name, value in zip(names, values, strict=True):
            tensors[name].copy_(value)
        return _run_model(extractor, source).clone()


def _check_replay(
    steps: list[GraphStep], extractor: LogitExtractor, images: Tensor, expected: Tensor
) -> str | None:
    """Return a fallback reason if `steps` differ from the model on `images` or with perturbed parameters.

    This detects operations that bypass the recorder, such as compiled extensions.
    """
    tensors = _get_fault_tensors(extractor.model)
    generator = torch.Generator().manual_seed(0)
    perturbed = [
        tensor * (0.75 + torch.rand(tensor.shape[-1:], generator=generator).to(tensor.device) / 2)
        for tensor in tensors.values()
    ]
    constants = [ConstantStep(name="", values=tensor.contiguous()) for tensor in perturbed]
    perturbed_steps = [copy.copy(step) for step in steps]
    perturbed_steps[1 : len(constants) + 1] = constants
    for replayed in (steps, perturbed_steps):
        actual = FaultGraph(replayed, [], b"").run(images)[-1]
        if replayed is perturbed_steps:
            expected = _run_with_parameters(
                extractor, list(tensors), threading.Lock(), steps[0].run(images), *perturbed
            )
        tolerance = _RELATIVE_TOLERANCE * float(expected.nan_to_num().abs().max())
        if not torch.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True):
            return "replaying its calls gives different outputs"
    return None
