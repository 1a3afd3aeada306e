"""Answers the controller's requests on a node. It lives as long as the connection, and no run depends on it."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import time
import traceback
from pathlib import Path
from typing import Any, BinaryIO

from . import cap, claims, containers, deadline, network, survey, transfer
from . import folder as folders
from .data_requests import DataRequests
from .errors import NodeError
from .folder import NodeFolder
from .health_requests import HealthRequests
from .journal import monotonic_seconds
from .masking import secret_values
from .repair import repair
from .tools import module_command
from .wire import GREETING, pack_frame, read_frame

_POLL_SECONDS = 0.1


class Requests(DataRequests, HealthRequests):
    """Each public method is a request. Its arguments and result are JSON; `body` holds any raw bytes."""

    def __init__(self, replies: BinaryIO) -> None:
        self.body = b""
        self._replies = replies
        self._beacon: network.Beacon | None = None
        self._started: list[subprocess.Popen[bytes]] = []

    def send(self, header: dict[str, Any], body: bytes = b"") -> None:
        self._replies.write(pack_frame(header, body))
        self._replies.flush()

    def describe(self, python: str, env: dict[str, str], container: dict[str, Any] | None = None) -> dict[str, Any]:
        """A container's image is pulled first, if the node lacks it."""
        return dataclasses.asdict(survey.survey(python, env, containers.prepare(**container) if container else None))

    set_deadline = staticmethod(deadline.set_deadline)
    find_program = staticmethod(survey.find_program)
    prepare_work_dir = staticmethod(folders.prepare_work_dir)
    reach = staticmethod(network.reach)
    repair = staticmethod(repair)

    def has_file(self, path: str) -> bool:
        return os.path.exists(path)

    def open_beacon(self, address: str, token: str) -> int:
        """Listen on a free port, and keep it until the supervisor takes it over for the link."""
        self._close_beacon()
        self._beacon = network.Beacon(address, token)
        return self._beacon.port

    def _close_beacon(self) -> None:
        if self._beacon:
            self._beacon.close()
            self._beacon = None

    def route_to(self, peer: str) -> dict[str, Any]:
        interface, address = network.route_to(peer)
        return {"interface": interface, "address": address, "line_rate_bps": network.line_rate_bps(interface)}

    def check_interface(self, interface: str, capped: bool) -> str | None:
        """Refuse an interface that the run cannot have; name someone else's qdisc that it would run under."""
        claims.check_free(interface, capped)
        if capped:
            cap.check_can_shape(interface)
            return None
        with contextlib.suppress(NodeError):
            return cap.foreign_qdisc(interface)
        return None

    def receive(self, path: str) -> None:
        folders.receive(NodeFolder(Path(path)), self.body)

    def unpack(self, path: str) -> None:
        folders.unpack(NodeFolder(Path(path)))

    def instruct(self, path: str, spec: dict[str, Any], elapsed_seconds: float) -> None:
        """Store the spec. The nodes' clocks may differ, so each is told how long ago the command was given."""
        spec["origin_seconds"] = monotonic_seconds() - elapsed_seconds
        spec["secrets"] = sorted({*spec["secrets"], *secret_values(os.environ)})
        NodeFolder(Path(path)).spec.write_text(json.dumps(spec))

    def start(self, paths: list[str], module: str, prefix: list[str]) -> None:
        """Start a supervisor, or the hub of several, cut loose from this connection."""
        self._close_beacon()
        first = NodeFolder(Path(paths[0]))
        locks = [folders.hold_alive(NodeFolder(Path(path))) for path in paths]
        try:
            with (first.archive / "supervisor.log").open("ab") as log:
                process = subprocess.Popen(
                    [*prefix, *module_command(module), *paths],
                    cwd=first.runtime,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=locks,
                    start_new_session=True,
                )
            self._started.append(process)
        finally:
            for lock in locks:
                os.close(lock)

    def cancel(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            NodeFolder(Path(path)).cancel.touch()

    def follow(self, path: str, offsets: dict[str, int], budget_bytes: int, wait_seconds: float) -> bool:
        """Wait, or less if the supervisor ends; send what is new; return whether the supervisor lives."""
        folder = NodeFolder(Path(path))
        until = time.monotonic() + wait_seconds
        while (alive := folders.is_alive(folder)) and time.monotonic() < until:
            time.sleep(min(_POLL_SECONDS, wait_seconds) / 2)
        for name, data in transfer.news(folder, offsets, budget_bytes):
            self.send({"item": {"path": name}}, data)
        if not alive:
            for process in self._started:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)  # A container's init may never reap it for us.
        return alive

    def collect(self, path: str) -> None:
        folder = NodeFolder(Path(path))
        if folder.root.exists():
            folders.open_up(folder)
            folders.keep_written_files(folder)
        for item, data in transfer.everything(folder):
            self.send({"item": item}, data)

    def remove(self, path: str) -> None:
        folders.remove(NodeFolder(Path(path)))


def serve() -> None:
    # Only frames may reach the controller, whatever a library or a child prints.
    replies = os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    requests = Requests(replies)
    with contextlib.suppress(EOFError, ConnectionError):
        replies.write(GREETING)
        replies.flush()
        while True:
            request, requests.body = read_frame(sys.stdin.buffer.read)
            try:
                reply = {"result": getattr(requests, request["name"])(**request["arguments"])}
            except (NodeError, OSError) as error:
                reply = {"error": str(error)}
            except Exception:
                reply = {"error": traceback.format_exc()}
            requests.send(reply)
    os._exit(0)  # Flushing replies to a controller that has gone would only raise.
