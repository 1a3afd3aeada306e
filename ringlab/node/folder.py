"""A run's folder on a node, from unpacking the code to deleting it all."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .errors import NodeError
from .tools import from_home


@dataclass(frozen=True)
class NodeFolder:
    root: Path

    @property
    def bundle(self) -> Path:
        return self.root / "bundle.tar.gz"

    @property
    def runtime(self) -> Path:
        """Holds this package and the start-up hook."""
        return self.root / "runtime"

    @property
    def code(self) -> Path:
        """The ranks' working directory."""
        return self.root / "code"

    @property
    def archive(self) -> Path:
        """Becomes nodes/<index>/ in the archive. Nothing outside it is collected."""
        return self.root / "archive"

    @property
    def spec(self) -> Path:
        return self.root / "spec.json"

    @property
    def cancel(self) -> Path:
        """Creating this file cancels the run. Unlike a signal it needs no pid, and cannot come too early."""
        return self.root / "cancel"

    @property
    def shipped(self) -> Path:
        return self.root / "shipped.json"

    @property
    def alive(self) -> Path:
        """Locked for as long as the supervisor lives."""
        return self.root / "alive"


def prepare_work_dir(work_dir: str, need_bytes: int) -> str:
    """Return the absolute folder for runs, after checking that it takes `need_bytes` more."""
    path = from_home(work_dir)
    advice = "Choose another place with cluster.work_dir=PATH."
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NodeError(f"cannot create {path}: {error.strerror}.\n{advice}") from error
    if not os.access(path, os.W_OK):
        raise NodeError(f"cannot write to {path}.\n{advice}")
    free_bytes = shutil.disk_usage(path).free
    if free_bytes < need_bytes:
        raise NodeError(f"{path} has {free_bytes:,} bytes free, and the code needs {need_bytes:,}.\n{advice}")
    return str(path)


def receive(folder: NodeFolder, data: bytes) -> None:
    folder.root.mkdir(mode=0o700, exist_ok=True)
    with folder.bundle.open("ab") as file:
        file.write(data)


def unpack(folder: NodeFolder) -> None:
    with tarfile.open(folder.bundle) as bundle:
        # The bundle is our own, and its links may point at data anywhere on the node.
        bundle.extraction_filter = lambda member, _: member
        bundle.extractall(folder.root)
    folder.bundle.unlink()
    folder.code.mkdir(exist_ok=True)
    folder.archive.mkdir()
    folder.shipped.write_text(json.dumps(dict(_stamps(folder.code))))


def walk(root: Path, skip: str | None = None) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield everything under `root` with its relative path, parents first, without following links."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        with os.scandir(root / prefix) as entries:
            for entry in entries:
                if entry.name != skip:
                    yield prefix + entry.name, entry
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(f"{prefix}{entry.name}/")


def _stamps(root: Path) -> Iterator[tuple[str, list[int]]]:
    for name, entry in walk(root, skip="__pycache__"):
        if not entry.is_dir(follow_symlinks=False):
            status = entry.stat(follow_symlinks=False)
            yield name, [status.st_size, status.st_mtime_ns]


def keep_written_files(folder: NodeFolder) -> None:
    """Move what the ranks wrote in their working directory to the outputs, where it will be collected."""
    if not (folder.shipped.exists() and folder.code.exists()):
        return
    shipped = json.loads(folder.shipped.read_text())
    for name, stamp in _stamps(folder.code):
        if shipped.get(name) != stamp:
            target = folder.archive / "outputs" / "workdir" / name
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(folder.code / name, target)


def hold_alive(folder: NodeFolder) -> int:
    """Lock the folder, and return the descriptor for the supervisor to inherit."""
    descriptor = os.open(folder.alive, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def is_alive(folder: NodeFolder) -> bool:
    try:
        with folder.alive.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def open_up(folder: NodeFolder) -> None:
    """Give ourselves access to folders that a script made read-only."""
    for _, entry in walk(folder.root):
        if entry.is_dir(follow_symlinks=False):
            with contextlib.suppress(OSError):
                os.chmod(entry.path, 0o700)


def remove(folder: NodeFolder) -> None:
    if is_alive(folder):
        raise NodeError(f"{folder.root} is still in use")
    if folder.root.exists():
        shutil.rmtree(folder.root)
