"""Loads a sharded checkpoint, prints its layers, adds one to each and saves it in the same folder."""

import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

dist.init_process_group("gloo")
folder = os.path.join(os.environ["RINGLAB_CHECKPOINT_DIR"], "model")
layers = {f"layer{number}": torch.zeros(64) for number in range(4)}
if os.path.exists(os.path.join(folder, ".metadata")):
    dcp.load(layers, checkpoint_id=folder)
print("loaded", *(int(layer[0]) for layer in layers.values()))
dist.barrier()
dcp.save({name: layer + 1 for name, layer in layers.items()}, checkpoint_id=folder)
dist.destroy_process_group()
