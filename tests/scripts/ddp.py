"""Ordinary DDP training, with dropout and accumulation. Prints a digest of the weights. Takes words as options."""

import hashlib
import os
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.utils.data import DataLoader, TensorDataset

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
layers = torch.nn.Linear(16, 512), torch.nn.Dropout(), torch.nn.Linear(512, 512), torch.nn.Linear(512, 1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
if "hook" in sys.argv:
    model.register_comm_hook(None, allreduce_hook)
optimizer = torch.optim.Adam(model.parameters())
loader = DataLoader(TensorDataset(torch.randn(96, 16), torch.randn(96, 1)), batch_size=6, shuffle=True)
for number, (inputs, targets) in enumerate(loader, start=1):
    if number == 7 and rank == 1:
        if "raise" in sys.argv:
            # Its sockets close well before it exits, so the ranks that it takes down exit first.
            del model
            dist.destroy_process_group()
            time.sleep(0.7)
            raise ValueError("bad batch")
        if "kill" in sys.argv:
            os.kill(os.getpid(), 9)
        if "leave" in sys.argv:
            os._exit(0)
    torch.nn.functional.mse_loss(model(inputs), targets).backward()
    if number % 2 == 0:
        optimizer.step()
        optimizer.zero_grad()
print(hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in model.parameters())).hexdigest())
dist.destroy_process_group()
