"""Follows a run to its end and completes its archive. Any process can, from the run's folder alone."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from ringlab.analysis.summary import placed_hardware, summarise
from ringlab.analysis.tracing import build_trace
from ringlab.archive.folder import Record, RunFolder, write_atomically
from ringlab.archive.reading import node_events, read_config
from ringlab.archive.record import ENDED, is_complete
from ringlab.archive.rehearsals import remember
from ringlab.clusters.agent import Gone, Unreachable
from ringlab.clusters.cluster import Nodes, in_parallel
from ringlab.control.collect import collect_node, drop_spares, is_wiped
from ringlab.control.ec2_nodes import nodes_awake, untag_nodes
from ringlab.control.live_copy import LiveCopy
from ringlab.control.mirror import Mirror, News, NodeMirror
from ringlab.control.session import Session
from ringlab.control.shipping import edited_since
from ringlab.control.tidings import Tidings
from ringlab.control.whereabouts import load_whereabouts
from ringlab.errors import RinglabError
from ringlab.node.journal import Journal, monotonic_seconds
from ringlab.traces.format import FILE_NAME as TRACE_FILE
from ringlab.traces.format import trace_text

_TICK_SECONDS = 0.05
_IDLE_TICK_SECONDS = 0.5
# Once one node has ended the others do too, so one that we cannot reach is not worth a longer wait.
_STRAGGLER_SECONDS = 10.0
_COLLECT_ATTEMPTS = 3


@dataclass(frozen=True)
class Observer:
    tick: Callable[[], None]  # Called many times a second, to show what has arrived in the folder.
    say: Callable[[str], None]


def watch(run: RunFolder, observer: Observer, session: Session | None = None) -> Record:
    """Follow the run ourselves, or wait for the process that does."""
    while not is_complete(record := run.read()):
        with run.try_lock() as held:
            if held and not is_complete(run.read()):
                with contextlib.nullcontext(session) if session else Session() as own:
                    return follow_locked(run, own.connect(load_whereabouts(run).cluster), observer)
        observer.tick()
        time.sleep(_TICK_SECONDS * 2)
    return record


def follow_locked(run: RunFolder, nodes: Nodes, observer: Observer) -> Record:
    with nodes_awake(run, observer.say):
        return _follow(run, nodes, observer)


def _follow(run: RunFolder, nodes: Nodes, observer: Observer) -> Record:
    news, stop, tidings = News(), threading.Event(), Tidings(run, observer.say)
    mirrors = _mirrors(run, nodes, news)
    for mirror in dict.fromkeys(mirrors):
        threading.Thread(target=mirror.follow, args=(stop,), daemon=True).start()
    cancelling = False
    live_copy = LiveCopy(run, nodes, load_whereabouts(run).paths, mirrors, observer.say)
    if not nodes.cluster.one_machine:  # A local node's files are on this machine already.
        live_copy.start()
    try:
        while not _over(mirrors):
            observer.tick()
            if not cancelling and (cancelling := run.cancel_request.exists()):
                observer.say("Stopping the ranks, then collecting their files.")
                for agent in nodes.connected.values():
                    agent.nudge()
            tidings.tell_troubles(mirrors)
            with contextlib.suppress(queue.Empty):
                tidings.hear(news.get(timeout=_IDLE_TICK_SECONDS))
            tidings.drain(news)
    finally:
        stop.set()
        live_copy.stop()
    tidings.tell_troubles(mirrors)
    tidings.drain(news)
    return _finish(run, nodes, mirrors, observer.say)


def await_start(run: RunFolder, nodes: Nodes, say: Callable[[str], None]) -> Record | None:
    """Wait until every node has its cap in place, or the run is in a queue. Return None if it has ended instead."""
    news, tidings = News(), Tidings(run, say)
    mirrors = list(dict.fromkeys(_mirrors(run, nodes, news)))
    queued = threading.Event()

    def started(index: int) -> bool:
        while not (mirrors[index].ended_at or mirrors[index].trouble or queued.is_set()):
            time.sleep(_TICK_SECONDS)
            mirrors[index].poll(once=True)
            names = {event["event"] for event in node_events(run, index)}
            if nodes.cluster.one_door or "waiting" in names:
                queued.set()
            if "launching" in names:
                return True
        return not mirrors[index].ended_at

    going = all(in_parallel(started, range(len(mirrors)))[0].values())
    tidings.drain(news)
    if not going or run.cancel_request.exists():
        return None
    record = summarise(run, run.read(), ended=False)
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
            news, tidings = News(), Tidings(run, lambda _: None)
            with load_whereabouts(run).connect() as nodes:
                mirrors = _mirrors(run, nodes, news)
                distinct = list(dict.fromkeys(mirrors))
                in_parallel(lambda index: distinct[index].poll(once=True), range(len(distinct)))
                tidings.drain(news)
                if all(mirror.ended_at for mirror in mirrors):
                    return _finish(run, nodes, mirrors, say)
            for index, mirror in enumerate(distinct):
                if mirror.trouble:
                    say(f"Cannot reach {tidings.name(index)}: {mirror.trouble}.")
            record = run.read()
    return record if record["status"] in ENDED else summarise(run, record, ended=False)


def cancel(run: RunFolder) -> None:
    """Leave the request for whoever follows the run, and tell the nodes too, in case that process is asleep."""
    run.cancel_request.touch()
    where = load_whereabouts(run)
    with where.connect() as nodes:
        told, errors = in_parallel(lambda i: nodes[i].call("cancel", path=where.paths[i]), range(len(where.paths)))
        if told and where.job:
            from ringlab.control.job_mirror import cancel_if_queued

            with contextlib.suppress(Unreachable):  # Whoever follows the run tries again.
                cancel_if_queued(nodes, where.job)
    if not told and not all(isinstance(error, Gone) for error in errors.values()):
        raise RinglabError(
            f"cannot reach any node to cancel {run.id}: {errors[0]}\n"
            "The request is kept, and `orchestrate attach` will pass it on."
        )


def _mirrors(run: RunFolder, nodes: Nodes, news: News) -> list[Mirror]:
    """Return the mirror of each node. A job's nodes all have the same."""
    where, rate_bps = load_whereabouts(run), run.read()["bandwidth"]["requested_bps"]
    if where.cluster.scheduled:
        from ringlab.control.job_mirror import JobMirror

        return [JobMirror(run, nodes, news, where)] * len(where.paths)
    return [NodeMirror(run, nodes, news, index, where.paths, rate_bps) for index in range(len(where.paths))]


def _over(mirrors: list[Mirror]) -> bool:
    ends = [mirror.ended_at for mirror in mirrors if mirror.ended_at]
    if len(ends) == len(mirrors):
        return True
    only_unreachable_left = all(mirror.ended_at or mirror.trouble for mirror in mirrors)
    return bool(ends) and only_unreachable_left and time.monotonic() - max(ends) > _STRAGGLER_SECONDS


def _finish(run: RunFolder, nodes: Nodes, mirrors: list[Mirror], say: Callable[[str], None]) -> Record:
    record, paths = run.read(), load_whereabouts(run).paths
    journal = Journal(run.events, monotonic_seconds())
    lost = [index for index, mirror in enumerate(mirrors) if mirror.gone or not mirror.ended_at]
    if not nodes.cluster.one_door:
        lost += [index for index, path in enumerate(paths) if index not in lost and is_wiped(run, nodes, index, path)]

    def collect(index: int) -> list[str]:
        if reason := mirrors[index].gone:
            journal.record("node_gone", time_seconds=None, node=index, message=reason)
            return [] if run.checksums(index).exists() else [f"only what had been copied live remains: {reason}"]
        if not mirrors[index].ended_at:
            raise Unreachable(str(mirrors[index].trouble))
        for _ in range(_COLLECT_ATTEMPTS - 1):
            with contextlib.suppress(Unreachable):
                return collect_node(run, nodes, index, paths[index], lost)
        return collect_node(run, nodes, index, paths[index], lost)

    repairs, errors = in_parallel(collect, record["uncollected"] or range(len(paths)))
    for index, error in errors.items():
        say(f"Cannot collect node {index} ({record['hosts'][index]}): {error}")
    if not errors:
        drop_spares(run, len(paths))
    notes = [f"On node {index}, {repair}." for index, done in repairs.items() for repair in done]
    if read_config(run).get("code", {}).get("in_place") and (edited := edited_since(run)):
        notes.append(f"It ran in place, and these have CHANGED since they were archived: {', '.join(edited[:10])}.")
    if run.cancel_request.exists():
        journal.record("cancel_requested", time_seconds=None)
    record = {**record, "uncollected": list(errors), "notes": [*record["notes"], *notes]}
    if record.get("job"):
        run.write_json("hardware.json", placed_hardware(run))
    record = summarise(run, record, ended=True)
    if (record.get("rehearsal") or {}).get("step_seconds"):
        remember(run.path.parent, record)
    if trace := build_trace(run, record):
        write_atomically(run.path / TRACE_FILE, trace_text(trace))
    run.write(record)
    if not errors:
        untag_nodes(run, say)
        run.cancel_request.unlink(missing_ok=True)
        (run.path / ".lock").unlink(missing_ok=True)
    return record
