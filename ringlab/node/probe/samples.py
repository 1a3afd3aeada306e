"""Counts the samples that go into a step, or admits that it cannot."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch


@dataclass
class _Loader:
    batch_size: int | None
    leads_with_batch: bool = False  # Whether a full batch has shown that the first dimension counts samples.
    delivered: int = 0


def is_batch_first(model: torch.nn.Module) -> bool:
    """Torch's recurrent and attention layers take the sequence first unless they are told otherwise."""
    return all(getattr(module, "batch_first", True) for module in model.modules())


def tensors_in(value: Any, depth: int = 4) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and isinstance(value, (Mapping, list, tuple)) and len(value) <= 16:
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item, depth - 1)


def _leading_size(value: Any) -> int | None:
    """Return the first dimension, if all tensors in `value` agree on it."""
    sizes = {tensor.size(0) for tensor in tensors_in(value) if tensor.dim()}
    return sizes.pop() if len(sizes) == 1 else None


class SampleCounter:
    """Believes a DataLoader's batch size first, and the first dimension of the DDP model's input otherwise."""

    def __init__(self) -> None:
        self.batch_first = False
        self._by_loader: weakref.WeakKeyDictionary[Any, _Loader] = weakref.WeakKeyDictionary()
        self._by_iterator: weakref.WeakKeyDictionary[Any, _Loader] = weakref.WeakKeyDictionary()
        self._latest: _Loader | None = None
        self._forwarded: int | None = 0

    def watch_loader(self, iterator: Any, loader: Any) -> None:
        if loader is not None:
            size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
            self._by_iterator[iterator] = self._by_loader.setdefault(loader, _Loader(size))

    def count_batch(self, iterator: Any, batch: Any) -> None:
        loader = self._latest = self._by_iterator.get(iterator)
        if loader and loader.batch_size:
            leading = _leading_size(batch)
            loader.leads_with_batch |= leading == loader.batch_size
            short = leading if leading and loader.leads_with_batch else loader.batch_size
            loader.delivered += min(short, loader.batch_size)

    def count_forward(self, inputs: Any) -> None:
        size = _leading_size(inputs) if self.batch_first else None
        self._forwarded = None if size is None or self._forwarded is None else self._forwarded + size

    def take(self) -> int | None:
        """Return the count since the last step. The loader that delivered last is the one being trained on."""
        samples = (self._latest.delivered if self._latest else None) or self._forwarded or None
        for loader in (*self._by_loader.values(), *self._by_iterator.values()):
            loader.delivered = 0
        self._latest, self._forwarded = None, 0
        return samples
