"""Reads a node's files for the controller: the growing ones by offset, and at the end all, with checksums."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .folder import NodeFolder, walk
from .masking import mask_bytes, unfinished_secret_length
from .wire import CHUNK_BYTES

_USER_FOLDERS = ("outputs", "checkpoints")


def _secrets(folder: NodeFolder) -> list[bytes]:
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


def _journals(folder: NodeFolder) -> Iterator[tuple[str, int]]:
    """Yield our own append-only files with their sizes."""
    for parent, subfolders, files in os.walk(folder.archive):
        subfolders[:] = [name for name in subfolders if name not in _USER_FOLDERS]
        for name in files:
            path = Path(parent, name)
            with contextlib.suppress(FileNotFoundError):
                yield str(path.relative_to(folder.archive)), path.stat().st_size


def news(folder: NodeFolder, offsets: dict[str, int], budget_bytes: int) -> Iterator[tuple[str, bytes]]:
    """Yield what has been appended past `offsets`. A file that floods cannot crowd out the quiet ones."""
    behind = sorted(
        (size - offsets.get(name, 0), name) for name, size in _journals(folder) if size > offsets.get(name, 0)
    )
    secrets = _secrets(folder) if behind else []
    for position, (_, name) in enumerate(behind):
        share = budget_bytes // (len(behind) - position)
        hidden = secrets if name.endswith(".log") else []
        if data := read_masked(folder.archive / name, offsets.get(name, 0), share, hidden, growing=True):
            budget_bytes -= len(data)
            yield name, data


def everything(folder: NodeFolder) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Yield each folder, link and file. A file comes in chunks, and its last carries the checksum."""
    if not folder.archive.exists():
        return
    secrets = _secrets(folder)
    for name, entry in walk(folder.archive):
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
                    yield {**item, "sha256": digest.hexdigest()}, data
                    break
                yield item, data
