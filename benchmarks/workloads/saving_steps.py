"""Trains the sleeping layers for some seconds, saves 17 MB every 20 steps, and prints the mean step."""

import os
import sys
import time

import torch
import torch.distributed as dist
from sleeping_layers import LAYERS, WIDTH, Layer
from torch import nn

STEP_SECONDS = 0.3  # Roughly, at 1 Gbit.

dist.init_process_group("gloo")
layers = nn.Sequential(*(Layer(WIDTH, WIDTH) for _ in range(LAYERS)))
model = nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=4)
optimizer = torch.optim.SGD(model.parameters(), 0.001)
steps, start = int(int(sys.argv[1]) / STEP_SECONDS), time.perf_counter()
for step in range(steps):
    optimizer.zero_grad()
    model(torch.ones(1, WIDTH)).sum().backward()
    optimizer.step()
    if step % 20 == 0:
        torch.save(layers.state_dict(), os.path.join(os.environ["RINGLAB_CHECKPOINT_DIR"], "layers.pt"))
print("mean", (time.perf_counter() - start) / steps)
dist.destroy_process_group()
