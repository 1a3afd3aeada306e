"""Measures how near replay and prediction come to real runs, each from one uncapped trace. It takes about 25 minutes.

The runs stay in the folder given as the argument, for `orchestrate report`.
"""

import shutil
import statistics
import sys
from pathlib import Path

from measure import orchestrate

LIGHT = "light_workload.py"
# The arguments of each workload, and how many steps it takes under a cap.
WORKLOADS = {
    "ResNet-50, 2 nodes": (["+exp=resnet50_cifar10", "train.batch_size=16"], 10),
    "VGG-16, 2 nodes": (["+exp=vgg16_cifar10", "train.batch_size=16"], 6),
    "Small GPT, 2 nodes": (["+exp=gpt_shakespeare", "train.batch_size=2"], 10),
    "Sleeping layers, 4 nodes": (["nodes=4"], 12),
}
# Under the high caps computing sets the pace, and its speed wanders from run to run.
ROUNDS = {"250Mbit": 1, "500Mbit": 1, "1Gbit": 3, "5Gbit": 3}
TRACE_STEPS = 22


def _training(arguments: list[str], steps: int, cap: str) -> list[str]:
    if "nodes=4" in arguments:
        return [*arguments, f"bw={cap}", "--", LIGHT, str(TRACE_STEPS)]
    return [*arguments, f"bw={cap}", "data=synthetic", f"train.steps={steps}", "train.eval_samples=0"]


def _step_seconds(folder: str, arguments: list[str]) -> float:
    record = orchestrate(folder, *arguments)[0]
    if not record["bandwidth"]["applied"]:
        sys.exit(f"the cap was not applied: {record['bandwidth']['not_applied_reason']}")
    return float(record["steps"]["median_seconds"])


def compare(folder: str, name: str, arguments: list[str], steps: int) -> None:
    trace = orchestrate(folder, *_training(arguments, TRACE_STEPS, "null"))[0]["path"]
    seconds: dict[str, list[float]] = {cap: [] for cap in ROUNDS}
    for number in range(max(ROUNDS.values())):
        for cap in (cap for cap, rounds in ROUNDS.items() if number < rounds):
            seconds[cap].append(_step_seconds(folder, _training(arguments, steps, cap)))
    errors = []
    for cap, times in seconds.items():
        measured = statistics.median(times)
        replayed = _step_seconds(folder, ["mimic", trace, f"bw={cap}", f"train.steps={steps}"])
        predicted = orchestrate(folder, "predict", trace, f"bw={cap}", "--no-figure")[0][0]["step_seconds"]
        errors.append((replayed / measured - 1, predicted / measured - 1))
        spread = f" ({min(times):.3f} to {max(times):.3f})" * (len(times) > 1)
        print(
            f"| {name} | {cap} | {measured:.3f} s{spread} | {errors[-1][0]:+.1%} | {errors[-1][1]:+.1%} |", flush=True
        )
    replay, prediction = (statistics.fmean(map(abs, column)) for column in zip(*errors, strict=True))
    print(f"| {name} | mean error | | {replay:.1%} | {prediction:.1%} |", flush=True)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).with_name(LIGHT), sys.argv[1])
    print("| Workload | Cap | Measured step | Replay | Prediction |\n|---|---|---|---|---|")
    for workload, (words, length) in WORKLOADS.items():
        compare(sys.argv[1], workload, words, length)
