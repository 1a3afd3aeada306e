"""The trainer's models, by architecture."""

from __future__ import annotations

from torch import nn

from .gpt import Gpt, Shape
from .resnet import resnet50, resnet101
from .tiny_cnn import tiny_cnn
from .vgg import vgg16

_VISION = {"resnet50": resnet50, "resnet101": resnet101, "vgg16": vgg16, "tiny_cnn": tiny_cnn}
ARCHITECTURES = (*_VISION, "gpt")


def build_model(architecture: str, classes: int, shape: Shape) -> nn.Module:
    return Gpt(classes, shape) if architecture == "gpt" else _VISION[architecture](classes)
