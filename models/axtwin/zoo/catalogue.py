"""The zoo's names, and the image and number of classes that each network has in its paper."""

from __future__ import annotations

from axtwin.network.layers import Shape

_MNIST = (28, 28, 1)
_CIFAR = (32, 32, 3)
_IMAGENET = (224, 224, 3)

ZOO: dict[str, tuple[Shape, int]] = {
    "lenet5": (_MNIST, 10),
    "lenet_upv": (_MNIST, 10),
    "case_study": (_MNIST, 2),
    "simplenet": (_MNIST, 10),
    "minnet": (_CIFAR, 10),
    "resnet8": (_CIFAR, 10),
    "resnet20": (_CIFAR, 10),
    "resnet18": (_CIFAR, 10),
    "vgg19": (_CIFAR, 10),
    "alexnet": (_IMAGENET, 10),
    "densenet121": (_IMAGENET, 1000),
}
