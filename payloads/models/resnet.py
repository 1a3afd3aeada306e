"""Bottleneck ResNets (He et al., 2015), with the stride in the 3 x 3 convolution as is now usual."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn

_EXPANSION = 4


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = width * _EXPANSION
        widen = _convolution(width, outputs, 1)
        # Each block starts as the identity, which lets a deep net take a high learning rate from the start.
        nn.init.zeros_(widen.get_parameter("1.weight"))
        self.residual = nn.Sequential(
            _convolution(inputs, width, 1),
            nn.ReLU(inplace=True),
            _convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            widen,
        )
        same_shape = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if same_shape else _convolution(inputs, outputs, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.relu(self.residual(features) + self.shortcut(features), inplace=True)


def _resnet(depths: Sequence[int], classes: int) -> nn.Module:
    channels = 64
    layers: list[nn.Module] = [_convolution(3, channels, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for block in range(depth):
            layers.append(Bottleneck(channels, width, stride=2 if stage and not block else 1))
            channels = width * _EXPANSION
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def resnet50(classes: int) -> nn.Module:
    return _resnet((3, 4, 6, 3), classes)


def resnet101(classes: int) -> nn.Module:
    return _resnet((3, 4, 23, 3), classes)
