"""VGG-16 (Simonyan and Zisserman, 2014) with batch norm. Three quarters of its gradients are in one tensor."""

from torch import nn

_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
_GRID, _HIDDEN = 7, 4096


def vgg16(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    channels = 3
    for width, depth in _STAGES:
        for _ in range(depth):
            convolution = nn.Conv2d(channels, width, 3, padding=1)
            nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            channels = width
        layers.append(nn.MaxPool2d(2))
    layers += [nn.AdaptiveAvgPool2d(_GRID), nn.Flatten()]
    for inputs in (channels * _GRID * _GRID, _HIDDEN):
        layers += [nn.Linear(inputs, _HIDDEN), nn.ReLU(inplace=True), nn.Dropout()]
    return nn.Sequential(*layers, nn.Linear(_HIDDEN, classes))
