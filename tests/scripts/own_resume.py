"""Trains on a git-ignored file, saves in out/ on rank 0, and goes on from there when it is told to, as nanoGPT does."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, checkpoint = dist.get_rank(), Path("out/ckpt.pt")
steps = int(Path("conf/cluster/local.yaml").read_text().removeprefix("steps: "))
state = torch.load(checkpoint) if "--resume" in sys.argv else {"step": 0, "total": 0}
for step in range(state["step"], state["step"] + steps):
    value = torch.tensor(Path("data/train.bin").read_bytes()[2 * step + rank])
    dist.all_reduce(value)
    state = {"step": step + 1, "total": state["total"] + int(value)}
print(state)
if rank == 0:
    checkpoint.parent.mkdir(exist_ok=True)
    torch.save(state, checkpoint)
dist.destroy_process_group()
