"""CIFAR-10 (Krizhevsky, 2009), from the files of its Python version."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch

from .images import Images
from .order import DataError
from .safe_pickle import load_fields

_CLASSES = 10


def _read_batch(path: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        with path.open("rb") as file:
            fields = load_fields(file)
        pixels, labels = np.asarray(fields["data"]), np.asarray(fields["labels"], dtype=np.int64)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise DataError(f"{path} is not a CIFAR-10 batch: {error or type(error).__name__}") from error
    if pixels.dtype != np.uint8 or labels.ndim != 1 or pixels.shape != (len(labels), 3 * 32 * 32):
        raise DataError(f"{path} has {labels.size} labels and {pixels.shape} {pixels.dtype}, not N x 3072 bytes")
    if not len(labels) or labels.min() < 0 or labels.max() >= _CLASSES:
        raise DataError(f"{path} must have labels from 0 to {_CLASSES - 1}")
    return pixels, labels


def _read_split(paths: list[Path]) -> Images:
    pixels, labels = (torch.from_numpy(np.concatenate(parts)) for parts in zip(*map(_read_batch, paths)))
    return Images(pixels.reshape(-1, 3, 32, 32), labels, _CLASSES)


def load_cifar10(folder: Path) -> tuple[Images, Images]:
    training = [Path(folder, f"data_batch_{number}") for number in range(1, 6)]
    return _read_split(training), _read_split([Path(folder, "test_batch")])
