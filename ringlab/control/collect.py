"""Copies a node's files into the archive, verifies them, and only then deletes the node's copy."""

import contextlib
import hashlib
import json
import os
from pathlib import Path, PurePosixPath
from typing import IO, Any

from ringlab.archive.folder import RunFolder
from ringlab.archive.reading import first_event, node_events
from ringlab.clusters.agent import Gone, NodeProblem
from ringlab.clusters.cluster import Nodes
from ringlab.errors import RinglabError
from ringlab.node.wire import CHUNK_BYTES

# Before its first reply a node may have a great many files to move or delete.
_PATIENCE_SECONDS = 300


def safe_path(root: Path, name: str) -> Path:
    """Return where a node's file goes. Neither its name nor a link on the way may lead out of `root`."""
    relative = PurePosixPath(name)
    path = root / relative
    if relative.is_absolute() or ".." in relative.parts or path.parent.resolve() != root.resolve() / relative.parent:
        raise NodeProblem(f"it sent a file name that leads out of the archive: {name!r}")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def collect_node(run: RunFolder, nodes: Nodes, index: int, path: str) -> list[str]:
    """Collect one node whose supervisor has ended, and return any repairs that it needed."""
    repairs: list[str] = []
    if not run.checksums(index).exists():
        events = node_events(run, index)
        capped = first_event(events, "cap_applied") and not first_event(events, "cap_removed")
        if capped or not first_event(events, "ended"):
            repairs = _repair(run, nodes, index)
        try:
            _fetch(run, nodes, index, path)
        except OSError as error:
            raise RinglabError(f"cannot write the archive: {error}") from error
    with contextlib.suppress(Gone):
        nodes[index].call("remove", path=path, patience_seconds=_PATIENCE_SECONDS)
    return repairs


def _repair(run: RunFolder, nodes: Nodes, index: int) -> list[str]:
    container = run.read_json("hardware.json")[index].get("container")
    caps, engines = not nodes.cluster.one_machine, [container["engine"]] if container else []
    try:
        return list(nodes[index].call("repair", caps=caps, engines=engines, patience_seconds=_PATIENCE_SECONDS))
    except NodeProblem as problem:
        return [str(problem)]


def _fetch(run: RunFolder, nodes: Nodes, index: int, path: str) -> None:
    root = run.node(index)
    root.mkdir(parents=True, exist_ok=True)
    incoming, listing = run.path / f".incoming-{index}", run.path / f".checksums-{index}"
    try:
        with listing.open("w") as checksums:

            def receive(item: dict[str, Any], data: bytes) -> None:
                _receive(item, data, safe_path(root, item["path"]), incoming, checksums)

            nodes[index].call("collect", path=path, on_item=receive, patience_seconds=_PATIENCE_SECONDS)
        listing.replace(run.checksums(index))
    finally:
        incoming.unlink(missing_ok=True)
        listing.unlink(missing_ok=True)


def _receive(item: dict[str, Any], data: bytes, target: Path, incoming: Path, checksums: IO[str]) -> None:
    if item["kind"] == "folder":
        target.mkdir(exist_ok=True)
        return
    if item["kind"] == "link":
        target.unlink(missing_ok=True)
        target.symlink_to(item["target"])
        return
    with incoming.open("a+b" if item["offset"] else "w+b") as file:
        file.write(data)
        if "sha256" not in item:
            return
        file.flush()
        os.fsync(file.fileno())
        file.seek(0)
        digest = hashlib.sha256()
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
        size = file.tell()
    if digest.hexdigest() != item["sha256"]:
        raise NodeProblem(f"{item['path']} arrived damaged")
    incoming.replace(target)
    checksums.write(json.dumps({"path": item["path"], "size_bytes": size, "sha256": item["sha256"]}) + "\n")
