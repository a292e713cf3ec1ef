"""The zoo as torch modules. Parameters have the names of each network's best-known checkpoints."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence

import torch
from torch import nn
from torch.nn import functional

from axtwin.network.layers import Shape

NamedModules = dict[str, nn.Module]


def _build_sequential(*groups: NamedModules) -> nn.Sequential:
    return nn.Sequential(OrderedDict(item for group in groups for item in group.items()))


def _build_lenet(
    shape: Shape, convolutions: Sequence[tuple[int, int, int]], widths: Sequence[int], dense_relu: bool = True
) -> nn.Module:
    """Each convolution is (channels, size, padding), and is followed by ReLU and 2×2 max pooling."""
    height, width, in_channels = shape
    layers: NamedModules = {}
    for index, (out_channels, size, padding) in enumerate(convolutions, 1):
        layers[f"conv{index}"] = nn.Conv2d(in_channels, out_channels, size, padding=padding)
        layers[f"relu{index}"] = nn.ReLU()
        layers[f"pool{index}"] = nn.MaxPool2d(2)
        height, width = ((length + 2 * padding - size + 1) // 2 for length in (height, width))
        in_channels = out_channels
    layers["flatten"] = nn.Flatten()
    in_channels = max(height, 0) * max(width, 0) * in_channels
    for index, out_channels in enumerate(widths, 1):
        layers[f"fc{index}"] = nn.Linear(in_channels, out_channels)
        in_channels = out_channels
        if dense_relu and index < len(widths):
            layers[f"relu{len(convolutions) + index}"] = nn.ReLU()
    return _build_sequential(layers)


def build_lenet5(shape: Shape, class_count: int) -> nn.Module:
    return _build_lenet(shape, [(6, 5, 2), (16, 5, 0)], [120, 84, class_count])


def build_lenet_upv(shape: Shape, class_count: int) -> nn.Module:
    return _build_lenet(shape, [(3, 5, 2), (6, 5, 2)], [147, class_count], dense_relu=False)


def build_case_study(shape: Shape, class_count: int) -> nn.Module:
    return _build_lenet(shape, [(8, 5, 0), (16, 5, 0)], [class_count])


def build_simplenet(shape: Shape, class_count: int) -> nn.Module:
    return _build_lenet(shape, [(20, 5, 0), (50, 5, 0)], [500, class_count])


def build_minnet(shape: Shape, class_count: int) -> nn.Module:
    return _build_lenet(shape, [(32, 3, 0), (64, 3, 0)], [64, class_count])


class _Residual(nn.Module):
    """`shortcut` names the 1×1 projection. Without one, the shortcut subsamples and pads with zeros."""

    def __init__(self, in_channels: int, out_channels: int, stride: int, shortcut: str | None):
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self._stride = stride
        self._channel_padding = (out_channels - in_channels) // 2
        self._shortcut = shortcut if in_channels != out_channels else None
        if self._shortcut:
            projection = nn.Sequential(
                nn.Conv2d(in_channels, out_channels, 1, stride, bias=False), nn.BatchNorm2d(out_channels)
            )
            self.add_module(self._shortcut, projection)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        if self._shortcut:
            x = self.get_submodule(self._shortcut)(x)
        elif self._channel_padding:
            x = functional.pad(
                x[:, :, :: self._stride, :: self._stride],
                (0, 0, 0, 0, self._channel_padding, self._channel_padding),
            )
        return functional.relu(branch + x)


def _build_stem(
    channels: int, out_channels: int, is_large: bool, names: str = "conv1 bn1 relu maxpool"
) -> NamedModules:
    convolution = nn.Conv2d(channels, out_channels, *((7, 2, 3) if is_large else (3, 1, 1)), bias=False)
    layers = [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(), *[nn.MaxPool2d(3, 2, 1)] * is_large]
    return dict(zip(names.split(), layers, strict=False))


def _build_stages(in_channels: int, widths: Sequence[int], depth: int, shortcut: str | None) -> NamedModules:
    stages: NamedModules = {}
    for index, out_channels in enumerate(widths, 1):
        first = _Residual(in_channels, out_channels, min(index, 2), shortcut)
        stages[f"layer{index}"] = nn.Sequential(
            first, *(_Residual(out_channels, out_channels, 1, None) for _ in range(depth - 1))
        )
        in_channels = out_channels
    return stages


def _build_head(in_channels: int, class_count: int, name: str) -> NamedModules:
    return {
        "avgpool": nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten(),
        name: nn.Linear(in_channels, class_count),
    }


def build_resnet8(shape: Shape, class_count: int) -> nn.Module:
    return _build_sequential(
        _build_stem(shape[2], 16, False),
        _build_stages(16, (32, 64, 128), 1, "shortcut"),
        _build_head(128, class_count, "linear"),
    )


def build_resnet20(shape: Shape, class_count: int) -> nn.Module:
    return _build_sequential(
        _build_stem(shape[2], 16, False),
        _build_stages(16, (16, 32, 64), 3, None),
        _build_head(64, class_count, "linear"),
    )


def build_resnet18(shape: Shape, class_count: int) -> nn.Module:
    """Return the ImageNet variant for images over 64 pixels, and otherwise the CIFAR variant."""
    is_large = min(shape[:2]) > 64
    stages = _build_stages(64, (64, 128, 256, 512), 2, "downsample" if is_large else "shortcut")
    return _build_sequential(
        _build_stem(shape[2], 64, is_large),
        stages,
        _build_head(512, class_count, "fc" if is_large else "linear"),
    )


def build_vgg19(shape: Shape, class_count: int) -> nn.Module:
    features = nn.Sequential()
    in_channels = shape[2]
    for out_channels, depth in ((64, 2), (128, 2), (256, 4), (512, 4), (512, 4)):
        for _ in range(depth):
            features += nn.Sequential(
                nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.BatchNorm2d(out_channels), nn.ReLU()
            )
            in_channels = out_channels
        features.append(nn.MaxPool2d(2))
    return _build_sequential({"features": features}, _build_head(512, class_count, "classifier"))


def build_alexnet(shape: Shape, class_count: int) -> nn.Module:
    features = nn.Sequential()
    in_channels = shape[2]
    for out_channels, size, stride, pool_count in (
        (64, 11, 4, 1),
        (192, 5, 1, 1),
        (384, 3, 1, 0),
        (256, 3, 1, 0),
        (256, 3, 1, 1),
    ):
        convolution = nn.Conv2d(in_channels, out_channels, size, stride, min(size // 2, 2))
        features += nn.Sequential(convolution, nn.ReLU(), *[nn.MaxPool2d(3, 2)] * pool_count)
        in_channels = out_channels
    hidden = (layer for width in (9216, 4096) for layer in (nn.Dropout(), nn.Linear(width, 4096), nn.ReLU()))
    classifier = nn.Sequential(*hidden, nn.Linear(4096, class_count))
    return _build_sequential(
        {
            "features": features,
            "avgpool": nn.AdaptiveAvgPool2d(6),
            "flatten": nn.Flatten(),
            "classifier": classifier,
        }
    )


class _DenseBlock(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self:
            x = torch.cat([x, layer(x)], 1)
        return x


def _build_preactivation_unit(
    in_channels: int, out_channels: int, size: int, suffix: str = ""
) -> NamedModules:
    convolution = nn.Conv2d(in_channels, out_channels, size, padding=size // 2, bias=False)
    return {
        f"norm{suffix}": nn.BatchNorm2d(in_channels),
        f"relu{suffix}": nn.ReLU(),
        f"conv{suffix}": convolution,
    }


def build_densenet121(shape: Shape, class_count: int) -> nn.Module:
    features = _build_stem(shape[2], 64, True, "conv0 norm0 relu0 pool0")
    channels = 64
    growth = 32
    for block, depth in enumerate((6, 12, 24, 16), 1):
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        for index in range(1, depth + 1):
            layers[f"denselayer{index}"] = _build_sequential(
                _build_preactivation_unit(channels, 4 * growth, 1, "1"),
                _build_preactivation_unit(4 * growth, growth, 3, "2"),
            )
            channels += growth
        features[f"denseblock{block}"] = _DenseBlock(layers)
        if block < 4:
            features[f"transition{block}"] = _build_sequential(
                _build_preactivation_unit(channels, channels // 2, 1), {"pool": nn.AvgPool2d(2)}
            )
            channels //= 2
    features["norm5"] = nn.BatchNorm2d(channels)
    return _build_sequential(
        {"features": _build_sequential(features), "relu": nn.ReLU()},
        _build_head(channels, class_count, "classifier"),
    )


def build_architecture(name: str, shape: Shape, class_count: int) -> nn.Module:
    factory: Callable[[Shape, int], nn.Module] = globals()[f"build_{name}"]
    return factory(shape, class_count)
