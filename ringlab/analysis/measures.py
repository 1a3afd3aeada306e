"""Boils a run down to the numbers that a study compares. All of them leave out the warm-up steps."""

import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ringlab.analysis.bandwidth import sent_between
from ringlab.analysis.inputs import files_used
from ringlab.analysis.steps import WARMUP_STEPS
from ringlab.analysis.traits import Kind, kind_of, machine, shares_cores
from ringlab.archive.folder import Record, RunFolder
from ringlab.archive.reading import RankFiles, all_ranks, lead_rank, read_config, read_rows
from ringlab.archive.sources import kept_sources

_MAX_SAMPLED = 16  # Ranks or nodes, spread evenly over the run.
_SHOWN = (
    "id",
    "name",
    "started_at",
    "duration_seconds",
    "hosts",
    "isolated",
    "launcher",
    "results",
    "failure",
    "findings",
    "notes",
)
_SHOWN_OF_CAP = ("requested_bps", "applied", "not_applied_reason", "peak_bps")

T = TypeVar("T")


@dataclass(frozen=True)
class Steady:
    """A run between its warm-up and its last step."""

    step_seconds: float
    input_wait_seconds: float
    communication_seconds: float | None  # None without DDP.
    sent_bytes_per_step: float | None  # By each node.
    sent_bps: float | None
    cpu_percent: float | None
    gpu_percent: float | None

    @property
    def compute_seconds(self) -> float:
        return max(0.0, self.step_seconds - self.input_wait_seconds - (self.communication_seconds or 0))


@dataclass(frozen=True, eq=False)
class Measured:
    run: RunFolder
    record: Record
    kind: Kind
    machine: str
    shared_cores: bool
    steady: Steady | None  # None unless it succeeded, with steps after its warm-up.

    @property
    def nodes(self) -> int:
        return int(self.record["nodes"])

    @property
    def world_size(self) -> int:
        return int(self.record["world_size"])

    @property
    def cap_bps(self) -> int | None:
        """One node is the same run under any cap."""
        return self.record["bandwidth"]["requested_bps"] if self.nodes > 1 else None

    @property
    def samples_per_second(self) -> float | None:
        return self.record["steps"]["samples_per_second"] if self.steady else None

    @property
    def batch_size(self) -> int | None:
        per_rank = (self.record["steps"].get("samples_per_step") or 0) // self.world_size
        return int((self.record["workload"] or {}).get("batch_size") or per_rank) or None


def measure(run: RunFolder) -> Measured:
    record, hardware = run.read(), run.read_json("hardware.json")
    if len(hardware) != record["nodes"]:
        raise ValueError(f"hardware.json has {len(hardware)} of its {record['nodes']} nodes")
    kind = kind_of(record, read_config(run), hardware, _files_read(run, record))
    _check_fields(record)
    counts = record["status"] == "succeeded" and record["steps"]["count"] > WARMUP_STEPS
    steady = _steady(run, record) if counts else None
    shared = shares_cores(hardware, (record.get("resources") or {}).get("nodes"))
    return Measured(run, record, kind, machine(record, hardware), shared, steady)


def _check_fields(record: Record) -> None:
    """Raise for a record that lacks what tables and figures will read of it."""
    startup, bandwidth = record["startup"], record["bandwidth"]
    missing = [name for name in _SHOWN if name not in record] + [
        name for name in _SHOWN_OF_CAP if name not in bandwidth
    ]
    if missing or not isinstance(startup["phases"], dict) or "total_seconds" not in startup:
        raise ValueError(f"its run.json lacks {', '.join(missing) or 'the start-up times'}")


def _files_read(run: RunFolder, record: Record) -> dict[str, str]:
    code: dict[str, str] = run.read_json("code.json")
    if record["workload"]:  # What our payloads do is in the record.
        return {name: digest for name, digest in code.items() if not name.startswith("payloads/")}
    command = [word for role in record["roles"] for word in role["command"]]
    return {name: code[name] for name in files_used(command, code, kept_sources(run))}


def _spread(items: Sequence[T]) -> list[T]:
    return list(items[:: -(-len(items) // _MAX_SAMPLED)])


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _steady(run: RunFolder, record: Record) -> Steady:
    every_rank = all_ranks(run, record)
    lead = lead_rank(every_rank)
    ranks = _spread([rank for rank in every_rank if not lead or rank.role == lead.role])
    ends = [row["end_seconds"] for row in read_rows(lead.steps)] if lead else []
    if len(ends) != record["steps"]["count"]:
        raise ValueError(f"its step files have {len(ends):,} of its {record['steps']['count']:,} steps")
    start, end = ends[WARMUP_STEPS - 1], ends[-1]
    folders = [run.node(index) / "telemetry" for index in _spread(range(record["nodes"]))]
    sent = _mean(sent_between(folder / "nic.csv", start, end) for folder in folders) if record["nodes"] > 1 else None
    seconds, waited = record["steps"]["median_seconds"], _mean(_median(rank, "communication_seconds") for rank in ranks)
    return Steady(
        step_seconds=seconds,
        input_wait_seconds=_mean(_median(rank, "input_wait_seconds") for rank in ranks) or 0.0,
        communication_seconds=max(0, seconds - record["replay"]["compute_seconds"]) if record.get("replay") else waited,
        sent_bytes_per_step=None if sent is None else sent / (len(ends) - WARMUP_STEPS),
        sent_bps=None if sent is None else 8 * sent / (end - start),
        cpu_percent=_mean(_mean_between(cpu_use(folder), start, end) for folder in folders),
        gpu_percent=_mean(_mean_between(gpu_use(folder), start, end) for folder in folders),
    )


def _median(rank: RankFiles, column: str) -> float | None:
    values = [row[column] for row in itertools.islice(read_rows(rank.steps), WARMUP_STEPS, None) if column in row]
    return statistics.median(values) if values else None


def cpu_use(telemetry: Path) -> Iterator[tuple[float, float]]:
    """Yield each time, and the mean over the cores in the second before it."""
    for row in read_rows(telemetry / "cpu.csv"):
        if (seconds := row.pop("time_seconds", None)) is not None and row:
            yield seconds, statistics.fmean(row.values())


def gpu_use(telemetry: Path) -> Iterator[tuple[float, float]]:
    rows = (row for row in read_rows(telemetry / "gpu.csv") if "busy_percent" in row)
    for seconds, together in itertools.groupby(rows, lambda row: round(row["time_seconds"], 1)):
        yield seconds, statistics.fmean(row["busy_percent"] for row in together)


def _mean_between(samples: Iterator[tuple[float, float]], start: float, end: float) -> float | None:
    weighted = total = 0.0
    for (since, _), (to, value) in itertools.pairwise(samples):
        overlap = max(0.0, min(to, end) - max(since, start))
        weighted, total = weighted + value * overlap, total + overlap
    return weighted / total if total else None
