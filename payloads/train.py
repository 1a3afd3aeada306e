"""Trains an image classifier with DistributedDataParallel. ringlab's probe measures it like any script."""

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

from .datasets import DATASETS
from .datasets.images import DataError, Images, TrainingOrder, already_batched
from .devices import join
from .evaluation import accuracy, weight_digests
from .models import MODELS

_WARMUP_SHARE = 0.05
_MAX_STEPS_BETWEEN_REPORTS = 100


def parse_options() -> argparse.Namespace:
    def boolean(text: str) -> bool:
        return {"true": True, "false": False}[text.lower()]

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, required=True)
    parser.add_argument("--data", choices=DATASETS, required=True)
    parser.add_argument("--data-path", default="", help="the folder that holds the data set's files")
    parser.add_argument("--device", choices=("auto", "cuda", "xpu", "cpu"), default="auto")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--epochs", type=int, help="with --steps too, whichever ends first")
    parser.add_argument("--batch-size", type=int, required=True, help="per rank")
    parser.add_argument("--lr", type=float, required=True, help="the peak learning rate")
    parser.add_argument("--momentum", type=float, default=0.9)
    parser.add_argument("--weight-decay", type=float, default=5e-4)
    parser.add_argument("--augment", type=boolean, default=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--eval-samples", type=int)
    parser.add_argument("--save-model", type=boolean, default=False)
    return parser.parse_args()


def lr_factor(step: int, steps: int) -> float:
    """Rise in a line, then fall along a cosine."""
    warmup = math.ceil(steps * _WARMUP_SHARE)
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * (step - warmup) / max(1, steps - warmup))) / 2


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def count_steps(options: argparse.Namespace, samples: int) -> tuple[int, int]:
    """Return the steps in an epoch and in the run."""
    ranks = dist.get_world_size()
    per_epoch = samples // (options.batch_size * ranks)
    if not per_epoch:
        raise DataError(f"one step takes {ranks} ranks x {options.batch_size} images, and there are {samples:,}")
    lengths = [options.steps, options.epochs and options.epochs * per_epoch]
    return per_epoch, min(filter(None, lengths), default=per_epoch)


def train(
    options: argparse.Namespace,
    model: nn.Module,
    data: tuple[Images, Images],
    device: torch.device,
    outputs: Path,
) -> dict[str, object]:
    training, test = data
    per_epoch, steps = count_steps(options, len(training))
    test_samples = min(len(test), len(test) if options.eval_samples is None else options.eval_samples)
    order = TrainingOrder(
        len(training),
        options.batch_size,
        steps,
        options.seed,
        options.augment,
        dist.get_rank(),
        dist.get_world_size(),
    )
    loader = DataLoader(
        training,
        options.batch_size,
        sampler=order,
        collate_fn=already_batched,
        num_workers=options.workers,
        pin_memory=device.type != "cpu",
    )
    parallel = nn.parallel.DistributedDataParallel(model, device_ids=None if device.type == "cpu" else [device])
    optimizer = torch.optim.SGD(model.parameters(), options.lr, options.momentum, weight_decay=options.weight_decay)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: lr_factor(step, steps))
    label = " (synthetic data)" if options.data == "synthetic" else ""
    say(f"{options.model}: training for {steps:,} steps on {device.type} with {dist.get_backend()}{label}")

    # Losses stay on the device between reports, because reading one makes the CPU wait for the GPU.
    losses: list[torch.Tensor] = []
    report_every = min(_MAX_STEPS_BETWEEN_REPORTS, math.ceil(steps / 5))
    test_accuracy = mean_loss = None
    for step, (inputs, labels) in enumerate(loader, start=1):
        optimizer.zero_grad()
        scores = parallel(inputs.to(device, non_blocking=True))
        loss = nn.functional.cross_entropy(scores, labels.to(device, non_blocking=True))
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.detach())
        if step % report_every == 0 or step == steps:
            mean_loss = record_losses(losses, step, outputs)
            say(f"step {step:,}/{steps:,}  epoch {step / per_epoch:.2f}  loss {mean_loss:.4f}")
        if test_samples and (step % per_epoch == 0 or step == steps):
            test_accuracy = accuracy(model, test, test_samples, device)
            say(f"test accuracy {test_accuracy:.1%} on {test_samples:,} images{label}")
    finite_loss = mean_loss if mean_loss is not None and math.isfinite(mean_loss) else None  # JSON has no NaN.
    return {"steps": steps, "loss": finite_loss, "test_accuracy": test_accuracy, "test_samples": test_samples}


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
    options = parse_options()
    outputs = Path(os.environ.get("RINGLAB_OUTPUT_DIR", "."))
    device = join(options.device)
    data = DATASETS[options.data](options.data_path)
    torch.manual_seed(options.seed)
    model = MODELS[options.model](data[0].classes).to(device)
    results = train(options, model, data, device, outputs)
    digests = weight_digests(model)
    if dist.get_rank() == 0:
        results |= {"data": options.data, "weights_sha256": digests, "weights_equal": len(set(digests)) == 1}
        (outputs / "results.json").write_text(json.dumps(results, indent=2) + "\n")
        if options.save_model:
            torch.save(model.state_dict(), outputs / "model.pt")
    dist.destroy_process_group()
    if len(set(digests)) > 1:
        sys.exit("the ranks ended with different weights")


if __name__ == "__main__":
    main()
