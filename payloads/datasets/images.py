"""Small labelled images held in memory, their augmentation, and their order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, Sampler

_MAX_SHIFT = 4
_MEAN = torch.tensor([0.4914, 0.4822, 0.4465]).view(3, 1, 1)
_DEVIATION = torch.tensor([0.2470, 0.2435, 0.2616]).view(3, 1, 1)

# An image's index, how far down and right to shift it, and whether to mirror it.
Draw = tuple[int, int, int, int]


class DataError(Exception):
    """The data cannot be used. The text is written for the user."""


@dataclass(frozen=True)
class Images(Dataset[tuple[Tensor, Tensor]]):
    pixels: Tensor  # N x 3 x height x width, in bytes.
    labels: Tensor
    classes: int

    def __len__(self) -> int:
        return len(self.labels)

    def __getitems__(self, draws: list[Draw]) -> tuple[Tensor, Tensor]:
        """Build a whole batch at once."""
        indices = torch.tensor([draw[0] for draw in draws])
        height, width = self.pixels.shape[2:]
        padded = torch.nn.functional.pad(self.pixels[indices], [_MAX_SHIFT] * 4)
        crops = []
        for image, (_, down, right, mirrored) in zip(padded, draws):
            crop = image.narrow(1, _MAX_SHIFT - down, height).narrow(2, _MAX_SHIFT - right, width)
            crops.append(crop.flip(2) if mirrored else crop)
        return (torch.stack(crops) / 255 - _MEAN) / _DEVIATION, self.labels[indices]


def already_batched(batch: object) -> object:
    return batch


@dataclass(frozen=True)
class TrainingOrder(Sampler[Draw]):
    """One rank's draws for a whole run. An epoch's order and augmentation come from seed and epoch alone."""

    samples: int
    batch_size: int
    steps: int
    seed: int
    augment: bool
    rank: int
    world_size: int

    def __iter__(self) -> Iterator[Draw]:
        # Every rank takes the same number of steps; the images left over differ from epoch to epoch.
        per_epoch = self.samples // (self.batch_size * self.world_size)
        for step in range(self.steps):
            epoch, batch = divmod(step, per_epoch)
            if batch == 0:
                draws = self._epoch(epoch)
            start = (batch * self.world_size + self.rank) * self.batch_size
            yield from map(tuple, draws[start : start + self.batch_size].tolist())

    def _epoch(self, epoch: int) -> np.ndarray:
        random = np.random.default_rng([self.seed, epoch])
        order = random.permutation(self.samples)
        shifts = random.integers(-_MAX_SHIFT, _MAX_SHIFT + 1, (self.samples, 2)) * self.augment
        return np.column_stack([order, shifts, random.integers(0, 2, self.samples) * self.augment])
