"""Copies a node's files into the archive, verifies them, and only then deletes the node's copy."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

from ringlab.archive.folder import RunFolder
from ringlab.archive.listing import Listing, live_path, read_listing, superseded_folder, write_listing
from ringlab.archive.reading import node_events
from ringlab.clusters.agent import Gone, NodeProblem
from ringlab.clusters.cluster import Nodes
from ringlab.control.live_copy import remove_copies
from ringlab.errors import RinglabError
from ringlab.node.errors import NodeError
from ringlab.node.results import Layout, is_state
from ringlab.node.transfer import Header, Receiver, file_digest, safe_path

# Before its first reply a node may have a great many files to move or delete.
_PATIENCE_SECONDS = 300
_WORTH_CHECKING_BYTES = 64 << 10  # A smaller file is simply sent again.
_LISTED = ("path", "size_bytes", "sha256", "origin")


def collect_node(run: RunFolder, nodes: Nodes, index: int, path: str, lost: Collection[int] = ()) -> list[str]:
    """Collect one node whose supervisor has ended, and return any repairs that it needed.

    `lost` are the nodes of which only the live copy may ever be had.
    """
    repairs: list[str] = []
    if not run.checksums(index).exists():
        names = [event["event"] for event in node_events(run, index)]
        capped = names.count("cap_applied") > names.count("cap_removed")
        if nodes.cluster.one_door:  # The scheduler ends what is left, and we cannot reach the node.
            repairs = ["the cap may still be in place; the next capped run there removes it"] * capped
        elif capped or "ended" not in names:
            repairs = _repair(run, nodes, index)
        try:
            _fetch(run, nodes, index, path, lost)
        except NodeError as error:
            raise NodeProblem(str(error)) from error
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


def _fetch(run: RunFolder, nodes: Nodes, index: int, path: str, lost: Collection[int]) -> None:
    root, incoming = run.node(index), run.path / f".incoming-{index}"
    root.mkdir(parents=True, exist_ok=True)
    live, arrived = read_listing(live_path(run, index)), Listing()
    archived = {
        name: [entry["size_bytes"], entry["sha256"]]
        for name, entry in live.items()
        if entry.get("size_bytes", 0) >= _WORTH_CHECKING_BYTES and _is_sound(root / name, entry)
    }
    shared_folders = _folders_with_shards(run, lost, live)
    receiver = Receiver(Layout(root), incoming)

    def receive(header: Header, data: bytes) -> None:
        name = header["path"]
        if name in live and os.path.dirname(name) in shared_folders and "sha256" in header:
            _keep_superseded(run, index, live[name], header)
        if header.get("archived"):
            receiver.put(header)
        elif not receiver.take(header, data):
            return
        arrived[name] = header

    try:
        exists = nodes[index].call(
            "collect", path=path, archived=archived, on_item=receive, patience_seconds=_PATIENCE_SECONDS
        )
    finally:
        incoming.unlink(missing_ok=True)
    if exists:
        remove_copies(root, live.keys() - arrived.keys())
    receiver.finish()
    files = [entry for entry in (arrived if exists else live).values() if entry["kind"] == "file"]
    write_listing(run.checksums(index), ({key: entry[key] for key in _LISTED} for entry in files))
    live_path(run, index).unlink(missing_ok=True)


def _is_sound(path: Path, entry: Header) -> bool:
    return path.is_file() and file_digest(path) == entry["sha256"]


def _folders_with_shards(run: RunFolder, lost: Collection[int], live: Listing) -> set[str]:
    """Name the folders in which a lost node wrote other files than this one."""
    theirs = (entry for index in lost for entry in read_listing(live_path(run, index)).values())
    return {
        os.path.dirname(entry["path"])
        for entry in theirs
        if entry["kind"] == "file" and is_state(entry["path"]) and entry["path"] not in live
    }


def _keep_superseded(run: RunFolder, index: int, old: Header, new: Header) -> None:
    """A lost node's part of a checkpoint is of use only with the other nodes' parts of the same save."""
    path = run.node(index) / old["path"]
    if old.get("sha256") not in (None, new["sha256"]) and _is_sound(path, old):
        folder = superseded_folder(run, index)
        listing = folder / "checksums.jsonl"
        path.replace(safe_path(folder, old["path"]))
        write_listing(listing, [*read_listing(listing).values(), old])
