"""Moves files between machines: the growing ones by offset, and whole folders with checksums."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from .errors import NodeError
from .folder import NodeFolder, walk
from .masking import mask_bytes, unfinished_secret_length
from .wire import CHUNK_BYTES

NOT_LIVE = ("outputs", "checkpoints")  # The ranks' own files, which are copied only at the end.
WATCHED = (".log", "events.jsonl", "steps/rank0.csv")  # How the names of files end that someone may be watching.

Item = tuple[dict[str, Any], bytes]


def secrets_of(folder: NodeFolder) -> list[bytes]:
    with contextlib.suppress(FileNotFoundError):
        return [os.fsencode(secret) for secret in json.loads(folder.spec.read_text())["secrets"]]
    return []


def read_masked(path: Path, offset: int, count: int, secrets: list[bytes], growing: bool) -> bytes:
    """Read up to `count` bytes. A secret is hidden even where it straddles either end of them."""
    margin = max(map(len, secrets), default=0)
    start = max(0, offset - margin)
    with path.open("rb") as file:
        file.seek(start)
        window = file.read(offset - start + count + margin)
    end = len(window) - (unfinished_secret_length(window, secrets) if growing else 0)
    return mask_bytes(window, secrets)[:end][offset - start :][:count]


def _journals(folder: NodeFolder, endings: str | tuple[str, ...] = "") -> Iterator[tuple[str, int]]:
    """Yield our own append-only files with their sizes."""
    root = f"{folder.archive}/"  # As text, since this runs many times a second and pathlib would be most of it.
    for parent, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if name not in NOT_LIVE]
        for name in (name for name in files if name.endswith(endings) and not name.endswith(".last")):
            path = os.path.join(parent, name)
            with contextlib.suppress(FileNotFoundError):
                yield path.removeprefix(root), os.path.getsize(path)


def has_output(folder: NodeFolder, offsets: dict[str, int]) -> bool:
    """Whether there is anything new that someone may be watching for."""
    return any(size > offsets.get(name, 0) for name, size in _journals(folder, WATCHED))


def news(folder: NodeFolder, offsets: dict[str, int], budget_bytes: int) -> Iterator[tuple[str, bytes]]:
    """Yield what has been appended past `offsets`. A file that floods cannot crowd out the quiet ones."""
    behind = sorted(
        (size - offsets.get(name, 0), name) for name, size in _journals(folder) if size > offsets.get(name, 0)
    )
    secrets = secrets_of(folder) if behind else []
    for position, (_, name) in enumerate(behind):
        share = budget_bytes // (len(behind) - position)
        hidden = secrets if name.endswith(".log") else []
        if data := read_masked(folder.archive / name, offsets.get(name, 0), share, hidden, growing=True):
            budget_bytes -= len(data)
            yield name, data


def everything(root: Path, secrets: list[bytes], wanted: Callable[[str], bool] = bool) -> Iterator[Item]:
    """Yield each folder, link and file. A file comes in chunks, and its last carries the checksum."""
    for name, entry in walk(root) if root.exists() else ():
        if not wanted(name):
            continue
        if entry.is_symlink():
            yield {"path": name, "kind": "link", "target": os.readlink(entry.path)}, b""
        elif entry.is_dir():
            yield {"path": name, "kind": "folder"}, b""
        elif entry.is_file():
            hidden = secrets if name.endswith(".log") else []
            digest, offset = hashlib.sha256(), 0
            while True:
                data = read_masked(Path(entry.path), offset, CHUNK_BYTES, hidden, growing=False)
                digest.update(data)
                item = {"path": name, "kind": "file", "offset": offset}
                offset += len(data)
                if len(data) < CHUNK_BYTES:
                    yield {**item, "sha256": digest.hexdigest(), "mtime_ns": entry.stat().st_mtime_ns}, data
                    break
                yield item, data


def safe_path(root: Path, name: str) -> Path:
    """Return where a file from another machine goes. Neither its name nor a link on the way may lead out of `root`."""
    relative = PurePosixPath(name)
    path = root / relative
    if relative.is_absolute() or ".." in relative.parts or path.parent.resolve() != root.resolve() / relative.parent:
        raise NodeError(f"it sent a file name that leads out of the archive: {name!r}")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def store(root: Path, incoming: Path, item: dict[str, Any], data: bytes) -> bool:
    """Take in one of the items of `everything`. A file gets its name only once it is whole, and then this is true."""
    target = safe_path(root, item["path"])
    if item["kind"] == "folder":
        target.mkdir(exist_ok=True)
        return False
    if item["kind"] == "link":
        target.unlink(missing_ok=True)
        target.symlink_to(item["target"])
        return False
    with incoming.open("ab" if item["offset"] else "wb") as file:
        file.write(data)
        if "sha256" not in item:
            return False
        file.flush()
        os.fsync(file.fileno())
    if file_digest(incoming) != item["sha256"]:
        raise NodeError(f"{item['path']} arrived damaged")
    if item.get("mtime_ns"):  # A script may look for its latest checkpoint by age.
        os.utime(incoming, ns=(item["mtime_ns"],) * 2)
    incoming.replace(target)
    return True
