"""Decides how an attempt ended and, if it failed, which rank or node is to blame.

Clocks differ between nodes, so order comes from the supervisors' link, and causes are put above their echoes.
"""

from typing import Any

from ringlab.analysis.exits import Exit, blame, read_exits, scheduler_oom
from ringlab.analysis.failures import EVIDENCE_LINES, Failure, after_step, failure, name_node, name_rank, of_rank
from ringlab.analysis.hangs import explain_hang
from ringlab.analysis.missing_files import advice_on_missing_file
from ringlab.analysis.signatures import matching
from ringlab.archive.folder import Record, RunFolder
from ringlab.archive.reading import RankFiles, first_event, read_events, read_tail, steps_done

Events = list[dict[str, Any]]
Outcome = tuple[str, Failure | None]

_KINDS_OF_STATES = {
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "CANCELLED": "cancelled",
    "PREEMPTED": "preempted",
    "NODE_FAIL": "node_lost",
    "BOOT_FAIL": "node_lost",
}


def decide_outcome(run: RunFolder, record: Record, ranks: list[RankFiles], events: list[Events], last: bool) -> Outcome:
    """`events` has each node's, of one attempt whose supervisors have all ended or been lost."""
    endings = [first_event(own, "ended") or first_event(own, "retrying") for own in events]
    told = read_events(run.events) if last else []
    if refused := first_event(told, "launch_failed"):
        kind = "exit" if record.get("job") else "node_lost"
        return "failed", failure(kind, refused["node"], refused["message"], before_start=True)
    ending = next(filter(None, endings), None) or {"cause": "node_lost", "node": None, "message": ""}
    ending = next((e for e in endings if e and e["cause"] == "setup"), ending)
    cause, job_log = ending["cause"], read_tail(run.node(0) / "job.log") + read_tail(run.node(0) / "pbs.log")

    if cause in ("finished", "rehearsed"):
        return "succeeded", None
    unsure = not any(events) or (record.get("job") and cause in ("stopped", "requeue", "node_lost"))
    # A cancel may come long after the scheduler has ended the job.
    overtaken = _KINDS_OF_STATES.get((record.get("job") or {}).get("state", ""), "cancelled") != "cancelled"
    if cause == "cancel" or (unsure and not overtaken and first_event(told, "cancel_requested")):
        return "cancelled", None
    if cause == "lifetime":
        advice = ["Start the nodes again with `orchestrate up`, and then resume."]
        message = f"it was stopped ahead of the end of the lifetime of {name_node(record, ending['node'])}"
        return "timed_out", failure("timeout", ending["node"], message, cause="lifetime", advice=advice)
    if record.get("job") and (by_scheduler := _ended_by_scheduler(record, endings, ending, job_log, last)):
        return by_scheduler
    if cause == "timeout":
        return "timed_out", failure("timeout", None, ending["message"])
    flat = [event for own in events for event in own]
    if cause == "hang":
        return "failed", explain_hang(record, flat, ranks, ending["message"], last)
    if cause == "setup":
        message = f"{name_node(record, ending['node'])}: {ending['message']}"
        return "failed", failure("exit", ending["node"], message, before_start=True)

    exits = read_exits(flat, ranks, first=ending)
    culprit = next((e for e in exits if e.code and not e.stopped and not e.echo), None)
    # A supervisor that died is a better answer than the "lost" that its peers then say of each other.
    vanished = [i for i, own in enumerate(endings) if not own and i not in record["uncollected"]]
    losses = [(index, own) for index, own in enumerate(endings) if own and own["cause"] == "node_lost"]
    # So is a node that blames itself.
    lost = next((own for index, own in losses if own["node"] == index), losses[0][1] if losses else None)
    if cause == "node_lost" or (not culprit and (vanished or lost)):
        node = vanished[0] if vanished else lost["node"] if lost else record["uncollected"][0]
        return "failed", _lost_node(run, record, node, events[node], lost["message"] if lost and not vanished else None)
    if not culprit and (silent := _waited_for(exits)):
        steps = steps_done(silent.rank)
        message = (
            f"{name_rank(record, silent.rank)} fell silent{after_step(steps)}, and the others timed out waiting for it"
        )
        return "failed", of_rank("hang", silent.rank, steps, message, advice=["Set hang_timeout to get its stack."])
    culprit = (
        culprit
        or next((e for e in exits if e.stopped and e.exception and not e.echo), None)
        or next((e for e in exits if not e.code and not e.stopped), None)
        or next(iter(exits), None)
    )
    if not culprit:
        return "failed", failure(
            "exit", ending["node"], "a rank failed, and its files have not been collected", cause="unknown"
        )
    found = blame(record, culprit, exits, job_log, last)
    return "failed", {**found, "advice": [*advice_on_missing_file(run, record, culprit), *found["advice"]]}


def _waited_for(exits: list[Exit]) -> Exit | None:
    timed_out = [e for e in exits if any(s.kind == "hang" for s in matching("\n".join(e.lines), set()))]
    silent = [e for e in exits if timed_out and e.rank.role == timed_out[0].rank.role and e.stopped and not e.echo]
    return silent[0] if len(silent) == 1 else None


def _ended_by_scheduler(
    record: Record, endings: list[dict[str, Any] | None], ending: dict[str, Any], job_log: str, last: bool
) -> Outcome | None:
    job, cause = record["job"], ending["cause"]
    name, lines = f"job {job['id']}", job_log.splitlines()[-EVIDENCE_LINES:]
    missing = next((index for index, own in enumerate(endings) if not own), None)
    lost = ending["node"] if cause == "node_lost" and any(endings) else missing
    if cause == "requeue" and not last:
        return "timed_out", failure("timeout", None, f"{name} was near its time limit, and was requeued")
    if cause == "requeue" and job["state"] != "CANCELLED":
        message = f"{name} stopped near its time limit to be requeued, and its ranks never started again"
        return "timed_out", failure("timeout", None, message, evidence=lines)
    if not last:
        return (
            ("failed", failure("preempted", None, f"{name} was stopped and requeued")) if cause == "stopped" else None
        )
    kind = "timeout" if cause == "time_limit" else _KINDS_OF_STATES.get(job["state"])
    if not kind and cause in ("stopped", "node_lost"):
        kind = next((s.kind for line in reversed(lines) for s in matching(line, {"job"}) if s.only_when), None)
    if kind == "cancelled":
        return "cancelled", None
    if kind == "timeout":
        advice = [
            f"Ask for more with {record['cluster']}.time"
            + ", or let it requeue itself with retries=N" * (record["cluster"] == "slurm")
            + "."
        ]
        what = "was stopped ahead of" if cause == "time_limit" else "reached"
        return "timed_out", failure(kind, None, f"{name} {what} its time limit", evidence=lines, advice=advice)
    if kind == "preempted":
        return "failed", failure(kind, None, f"{name} was preempted", evidence=lines)
    if kind == "node_lost":
        which = f": {name_node(record, lost)}" if lost is not None and any(endings) else ""
        return "failed", failure(kind, lost if which else None, f"a node of {name} failed{which}", evidence=lines)
    advice = [signature.advice for signature in matching(job_log, set()) if signature.advice]
    if cause in ("stopped", "node_lost") and scheduler_oom(record, job_log):
        return "failed", failure("oom", None, f"{name} was killed for exceeding its memory", evidence=lines)
    if cause == "stopped":
        message = f"{name} was stopped by a signal, and the scheduler does not say why"
        return "failed", failure("signal", None, message, cause="unknown", evidence=lines)
    if ending["message"] == "a step of the job failed" or (
        not any(endings) and not record["startup"]["phases"].get("queue")
    ):
        message = f"{name} ended before its ranks had started" + ("" if lines else ", and it is not known why")
        return "failed", failure(
            "exit", None, message, cause="exit" if lines else "unknown", evidence=lines, advice=advice
        )
    return None


def _lost_node(run: RunFolder, record: Record, node: int, events: Events, reason: str | None) -> Failure:
    gone = [e["message"] for e in read_events(run.events) if e["event"] == "node_gone" and e["node"] == node]
    started = first_event(events, "started")
    reason = next(iter(gone), reason) or ("its supervisor died" if started else "its supervisor never started")
    evidence = read_tail(run.node(node) / "supervisor.log").splitlines()[-EVIDENCE_LINES:]
    return failure("node_lost", node, f"{name_node(record, node)} was lost: {reason}", evidence=evidence)
