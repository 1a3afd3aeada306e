"""A run's folder on a node, from unpacking the code to deleting it all."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .errors import NodeError
from .tools import from_home

BALLAST_BYTES = 256 << 10

_FULL_BYTES = 64 << 10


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

    @property
    def ballast(self) -> Path:
        """Deleted to make room for the supervisor's last words, should the ranks fill the disk."""
        return self.root / "ballast"

    @property
    def copies(self) -> Path:
        """Lists the checkpoint files that came from other nodes."""
        return self.root / "copies.json"

    @property
    def job(self) -> Path:
        """Exists if the run is a scheduler's, which alone knows whether it is alive."""
        return self.root / "job"

    @property
    def idle(self) -> Path:
        """Exists while a supervisor whose run has ended waits for the next."""
        return self.root / "idle"

    @property
    def keeper(self) -> Path:
        """Locked by the agent of a controller that may send another run."""
        return self.root / "keeper"

    def settled(self, reader: str) -> Path:
        """The spec as the supervisor has completed it, for one of its children."""
        return self.root / f"spec-{reader}.json"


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
    import tarfile  # A supervisor has no use for it, and every node starts one.

    with tarfile.open(folder.bundle) as bundle:
        # The bundle is our own, and its links may point at data anywhere on the node.
        bundle.extraction_filter = lambda member, _: member
        bundle.extractall(folder.root)
    folder.bundle.unlink()
    folder.code.mkdir(exist_ok=True)
    folder.archive.mkdir()
    folder.shipped.write_text(json.dumps(dict(stamps(folder.code))))


def lean_on(folder: NodeFolder, first: NodeFolder) -> None:
    """Make a job's folder for one more node, which uses node 0's copy of the code."""
    folder.root.mkdir(mode=0o700, exist_ok=True)
    folder.job.touch()
    if folder != first:
        folder.runtime.symlink_to(first.runtime)
        folder.code.symlink_to(first.code)
        folder.archive.mkdir()


def full_places(folder: NodeFolder) -> list[str]:
    """Name the places that ranks write to and that have no room left."""
    full = []
    for path in (str(folder.root), os.environ.get("TMPDIR", "/tmp"), "/dev/shm"):
        with contextlib.suppress(OSError):
            room = os.statvfs(path)
            if room.f_blocks and (room.f_bavail * room.f_frsize < _FULL_BYTES or (room.f_files and not room.f_favail)):
                full.append(os.path.dirname(path) if path == str(folder.root) else path)
    return full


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


def stamps(root: Path) -> Iterator[tuple[str, list[int]]]:
    for name, entry in walk(root, skip="__pycache__"):
        if not entry.is_dir(follow_symlinks=False):
            status = entry.stat(follow_symlinks=False)
            yield name, [status.st_size, status.st_mtime_ns]


def keep_written_files(folder: NodeFolder) -> None:
    """Move what the ranks wrote in their working directory to the outputs, where it will be collected."""
    if not (folder.shipped.exists() and folder.code.exists()):
        return
    shipped = json.loads(folder.shipped.read_text())
    for name, stamp in stamps(folder.code):
        if shipped.get(name) != stamp:
            target = folder.archive / "outputs" / "workdir" / name
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(folder.code / name, target)


def hold(path: Path) -> int:
    """Lock a file, and return the descriptor that keeps it so."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def is_alive(folder: NodeFolder) -> bool:
    return is_held(folder.alive) and not folder.idle.exists()


def clear(folder: NodeFolder) -> bool:
    """Make way for another run of the same code. Return false, and do nothing, if the ranks have changed that."""
    if dict(stamps(folder.code)) != json.loads(folder.shipped.read_text()):
        return False
    shutil.rmtree(folder.archive)
    for path in (folder.cancel, *folder.root.glob("spec*.json")):
        path.unlink(missing_ok=True)
    return True


def open_up(folder: NodeFolder) -> None:
    """Give ourselves access to folders that a script made read-only."""
    for _, entry in walk(folder.root):
        if entry.is_dir(follow_symlinks=False):
            with contextlib.suppress(OSError):
                os.chmod(entry.path, 0o700)


def remove(folder: NodeFolder) -> None:
    if is_alive(folder):
        raise NodeError(f"{folder.root} is still in use")
    folder.spec.unlink(missing_ok=True)  # First, or an idle supervisor would take it for its next run.
    for _ in range(2):
        with contextlib.suppress(FileNotFoundError):  # That supervisor may be removing the folder too.
            shutil.rmtree(folder.root)
