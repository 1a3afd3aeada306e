"""Noise with random labels, in CIFAR-10's shape."""

from __future__ import annotations

import torch

from .images import Images


def load_synthetic(_folder: str) -> tuple[Images, Images]:
    random = torch.Generator().manual_seed(0)
    # Drawn as 64-bit words, which is eight times quicker than byte by byte.
    words = torch.empty(60_000, 3, 32, 4, dtype=torch.int64).random_(-(2**63), None, generator=random)
    pixels, labels = words.view(torch.uint8), torch.randint(10, (60_000,), generator=random)
    return Images(pixels[:50_000], labels[:50_000], 10), Images(pixels[50_000:], labels[50_000:], 10)
