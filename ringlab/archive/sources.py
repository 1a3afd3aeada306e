"""Keeps the scripts that a run shipped, so that it can be repeated after they have changed."""

import io
import os
import tarfile
from collections.abc import Sequence
from pathlib import Path

from ringlab.archive.folder import RunFolder
from ringlab.archive.secrets import holds_secret
from ringlab.errors import Refusal

MAX_BYTES = 4 << 20

_NAME = "sources.tar.gz"
_SCRIPT_ENDINGS = (".py", ".sh")


def keep_sources(run: RunFolder, root: Path, names: list[str], entry: str | None, secrets: Sequence[str]) -> None:
    """Other kinds of file are too likely to hold a secret that we would not recognise."""
    scripts = [name for name in names if name == entry or name.endswith(_SCRIPT_ENDINGS)]
    room_bytes = MAX_BYTES
    with tarfile.open(run.path / _NAME, "w:gz") as kept:
        for name in sorted(scripts, key=lambda name: (name != entry, name.count("/"))):
            path = root / name
            if not path.is_file() or path.stat().st_size > room_bytes:
                continue
            data, info = path.read_bytes(), tarfile.TarInfo(name)
            text = data.decode(errors="replace")
            room_bytes -= len(data)
            if not holds_secret(name, text, secrets):
                info.size, info.mode = len(data), 0o755 if os.access(path, os.X_OK) else 0o644
                kept.addfile(info, io.BytesIO(data))


def kept_sources(run: RunFolder) -> dict[str, tuple[bytes, int]]:
    """Return each script's content and mode."""
    try:
        with tarfile.open(run.path / _NAME) as kept:
            files = ((info, kept.extractfile(info)) for info in kept if info.isfile() and info.size <= MAX_BYTES)
            return {info.name: (file.read(), info.mode & 0o755) for info, file in files if file}
    except FileNotFoundError:
        return {}
    except (OSError, EOFError, tarfile.TarError) as error:
        raise Refusal(f"{run.path / _NAME} is damaged: {error!r}") from error
