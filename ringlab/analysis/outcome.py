"""Decides how a run ended and, if it failed, which rank or node is to blame.

Clocks differ between nodes, so order comes from the supervisors' link, and causes are put above their echoes.
"""

import re
import signal
from dataclasses import dataclass
from typing import Any

from ringlab.analysis.signatures import matching
from ringlab.archive.folder import Record, RunFolder
from ringlab.archive.reading import RankFiles, first_event, node_events, read_events, read_tail, steps_done

_EVIDENCE_LINES = 20
_MAX_LINE_LENGTH = 500
_TRACEBACK = "Traceback (most recent call last):"
_TORCH_PREFIX = re.compile(r"^\[rank\d+\]: ?")

Failure = dict[str, Any]


@dataclass(frozen=True)
class _Exit:
    rank: RankFiles
    code: int
    stopped: bool  # Whether it was still running when we told it to stop.
    lines: list[str]  # The end of its log, from its last traceback if it has one.
    exception: str | None

    @property
    def echo(self) -> bool:
        # An exception in one of torch's threads ends the process with SIGABRT.
        text = self.exception or ("\n".join(self.lines) if self.code in (1, -signal.SIGABRT) else "")
        return any(signature.echo for signature in matching(text, set()))


def decide_outcome(run: RunFolder, record: Record, ranks: list[RankFiles]) -> tuple[str, Failure | None]:
    """Return the status and the failure of a run whose supervisors have all ended or been lost."""
    events = [node_events(run, index) for index in range(record["nodes"])]
    endings = [first_event(own, "ended") for own in events]
    told = read_events(run.events)
    if refused := first_event(told, "launch_failed"):
        return "failed", _failure("node_lost", refused["node"], refused["message"], before_start=True)
    # A supervisor that died is a better answer than the "lost" that its peers then say of each other.
    vanished = [i for i, ending in enumerate(endings) if not ending and i not in record["uncollected"]]
    ending = next(filter(None, endings), None) or {"cause": "node_lost", "node": None, "message": ""}
    ending = next((e for e in endings if e and e["cause"] == "setup"), ending)
    cause = ending["cause"]

    if cause == "finished":
        return "succeeded", None
    if cause == "cancel" or (not any(events) and first_event(told, "cancel_requested")):
        return "cancelled", None
    if cause == "timeout":
        return "timed_out", _failure("timeout", None, ending["message"])
    if cause == "hang":
        return "failed", _failure("hang", None, ending["message"])
    if cause == "setup":
        message = f"{_name_node(record, ending['node'])}: {ending['message']}"
        return "failed", _failure("exit", ending["node"], message, before_start=True)

    exits = _exits(events, ranks, first=ending)
    culprit = next((e for e in exits if e.code and not e.stopped and not e.echo), None)
    lost = next((e for e in endings if e and e["cause"] == "node_lost"), None)
    if cause == "node_lost" or (not culprit and (vanished or lost)):
        node = vanished[0] if vanished else lost["node"] if lost else record["uncollected"][0]
        return "failed", _lost_node(run, record, node, lost["message"] if lost and not vanished else None)
    culprit = (
        culprit
        or next((e for e in exits if e.stopped and e.exception and not e.echo), None)
        or next((e for e in exits if not e.code and not e.stopped), None)
        or next(iter(exits), None)
    )
    if not culprit:
        return "failed", _failure("exit", ending["node"], "a rank failed, and its files have not been collected")
    return "failed", _blame(record, culprit, exits)


def _failure(kind: str, node: int | None, message: str, **more: object) -> Failure:
    return {"kind": kind, "node": node, "rank": None, "role": None, "message": message, **more}


def _name_node(record: Record, index: int) -> str:
    return f"node {index}" + ("" if record["cluster"] == "local" else f" ({record['hosts'][index]})")


def _lost_node(run: RunFolder, record: Record, node: int, reason: str | None) -> Failure:
    started = first_event(node_events(run, node), "started")
    gone = [e["message"] for e in read_events(run.events) if e["event"] == "node_gone" and e["node"] == node]
    reason = next(iter(gone), reason) or ("its supervisor died" if started else "its supervisor never started")
    evidence = read_tail(run.node(node) / "supervisor.log").splitlines()[-_EVIDENCE_LINES:]
    return _failure("node_lost", node, f"{_name_node(record, node)} was lost: {reason}", evidence=evidence)


def _exits(events: list[list[dict[str, Any]]], ranks: list[RankFiles], first: dict[str, Any]) -> list[_Exit]:
    """List the ranks that ended, led by the one that the supervisors heard of first."""
    by_name = {(rank.role, rank.rank): rank for rank in ranks}
    exited = [event for own in events for event in own if event["event"] == "rank_exited"]
    exited.sort(key=lambda event: (event["role"], event["rank"]) != (first.get("role"), first.get("rank")))
    return [_read_exit(by_name[e["role"], e["rank"]], e["code"], e["stopped"]) for e in exited]


def _read_exit(rank: RankFiles, code: int, stopped: bool) -> _Exit:
    lines = [_TORCH_PREFIX.sub("", line)[:_MAX_LINE_LENGTH] for line in read_tail(rank.log).splitlines()]
    starts = [number for number, line in enumerate(lines) if line.endswith(_TRACEBACK)]
    exception = None
    # Python exits 1 on an exception. With another status, a traceback in the log is one that was handled.
    if code in (1, -signal.SIGABRT) or stopped:
        if starts:
            lines = lines[starts[-1] :]
            exception = next((line for line in lines[1:] if line and not line[0].isspace()), None)
        elif lines and re.match(r"(Syntax|Indentation|Tab)Error: ", lines[-1]):
            exception = lines[-1]
    end = lines.index(exception) + 5 if exception else len(lines)
    return _Exit(rank, code, stopped, lines[:end][-_EVIDENCE_LINES:], exception)


def _blame(record: Record, culprit: _Exit, exits: list[_Exit]) -> Failure:
    rank, steps = culprit.rank, steps_done(culprit.rank)
    who = f"{rank.label} on {_name_node(record, rank.node)}"
    when = f" after step {steps:,}" if steps else ""
    if culprit.exception:
        kind, message = "exception", f"{who}{when} raised {culprit.exception}"
    elif culprit.code < 0:
        names = {member.value: member.name for member in signal.Signals}
        kind, message = "signal", f"{who} was killed by {names.get(-culprit.code, -culprit.code)}{when}"
    elif culprit.code:
        kind, message = "exit", f"{who} exited with status {culprit.code}{when}"
    else:
        kind, message = "exit", f"{who} exited with status 0{when}, while other ranks still needed it"
    conditions = {"isolated" if record["isolated"] else "", "" if record["workload"] else "script"}
    signatures = matching("\n".join(culprit.lines), conditions)
    return {
        **_failure(next((s.kind for s in signatures if s.kind), kind), rank.node, message),
        "rank": rank.rank,
        "role": rank.role,
        "step": steps,
        "exit_code": culprit.code,
        "evidence": culprit.lines,
        "advice": [signature.advice for signature in signatures if signature.advice],
        "echoes": [e.rank.label for e in exits if e.echo and e is not culprit],
    }
