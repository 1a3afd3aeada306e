"""The trainer's data sets, by their layout on disk."""

from __future__ import annotations

from pathlib import Path

from . import imagenet
from .cifar10 import load_cifar10
from .images import noise_images
from .order import Split
from .text import load_text, noise_text

LAYOUTS = ("cifar10", "imagenet", "text")


def load_data(layout: str, paths: list[Path], context: int) -> tuple[Split, Split]:
    """Return the training and the test split. Without paths they are noise, in the real set's shape and length."""
    if layout == "text":
        return load_text(paths, context) if paths else noise_text(context)
    if layout == "imagenet":
        return (
            imagenet.load_imagenet(paths[0])
            if paths
            else noise_images(imagenet.SIDE, imagenet.CLASSES, (1_281_167, 50_000))
        )
    return load_cifar10(paths[0]) if paths else noise_images(32, 10, (50_000, 10_000))
