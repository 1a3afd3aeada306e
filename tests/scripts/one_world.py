"""Adds up 4 MB of ones over all ranks, and prints its rank, the sum and its arguments."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
values = torch.ones(1_000_000)
dist.all_reduce(values)
print(f"rank {dist.get_rank()} of {values[-1]:.0f}", *sys.argv[1:])
dist.destroy_process_group()
