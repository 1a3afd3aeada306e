"""Measures the figures in docs/measurements.md on cluster=local. Run it on a quiet machine: `make bench`."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROUNDS = 5
ORCHESTRATE = str(Path(sys.executable).with_name("orchestrate"))
JOIN = "import time, torch, torch.distributed as dist\ndist.init_process_group('gloo')\n"
ONE_ALL_REDUCE = JOIN + "dist.all_reduce(torch.ones(1))\ndist.destroy_process_group()"
TIMED_ALL_REDUCES = (
    JOIN
    + f"""
values = torch.ones(25_000_000 // 4)
for _ in range({ROUNDS}):
    dist.barrier()
    start = time.perf_counter()
    dist.all_reduce(values)
    dist.barrier()
    print(time.perf_counter() - start)
dist.destroy_process_group()
"""
)


def orchestrate(folder: str, *arguments: str) -> tuple[Any, float]:
    """Return what --json prints, and the seconds that the whole command took."""
    start = time.perf_counter()
    result = subprocess.run([ORCHESTRATE, "--json", *arguments], cwd=folder, capture_output=True, check=False)
    if result.returncode:
        sys.exit(result.stderr.decode())
    return json.loads(result.stdout), time.perf_counter() - start


def cap_accuracy(folder: str) -> None:
    for rate in ("100Mbit", "200Mbit", "1Gbit"):
        record, _ = orchestrate(folder, f"bw={rate}", "--", "python", "-c", TIMED_ALL_REDUCES)
        if not record["bandwidth"]["applied"]:
            sys.exit(f"the cap was not applied: {record['bandwidth']['not_applied_reason']}")
        seconds = statistics.median(map(float, Path(record["path"], "nodes/0/rank0.log").read_text().split()))
        implied = 25e6 * 8 / record["bandwidth"]["requested_bps"]
        print(f"25 MB all-reduce at {rate}: {seconds:.3f} s, {seconds / implied:.3f} of the {implied:g} s implied")


def warm_start(folder: str) -> None:
    seconds: dict[str, list[float]] = {"fork": [], "spawn": []}
    for _ in range(ROUNDS):
        for launcher, taken in seconds.items():
            taken.append(
                orchestrate(folder, "nproc=4", f"launcher={launcher}", "--", "python", "-c", ONE_ALL_REDUCE)[1]
            )
    fork, spawn = map(statistics.median, seconds.values())
    print(f"2 nodes x 4 ranks, one all-reduce: fork {fork:.1f} s, spawn {spawn:.1f} s, ratio {fork / spawn:.2f}")


def demo(folder: str) -> None:
    seconds = [
        orchestrate(folder, "+exp=resnet50_cifar10", "bw=40Gbit", f"data.root={folder}")[1] for _ in range(ROUNDS)
    ]
    print(f"the demo on synthetic data: {statistics.median(seconds):.1f} s, at most {max(seconds):.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for measure in (cap_accuracy, warm_start, demo):
            measure(scratch)
