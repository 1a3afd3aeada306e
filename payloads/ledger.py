"""Inference's results so far: files that are only ever added to, of which each rank of each start has its own."""

from __future__ import annotations

import csv
import hashlib
import io
import json
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

COLUMNS = ("position", "prediction", "confidence", "label", "name")

_SYNC_SECONDS = 1.0

Row = Sequence[object]


def as_csv(rows: Iterable[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="surrogateescape")


def _lines(paths: Iterable[Path]) -> Iterable[str]:
    """A crash may have cut a file's last line short, or left zeros in it."""
    for path in sorted(paths):
        yield from (line for line in path.read_text(errors="surrogateescape").split("\n")[:-1] if "\0" not in line)


def seal(row: Row, weights: int, sample: int) -> str:
    """Tie an answer to the checksums of the weights and of the sample that gave it, wherever that sample now is."""
    return hashlib.sha256(" ".join(map(str, (weights, sample, *row[1:4]))).encode(errors="replace")).hexdigest()[:16]


def read_results(folder: Path) -> list[Row]:
    """Each row has COLUMNS and then its seal, which early files lack."""
    rows = (next(csv.reader([line])) for line in _lines(folder.glob("results-*.csv")))
    return [row for row in rows if len(row) in (len(COLUMNS), len(COLUMNS) + 1) and row[0].isdecimal()]


def read_suspects(folder: Path) -> set[int]:
    """Return the samples that ranks were last working on."""
    return {int(word) for line in _lines(folder.glob("working-*")) for word in line.split() if word.isdecimal()}


class Ledger:
    def __init__(self, folder: Path, outputs: Path, rank: int) -> None:
        stem = f"{time.time_ns()}-rank{rank}"
        self._results = os.open(folder / f"results-{stem}.csv", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
        self._working, self._note = folder / f"working-{stem}", outputs / f"position-rank{rank}.json"
        self._synced_at = time.monotonic()

    def begin(self, positions: list[int], name: str) -> None:
        """Leave word of these samples, for the verdict and for the next start, in case they are the last."""
        self._working.write_text(" ".join(map(str, positions)) + "\n")
        self._note.write_text(json.dumps({"positions": positions, "name": name}))

    def add(self, rows: list[Row]) -> None:
        data = as_csv(rows)
        while data:
            data = data[os.write(self._results, data) :]
        if time.monotonic() - self._synced_at > _SYNC_SECONDS:
            os.fsync(self._results)
            self._synced_at = time.monotonic()

    def close(self) -> None:
        os.fsync(self._results)
        os.close(self._results)
        self._working.unlink(missing_ok=True)
        self._note.unlink(missing_ok=True)
