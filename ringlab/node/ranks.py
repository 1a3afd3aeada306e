"""Starts one role's ranks on this node, forked or spawned, learns how they end, and stops them."""

from __future__ import annotations

import contextlib
import json
import selectors
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import processes
from .environment import rank_variables, role_variables, with_hook
from .folder import NodeFolder
from .journal import Journal, append_line
from .network import bind_free_port
from .spec import NodeSpec, RoleSpec

RANK_TERM_SECONDS = 3.0
CHILD_TERM_SECONDS = 2.0

Wait = Callable[[Callable[[], bool], float], None]  # Keeps the caller's loop going until a condition or a time limit.


class Ranks:
    def __init__(
        self,
        spec: NodeSpec,
        role: RoleSpec,
        folder: NodeFolder,
        selector: selectors.BaseSelector,
        journal: Journal,
    ) -> None:
        self.role = role
        self.warm = False  # Whether start() would start them at once.
        self.running: dict[int, int] = {}  # Ranks by pid.
        self.exit_codes: dict[int, int] = {}  # By rank, in the order that they ended.
        self.stopping = False
        self._spec, self._folder, self._selector, self._journal = spec, folder, selector, journal
        self._files = folder.archive / role.subfolder
        self._variables = role_variables(spec, role, folder)
        self._children: list[subprocess.Popen[bytes]] = []  # Kept, or `subprocess` would reap them itself.
        self._channel: socket.socket | None = None
        self._incoming = b""
        self._forking = False
        for name in ("outputs", "checkpoints", "steps"):
            (self._files / name).mkdir(parents=True, exist_ok=True)
        self._port_holder = bind_free_port("") if role.group_rank == 0 else None
        self.ports = {role.name: self._port_holder.getsockname()[1]} if self._port_holder else {}
        journal.record("launching", role=role.name)
        if role.launcher == "fork":
            self._start_server()
        else:
            self._settle_on("spawn", role.launcher_reason)

    def _settle_on(self, launcher: str, reason: str | None) -> None:
        self.warm, self._forking = True, launcher == "fork"
        self._journal.record("launcher", role=self.role.name, launcher=launcher, reason=reason)

    def _log(self, rank: int) -> Path:
        return self._files / f"rank{rank}.log"

    def _run(self, variables: dict[str, str], **streams: Any) -> int:
        process = subprocess.Popen(
            self.role.argv,
            cwd=self._folder.code,
            env=variables,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=processes.bind_to_parent,
            **streams,
        )
        self._children.append(process)
        return process.pid

    def _start_server(self) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs:
            variables = {**self._variables, "RINGLAB_FORK_SERVER": str(theirs.fileno())}
            self._run(with_hook(variables, self._folder), pass_fds=[theirs.fileno()])
        self._tell_server({"preload": self.role.preload, "search_folder": self.role.search_folder})
        self._selector.register(self._channel, selectors.EVENT_READ, self._hear_server)

    def _tell_server(self, message: object) -> None:
        assert self._channel
        with contextlib.suppress(ConnectionError):  # Its death shows on reading.
            self._channel.sendall(json.dumps(message).encode() + b"\n")

    def _hear_server(self) -> None:
        assert self._channel
        data = b""
        with contextlib.suppress(ConnectionError):
            data = self._channel.recv(1 << 16)
        *lines, self._incoming = (self._incoming + data).split(b"\n")
        for message in map(json.loads, lines):
            if message["kind"] == "warm":
                self._settle_on("spawn" if message["doubt"] else "fork", message["doubt"])
            elif message["kind"] == "started":
                self._started(message["rank"], message["pid"])
            else:
                self.exited(message["pid"], message["code"])
        if not data:
            self._selector.unregister(self._channel)
            self._channel.close()
            self._channel = None
            if not self.warm and not self.stopping:
                self._settle_on("spawn", "the fork server died while importing torch")

    @property
    def lost(self) -> str | None:
        """Say why ranks that are still to start, or to report, never will."""
        return "its fork server died" if self._forking and not self._channel and not self.finished else None

    @property
    def groups(self) -> list[int]:
        return [child.pid for child in self._children]

    @property
    def finished(self) -> bool:
        return len(self.exit_codes) == self.role.nproc

    def start(self, port: int) -> None:
        if self._port_holder:
            self._port_holder.close()
        own = {r: rank_variables(self._spec, self.role, self._folder, r, port) for r in self.role.ranks}
        if self._forking:
            if self._channel:
                self._tell_server([{"rank": r, "log": str(self._log(r)), "env": own[r]} for r in own])
            return
        for rank, extra in own.items():
            variables = {**self._variables, **extra}
            hooked = with_hook(variables, self._folder) if self._spec.probe else variables
            try:
                with self._log(rank).open("ab") as log:
                    self._started(rank, self._run(hooked, stdout=log, stderr=log))
            except OSError as error:
                append_line(self._log(rank), f"cannot start {self.role.argv[0]!r}: {error.strerror}")
                self._record_exit(rank, 127)

    def _started(self, rank: int, pid: int) -> None:
        self.running[pid] = rank
        self._journal.record("rank_started", role=self.role.name, rank=rank, pid=pid)

    def exited(self, pid: int, code: int) -> None:
        if pid in self.running:
            self._record_exit(self.running.pop(pid), code)

    def _record_exit(self, rank: int, code: int) -> None:
        self.exit_codes[rank] = code
        self._journal.record("rank_exited", role=self.role.name, rank=rank, code=code, stopped=self.stopping)


def progress(files: Path) -> int:
    """Return a number that changes with every step of a role or, for a job without steps, with any output."""
    for paths in (files.glob("steps/*.csv"), files.glob("rank*.log")):
        if size := sum(path.stat().st_size for path in paths):
            return size
    return 0


def stop_ranks(roles: list[Ranks], descendants: Callable[[], set[int]], wait: Wait) -> None:
    def running() -> set[int]:
        return {pid for ranks in roles for pid in ranks.running}

    for ranks in roles:
        ranks.stopping = True
    # Ranks first: one that saves its work on TERM may still need its data loader's workers.
    told: set[int] = set()
    for find, seconds in ((running, RANK_TERM_SECONDS), (descendants, CHILD_TERM_SECONDS)):
        pids = find()
        processes.send_signal(pids - told, signal.SIGTERM)
        processes.send_signal(pids, signal.SIGCONT)
        told |= pids
        wait(lambda find=find: not find(), seconds)  # type: ignore[misc]
    processes.send_signal(running(), signal.SIGKILL)
    wait(lambda: not running(), 0.5)
    # Without a subreaper (macOS), a rank's process group is the only trace of its orphans.
    if sys.platform != "linux":
        processes.send_signal([-pid for ranks in roles for pid in ranks.groups], signal.SIGKILL)
