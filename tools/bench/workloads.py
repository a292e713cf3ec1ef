"""Networks and inputs that several benchmark sections and the paper reproductions share."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch

import axtwin
from axtwin.network import Preprocessing
from axtwin.zoo.torch_source import build_module
from axtwin.zoo.weights import read_weights

CIFAR_SHAPE = (32, 32, 3)
CIFAR_NORMALISATION: dict[str, Any] = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
MNIST_PREPROCESSING = Preprocessing(255, (0.1307,), (0.3081,))


def load_resnet20(data_directory: Path) -> Any:
    """Return the trained ResNet-20 as a torch module."""
    weights = read_weights(data_directory / "networks/resnet20.safetensors")
    return build_module("resnet20", CIFAR_SHAPE, weights).eval()


def load_cifar_pixels(data_directory: Path, image_count: int) -> np.ndarray:
    return axtwin.load_data(data_directory / "cifar10").first(image_count).arranged(CIFAR_SHAPE)


def upscale_images(pixels: np.ndarray, factor: int) -> np.ndarray:
    return pixels.repeat(factor, 1).repeat(factor, 2)


def to_torch_images(data: axtwin.Dataset, preprocessing: Preprocessing) -> torch.Tensor:
    return torch.from_numpy(preprocessing(data.arranged(data.image_shape))).permute(0, 3, 1, 2).contiguous()


def concatenate_parameters(model: torch.nn.Module) -> np.ndarray:
    return np.concatenate([parameter.detach().numpy().ravel() for parameter in model.parameters()])


@torch.inference_mode()
def classify_in_torch(model: torch.nn.Module, images: torch.Tensor, batch_size: int) -> None:
    for batch in torch.split(images, batch_size):
        model(batch).argmax(1)
