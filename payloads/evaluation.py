"""What all ranks work out together about a model: its test accuracy, and whether their copies agree."""

from __future__ import annotations

import hashlib

import torch
import torch.distributed as dist
from torch import nn

from .datasets.images import Images

_BATCH_SIZE = 256


def share_buffers(model: nn.Module) -> None:
    """DDP does this before each step, so after the last the batch-norm statistics are each rank's own."""
    for buffer in model.buffers():
        dist.broadcast(buffer, 0)


@torch.no_grad()
def accuracy(model: nn.Module, images: Images, samples: int, device: torch.device) -> float:
    """Test on the first `samples` images, each counted once."""
    share_buffers(model)
    model.eval()
    mine = range(dist.get_rank(), samples, dist.get_world_size())
    correct = torch.zeros((), dtype=torch.int64, device=device)
    for start in range(0, len(mine), _BATCH_SIZE):
        inputs, labels = images.__getitems__([(index, 0, 0, 0) for index in mine[start : start + _BATCH_SIZE]])
        correct += (model(inputs.to(device)).argmax(1) == labels.to(device)).sum()
    dist.all_reduce(correct)
    model.train()
    return int(correct) / samples


def weight_digests(model: nn.Module) -> list[str]:
    """Return the SHA-256 of each rank's parameters."""
    digest = hashlib.sha256()
    for parameter in model.parameters():
        digest.update(parameter.detach().cpu().contiguous().numpy().data)
    digests = [""] * dist.get_world_size()
    dist.all_gather_object(digests, digest.hexdigest())
    return digests
