"""The torch module importer, based on `torch.export`."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from axtwin.common.errors import AxtwinError, get_first_line
from axtwin.importers.float_graph import FloatGraph
from axtwin.importers.importer import Operation
from axtwin.importers.torch_copy import copy_module, fold_reparametrisations
from axtwin.importers.torch_operators import TorchImporter, to_arrays
from axtwin.network.layers import Shape, squeeze_shape
from axtwin.network.network import format_shape


def import_torch(model: torch.nn.Module, name: str, image_shape: Shape) -> FloatGraph:
    """Trace `model`, in evaluation mode, on one image."""
    model = fold_reparametrisations(copy_module(model)).to("cpu", torch.float32)
    shape = tuple(find_input_layout(model, image_shape)(torch.zeros(1, *image_shape)).shape[1:])
    program = _export_program(model, shape)
    importer = TorchImporter(name, shape, channels_first=shape != image_shape)
    state = {**program.state_dict, **program.constants}
    targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    operations = []
    input_node = None
    for node in program.graph.nodes:
        if node.op == "placeholder" and targets[node.name] is None:
            input_node = node
            importer.values[node] = importer.builder.input
        elif node.op == "placeholder":
            importer.values[node] = to_arrays(state[targets[node.name]])
        elif node.op != "output":
            kind = str(getattr(node.target, "__name__", node.target)).partition(".")[0]
            operations.append(Operation(kind, _get_layer_name(node), node.all_input_nodes, [node], node))
    results = zip(program.graph.output_node().args[0], program.graph_signature.output_specs, strict=True)
    outputs = [node for node, spec in results if spec.kind.name == "USER_OUTPUT" and node is not None]
    return importer.import_operations(operations, input_node, outputs)


def find_input_layout(model: torch.nn.Module, image_shape: Shape) -> Callable[[torch.Tensor], torch.Tensor]:
    """Return a function from [image, row, column, channel] to the image, signal or vector of `model`."""
    lengths = squeeze_shape(image_shape) or [1]
    layouts: list[Callable[[torch.Tensor], torch.Tensor]] = [
        lambda images: images.permute(0, 3, 1, 2),
        lambda images: images.reshape(-1, *lengths),
        lambda images: images.reshape(-1, 1, *lengths),
    ]
    if len(lengths) == 1:
        layouts = [*layouts[1:], layouts[0]]
    if len(lengths) == 2:
        layouts += [lambda images: images.reshape(-1, *lengths).mT, lambda images: images.flatten(1)]
    errors = []
    # Try a batch of 2 first, since a layer can interpret a batch axis of length 1 as a channel.
    for batch_size, layout in itertools.product((2, 1), layouts):
        try:
            with torch.no_grad():
                model(layout(torch.zeros(batch_size, *image_shape)).contiguous())
            return lambda images: layout(images).contiguous()
        except Exception as error:  # the model's own code runs here and may raise anything
            errors.append(get_first_line(error))
    raise AxtwinError(f"the model rejects an input of shape {format_shape(image_shape)}: {errors[0]}")


def _export_program(model: torch.nn.Module, shape: Sequence[int]) -> Any:
    try:
        program = torch.export.export(model, (torch.zeros(1, *shape),))
    except Exception as error:
        raise AxtwinError(f"torch.export cannot trace the model: {get_first_line(error)}") from error
    # An empty decomposition table only converts in-place operators to their functional forms.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # torch warns about its own internals
        return program.run_decompositions({})


def _get_layer_name(node: torch.fx.Node) -> str:
    """Return the state dict path of the module that created `node`."""
    path, class_name = list((node.meta.get("nn_module_stack") or {"": ("", "")}).values())[-1]
    if not path:
        return node.name
    is_whole_module = class_name.startswith("torch.nn.") or node.name.startswith(("conv", "linear"))
    name = str(path) if is_whole_module else f"{path}.{node.name.rstrip('_0123456789')}"
    return format_module_name(name, class_name.rpartition(".")[2])


def format_module_name(path: str, class_name: str) -> str:
    """Return `path` as a layer name. A numeric path gets a prefix, since `--layers` reads it as an index."""
    return f"{class_name.lower()}_{path}" if path.isdigit() else path
