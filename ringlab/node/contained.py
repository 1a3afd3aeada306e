"""A role's ranks in a container, as the supervisor sees them. inside.py is the other end.

The two talk in lines of JSON over an abstract socket. Such a name belongs to the network namespace, so a container
that answers is also one whose traffic meets the cap.
"""

from __future__ import annotations

import contextlib
import hashlib
import hmac
import json
import os
import selectors
import socket
import subprocess

from . import containers
from .containers import Container
from .folder import NodeFolder
from .journal import Journal
from .ranks import CHILD_TERM_SECONDS, RANK_TERM_SECONDS, Wait
from .spec import NodeSpec, RoleSpec
from .tools import module_command, read_text

_EXIT_SECONDS = 2.0


def password(spec: NodeSpec, name: str) -> str:
    return hmac.new(spec.link_secret.encode(), name.encode(), hashlib.sha256).hexdigest()


class ContainedRanks:
    """Has what the supervisor uses of Ranks."""

    def __init__(
        self, spec: NodeSpec, role: RoleSpec, folder: NodeFolder, selector: selectors.BaseSelector, journal: Journal
    ) -> None:
        assert spec.container and spec.container_python
        self.role = role
        self.warm = False
        self.running: list[int] = []
        self.exit_codes: dict[int, int] = {}
        self.ports: dict[str, int] = {}
        self.lost: str | None = None
        self.status: int | None = None  # The engine's, once it has returned.
        self._container, self._name = Container(**spec.container), containers.new_name()
        self._selector, self._password = selector, password(spec, self._name)
        self._log = folder.archive / "supervisor.log"
        self._channel: socket.socket | None = None
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{self._name}")
        self._listener.listen()
        selector.register(self._listener, selectors.EVENT_READ, self._accept)

        root = str(folder.root)
        arguments = [*module_command("inside")[1:], root, role.name, self._name]
        options = containers.bind(root, root), f"--workdir={folder.runtime}", f"--env=HOME={self._make_home(folder)}"
        command = self._container.command(self._name, spec.container_python, arguments, *options)
        journal.record("container_starting", role=role.name, name=self._name, image=self._container.id)
        # If we are killed, the container ends by itself, and this has to live on to remove it.
        self._client = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)

    def _make_home(self, folder: NodeFolder) -> str:
        """The container gets a home of its own, in which ~/data still leads to the data."""
        home, root = folder.root / "home", self._container.data_root
        home.mkdir(exist_ok=True)
        relative = os.path.relpath(containers.data_path(root), os.path.expanduser("~"))
        if not relative.startswith("."):
            (home / relative).parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                (home / relative).symlink_to(containers.data_path(root))
        return str(home)

    def _accept(self) -> None:
        peer, heard = self._listener.accept()[0], bytearray()
        self._selector.register(peer, selectors.EVENT_READ, lambda: self._hear(peer, heard))

    def _hear(self, peer: socket.socket, heard: bytearray) -> None:
        data = b""
        with contextlib.suppress(ConnectionError):
            data = peer.recv(1 << 16)
        *lines, heard[:] = bytes(heard + data).split(b"\n")
        if not self._channel and lines and hmac.compare_digest(lines.pop(0), self._password.encode()):
            self._channel = peer
        if peer is self._channel and lines:
            state = json.loads(lines[-1])
            self.warm, self.ports, self.running = state["warm"], state["ports"], state["running"]
            self.exit_codes, self.lost = dict(state["exit_codes"]), state["lost"]
        if not data or peer is not self._channel:
            self._selector.unregister(peer)
            peer.close()

    def _tell(self, **message: object) -> None:
        if self._channel:
            with contextlib.suppress(OSError):  # Its end shows when the engine returns.
                self._channel.sendall(json.dumps(message).encode() + b"\n")

    @property
    def finished(self) -> bool:
        return len(self.exit_codes) == self.role.nproc

    def start(self, port: int) -> None:
        self._tell(start=port)

    def exited(self, pid: int, code: int) -> None:
        if pid == self._client.pid:
            self.status, self.running = code, []
            said = "".join(f": {line}" for line in read_text(self._log).strip().splitlines()[-1:])
            self.lost = f"its container {'ended' if self._channel else 'did not start'} (status {code}){said}"

    def stop(self) -> None:
        self._selector.unregister(self._listener)
        self._listener.close()  # One that is still starting finds nobody, and ends.
        if self._channel:
            with contextlib.suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)

    def remove(self) -> None:
        containers.remove(self._container.engine, self._name)


def stop_containers(roles: list[ContainedRanks], wait: Wait) -> None:
    for ranks in roles:
        ranks.stop()
    wait(
        lambda: all(ranks.status is not None for ranks in roles), RANK_TERM_SECONDS + CHILD_TERM_SECONDS + _EXIT_SECONDS
    )
    for ranks in roles:
        if ranks.status != 0:
            ranks.remove()
