"""Brings run.json up to date with the files that the nodes have sent."""

import contextlib
import json
from typing import Any

from ringlab.analysis.bandwidth import bandwidth_findings, summarise_bandwidth
from ringlab.analysis.outcome import decide_outcome
from ringlab.analysis.startup import summarise_startup
from ringlab.analysis.steps import summarise_steps
from ringlab.archive.folder import Record, RunFolder
from ringlab.archive.reading import all_ranks, first_event, node_events, read_events


def summarise(run: RunFolder, record: Record, ended: bool) -> Record:
    ranks = all_ranks(run, record)
    events = [{**event, "node": index} for index in range(record["nodes"]) for event in node_events(run, index)]
    marks = [{**mark, "rank": rank.label} for rank in ranks for mark in read_events(rank.marks)]
    record = dict(record)
    if ended:
        record["status"], record["failure"] = decide_outcome(run, record, ranks)
        record["duration_seconds"] = max((event["time_seconds"] for event in events), default=None)
    record["steps"] = summarise_steps(ranks)
    record["startup"] = summarise_startup(run, record["nodes"], ranks)
    record["bandwidth"] = summarise_bandwidth(run, record)
    record["backend"] = (first_event(marks, "rendezvous_ended") or {}).get("backend")
    record["results"] = _trainer_results(run) if record["workload"] else None

    # One node that fell back to spawning makes the whole run's start a cold one.
    launchers = sorted((e for e in events if e["event"] == "launcher"), key=lambda e: e["launcher"] == "fork")
    if launchers:
        record["launcher"], record["launcher_reason"] = launchers[0]["launcher"], launchers[0]["reason"]

    model = first_event(marks, "model_wrapped") or {}
    record["parameters"] = model.get("parameters")
    if record["status"] == "succeeded":
        gradient_bytes, steps = model.get("gradient_bytes"), record["steps"]["count"]
        record["findings"] = bandwidth_findings(record["bandwidth"], gradient_bytes, steps)

    notes = [f"Node {e['node']}: {e['message']}" for e in events if e["event"] == "warning"]
    if failed := first_event(marks, "probe_failed"):
        notes.append(f"The probe stopped measuring {failed['rank']}: {failed['message']}")
    record["notes"] = list(dict.fromkeys([*record["notes"], *notes]))
    return record


def _trainer_results(run: RunFolder) -> Any:
    with contextlib.suppress(OSError, ValueError):
        return json.loads((run.node(0) / "outputs" / "results.json").read_bytes())
    return None
