"""Refuses a URL where a path is wanted. Taken as a path, s3://b/runs would be a folder called `s3:`."""

import operator
import re

from ringlab.config.schema import Settings
from ringlab.errors import Refusal

_REMOTE = re.compile(r"\s*(?:[^/\s]*@)?(?P<start>[\w.+-]+:(//|/|~))")  # Also scp's HOST:/PATH.

_ON_THIS_MACHINE = "Name a path on this machine."
_ON_THE_NODES = "Name a path that the nodes have."
_ADVICE = {
    "archive_dir": "Name a folder on this machine, and copy the runs from there.",
    "trace": _ON_THIS_MACHINE,
    "cluster.ssh_config": _ON_THIS_MACHINE,
    "cluster.work_dir": _ON_THE_NODES,
    "cluster.python": _ON_THE_NODES,
    "cluster.conda": _ON_THE_NODES,
    "cluster.venv": _ON_THE_NODES,
    "cluster.module_paths": _ON_THE_NODES,
    "data.root": _ON_THE_NODES,
    "data.folder": "Name a folder under data.root.",
    "data.source": "Name a folder on this machine, or download it with data.url or data.repo.",
    "data.file": _ON_THIS_MACHINE,
    "infer.weights": "Download the file, and name its path.",
    "setup.requirements": _ON_THIS_MACHINE,
    "setup.scratch": _ON_THE_NODES,
}


def check_paths(settings: Settings) -> None:
    for key in _ADVICE:
        value = operator.attrgetter(key)(settings)
        for path in value if isinstance(value, list) else [value]:
            check_path(key, str(path))


def check_path(key: str, path: str) -> None:
    # The rest of a URL may hold a token, so only its start is shown.
    if remote := _REMOTE.match(path):
        advice = _ADVICE.get(key, _ON_THIS_MACHINE)
        raise Refusal(f"{key} takes a path, and {remote['start']}... is a URL or another host's path.\n{advice}")
