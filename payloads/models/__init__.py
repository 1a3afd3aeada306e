"""The trainer's models, by name. Each is built from its number of classes."""

from collections.abc import Callable

from torch import nn

from .resnet import resnet50
from .tiny_cnn import tiny_cnn

MODELS: dict[str, Callable[[int], nn.Module]] = {"resnet50": resnet50, "tiny_cnn": tiny_cnn}
