"""The supervisors' link: one TCP connection from each node to node 0, on which they start and stop together.

A message is a line of JSON. Followers send hello, offer, beat, changes, done and abort; the leader sends board, beat,
changes and end. None is a command, and a connection counts for nothing until its hello proves the run's secret.

An offer says that a supervisor has reached a stage, with whatever the others should know. Once all have reached
it, each gets the board: all their offers together.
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
from typing import Any, NamedTuple

from .errors import NodeError
from .network import has_carrier
from .spec import Ending, NodeSpec

_BEAT_SECONDS = 1.0
_CHANGES_IN_A_LINE = 256
_HELLO_SECONDS = 10.0
_MAX_LINE_BYTES = 1 << 20
_SILENT_SECONDS = 3.0  # A node that has missed this many beats explains a hang.
_STOPPING_SECONDS = 10.0  # What a node may need, beside the grace, to be done with the attempt before.

Board = dict[str, Any]


class Change(NamedTuple):
    """A node's ranks have rewritten or deleted a file that was there when they started."""

    name: str
    old_stamp: list[int]
    deleted: bool


def proof(spec: NodeSpec, purpose: str) -> str:
    return hmac.new(spec.link_secret.encode(), f"{purpose} {spec.attempt}".encode(), "sha256").hexdigest()


class _Connection:
    """Sends and receives messages without ever blocking."""

    def __init__(
        self,
        handle: socket.socket,
        selector: selectors.BaseSelector,
        on_message: Callable[[_Connection, dict[str, Any]], None],
    ) -> None:
        self.member: int | None = None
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
            data = self._handle.recv(1 << 16)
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
    """Node 0's end. The first ending that it hears of is the attempt's."""

    def __init__(self, spec: NodeSpec, selector: selectors.BaseSelector) -> None:
        self.boards: dict[str, Board] = {}
        self.changes: list[Change] = []
        self.ending: Ending | None = None
        self._untold: list[Change] = []
        self._spec, self._selector, self._nodes = spec, selector, spec.member_nodes
        self._strangers: list[_Connection] = []
        self._peers: dict[int, _Connection] = {}
        self._offers: dict[str, dict[int, Board]] = {}
        self._done: set[int] = set()
        self._progress: dict[int, int] = {}
        self._progress_at: float | None = None
        self._opened_at = self._beat_at = self._checked_at = self._starting_at = time.monotonic()
        self._started = False
        # A job's nodes each choose among node 0's addresses.
        address = "" if spec.job else spec.link_address
        try:
            self._listener = socket.create_server((address, spec.link_port), backlog=socket.SOMAXCONN)
        except OSError as error:
            raise NodeError(f"cannot listen on {spec.link_address}:{spec.link_port}: {error}") from error
        self._listener.setblocking(False)
        selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            self._strangers.append(_Connection(self._listener.accept()[0], self._selector, self._on_message))

    def _on_message(self, peer: _Connection, message: dict[str, Any]) -> None:
        if peer.member is None:
            member = message["member"]
            if member in self._peers or not hmac.compare_digest(message["proof"], proof(self._spec, f"link {member}")):
                raise ValueError("not a node of this attempt")
            peer.member, self._peers[member] = member, peer
            peer.send("beat")
            if self.ending:
                peer.send("end", ending=dataclasses.asdict(self.ending))
        elif message["kind"] == "offer":
            self.offer(message["stage"], message["board"], peer.member)
        elif message["kind"] == "beat":
            self.progress(message["progress"], peer.member)
        elif message["kind"] == "changes":
            self.announce([Change(*change) for change in message["changes"]])
        elif message["kind"] == "done":
            self.done(peer.member)
        elif message["kind"] == "abort":
            self.abort(Ending(**message["ending"]))

    def _tell_all(self, kind: str, **fields: object) -> None:
        for peer in self._peers.values():
            peer.send(kind, **fields)

    def offer(self, stage: str, board: Board, member: int = 0) -> None:
        offers = self._offers.setdefault(stage, {})
        offers[member] = board
        if len(offers) == len(self._nodes) and not self.ending:
            self.boards[stage] = {key: value for own in self._offers.pop(stage).values() for key, value in own.items()}
            self._tell_all("board", stage=stage, board=self.boards[stage])
            # Waiting for a reservation is no part of start-up.
            self._started, self._starting_at = (
                stage == "ready",
                self._starting_at if stage == "ready" else time.monotonic(),
            )

    def progress(self, count: int, member: int = 0) -> None:
        if count != self._progress.get(member, 0):
            self._progress[member], self._progress_at = count, time.monotonic()

    def announce(self, changes: list[Change]) -> None:
        self.changes += changes
        self._untold += changes

    def done(self, member: int = 0) -> None:
        self._done.add(member)
        if len(self._done) == len(self._nodes):
            self.abort(Ending("finished"))

    def abort(self, ending: Ending) -> None:
        if not self.ending:
            self.ending = ending
            self._tell_all("end", ending=dataclasses.asdict(ending))

    def tick(self) -> None:
        while self._untold:
            self._tell_all("changes", changes=self._untold[:_CHANGES_IN_A_LINE])
            del self._untold[:_CHANGES_IN_A_LINE]
        now = time.monotonic()
        if now - self._checked_at < _BEAT_SECONDS / 20:  # Each message is a turn, and this looks at every node.
            return
        self._checked_at = now
        for stranger in self._strangers:
            if stranger.member is None and now - stranger.heard_at > _HELLO_SECONDS:
                stranger.close()
        self._strangers = [s for s in self._strangers if s.open and s.member is None]
        if now - self._beat_at >= _BEAT_SECONDS:
            self._beat_at = now
            self._tell_all("beat")
        for member in range(1, len(self._nodes)):
            if why := _why_lost(self._peers.get(member), self._opened_at, self._spec):
                self.abort(_loss(self._spec, self._nodes[member], why))
        if why := self._why_hung(now):
            silent = [member for member, peer in self._peers.items() if now - peer.heard_at > _SILENT_SECONDS]
            lost = silent and _loss(self._spec, self._nodes[silent[0]], f"it fell silent, and there was {why}")
            self.abort(lost or Ending("hang", message=why))

    def _why_hung(self, now: float) -> str | None:
        hang_seconds, startup_seconds = self._spec.hang_timeout_seconds, self._spec.startup_timeout_seconds
        if self._progress_at is not None:
            if hang_seconds and now - self._progress_at > hang_seconds:
                return f"no progress for hang_timeout={hang_seconds:g}s"
        # Without hang_timeout, a job that has started may stay silent for as long as it likes.
        elif (hang_seconds or not self._started) and now - self._starting_at > startup_seconds:
            return f"no progress within startup_timeout={startup_seconds:g}s"
        return None

    @property
    def joined(self) -> bool:
        return len(self._peers) == len(self._nodes) - 1

    @property
    def all_told(self) -> bool:
        """Whether every other node has heard the ending, which it shows by hanging up."""
        return self.joined and not any(peer.open for peer in self._peers.values())

    def close(self) -> None:
        for peer in [*self._peers.values(), *self._strangers]:
            peer.close()
        self._selector.unregister(self._listener)
        self._listener.close()


class Follower:
    """Any other node's end. It keeps dialling until node 0 answers."""

    def __init__(self, spec: NodeSpec, selector: selectors.BaseSelector) -> None:
        self.boards: dict[str, Board] = {}
        self.changes: list[Change] = []
        self.ending: Ending | None = None
        self.joined = False
        self._spec, self._selector = spec, selector
        self._leader: _Connection | None = None
        self._dialling: socket.socket | None = None
        self._said: list[tuple[str, dict[str, object]]] = []  # Until node 0 has answered.
        self._progress = 0
        self._opened_at = self._beat_at = time.monotonic()
        self._dial_at = 0.0
        self._send("hello", member=spec.member, proof=proof(spec, f"link {spec.member}"))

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
        for kind, fields in self._said:
            self._leader.send(kind, **fields)

    def _send(self, kind: str, **fields: object) -> None:
        if self._leader:
            self._leader.send(kind, **fields)
        if not self.joined:
            self._said.append((kind, fields))

    def _on_message(self, leader: _Connection, message: dict[str, Any]) -> None:
        self.joined = True
        if message["kind"] == "board":
            self.boards[message["stage"]] = message["board"]
        elif message["kind"] == "changes":
            self.changes += [Change(*change) for change in message["changes"]]
        elif message["kind"] == "end":
            self.ending = Ending(**message["ending"])
            leader.close()

    def offer(self, stage: str, board: Board) -> None:
        self._send("offer", stage=stage, board=board)

    def progress(self, count: int) -> None:
        self._progress = count

    def announce(self, changes: list[Change]) -> None:
        self._send("changes", changes=changes)

    def done(self) -> None:
        self._send("done")

    def abort(self, ending: Ending) -> None:
        if not self.ending:
            self.ending = ending
            self._send("abort", ending=dataclasses.asdict(ending))

    def tick(self) -> float | None:
        now = time.monotonic()
        if self._leader and not self._leader.open and not self.joined:
            self._leader = None  # Node 0 was still at the attempt before.
        pause_seconds = min(_BEAT_SECONDS, max(0.01, (now - self._opened_at) / 10))
        if not self._leader and not self._dialling and now >= self._dial_at:
            self._dial_at = now + pause_seconds
            self._dial()
        if self._leader and now - self._beat_at >= _BEAT_SECONDS:
            self._beat_at = now
            self._leader.send("beat", progress=self._progress)
        if why := _why_lost(self._leader, self._opened_at, self._spec):
            self.abort(_loss(self._spec, 0, why))
        return None if self._leader else pause_seconds

    @property
    def all_told(self) -> bool:
        return self.joined and self._leader is not None and not self._leader.open

    def close(self) -> None:
        if self._leader:
            self._leader.close()
        if self._dialling:
            self._selector.unregister(self._dialling)
            self._dialling.close()


def _why_lost(peer: _Connection | None, opened_at: float, spec: NodeSpec) -> str | None:
    if peer and not peer.open:
        return "its supervisor died"
    late_seconds = (_STOPPING_SECONDS + (spec.grace_seconds or 0)) * (spec.attempt > 1)
    if time.monotonic() - (peer.heard_at if peer else opened_at + late_seconds) > spec.peer_timeout_seconds:
        what = "it was silent for" if peer else "its supervisor did not join within"
        return f"{what} peer_timeout={spec.peer_timeout_seconds:g}s"
    return None


def _loss(spec: NodeSpec, node: int, why: str) -> Ending:
    """To a node that is cut off, it is the others who seem lost."""
    if not has_carrier(spec.interface):
        return Ending("node_lost", node=spec.index, message=f"its link on {spec.interface} went down")
    return Ending("node_lost", node=node, message=why)
