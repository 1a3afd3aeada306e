"""Prints the seconds that each of three all-reduces of 25 MB takes."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
values = torch.ones(25_000_000 // 4)
for _ in range(3):
    dist.barrier()
    start = time.perf_counter()
    dist.all_reduce(values)
    dist.barrier()
    print(time.perf_counter() - start)
assert values[-1] == dist.get_world_size() ** 3
dist.destroy_process_group()
