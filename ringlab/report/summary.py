"""Puts a plan, a run or a list of runs into a few lines."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from ringlab.archive.folder import Record, RunFolder
from ringlab.config.units import describe_duration, describe_rate, describe_size, format_rate
from ringlab.report.terminal import Terminal

_STATUS_STYLES = {"succeeded": "good", "failed": "bad", "timed_out": "bad"}
_MAX_NAMED = 4


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def short_path(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def reference(run: RunFolder) -> str:
    """Return what to type for this run."""
    return run.id if run.path.parent == Path.cwd() / "log_archives" else shlex.quote(short_path(run.path))


def some(names: list[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + (f" and {more} more" if more > 0 else "")


def _table(rows: list[tuple[str, str]]) -> list[str]:
    return [f"  {name:<11} {value}" for name, value in rows]


def headline(record: Record) -> str:
    """Say what runs where."""
    nproc, cap = record["roles"][0]["nproc"], record["bandwidth"]["requested_bps"]
    size = f"{count(record['nodes'], 'node')} x {count(nproc, 'rank') if nproc else 'one rank per GPU'}"
    local = "namespaces on this machine" if record["isolated"] else "loopback on this machine"
    where = local if record["cluster"] == "local" else some(record["hosts"])
    if ec2 := record.get("ec2"):
        hosts = "" if record["status"] == "planned" else f": {where}"
        where = f"{ec2['name']} in {ec2['region'] or 'the default region'}{hosts}"
    size += f" in {container['image']}" if (container := record.get("container")) else ""
    rate = f"bw={format_rate(cap)}" if cap else "no cap"
    return f"{record['name']} on cluster={record['cluster']} ({where}): {size}, {rate}"


def opening_notes(record: Record) -> list[str]:
    reason = record["bandwidth"]["not_applied_reason"]
    return [*([f"The cap is NOT APPLIED: {reason}."] if reason else []), *record["notes"]]


def plan_lines(record: Record, shipped: str, archive_dir: Path) -> list[str]:
    rows = [("command", shlex.join(role["command"])) for role in record["roles"] if not record["workload"]]
    work = record["workload"] or {}
    if work.get("payload") == "allreduce":
        rows.append(("all-reduce", ", ".join(map(describe_size, work["sizes_bytes"]))))
    if replay := record["replay"]:
        size, sleep = describe_size(replay["size_bytes"]), describe_duration(replay["compute_seconds"])
        what = f"{size} of gradients and {sleep} of sleep"
        rows.append(
            ("replay", f"{count(work['steps'], 'step')} of {replay['run'] or replay['name']}, each with {what}")
        )
    if work.get("payload") == "train":
        lengths = [count(work[key], key[:-1]) for key in ("steps", "epochs") if work[key]]
        length = " or ".join(lengths) or "its usual length (a few steps on CPUs)"
        batches = f", batches of {work['batch_size']} per rank" if work["batch_size"] else ""
        rows.append(("training", f"{work['model']} on {work['dataset']} data for {length}{batches}"))
    reason = record["launcher_reason"]
    return _table(
        [
            *rows,
            ("device", record["device"] or "whatever the nodes have"),
            ("launcher", record["launcher"] + (f" ({reason})" if reason else "")),
            ("transport", record["bandwidth"]["transport"]),
            ("ships", shipped),
            ("archive", short_path(archive_dir / record["id"])),
        ]
    )


def node_lines(hardware: list[dict[str, object]]) -> list[str]:
    """Say which Python and torch the nodes have, with like nodes on one line."""
    by_software: dict[str, list[str]] = {}
    for node in hardware:
        python = node["python"]
        software = "no Python for the job"
        if isinstance(python, dict):
            software = f"Python {python['version']}, " + (f"torch {python['torch']}" if python["torch"] else "no torch")
        by_software.setdefault(software, []).append(f"{node['host']} ({node['interface']} {node['address']})")
    return [f"  {some(names)}: {software}" for software, names in by_software.items()]


def run_labels(record: Record) -> list[str]:
    """Return what a reader must know wherever this run's speed is shown."""
    unapplied = record["bandwidth"]["not_applied_reason"]
    replay = record.get("replay") or {}
    synthetic = "synthetic" in (record["data"], replay.get("data"))
    return ["replay"] * bool(replay) + ["synthetic data"] * synthetic + ["cap not applied"] * bool(unapplied)


def _network(record: Record) -> str:
    bandwidth = record["bandwidth"]
    cap, peak = bandwidth["requested_bps"], bandwidth["peak_bps"]
    text = "peak not measured" if peak is None else f"peak {describe_rate(peak)}"
    if peak is not None and not record["isolated"] and (record["cluster"] == "local" or record["nodes"] == 1):
        text += " on loopback, which all programs here share"
    if bandwidth["applied"]:
        return text + (f", {peak / cap:.0%} of" if peak is not None else ", under") + f" the {format_rate(cap)} cap"
    if bandwidth["not_applied_reason"]:
        return f"{text}; the {format_rate(cap)} cap was NOT APPLIED: {bandwidth['not_applied_reason']}"
    return f"{text}; the {format_rate(cap)} cap is not yet in place" if cap else f"{text}, no cap"


def measurement_rows(record: Record) -> list[tuple[str, str]]:
    steps, startup, results, rows = record["steps"], record["startup"], record["results"], []
    labels = f" ({', '.join(run_labels(record))})" if run_labels(record) else ""
    if steps["count"]:
        rate, warmup = steps["samples_per_second"], steps["warmup_steps"]
        if replay := record.get("replay"):
            computing = describe_duration(replay["compute_seconds"])
            rows.append(
                (
                    "replay",
                    f"of {replay['run'] or replay['name']}: no model ran, and {computing} of each step was sleep",
                )
            )
        else:
            rows.append(("throughput", f"{rate:,.1f} samples/s{labels}" if rate else "unknown: no batch size was seen"))
        basis = f"median of {count(steps['count'] - warmup, 'step')} after {warmup} of warm-up"
        rows.append(("step time", f"{describe_duration(steps['median_seconds'])}, {basis}{'' if rate else labels}"))
    if results and results.get("test_accuracy") is not None:
        noise = " (synthetic data: it means nothing)" if record["data"] == "synthetic" else ""
        rows.append(
            (
                "accuracy",
                f"{results['test_accuracy']:.1%} on {results['test_samples']:,} test {results['test_unit']}{noise}",
            )
        )
    if results and results.get("allreduce"):
        largest = results["allreduce"][-1]
        rates = f"bus {describe_rate(largest['bus_bps'])}, algorithm {describe_rate(largest['algorithm_bps'])}"
        rows.append(("all-reduce", f"{describe_size(largest['size_bytes'])}: {rates}{labels}"))
    rows.append(("network", _network(record)))
    if startup["phases"]:
        phases = ", ".join(f"{name.replace('_', ' ')} {seconds:.1f}" for name, seconds in startup["phases"].items())
        rows.append(("start-up", f"{describe_duration(startup['total_seconds'])}: {phases}"))
    if record["launcher"] == "spawn" and startup["phases"].get("imports", 0) > 1:
        rows.append(("", f"Ranks started cold: {record['launcher_reason']}."))
    return rows + [("finding", finding["message"]) for finding in record["findings"]]


def _failure_lines(run: RunFolder, failure: Record) -> list[str]:
    lines = [f"  | {line}" for line in failure.get("evidence", [])]
    if echoes := failure.get("echoes"):
        lines.append(f"  Then {some(echoes)} lost the connection to it.")
    lines += [f"  {advice}" for advice in failure.get("advice", [])]
    if failure["rank"] is not None:
        lines.append(f"  Log: orchestrate logs {reference(run)} --rank {failure['rank']}")
    return lines


def summary_lines(terminal: Terminal, run: RunFolder, record: Record) -> list[str]:
    status, failure = record["status"], record["failure"]
    verdict = "run is running" if status == "running" else f"run {status.replace('_', ' ')}"
    verdict = terminal.styled(verdict, _STATUS_STYLES.get(status, "warn"))
    if failure:
        lines = [f"{verdict}: " + failure["message"].replace("\n", "\n  "), *_failure_lines(run, failure)]
    else:
        seconds = record["duration_seconds"]
        lines = [verdict + (f" after {describe_duration(seconds)}" if seconds else "")]
    rows = measurement_rows(record)
    for index in range(record["nodes"]):
        if (written := run.node(index) / "outputs" / "workdir").exists():
            rows.append(("files", f"what the ranks wrote beside their script is in {short_path(written)}"))
            break
    if record["uncollected"]:
        nodes = some([str(index) for index in record["uncollected"]])
        rows.append(
            (
                "incomplete",
                f"files are still on node {nodes}; fetch them: orchestrate attach {reference(run)}",
            )
        )
    return lines + _table([*rows, ("archive", short_path(run.path))])


def listing_lines(records: list[Record]) -> list[str]:
    rows = [("RUN", "STATUS", "CLUSTER", "NODES", "RANKS", "STEP", "SAMPLES/S", "")]
    for record in records:
        seconds, rate = record["steps"]["median_seconds"], record["steps"]["samples_per_second"]
        size = str(record["nodes"]), str(record["world_size"])
        speed = describe_duration(seconds) if seconds else "-", f"{rate:,.1f}" if rate else "-"
        labels = run_labels(record) + ["incomplete"] * bool(record["uncollected"])
        rows.append((record["id"], record["status"], record["cluster"], *size, *speed, ", ".join(labels)))
    return aligned(rows)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
