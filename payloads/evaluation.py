"""What all ranks work out together about a model: its test accuracy, and whether their copies agree."""

from __future__ import annotations

import hashlib

import torch
import torch.distributed as dist
from torch import nn

from .datasets.order import Split


def share_buffers(model: nn.Module) -> None:
    """DDP does this before each step, so after the last the batch-norm statistics are each rank's own."""
    for buffer in model.buffers():
        dist.broadcast(buffer, 0)


@torch.no_grad()
def accuracy(model: nn.Module, test: Split, samples: int, batch_size: int, device: torch.device) -> float:
    """Test on the first `samples`, each counted once. In a text, each next character is a guess."""
    share_buffers(model)
    model.eval()
    mine = range(dist.get_rank(), samples, dist.get_world_size())
    correct = torch.zeros((), device=device)
    for start in range(0, len(mine), batch_size):
        inputs, labels = test.__getitems__([(index, 0) for index in mine[start : start + batch_size]])
        correct += (model(inputs.to(device)).argmax(-1) == labels.to(device)).sum() / labels[0].numel()
    dist.all_reduce(correct)
    model.train()
    return float(correct) / samples


def weight_digests(model: nn.Module) -> list[str]:
    """Return the SHA-256 of each rank's parameters."""
    digest = hashlib.sha256()
    for parameter in model.parameters():
        digest.update(parameter.detach().cpu().contiguous().numpy().data)
    digests = [""] * dist.get_world_size()
    dist.all_gather_object(digests, digest.hexdigest())
    return digests
