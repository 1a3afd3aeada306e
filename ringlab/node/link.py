"""The supervisors' link: one TCP connection from each node to node 0, on which they start and stop together.

A message is a line of JSON. Followers send hello, ready, beat, done and abort; the leader sends go, beat and
end. None is a command, and a connection counts for nothing until its hello proves the run's secret.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hmac
import json
import selectors
import socket
import time
from collections.abc import Callable
from typing import Any

from .errors import NodeError
from .spec import Ending, NodeSpec

_BEAT_SECONDS = 1.0
_HELLO_SECONDS = 10.0
_MAX_LINE_BYTES = 1 << 16


def _proof(spec: NodeSpec, node: int) -> str:
    return hmac.new(spec.link_secret.encode(), f"node {node}".encode(), "sha256").hexdigest()


class _Connection:
    """Sends and receives messages without ever blocking."""

    def __init__(
        self,
        handle: socket.socket,
        selector: selectors.BaseSelector,
        on_message: Callable[[_Connection, dict[str, Any]], None],
    ) -> None:
        self.node: int | None = None
        self.heard_at = time.monotonic()
        self.open = True
        self._handle, self._selector, self._on_message = handle, selector, on_message
        self._incoming = self._outgoing = b""
        handle.setblocking(False)
        handle.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        selector.register(handle, selectors.EVENT_READ, self._receive)

    def send(self, kind: str, **fields: object) -> None:
        self._outgoing += json.dumps({"kind": kind, **fields}).encode() + b"\n"
        self.flush()

    def flush(self) -> None:
        # A broken connection shows on reading, after whatever the peer sent last.
        with contextlib.suppress(OSError):
            if self._outgoing:
                self._outgoing = self._outgoing[self._handle.send(self._outgoing) :]

    def _receive(self) -> None:
        try:
            data = self._handle.recv(_MAX_LINE_BYTES)
            *lines, self._incoming = (self._incoming + data).split(b"\n")
            for line in lines:
                if self.open:
                    self._on_message(self, json.loads(line))
                    self.heard_at = time.monotonic()
        except BlockingIOError:
            return
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            data = b""
        if not data or len(self._incoming) > _MAX_LINE_BYTES:
            self.close()

    def close(self) -> None:
        if self.open:
            self.open = False
            self._selector.unregister(self._handle)
            self._handle.close()


class Leader:
    """Node 0's end. The first ending that it hears of is the run's."""

    def __init__(self, spec: NodeSpec, selector: selectors.BaseSelector) -> None:
        self.ports: dict[str, int] | None = None  # Each role's rendezvous port, once every node is ready.
        self.ending: Ending | None = None
        self._spec, self._selector = spec, selector
        self._strangers: list[_Connection] = []
        self._peers: dict[int, _Connection] = {}
        self._ready: dict[int, dict[str, int]] = {}
        self._done: set[int] = set()
        self._progress: dict[int, int] = {}
        self._progress_at: float | None = None
        self._opened_at = self._beat_at = time.monotonic()
        try:
            self._listener = socket.create_server((spec.link_address, spec.link_port), backlog=socket.SOMAXCONN)
        except OSError as error:
            raise NodeError(f"cannot listen on {spec.link_address}:{spec.link_port}: {error}") from error
        self._listener.setblocking(False)
        selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            self._strangers.append(_Connection(self._listener.accept()[0], self._selector, self._on_message))

    def _on_message(self, peer: _Connection, message: dict[str, Any]) -> None:
        if peer.node is None:
            node = message["node"]
            if node in self._peers or not hmac.compare_digest(message["proof"], _proof(self._spec, node)):
                raise ValueError("not a node of this run")
            peer.node, self._peers[node] = node, peer
            if self.ending:
                peer.send("end", ending=dataclasses.asdict(self.ending))
        elif message["kind"] == "ready":
            self.ready(message["ports"], peer.node)
        elif message["kind"] == "beat":
            self.progress(message["progress"], peer.node)
        elif message["kind"] == "done":
            self.done(peer.node)
        elif message["kind"] == "abort":
            self.abort(Ending(**message["ending"]))

    def _tell_all(self, kind: str, **fields: object) -> None:
        for peer in self._peers.values():
            peer.send(kind, **fields)

    def ready(self, ports: dict[str, int], node: int = 0) -> None:
        self._ready[node] = ports
        if len(self._ready) == self._spec.nodes and not self.ending:
            self.ports = {role: port for given in self._ready.values() for role, port in given.items()}
            self._tell_all("go", ports=self.ports)

    def progress(self, count: int, node: int = 0) -> None:
        if count != self._progress.get(node, 0):
            self._progress[node], self._progress_at = count, time.monotonic()

    def done(self, node: int = 0) -> None:
        self._done.add(node)
        if len(self._done) == self._spec.nodes:
            self.abort(Ending("finished"))

    def abort(self, ending: Ending) -> None:
        if not self.ending:
            self.ending = ending
            self._tell_all("end", ending=dataclasses.asdict(ending))

    def tick(self) -> None:
        now = time.monotonic()
        for stranger in self._strangers:
            if stranger.node is None and now - stranger.heard_at > _HELLO_SECONDS:
                stranger.close()
        self._strangers = [s for s in self._strangers if s.open and s.node is None]
        if now - self._beat_at >= _BEAT_SECONDS:
            self._beat_at = now
            self._tell_all("beat")
        for node in range(1, self._spec.nodes):
            if why := _why_lost(self._peers.get(node), self._opened_at, self._spec):
                self.abort(Ending("node_lost", node=node, message=why))
        self._check_progress(now)

    def _check_progress(self, now: float) -> None:
        hang_seconds, startup_seconds = self._spec.hang_timeout_seconds, self._spec.startup_timeout_seconds
        if self._progress_at is not None:
            if hang_seconds and now - self._progress_at > hang_seconds:
                self.abort(Ending("hang", message=f"no progress for hang_timeout={hang_seconds:g}s"))
        # Without hang_timeout, a job that has started may stay silent for as long as it likes.
        elif (hang_seconds or self.ports is None) and now - self._opened_at > startup_seconds:
            self.abort(Ending("hang", message=f"no progress within startup_timeout={startup_seconds:g}s"))

    @property
    def all_told(self) -> bool:
        """Whether every other node has heard the ending, which it shows by hanging up."""
        return len(self._peers) == self._spec.nodes - 1 and not any(p.open for p in self._peers.values())


class Follower:
    """Any other node's end. It keeps dialling until node 0 listens."""

    def __init__(self, spec: NodeSpec, selector: selectors.BaseSelector) -> None:
        self.ports: dict[str, int] | None = None
        self.ending: Ending | None = None
        self._spec, self._selector = spec, selector
        self._leader: _Connection | None = None
        self._dialling: socket.socket | None = None
        self._unsent: list[tuple[str, dict[str, object]]] = []
        self._progress = 0
        self._opened_at = self._beat_at = time.monotonic()
        self._send("hello", node=spec.index, proof=_proof(spec, spec.index))

    def _dial(self) -> None:
        self._dialling = socket.socket()
        self._dialling.setblocking(False)
        self._dialling.connect_ex((self._spec.link_address, self._spec.link_port))
        self._selector.register(self._dialling, selectors.EVENT_WRITE, self._dialled)

    def _dialled(self) -> None:
        handle, self._dialling = self._dialling, None
        assert handle is not None
        self._selector.unregister(handle)
        try:
            handle.getpeername()
        except OSError:
            handle.close()
            return
        self._leader = _Connection(handle, self._selector, self._on_message)
        for kind, fields in self._unsent:
            self._leader.send(kind, **fields)

    def _send(self, kind: str, **fields: object) -> None:
        if self._leader:
            self._leader.send(kind, **fields)
        else:
            self._unsent.append((kind, fields))

    def _on_message(self, leader: _Connection, message: dict[str, Any]) -> None:
        if message["kind"] == "go":
            self.ports = message["ports"]
        elif message["kind"] == "end":
            self.ending = Ending(**message["ending"])
            leader.close()

    def ready(self, ports: dict[str, int]) -> None:
        self._send("ready", ports=ports)

    def progress(self, count: int) -> None:
        self._progress = count

    def done(self) -> None:
        self._send("done")

    def abort(self, ending: Ending) -> None:
        if not self.ending:
            self.ending = ending
            self._send("abort", ending=dataclasses.asdict(ending))

    def tick(self) -> None:
        now = time.monotonic()
        if not self._leader and not self._dialling:
            self._dial()
        if self._leader and now - self._beat_at >= _BEAT_SECONDS:
            self._beat_at = now
            self._leader.send("beat", progress=self._progress)
        if why := _why_lost(self._leader, self._opened_at, self._spec):
            self.abort(Ending("node_lost", node=0, message=why))

    @property
    def all_told(self) -> bool:
        return self._leader is not None and not self._leader.open


def _why_lost(peer: _Connection | None, opened_at: float, spec: NodeSpec) -> str | None:
    if peer and not peer.open:
        return "its supervisor died"
    if time.monotonic() - (peer.heard_at if peer else opened_at) > spec.peer_timeout_seconds:
        what = "it was silent for" if peer else "its supervisor did not join within"
        return f"{what} peer_timeout={spec.peer_timeout_seconds:g}s"
    return None
