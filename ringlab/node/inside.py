"""The first process of a container: runs one role's ranks for the supervisor outside.

It stops them when the supervisor hangs up, whether by choice or by dying. The container ends with it.
"""

from __future__ import annotations

import contextlib
import json
import selectors
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

from . import processes
from .contained import password
from .folder import NodeFolder
from .journal import Journal
from .ranks import Ranks, stop_ranks
from .spec import spec_from_data

_POLL_SECONDS = 0.1


class _Inside:
    def __init__(self, folder: NodeFolder, role_name: str, channel: socket.socket, name: str) -> None:
        spec = spec_from_data(json.loads(folder.spec.read_text()))
        channel.sendall(password(spec, name).encode() + b"\n")
        self._channel, self._heard, self._told, self._over = channel, b"", "", False
        self._selector = selectors.DefaultSelector()
        self._selector.register(channel, selectors.EVENT_READ, self._hear)
        processes.adopt_orphans()  # In case container.args has put an init before us.
        processes.wake_on_signals(self._selector)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_over", True))
        role = next(role for role in spec.roles if role.name == role_name)
        journal = Journal(folder.archive / "events.jsonl", spec.origin_seconds)
        self._ranks = Ranks(spec, role, folder, self._selector, journal)

    def run(self) -> None:
        self._wait(lambda: self._over, float("inf"))
        stop_ranks([self._ranks], processes.descendants, self._wait)

    def _hear(self) -> None:
        data = b""
        with contextlib.suppress(ConnectionError):
            data = self._channel.recv(4096)
        *lines, self._heard = (self._heard + data).split(b"\n")
        for line in lines:
            self._ranks.start(json.loads(line)["start"])
        if not data:
            self._selector.unregister(self._channel)
            self._over = True

    def _wait(self, condition: Callable[[], bool], limit_seconds: float) -> None:
        deadline = time.monotonic() + limit_seconds
        while not condition() and time.monotonic() < deadline:
            self._report()
            for key, _ in self._selector.select(_POLL_SECONDS):
                key.data()
            for pid, code in processes.reap():
                self._ranks.exited(pid, code)

    def _report(self) -> None:
        ranks = self._ranks
        state = {"warm": ranks.warm, "ports": ranks.ports, "running": list(ranks.running.values())}
        text = json.dumps({**state, "exit_codes": list(ranks.exit_codes.items()), "lost": ranks.lost})
        # Ranks that we stop ourselves have not failed: the supervisor is to see the container end.
        if text != self._told and not self._over:
            self._told = text
            with contextlib.suppress(OSError):
                self._channel.sendall(text.encode() + b"\n")


def main() -> None:
    path, role_name, name = sys.argv[1:]
    with socket.socket(socket.AF_UNIX) as channel:
        try:
            channel.connect(f"\0{name}")
        except OSError:
            sys.exit(
                "it cannot reach its supervisor: the run is over, or the engine does not give it the host's network"
            )
        _Inside(NodeFolder(Path(path)), role_name, channel, name).run()


if __name__ == "__main__":
    main()
