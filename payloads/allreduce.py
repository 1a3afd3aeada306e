"""Times all-reduces of several sizes, and reports their algorithm and bus bandwidth as nccl-tests defines them."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import time
from pathlib import Path

import torch
import torch.distributed as dist

from .devices import join, say

# A short transfer after a pause would pass within the cap's burst, and seem faster than the link.
_TIMING_SECONDS = 0.2


def _seconds_each(values: torch.Tensor, count: int) -> float:
    """Time `count` all-reduces back to back, on the slowest rank."""

    def finish() -> None:
        if values.device.type != "cpu":
            getattr(torch, values.device.type).synchronize()

    dist.barrier()
    finish()
    start = time.perf_counter()
    for _ in range(count):
        dist.all_reduce(values)
    finish()
    seconds = torch.tensor((time.perf_counter() - start) / count, device=values.device)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def measure(size_bytes: int, timings: int, device: torch.device) -> dict[str, float]:
    values, count = torch.zeros(size_bytes // 4, device=device), 1
    # This is also the warm-up. All ranks hold the same times, so all choose the same count.
    while _seconds_each(values, count) * count < _TIMING_SECONDS:
        count *= 2
    seconds, ranks = statistics.median(_seconds_each(values, count) for _ in range(timings)), dist.get_world_size()
    algorithm_bps = 8 * values.nbytes / seconds
    bandwidths = {"algorithm_bps": algorithm_bps, "bus_bps": algorithm_bps * 2 * (ranks - 1) / ranks}
    return {"size_bytes": values.nbytes, "iterations": count * timings, "seconds": seconds, **bandwidths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size-bytes", type=int, action="append", required=True)
    parser.add_argument("--timings", type=int, default=3, help="of each size; the median is reported")
    parser.add_argument("--device", choices=("auto", "cuda", "xpu", "cpu"), default="auto")
    options = parser.parse_args()
    device, rows = join(options.device), []
    say(f"{'bytes':>14} {'ms':>10} {'algorithm Gbit/s':>17} {'bus Gbit/s':>11}")
    for size_bytes in options.size_bytes:
        rows.append(row := measure(size_bytes, options.timings, device))
        rates = f"{row['algorithm_bps'] / 1e9:17.4f} {row['bus_bps'] / 1e9:11.4f}"
        say(f"{row['size_bytes']:14,} {row['seconds'] * 1000:10.3f} {rates}")
    if dist.get_rank() == 0:
        Path(os.environ.get("RINGLAB_OUTPUT_DIR", "."), "results.json").write_text(
            json.dumps({"allreduce": rows}, indent=2)
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
