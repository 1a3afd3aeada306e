"""Runs the deploys with pyinfra, as a process of its own, since it patches the standard library."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ringlab.bundled import bundled_folder
from ringlab.errors import RinglabError

OVERRIDES_VARIABLE = "RINGLAB_OVERRIDES"

_INVENTORIES = {"local": "localhost.py", "ssh": "ssh.py", "aws": "aws.py"}
# Unlike `-m pyinfra`, this keeps the project's own modules from standing in for pyinfra's.
_START = "import sys; del sys.path[0]; from pyinfra_cli.main import main; main()"


def _own_or_bundled(workdir: Path, folder: str, name: str) -> str:
    own = workdir / folder / name
    return str(own.relative_to(workdir) if own.is_file() else bundled_folder(folder) / name)


def run_deploys(kind: str, overrides: Sequence[str], workdir: Path, dry_run: bool = False) -> None:
    files = _own_or_bundled(workdir, "inventories", _INVENTORIES[kind]), _own_or_bundled(workdir, "deploys", "setup.py")
    status = subprocess.run(
        [sys.executable, "-c", _START, "--dry" if dry_run else "-y", *files],
        cwd=workdir,
        env={**os.environ, OVERRIDES_VARIABLE: shlex.join(overrides)},
        stdout=sys.stderr,
        check=False,
    ).returncode
    if status:
        raise RinglabError(
            "the deploys failed; pyinfra's output above says where.\nThe same command goes on from there."
        )
