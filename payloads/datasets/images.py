"""Labelled images held in memory, and noise in their shape."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from .order import Draw, Split, checksum

_MAX_SHIFT = 4
_SHIFTS = 2 * _MAX_SHIFT + 1
_MEAN = torch.tensor([0.4914, 0.4822, 0.4465]).view(3, 1, 1)
_DEVIATION = torch.tensor([0.2470, 0.2435, 0.2616]).view(3, 1, 1)
_NOISE_BYTES = 32 << 20


@dataclass(frozen=True)
class Images(Split):
    pixels: Tensor  # N x 3 x height x width, in bytes.
    labels: Tensor  # With more labels than images, the images repeat.
    classes: int

    def __len__(self) -> int:
        return len(self.labels)

    def identity(self) -> int:
        return checksum(self.pixels, self.labels)

    def __getitems__(self, draws: list[Draw]) -> tuple[Tensor, Tensor]:
        indices = torch.tensor([index for index, _ in draws])
        height, width = self.pixels.shape[2:]
        padded = torch.nn.functional.pad(self.pixels[indices % len(self.pixels)], [_MAX_SHIFT] * 4)
        crops = []
        for image, (_, chance) in zip(padded, draws):
            shifts, mirrored = divmod(chance, 2)
            top, left = ((shift + _MAX_SHIFT) % _SHIFTS for shift in divmod(shifts, _SHIFTS))
            crop = image.narrow(1, top, height).narrow(2, left, width)
            crops.append(crop.flip(2) if mirrored else crop)
        return (torch.stack(crops) / 255 - _MEAN) / _DEVIATION, self.labels[indices]


def noise_images(side: int, classes: int, lengths: tuple[int, int]) -> tuple[Split, Split]:
    random = torch.Generator().manual_seed(0)
    # Drawn as 64-bit words, which is eight times quicker than byte by byte.
    words = torch.empty(_NOISE_BYTES // (3 * side * side), 3, side, side // 8, dtype=torch.int64)
    pixels = words.random_(-(2**63), None, generator=random).view(torch.uint8)
    training, test = (
        Images(pixels, torch.randint(classes, (length,), generator=random), classes) for length in lengths
    )
    return training, test
