"""Records what a run came from: the command, the git commit and diff, and the controller's versions."""

import importlib.metadata
import platform
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ringlab import __version__
from ringlab.archive.folder import RunFolder, write_atomically
from ringlab.archive.git import git
from ringlab.archive.redaction import redact_arguments, redact_diff, redact_text
from ringlab.archive.secrets import SECRET_FILES

MAX_DIFF_BYTES = 8 << 20

_LIBRARIES = ("hydra-core", "omegaconf", "fabric", "paramiko")


def write_provenance(
    run: RunFolder, workdir: Path, code_dir: str | None, arguments: Sequence[str], secrets: Sequence[str]
) -> None:
    provenance = {
        "command": ["orchestrate", *redact_arguments(arguments, secrets)],
        "workdir": str(workdir),
        "code_dir": code_dir,
        "controller": {"hostname": socket.gethostname(), "system": platform.system()},
        "versions": {
            "ringlab": __version__,
            "python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in _LIBRARIES},
        },
        "git": _write_git_state(run, workdir, secrets),
    }
    run.write_json("provenance.json", provenance)


def _write_git_state(run: RunFolder, workdir: Path, secrets: Sequence[str]) -> dict[str, Any] | None:
    commit = git(workdir, "rev-parse", "--verify", "HEAD")
    if not commit:
        return None
    excluded = [f":(top,exclude,glob,icase)**/{pattern}" for pattern in SECRET_FILES]
    options = ("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/")
    diff = git(workdir, "diff", *options, "HEAD", "--", ":/", *excluded, limit_bytes=MAX_DIFF_BYTES) or ""
    write_atomically(run.path / "git.diff", redact_diff(diff, secrets))
    return {
        "commit": commit.strip(),
        "branch": redact_text((git(workdir, "branch", "--show-current") or "").strip(), []) or None,
        "dirty": bool(git(workdir, "status", "--porcelain", "--untracked-files=no")),
        "diff_complete": len(diff.encode(errors="surrogateescape")) < MAX_DIFF_BYTES,
    }
