"""Trains an image classifier or a GPT with DDP. ringlab's probe measures it like any script."""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

from .datasets import load_data
from .datasets.order import DataError, Split, TrainingOrder, already_batched
from .devices import join, say
from .evaluation import accuracy, weight_digests
from .learner import Learner
from .models import build_model
from .models.gpt import Shape
from .options import parse_options

_MAX_STEPS_BETWEEN_REPORTS = 100


def count_steps(options: argparse.Namespace, training: Split) -> tuple[int, int]:
    """Return the steps in an epoch and in the run."""
    ranks, each = dist.get_world_size(), options.batch_size * options.accumulate
    per_epoch = len(training) // (each * ranks)
    if not per_epoch:
        raise DataError(f"one step takes {ranks} ranks x {each} {training.noun}, and there are {len(training):,}")
    lengths = [options.steps, options.epochs and options.epochs * per_epoch]
    return per_epoch, min(filter(None, lengths), default=per_epoch)


def train(
    options: argparse.Namespace, model: nn.Module, data: tuple[Split, Split], device: torch.device, outputs: Path
) -> dict[str, object]:
    training, test = data
    per_epoch, steps = count_steps(options, training)
    test_samples = min(len(test), len(test) if options.eval_samples is None else options.eval_samples)
    each, place = options.batch_size * options.accumulate, (dist.get_rank(), dist.get_world_size())
    loader = DataLoader(
        training,
        options.batch_size,
        sampler=TrainingOrder(len(training), each, steps, options.seed, options.augment, *place),
        collate_fn=already_batched,
        num_workers=options.workers,
        pin_memory=device.type != "cpu",
    )
    learner = Learner(model, options, device, steps)
    label = "" if options.data_path else " (synthetic data)"
    say(f"{options.model}: training for {steps:,} steps on {device.type} with {dist.get_backend()}{label}")

    # Losses stay on the device between reports, because reading one makes the CPU wait for the GPU.
    losses: list[torch.Tensor] = []
    report_every = min(_MAX_STEPS_BETWEEN_REPORTS, math.ceil(steps / 5))
    test_accuracy = mean_loss = None
    batches = iter(loader)
    for step in range(1, steps + 1):
        losses.append(learner.step(step, batches))
        if step % report_every == 0 or step == steps:
            mean_loss = record_losses(losses, step, outputs)
            say(f"step {step:,}/{steps:,}  epoch {step / per_epoch:.2f}  loss {mean_loss:.4f}")
        if test_samples and (step % per_epoch == 0 or step == steps):
            test_accuracy = accuracy(model, test, test_samples, 2 * options.batch_size, device)
            say(f"test accuracy {test_accuracy:.1%} on {test_samples:,} {test.noun}{label}")
    finite_loss = mean_loss if mean_loss is not None and math.isfinite(mean_loss) else None  # JSON has no NaN.
    tested = {"test_accuracy": test_accuracy, "test_samples": test_samples, "test_unit": test.noun}
    return {"steps": steps, "loss": finite_loss, **tested}


def record_losses(losses: list[torch.Tensor], step: int, outputs: Path) -> float:
    """Move rank 0's waiting losses to loss.csv, and return their mean."""
    values = torch.stack(losses).tolist()
    losses.clear()
    if dist.get_rank() == 0:
        with (outputs / "loss.csv").open("w" if step == len(values) else "a") as file:
            file.write("step,loss\n" if step == len(values) else "")
            file.writelines(f"{n},{value:.6g}\n" for n, value in enumerate(values, start=step - len(values) + 1))
    return float(sum(values) / len(values))


def main() -> None:
    options = parse_options(__doc__)
    outputs = Path(os.environ.get("RINGLAB_OUTPUT_DIR", "."))
    device = join(options.device)
    data = load_data(options.layout, options.data_path, options.context)
    torch.manual_seed(options.seed)
    shape = Shape(options.layers, options.heads, options.width, options.context)
    model = build_model(options.model, data[0].classes, shape).to(device)
    torch.manual_seed(options.seed + 1 + dist.get_rank())  # Each rank drops out other units.
    results = train(options, model, data, device, outputs)
    digests = weight_digests(model)
    if dist.get_rank() == 0:
        results |= {
            "data": "real" if options.data_path else "synthetic",
            "weights_sha256": digests,
            "weights_equal": len(set(digests)) == 1,
        }
        (outputs / "results.json").write_text(json.dumps(results, indent=2) + "\n")
        if options.save_model:
            torch.save(model.state_dict(), outputs / "model.pt")
    dist.destroy_process_group()
    if len(set(digests)) > 1:
        sys.exit("the ranks ended with different weights")


if __name__ == "__main__":
    main()
