"""Keeps the run's folder up to date with what the nodes append, through any break in a connection."""

import random
import threading
import time
from typing import Any

from ringlab.archive.folder import RunFolder
from ringlab.archive.reading import file_size
from ringlab.clusters.agent import Gone
from ringlab.clusters.cluster import Nodes
from ringlab.control.collect import safe_path
from ringlab.errors import RinglabError

_POLL_SECONDS = 0.25
_MAX_RETRY_SECONDS = 5.0
# Live output leaves a node through the capped interface, so it gets a hundredth of the cap at most.
_CAP_SHARE = 0.01
_BYTES_PER_POLL = (1 << 10, 512 << 10)


class NodeMirror:
    def __init__(self, run: RunFolder, nodes: Nodes, index: int, path: str, rate_bps: int | None) -> None:
        self.ended_at: float | None = time.monotonic() if run.checksums(index).exists() else None
        self.trouble: str | None = None  # Why the last poll failed.
        self.gone: str | None = None  # Why there is no such node any more.
        self._run, self._nodes, self._index, self._path = run, nodes, index, path
        self._cancelled = False
        self._offsets: dict[str, int] = {}
        least, most = _BYTES_PER_POLL
        share = rate_bps / 8 * _CAP_SHARE * _POLL_SECONDS if rate_bps and not nodes.cluster.one_machine else most
        self._budget_bytes = int(min(most, max(least, share)))
        root = run.node(index)
        for pattern in ("*", "*/*", "*/*/*") if not self.ended_at else ():
            for file in root.glob(pattern):
                if file.is_file() and not {"outputs", "checkpoints"} & set(file.relative_to(root).parts):
                    self._offsets[str(file.relative_to(root))] = file_size(file)

    def poll(self, once: bool = False) -> None:
        """Pass on a cancel, and fetch what is new. A single poll does not wait, and takes all that one may."""
        if self.ended_at:
            return
        try:
            agent = self._nodes[self._index]
            if not self._cancelled and self._run.cancel_request.exists():
                agent.call("cancel", path=self._path)
                self._cancelled = True
            alive = agent.call(
                "follow",
                path=self._path,
                offsets=self._offsets,
                budget_bytes=_BYTES_PER_POLL[1] if once else self._budget_bytes,
                wait_seconds=0 if once else _POLL_SECONDS,
                on_item=self._append,
            )
        except Gone as error:
            self.trouble, self.gone, self.ended_at = None, str(error), time.monotonic()
        except (RinglabError, OSError) as error:
            self.trouble = str(error).splitlines()[0].rstrip(".")
        else:
            self.trouble, self.ended_at = None, None if alive else time.monotonic()

    def _append(self, item: dict[str, Any], data: bytes) -> None:
        name = item["path"]
        with safe_path(self._run.node(self._index), name).open("ab") as file:
            file.truncate(self._offsets.get(name, 0))  # A full disk may have cut the last write short.
            file.write(data)
        self._offsets[name] = self._offsets.get(name, 0) + len(data)

    def follow(self, stop: threading.Event) -> None:
        pause_seconds = _POLL_SECONDS
        while not self.ended_at and not stop.is_set():
            self.poll()
            pause_seconds = min(_MAX_RETRY_SECONDS, pause_seconds * 2) if self.trouble else _POLL_SECONDS
            if self.trouble:
                stop.wait(pause_seconds * random.uniform(0.5, 1))
