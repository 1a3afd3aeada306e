"""The torchruns of a run wait for each other, check that they run the same script, and agree on a store."""

from __future__ import annotations

import contextlib
import hmac
import json
import os
import socket
import sys
import time
from typing import Any

from ..errors import NodeError
from ..network import bind_free_port
from .setting import Setting

_GREETING_SECONDS = 5.0
_RETRY_SECONDS = 0.05
_PATIENCE_SECONDS = 60.0


def meet(setting: Setting, script: str | None) -> dict[str, str]:
    """Return the variables that lead to the store. A `script` of None says that the command has ended."""
    unit, names = ("node", ("GROUP_RANK", "GROUP_WORLD_SIZE")) if setting.keeper else ("rank", ("RANK", "WORLD_SIZE"))
    index, count = map(setting.number, names)
    answer = _follow(setting, index, script) if index else _lead(setting, count, script, unit)
    if answer["problem"]:
        raise NodeError(answer["problem"])
    return dict(answer["store"])


def _lead(setting: Setting, count: int, script: str | None, unit: str) -> dict[str, Any]:
    with contextlib.ExitStack() as undo:
        followers, scripts = [], {0: script}
        with _listen(setting.meeting_port, count) as listener:
            while len(scripts) < count:
                try:
                    peer = undo.enter_context(listener.accept()[0])
                except socket.timeout:
                    missing = min(set(range(count)) - set(scripts))
                    print(f"ringlab: waiting for the command on {unit} {missing}.", file=sys.stderr, flush=True)
                    listener.settimeout(None)
                    continue
                peer.settimeout(_GREETING_SECONDS)
                with contextlib.suppress(OSError, ValueError, TypeError), peer.makefile("rb") as stream:
                    token, index, theirs = json.loads(stream.readline(1 << 16))
                    if hmac.compare_digest(token, setting.token):
                        followers.append(peer)
                        scripts[index] = theirs
        answer = {"problem": _disagreement(scripts, unit), "store": _fresh_store(setting) if script else {}}
        for peer in followers:
            with contextlib.suppress(OSError):
                peer.sendall(json.dumps(answer).encode() + b"\n")
    return answer


def _listen(port: int, count: int) -> socket.socket:
    try:
        listener = socket.create_server(("", port), backlog=count + 8)
    except OSError as error:
        raise NodeError(f"torchrun cannot listen on port {port}: {error.strerror}.") from error
    listener.settimeout(_PATIENCE_SECONDS)
    return listener


def _follow(setting: Setting, index: int, script: str | None) -> dict[str, Any]:
    address = setting.planned["MASTER_ADDR"], setting.meeting_port
    while True:
        with (
            contextlib.suppress(OSError, ValueError),
            socket.create_connection(address) as leader,
            leader.makefile("rb") as stream,
        ):
            leader.sendall(json.dumps([setting.token, index, script]).encode() + b"\n")
            return dict(json.loads(stream.readline()))
        time.sleep(_RETRY_SECONDS)


def _disagreement(scripts: dict[int, str | None], unit: str) -> str | None:
    def doing(index: int) -> str:
        return f"on {unit} {index} it " + (f"runs torchrun for {scripts[index]}" if scripts[index] else "has ended")

    other = next((index for index in sorted(scripts) if scripts[index] != scripts[0]), None)
    if other is None:
        return None
    return (
        f"the command does not do the same everywhere: {doing(0)}, and {doing(other)}.\n"
        f"Each torchrun is the whole planned world, so every {unit} must run it. Use plain python for work on one."
    )


def _fresh_store(setting: Setting) -> dict[str, str]:
    """The first torchrun has the run's store. A later one would read the first one's addresses there."""
    if not os.path.exists(setting.marker):
        open(setting.marker, "w").close()
        return {}
    with bind_free_port("") as holder:
        return {"MASTER_PORT": str(holder.getsockname()[1]), "TORCHELASTIC_USE_AGENT_STORE": "False"}
