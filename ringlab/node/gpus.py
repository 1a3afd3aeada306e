"""Asks nvidia-smi about GPUs, so that no process of ours has to reach the driver."""

from __future__ import annotations

import os
from typing import Any

from .tools import run_tool

MIB = 1 << 20


def query_command(*fields: str) -> list[str]:
    return ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]


def split_row(line: str) -> list[str]:
    return [cell.strip() for cell in line.split(",")]


def number(cell: str, unit: int = 1) -> int | None:
    """Read a cell, which says [N/A] where the GPU has no such counter."""
    return int(cell) * unit if cell.isdigit() else None


def visible_gpus(visible: str | None = None) -> list[dict[str, Any]]:
    """List the NVIDIA GPUs that ranks may use, in the order of `visible` or CUDA_VISIBLE_DEVICES."""
    result = run_tool(query_command("index", "uuid", "name", "memory.total", "driver_version"))
    gpus = [
        {"index": int(r[0]), "uuid": r[1], "name": r[2], "memory_bytes": number(r[3], MIB), "driver": r[4]}
        for r in map(split_row, result.stdout.splitlines())
        if len(r) == 5 and r[0].isdigit()
    ]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") if visible is None else visible
    if visible is None:
        return gpus
    chosen = []
    for name in split_row(visible):
        matches = [g for g in gpus if name == str(g["index"]) or (name and str(g["uuid"]).startswith(name))]
        if not matches:
            break  # CUDA, too, ignores everything after an entry that it does not know.
        chosen.append(matches[0])
    return chosen
