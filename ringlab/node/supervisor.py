"""The supervisor: owns a node for one run, and undoes all that it did whatever happens to the controller."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import selectors
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from . import cap, claims, processes
from .contained import ContainedRanks, stop_containers
from .errors import NodeError
from .folder import NodeFolder
from .journal import Journal
from .link import Follower, Leader
from .network import LOOPBACK
from .ranks import Ranks, progress, stop_ranks
from .spec import Ending, NodeSpec, spec_from_data
from .telemetry import NIC_SECONDS, Telemetry

# The rank at fault often closes its sockets first and exits last, so it gets a moment to say what it died of.
_LAST_WORDS_SECONDS = 1.5
_FAREWELL_SECONDS = 5.0


class Supervisor:
    """Has one thread, so that it can fork safely and be the only one to reap its children."""

    def __init__(self, folder: NodeFolder, spec: NodeSpec, journal: Journal) -> None:
        self._folder, self._spec, self._journal = folder, spec, journal
        self._selector = selectors.DefaultSelector()
        self._link = (Follower if spec.index else Leader)(spec, self._selector)
        self._roles: list[Ranks | ContainedRanks] = []
        self._telemetry: Telemetry | None = None
        self._signal: int | None = None
        self._started_at = self._progress_at = time.monotonic()

    def run(self) -> Ending:
        self._catch_signals()
        # Undone in reverse: ranks, telemetry, cap, claim.
        with contextlib.ExitStack() as undo:
            try:
                self._set_up(undo)
                self._run_ranks()
            except NodeError as error:
                self._abort("setup", str(error))
            except Exception as error:
                traceback.print_exc()
                self._abort("node_lost", f"its supervisor failed with {error!r}")
            ended_at = time.monotonic()
        self._wait(lambda: self._link.all_told, ended_at + _FAREWELL_SECONDS - time.monotonic())
        assert self._link.ending
        return self._link.ending

    def _set_up(self, undo: contextlib.ExitStack) -> None:
        spec = self._spec
        if spec.interface != LOOPBACK:
            undo.enter_context(claims.claim(spec.interface, spec.run_id, capped=spec.rate_bps is not None))
        if spec.rate_bps:
            undo.enter_context(cap.capped(spec.interface, spec.rate_bps, self._journal))
        telemetry = Telemetry(self._folder.archive / "telemetry", spec.interface, spec.gpu_uuids, self._journal)
        self._telemetry = undo.enter_context(telemetry)
        undo.callback(self._kill_descendants)
        undo.callback(self._stop_ranks)
        for role in spec.roles:
            self._roles.append(
                (ContainedRanks if spec.container else Ranks)(spec, role, self._folder, self._selector, self._journal)
            )

    def _run_ranks(self) -> None:
        if self._wait_or_end(lambda: all(ranks.warm for ranks in self._roles)):
            self._link.ready({role: port for ranks in self._roles for role, port in ranks.ports.items()})
        if self._wait_or_end(lambda: self._link.ports is not None):
            assert self._link.ports is not None
            for ranks in self._roles:
                ranks.start(self._link.ports[ranks.role.name])
        if self._wait_or_end(lambda: all(ranks.finished for ranks in self._roles)):
            self._link.done()
        self._wait_or_end(lambda: False)

    def _catch_signals(self) -> None:
        processes.wake_on_signals(self._selector)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, lambda received, _: setattr(self, "_signal", received))

    def _abort(self, cause: str, message: str = "", role: str | None = None, rank: int | None = None) -> None:
        self._link.abort(Ending(cause, self._spec.index, role, rank, message))

    def _wait_or_end(self, condition: Callable[[], bool]) -> bool:
        """Wait for the condition, and return whether the run is still going."""

        def met() -> bool:
            self._look_for_trouble()
            return self._link.ending is not None or condition()

        self._wait(met, float("inf"))
        return self._link.ending is None

    def _wait(self, condition: Callable[[], bool], limit_seconds: float) -> None:
        """Keep sampling, reaping and talking until the condition holds or the time is up."""
        deadline = time.monotonic() + limit_seconds
        while not condition() and time.monotonic() < deadline:
            pause_seconds = self._telemetry.sample() if self._telemetry else NIC_SECONDS
            for key, _ in self._selector.select(pause_seconds):
                key.data()
            for pid, code in processes.reap():
                for ranks in self._roles:
                    ranks.exited(pid, code)
            self._link.tick()

    def _look_for_trouble(self) -> None:
        now, limit = time.monotonic(), self._spec.timeout_seconds
        if self._folder.cancel.exists():
            self._abort("cancel")
        if self._signal:
            self._abort("node_lost", f"its supervisor was sent {signal.Signals(self._signal).name}")
        if limit and now - self._started_at > limit:
            self._abort("timeout", f"it ran past timeout={limit:g}s")
        for ranks in self._roles:
            for rank, code in ranks.exit_codes.items():
                if code:
                    self._abort("rank", role=ranks.role.name, rank=rank)
            if ranks.lost:
                self._abort("node_lost", ranks.lost)
        if self._spec.hang_timeout_seconds and now - self._progress_at > 0.5:
            self._progress_at = now
            self._link.progress(sum(progress(self._folder.archive / role.subfolder) for role in self._spec.roles))

    def _descendants(self) -> set[int]:
        return processes.descendants() - (self._telemetry.pids if self._telemetry else set())

    def _stop_ranks(self) -> None:
        if self._link.ending and self._link.ending.cause == "rank":
            self._wait(lambda: not any(ranks.running for ranks in self._roles), _LAST_WORDS_SECONDS)
        stop_containers([ranks for ranks in self._roles if isinstance(ranks, ContainedRanks)], self._wait)
        stop_ranks([ranks for ranks in self._roles if isinstance(ranks, Ranks)], self._descendants, self._wait)

    def _kill_descendants(self) -> None:
        if survivors := processes.kill_all(self._descendants):
            self._journal.record("warning", message=f"processes {sorted(survivors)} survived SIGKILL")
        list(processes.reap())
        self._telemetry = None


def main() -> None:
    folder = NodeFolder(Path(sys.argv[1]))
    spec = spec_from_data(json.loads(folder.spec.read_text()))
    journal = Journal(folder.archive / "events.jsonl", spec.origin_seconds)
    journal.record("started", pid=os.getpid(), unix_seconds=time.time())
    processes.adopt_orphans()
    try:
        ending = Supervisor(folder, spec, journal).run()
    except NodeError as error:
        ending = Ending("setup", spec.index, message=str(error))
    journal.record("ended", **dataclasses.asdict(ending))


if __name__ == "__main__":
    main()
