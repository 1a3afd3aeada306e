"""The run's clock, and append-only files that cost a measurement, never the run, when the disk is full.

Ranks load this before their script, so it imports nothing that a script's own modules could be named after.
"""

from __future__ import annotations

import os
import time


def monotonic_seconds() -> float:
    """Read the clock that all processes of one machine share (time.monotonic is per process on macOS)."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def append_line(path: str | os.PathLike[str], line: str) -> None:
    # Opened for each line, so that a script which closes descriptors cannot make us write into its files.
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
        try:
            os.write(descriptor, line.encode() + b"\n")
        finally:
            os.close(descriptor)
    except OSError:
        pass


def append_row(path: str | os.PathLike[str], *values: object) -> None:
    """Append one CSV row of numbers or plain names; None is an empty cell."""
    cells = ("" if v is None else f"{v:.6f}" if isinstance(v, float) else str(v) for v in values)
    append_line(path, ",".join(cells))


class Journal:
    """A JSON Lines file of events, timed in seconds since the command was given."""

    def __init__(self, path: str | os.PathLike[str], origin_seconds: float) -> None:
        self._path = path
        self._origin_seconds = origin_seconds

    def now(self) -> float:
        return monotonic_seconds() - self._origin_seconds

    def record(self, event: str, **fields: object) -> None:
        import json

        append_line(self._path, json.dumps({"time_seconds": round(self.now(), 6), "event": event, **fields}))
