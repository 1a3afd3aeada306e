"""The supervisor: owns a node for a run, or for a sweep's runs in turn, whatever happens to the controller."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import sys
import time
from pathlib import Path
from typing import NoReturn

from . import processes
from .attempt import Attempt
from .errors import NodeError
from .folder import BALLAST_BYTES, NodeFolder, is_held
from .journal import Journal
from .loop import Loop
from .reservation import Reservation
from .servers import Servers
from .spec import Ending, NodeSpec, read_spec

PROCESS_NAME = "ringlab-node"  # On local nodes, its command line is the hub's.

_RETRIED = ("rank", "hang", "node_lost")
_IDLE_POLL_SECONDS = 0.02


def supervise(folder: NodeFolder, spec: NodeSpec, loop: Loop, servers: Servers) -> Ending:
    """Make attempts at a run until one ends it. The reservation and `timeout` span them all."""
    journal = Journal(folder.archive / "events.jsonl", spec.origin_seconds)
    began_at = None
    with contextlib.ExitStack() as kept:
        reservation = None if spec.job else kept.enter_context(Reservation(spec))
        while True:
            journal.common = {"attempt": spec.attempt}
            journal.record("started", pid=os.getpid(), unix_seconds=time.time(), mark=processes.owner_mark(os.getpid()))
            with contextlib.suppress(OSError):
                folder.ballast.write_bytes(os.urandom(BALLAST_BYTES))
            try:
                attempt = Attempt(spec, folder, loop, servers, journal)
            except NodeError as error:
                ending, again = Ending("setup", spec.index, message=str(error)), False
            else:
                attempt.began_at = began_at
                ending = attempt.run(None if began_at else reservation)
                spec, began_at = attempt.spec, attempt.began_at
                again = ending.cause in _RETRIED and spec.attempt <= spec.retries and attempt.all_joined
            folder.ballast.unlink(missing_ok=True)
            if spec.job and loop.stop_signal and ending.cause in _RETRIED:
                ending = Ending("stopped")  # The scheduler's signal may reach a rank before it reaches us.
            again = again and not loop.stop_signal
            journal.record("retrying" if again else "ended", **dataclasses.asdict(ending))
            if ending.cause == "lifetime":
                os.sync()
            if not again:
                return ending
            spec = dataclasses.replace(spec, attempt=spec.attempt + 1)


def print_to_log(folder: NodeFolder) -> None:
    with (folder.archive / "supervisor.log").open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


def _await_next_run(folder: NodeFolder, loop: Loop) -> bool:
    """The agent removes the marker once it has put another spec in place."""
    with contextlib.suppress(OSError):
        folder.idle.touch()
        loop.wait(
            lambda: not (folder.idle.exists() and is_held(folder.keeper)) or bool(loop.stop_signal),
            pause_seconds=_IDLE_POLL_SECONDS,
        )
        if not folder.idle.exists() and folder.spec.exists():
            print_to_log(folder)
            return True
    return False


def serve(folder: NodeFolder) -> NoReturn:
    processes.take_name(PROCESS_NAME)
    loop = Loop()
    with contextlib.closing(Servers(loop)) as servers:
        while True:
            spec = read_spec(folder.spec)
            ending = supervise(folder, spec, loop, servers)
            if not (spec.lingers and ending.cause == "finished" and _await_next_run(folder, loop)):
                break
    processes.kill_all(processes.descendants)
    loop.reap()
    # Both go once its last run has been collected. The first alone may have been deleted by a script.
    if not folder.archive.exists() and not folder.spec.exists():
        shutil.rmtree(folder.root, ignore_errors=True)
    os._exit(0)  # The controller waits for this, and there is nothing to flush.


if __name__ == "__main__":
    serve(NodeFolder(Path(sys.argv[1])))
