"""Reads how each rank of an attempt ended, and words the failure of the one that is to blame."""

import contextlib
import json
import re
import signal
from dataclasses import dataclass
from typing import Any

from ringlab.analysis.failures import EVIDENCE_LINES, Failure, after_step, name_rank, of_rank
from ringlab.analysis.signatures import matching
from ringlab.archive.folder import Record
from ringlab.archive.reading import RankFiles, file_size, read_bytes, read_columns, steps_done
from ringlab.config.units import describe_size

_MAX_LINE_LENGTH = 500
_TAIL_BYTES = 32 << 10
_TRACEBACK = "Traceback (most recent call last):"
_TORCH_PREFIX = re.compile(r"^\[rank\d+\]: ?")
_SHELL_ERROR = re.compile(r"^\S+: (line )?\d+: .*", re.MULTILINE)
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)


@dataclass(frozen=True)
class Exit:
    rank: RankFiles
    event: dict[str, Any]
    tail: str  # Of what it printed in this attempt.
    lines: list[str]  # The end of that, from its last traceback if it has one.
    exception: str | None

    @property
    def code(self) -> int:
        return int(self.event["code"])

    @property
    def stopped(self) -> bool:
        """Whether it was still running when we told it to stop."""
        return bool(self.event["stopped"])

    @property
    def echo(self) -> bool:
        # An exception in one of torch's threads ends the process with SIGABRT.
        text = self.exception or ("\n".join(self.lines) if self.code in (1, -signal.SIGABRT) else "")
        return any(signature.echo for signature in matching(text, set()))


def read_exits(events: list[dict[str, Any]], ranks: list[RankFiles], first: dict[str, Any]) -> list[Exit]:
    """List the ranks that ended, led by the one that the supervisors heard of first."""
    by_name = {(rank.role, rank.rank): rank for rank in ranks}
    began = {(e["role"], e["rank"]): e.get("log_offset", 0) for e in events if e["event"] == "rank_started"}
    exited = [(e["role"], e["rank"], e) for e in events if e["event"] == "rank_exited"]
    exited.sort(key=lambda own: own[:2] != (first.get("role"), first.get("rank")))
    return [_read_exit(by_name[role, rank], event, began.get((role, rank), 0)) for role, rank, event in exited]


def _read_exit(rank: RankFiles, event: dict[str, Any], began: int) -> Exit:
    end = event.get("log_end", file_size(rank.log))
    start = max(began, end - _TAIL_BYTES)
    tail = read_bytes(rank.log, start, max(0, end - start)).decode(errors="replace")
    # A shell quotes a CRLF script as it is, and the carriage return would hide the start of its message.
    tail = _SHELL_ERROR.sub(lambda line: line[0].replace("\r", "^M"), tail)
    lines = [_TORCH_PREFIX.sub("", line)[:_MAX_LINE_LENGTH] for line in tail.splitlines()]
    starts = [number for number, line in enumerate(lines) if line.endswith(_TRACEBACK)]
    exception = None
    # Python exits 1 on an exception. With another status, a traceback in the log is one that was handled.
    if event["code"] in (1, -signal.SIGABRT) or event["stopped"]:
        if starts:
            lines = lines[starts[-1] :]
            exception = next((line for line in lines[1:] if line and not line[0].isspace()), None)
        elif lines and re.match(r"(Syntax|Indentation|Tab)Error: ", lines[-1]):
            exception = lines[-1]
    last = lines.index(exception) + 5 if exception else len(lines)
    return Exit(rank, event, tail, lines[:last][-EVIDENCE_LINES:], exception)


def step_reached(rank: RankFiles, event: dict[str, Any], last_attempt: bool) -> int:
    if last_attempt:
        return steps_done(rank)
    steps, ends = read_columns(rank.steps, "step", "end_seconds")
    return int(next((s for s, end in zip(steps[::-1], ends[::-1], strict=True) if end <= event["time_seconds"]), 0))


def blame(record: Record, culprit: Exit, exits: list[Exit], job_log: str, last_attempt: bool) -> Failure:
    steps = step_reached(culprit.rank, culprit.event, last_attempt)
    who, when, advice = name_rank(record, culprit.rank), after_step(steps), []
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
    last_words = matching("\n".join(culprit.lines), conditions)
    # A library often says what is wrong well before the traceback. That explains, but it does not set the kind.
    earlier = [s for s in matching(culprit.tail + job_log, set()) if not (s.kind or s.cause or s.echo)]
    decisive = next((s for s in last_words if s.cause), None)
    kind, cause = (decisive.kind or kind, decisive.cause) if decisive else (kind, kind)

    oom = culprit.event.get("oom") or scheduler_oom(record, job_log)
    full = culprit.event.get("full") or []
    if oom and (culprit.code in _KILLED or "killed by signal: Killed" in culprit.tail):
        limit = (record.get("resources") or {}).get("memory_bytes")
        why = f"exceeding resources.memory={describe_size(limit)}" if limit else "want of memory"
        kind, cause, message = "oom", "host_oom", f"{who} was killed for {why}{when}"
        advice.append(f"Evidence: {oom}.")
    elif "/dev/shm" in full and (cause == "disk_full" or culprit.code == -signal.SIGBUS):
        cause, last_words = "shm_full", matching("insufficient shared memory", set())
    elif cause == "disk_full" or (set(full) - {"/dev/shm"} and kind != "signal"):
        cause, last_words = "disk_full", matching("No space left on device", set())
        advice += [f"There was no room left in {' or '.join(full)}."] * bool(full)
    elif culprit.code in _KILLED:
        advice.append("Who sent the signal is not known. Nothing shows that memory was the reason.")
    elif kind == "exit" and culprit.code and not culprit.lines:
        cause = "unknown"
        advice.append("It printed nothing, so the cause is not known.")
    advice += [signature.advice for signature in dict.fromkeys(last_words + earlier) if signature.advice]
    found = of_rank(kind, culprit.rank, steps, message, cause=cause, exit_code=culprit.code, evidence=culprit.lines)
    found |= {"advice": advice, "echoes": [e.rank.label for e in exits if e.echo and e is not culprit]}
    return found | (_sample(culprit.rank, found) if last_attempt else {})


def scheduler_oom(record: Record, job_log: str) -> str | None:
    said = (record.get("job") or {}).get("state") == "OUT_OF_MEMORY" or any(
        s.cause == "host_oom" for s in matching(job_log, set())
    )
    return "the scheduler reports a kill for memory" if said else None


def _sample(rank: RankFiles, found: Failure) -> Failure:
    """Our inference keeps a note of the samples that it is working on."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        note = json.loads((rank.outputs / f"position-rank{rank.rank}.json").read_bytes())
        positions = [int(position) for position in note["positions"]]
        if positions[1:]:
            words = f"one of samples {positions[0]} to {positions[-1]}; a resume takes these one at a time"
        else:
            words = f"sample {positions[0]}" + (f" ({note['name']})" if note.get("name") else "")
        return {"message": f"{found['message']}\nIt was working on {words}", "samples": positions}
    return {}
