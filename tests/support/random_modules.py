"""Seeded random torch graphs, covering the operators that the importers support."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from axtwin.verification.random_networks import draw_integer

ACTIVATIONS = [
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.Sigmoid, nn.Tanh, nn.SiLU, nn.GELU, nn.ELU, nn.Mish, nn.Hardswish),
    *(nn.Hardsigmoid, nn.Softplus, nn.Hardtanh, nn.SELU, nn.Softsign),
]


class FunctionModule(nn.Module):
    """Computes `function(x, *parts)`, where `parts` are modules or constants."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ParameterList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def choose_item(rng, choices):
    return choices[rng.integers(len(choices))]


def get_module_class(kind, shape):
    return getattr(nn, f"{kind}{len(shape) - 1}d")


def make_convolution(rng, shape):
    groups = choose_item(rng, [count for count in (1, 1, 2, 3, shape[0]) if shape[0] % count == 0])
    size, stride, dilation = (
        tuple(draw_integer(rng, 1, maximum) for _ in shape[1:]) for maximum in (3, 2, 2)
    )
    padding = "same" if max(stride + dilation) == 1 else tuple(draw_integer(rng, 0, 2) for _ in shape[1:])
    mode = choose_item(rng, ["zeros", "zeros", "zeros", "reflect", "replicate"])
    output_count = groups * draw_integer(rng, 1, max(1, 8 // groups))
    return get_module_class("Conv", shape)(
        shape[0], output_count, size, stride, padding, dilation, groups, rng.random() < 0.7, mode
    )


def make_branch(rng, shape):
    return nn.Sequential(
        get_module_class("Conv", shape)(shape[0], shape[0], 3, padding=1), make_activation(rng, shape)
    )


def make_activation(rng, shape):
    return nn.PReLU(shape[0]) if rng.random() < 0.1 else choose_item(rng, ACTIVATIONS)()


def make_batch_norm(rng, shape):
    return get_module_class("BatchNorm", shape)(shape[0])


def make_pool(rng, shape, ceil_modes=(False, True)):
    size = draw_integer(rng, 2, 3)
    window = {
        "stride": draw_integer(rng, 1, 2),
        "padding": draw_integer(rng, 0, 1),
        "ceil_mode": choose_item(rng, ceil_modes),
    }
    if rng.random() < 0.4:
        return get_module_class("MaxPool", shape)(size, **window)
    return get_module_class("AvgPool", shape)(size, count_include_pad=rng.random() < 0.5, **window)


def make_adaptive_pool(rng, shape):
    return get_module_class(choose_item(rng, ["AdaptiveAvgPool", "AdaptiveMaxPool"]), shape)(
        [draw_integer(rng, 2, 5) for _ in shape[1:]]
    )


def make_residual(rng, shape):
    combine = choose_item(rng, [torch.add, torch.add, torch.sub, torch.mul])
    return FunctionModule(lambda x, branch: combine(branch(x), x), make_branch(rng, shape))


def make_constant_operation(rng, shape):
    values = torch.rand([length if rng.random() < 0.6 else 1 for length in shape]) + 0.5
    return FunctionModule(
        choose_item(rng, [torch.add, torch.mul, torch.div, lambda x, c: c - x, lambda x, c: 2 * x - 1]),
        values,
    )


def make_squeeze_excitation(rng, shape):
    gate = nn.Sequential(nn.Linear(shape[0], 3), nn.ReLU(), nn.Linear(3, shape[0]), nn.Sigmoid())
    axes = tuple(range(2, len(shape) + 1))
    return FunctionModule(lambda x, gate: x * gate(x.mean(axes)).view(-1, shape[0], *[1] * len(axes)), gate)


def make_concatenation(rng, shape):
    axis = draw_integer(rng, 1, len(shape))
    return FunctionModule(lambda x, branch: torch.cat([x, branch(x)], axis), make_branch(rng, shape))


def make_padding(rng, shape):
    padding = rng.integers(0, 3, 2 * draw_integer(rng, 1, len(shape))).tolist()
    value = choose_item(rng, [0, 0, 0.5])
    return FunctionModule(lambda x: functional.pad(x, padding, value=value))


def make_rearrangement(rng, shape):
    return FunctionModule(
        choose_item(
            rng,
            [
                lambda x: x[:, 1:, ::2],
                lambda x: x[..., :-1],
                lambda x: x.transpose(1, -1),
                lambda x: x.transpose(-1, -2),
                lambda x: x.reshape(-1, *shape[::-1]),
                lambda x: x.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2),
                lambda x: torch.cat(x.chunk(2, 1)[::-1], 1),
                lambda x: x.mean(-1, keepdim=True) + x,
                lambda x: x * functional.relu6(x + 3) / 6,
            ],
        )
    )


def make_last_axis_dense(rng, shape):
    return nn.Linear(shape[-1], draw_integer(rng, 3, 8))


BLOCKS = [
    *(
        make_convolution,
        make_convolution,
        make_activation,
        make_batch_norm,
        make_pool,
        make_adaptive_pool,
        make_residual,
        make_constant_operation,
    ),
    *(
        make_squeeze_excitation,
        make_concatenation,
        make_padding,
        make_rearrangement,
        make_rearrangement,
        make_last_axis_dense,
    ),
]


def make_random_module(seed, blocks=BLOCKS, depth=6):
    """Return a module in evaluation mode, and inputs for it."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    inputs = torch.randn(64, *((3, 12, 10) if rng.random() < 0.75 else (4, 24)))
    values = inputs
    model = nn.Sequential()
    while len(model) < depth:
        block = choose_item(rng, blocks)(rng, values.shape[1:]).eval()
        if hasattr(block, "running_mean"):
            for tensor in (block.running_mean, block.running_var, block.weight.data, block.bias.data):
                tensor.uniform_(0.3, 1.5)
        try:
            result = block(values).detach()
        except (RuntimeError, ValueError):  # the block does not fit this shape
            continue
        if min(result.shape[1:]) > 1:
            model.append(block)
            values = result
    head = nn.Sequential(nn.Flatten(), nn.Linear(values[0].numel(), 10))
    return (model + head).eval(), inputs.numpy()


def compute_float_outputs(model, inputs):
    with torch.no_grad():
        return model(torch.from_numpy(inputs)).numpy()
