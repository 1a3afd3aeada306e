"""Follows a run to its end and completes its archive. Any process can, from the run's folder alone."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from ringlab.analysis.summary import summarise
from ringlab.analysis.tracing import build_trace
from ringlab.archive.folder import Record, RunFolder, write_atomically
from ringlab.archive.reading import first_event, node_events
from ringlab.archive.record import ENDED, is_complete
from ringlab.clusters.agent import Gone, Unreachable
from ringlab.clusters.cluster import Nodes, in_parallel
from ringlab.control.collect import collect_node
from ringlab.control.mirror import NodeMirror
from ringlab.control.whereabouts import load_whereabouts
from ringlab.errors import RinglabError
from ringlab.node.journal import Journal, monotonic_seconds
from ringlab.traces.format import FILE_NAME as TRACE_FILE
from ringlab.traces.format import trace_text

_TICK_SECONDS = 0.05
# Once one node has ended the others do too, so one that we cannot reach is not worth a longer wait.
_STRAGGLER_SECONDS = 10.0
_COLLECT_ATTEMPTS = 3


@dataclass(frozen=True)
class Observer:
    tick: Callable[[], None]  # Called many times a second, to show what has arrived in the folder.
    say: Callable[[str], None]


def watch(run: RunFolder, observer: Observer) -> Record:
    """Follow the run ourselves, or wait for the process that does."""
    while not is_complete(record := run.read()):
        with run.try_lock() as held:
            if held and not is_complete(run.read()):
                with load_whereabouts(run).connect() as nodes:
                    return follow_locked(run, nodes, observer)
        observer.tick()
        time.sleep(_TICK_SECONDS * 2)
    return record


def follow_locked(run: RunFolder, nodes: Nodes, observer: Observer) -> Record:
    record = run.read()
    mirrors, stop = _mirrors(run, record, nodes), threading.Event()
    threads = [threading.Thread(target=mirror.follow, args=(stop,), daemon=True) for mirror in mirrors]
    for thread in threads:
        thread.start()
    troubled: set[int] = set()
    cancelling = False
    try:
        while not _over(mirrors):
            observer.tick()
            if not cancelling and (cancelling := run.cancel_request.exists()):
                observer.say("Stopping the ranks, then collecting their files.")
            for index, mirror in enumerate(mirrors):
                name, trouble = f"node {index} ({record['hosts'][index]})", mirror.trouble
                if bool(trouble) != (index in troubled):
                    troubled ^= {index}
                    lost = f"Lost touch with {name}: {trouble}. The run goes on; trying again."
                    observer.say(lost if trouble else f"Back in touch with {name}.")
            time.sleep(_TICK_SECONDS)
    finally:
        stop.set()
    return _finish(run, record, nodes, mirrors, observer.say)


def await_start(run: RunFolder, nodes: Nodes) -> Record | None:
    """Wait until every node has its cap in place. Return None if one has ended instead, or we are to cancel."""
    record = run.read()
    mirrors = _mirrors(run, record, nodes)

    def started(index: int) -> bool:
        while not (mirrors[index].ended_at or mirrors[index].trouble):
            time.sleep(_TICK_SECONDS)
            mirrors[index].poll(once=True)
            if first_event(node_events(run, index), "launching"):
                return True
        return not mirrors[index].ended_at

    if not all(in_parallel(started, range(len(mirrors)))[0].values()) or run.cancel_request.exists():
        return None
    record = summarise(run, record, ended=False)
    run.write(record)
    return record


def refresh(run: RunFolder, say: Callable[[str], None]) -> Record:
    """Ask the nodes once, and collect the run if it has ended."""
    if is_complete(record := run.read()):
        return record
    with run.try_lock() as held:
        if is_complete(record := run.read()):
            return record
        if held:
            with load_whereabouts(run).connect() as nodes:
                mirrors = _mirrors(run, record, nodes)
                in_parallel(lambda index: mirrors[index].poll(once=True), range(len(mirrors)))
                if all(mirror.ended_at for mirror in mirrors):
                    return _finish(run, record, nodes, mirrors, say)
            for index, mirror in enumerate(mirrors):
                if mirror.trouble:
                    say(f"Cannot reach node {index} ({record['hosts'][index]}): {mirror.trouble}.")
    return record if record["status"] in ENDED else summarise(run, record, ended=False)


def cancel(run: RunFolder) -> None:
    """Leave the request for whoever follows the run, and tell the nodes too, in case that process is asleep."""
    run.cancel_request.touch()
    where = load_whereabouts(run)
    with where.connect() as nodes:
        told, errors = in_parallel(lambda i: nodes[i].call("cancel", path=where.paths[i]), range(len(where.paths)))
    if not told and not all(isinstance(error, Gone) for error in errors.values()):
        raise RinglabError(
            f"cannot reach any node to cancel {run.id}: {errors[0]}\n"
            "The request is kept, and `orchestrate attach` will pass it on."
        )


def _mirrors(run: RunFolder, record: Record, nodes: Nodes) -> list[NodeMirror]:
    rate_bps = record["bandwidth"]["requested_bps"]
    return [NodeMirror(run, nodes, i, path, rate_bps) for i, path in enumerate(load_whereabouts(run).paths)]


def _over(mirrors: list[NodeMirror]) -> bool:
    ends = [mirror.ended_at for mirror in mirrors if mirror.ended_at]
    if len(ends) == len(mirrors):
        return True
    only_unreachable_left = all(mirror.ended_at or mirror.trouble for mirror in mirrors)
    return bool(ends) and only_unreachable_left and time.monotonic() - max(ends) > _STRAGGLER_SECONDS


def _finish(
    run: RunFolder, record: Record, nodes: Nodes, mirrors: list[NodeMirror], say: Callable[[str], None]
) -> Record:
    paths = load_whereabouts(run).paths

    journal = Journal(run.events, monotonic_seconds())

    def collect(index: int) -> list[str]:
        if reason := mirrors[index].gone:
            journal.record("node_gone", time_seconds=None, node=index, message=reason)
            return [] if run.checksums(index).exists() else [f"only what had been copied live remains: {reason}"]
        if not mirrors[index].ended_at:
            raise Unreachable(str(mirrors[index].trouble))
        for _ in range(_COLLECT_ATTEMPTS - 1):
            with contextlib.suppress(Unreachable):
                return collect_node(run, nodes, index, paths[index])
        return collect_node(run, nodes, index, paths[index])

    repairs, errors = in_parallel(collect, record["uncollected"] or range(len(paths)))
    for index, error in errors.items():
        say(f"Cannot collect node {index} ({record['hosts'][index]}): {error}")
    notes = [f"On node {index}, {repair}." for index, done in repairs.items() for repair in done]
    if run.cancel_request.exists():
        journal.record("cancel_requested", time_seconds=None)
    record = {**record, "uncollected": list(errors), "notes": [*record["notes"], *notes]}
    record = summarise(run, record, ended=True)
    if trace := build_trace(run, record):
        write_atomically(run.path / TRACE_FILE, trace_text(trace))
    run.write(record)
    if not errors:
        run.cancel_request.unlink(missing_ok=True)
        (run.path / ".lock").unlink(missing_ok=True)
    return record
