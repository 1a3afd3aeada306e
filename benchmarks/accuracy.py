"""Measures how near replay and prediction come to real runs, each from one uncapped trace. It takes about 20 minutes.

The runs stay in the folder given as the argument, for `orchestrate report`.
"""

import shutil
import statistics
import sys
from pathlib import Path

from measure import orchestrate

CAPS = ("250Mbit", "500Mbit", "1Gbit", "5Gbit")
LIGHT = "light_workload.py"
# The arguments of each workload, and how many steps it takes under a cap.
WORKLOADS = {
    "ResNet-50, 2 nodes": (["+exp=resnet50_cifar10", "train.batch_size=16"], 10),
    "VGG-16, 2 nodes": (["+exp=vgg16_cifar10", "train.batch_size=16"], 6),
    "Small GPT, 2 nodes": (["+exp=gpt_shakespeare", "train.batch_size=2"], 10),
    "Sleeping layers, 4 nodes": (["nodes=4"], 12),
}
TRACE_STEPS = 14


def _training(arguments: list[str], steps: int, cap: str) -> list[str]:
    if "nodes=4" in arguments:
        return [*arguments, f"bw={cap}", "--", LIGHT, str(steps)]
    return [*arguments, f"bw={cap}", "data=synthetic", f"train.steps={steps}", "train.eval_samples=0"]


def compare(folder: str, name: str, arguments: list[str], steps: int) -> None:
    trace = orchestrate(folder, *_training(arguments, TRACE_STEPS, "null"))[0]["path"]
    errors = []
    for cap in CAPS:
        runs = [_training(arguments, steps, cap), ["mimic", trace, f"bw={cap}", f"train.steps={steps}"]]
        records = [orchestrate(folder, *run)[0] for run in runs]
        if not all(record["bandwidth"]["applied"] for record in records):
            sys.exit(f"the cap was not applied: {records[0]['bandwidth']['not_applied_reason']}")
        measured, replayed = (record["steps"]["median_seconds"] for record in records)
        predicted = orchestrate(folder, "predict", trace, f"bw={cap}", "--no-figure")[0][0]["step_seconds"]
        errors.append((replayed / measured - 1, predicted / measured - 1))
        print(f"| {name} | {cap} | {measured:.3f} s | {errors[-1][0]:+.1%} | {errors[-1][1]:+.1%} |", flush=True)
    replay, prediction = (statistics.fmean(map(abs, column)) for column in zip(*errors, strict=True))
    print(f"| {name} | mean error | | {replay:.1%} | {prediction:.1%} |", flush=True)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).with_name(LIGHT), sys.argv[1])
    print("| Workload | Cap | Measured step | Replay | Prediction |\n|---|---|---|---|---|")
    for workload, (words, length) in WORKLOADS.items():
        compare(sys.argv[1], workload, words, length)
