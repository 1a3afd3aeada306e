"""Whether the cap held, and how much of it was used."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ringlab.archive.folder import Record, RunFolder
from ringlab.archive.reading import first_event, node_events, read_rows
from ringlab.config.units import describe_rate, describe_size, format_rate

# A shorter interval would show the cap's burst rather than its rate.
MIN_INTERVAL_SECONDS = 0.05
# TCP that fills a cap peaks at 95% of it or more.
_REACHED_FRACTION = 0.8


def summarise_bandwidth(run: RunFolder, record: Record) -> dict[str, Any]:
    bandwidth = record["bandwidth"]
    nodes = [_summarise_node(run, index) for index in range(record["nodes"])]
    requested = bandwidth["requested_bps"]
    unapplied = [node for node in nodes if node["read_back_bps"] != requested]
    reason = bandwidth["not_applied_reason"]
    if requested and unapplied and not reason and record["status"] != "running":
        reason = f"node {unapplied[0]['node']} did not have it from start to end"
    return {
        **bandwidth,
        "applied": bool(requested and not unapplied),
        "not_applied_reason": reason if unapplied else None,
        "peak_bps": max((node["peak_bps"] for node in nodes if node["peak_bps"] is not None), default=None),
        "nodes": nodes,
    }


def sent_bytes(path: Path) -> Iterator[tuple[float, float, float]]:
    """Yield the start and the end of each interval, and the bytes that a node sent in it."""
    for before, after in itertools.pairwise(read_rows(path)):
        sent = max(0, *(after.get(name, 0) - before.get(name, 0) for name in ("tx_bytes", "rdma_tx_bytes")))
        yield before["time_seconds"], after["time_seconds"], sent


def _summarise_node(run: RunFolder, index: int) -> dict[str, Any]:
    events = node_events(run, index)
    applied = first_event(events, "cap_applied") or {}
    latest = first_event(events, "cap_read") or applied
    peak_bps, total_bytes = None, 0.0
    for since, to, sent in sent_bytes(run.node(index) / "telemetry" / "nic.csv"):
        total_bytes += sent
        if to - since >= MIN_INTERVAL_SECONDS:
            peak_bps = max(peak_bps or 0, round(8 * sent / (to - since)))
    return {
        "node": index,
        "read_back_bps": latest.get("rate_bps"),
        "burst_bytes": applied.get("burst_bytes"),
        "qdisc_bytes": None if latest is applied else latest.get("sent_bytes"),
        "sent_bytes": None if peak_bps is None else int(total_bytes),
        "peak_bps": peak_bps,
    }


def bandwidth_findings(bandwidth: dict[str, Any], gradient_bytes: int | None, steps: int) -> list[dict[str, Any]]:
    crossed = [node["qdisc_bytes"] for node in bandwidth["nodes"]]
    if not bandwidth["applied"] or None in crossed or bandwidth["peak_bps"] is None:
        return []
    cap, peak = bandwidth["requested_bps"], bandwidth["peak_bps"]
    # However well gradients are compressed, DDP first sends every node the whole model.
    if steps and gradient_bytes and sum(crossed) < gradient_bytes / 2:
        kind = "cap_bypassed"
        message = (
            f"only {describe_size(sum(crossed))} crossed the cap in {steps:,} steps of a model with "
            f"{describe_size(gradient_bytes)} of gradients, so they took another path"
        )
    elif peak < _REACHED_FRACTION * cap:
        kind = "cap_not_reached"
        message = f"the {format_rate(cap)} cap was never reached: the busiest 100 ms ran at {describe_rate(peak)}"
    else:
        return []
    return [{"kind": kind, "node": None, "rank": None, "message": message}]
