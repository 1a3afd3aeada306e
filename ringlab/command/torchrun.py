"""Finds torchrun in a command, and in the shell scripts that it names.

A torchrun that is not found here still joins the planned world. But then the command runs once for each rank.
"""

import contextlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from ringlab.errors import Refusal
from ringlab.node.errors import NodeError
from ringlab.node.torchrun.options import Launch, read_launch

_LAUNCHER = re.compile(r"(?<![\w.-])(?:-m)?(torchrun|torch\.distributed\.(?:run|launch))(?![\w./-])[\"'}]*(.*)")
_ASSIGNMENT = re.compile(r"^\s*(?:export\s+)?(\w+)=[\"']?(?:\$\{\w+:?-)?(\d+)\}?[\"']?\s*$", re.MULTILINE)


@dataclass(frozen=True)
class Torchrun:
    """What a command asks of torchrun, as far as its text tells."""

    nproc: int | None
    nodes: int | None
    once_per_node: bool  # Whether the command is left to reach torchrun by itself, and is no rank.
    restarts: int = 0


def checked_launch(launcher: str, arguments: Sequence[str]) -> Launch:
    try:
        return read_launch(launcher, arguments)
    except NodeError as error:
        raise Refusal(str(error)) from error


def find_torchrun(text: str) -> Torchrun | None:
    calls = _LAUNCHER.findall(text)
    if not calls:
        return None
    launches = []
    for launcher, rest in calls:
        with contextlib.suppress(ValueError, NodeError):  # The shell has yet to fill it in.
            launches.append(read_launch(launcher, shlex.split(_with_numbers(rest, text))))
    return Torchrun(
        nproc=max((launch.count("nproc-per-node") or 0 for launch in launches), default=0) or None,
        nodes=max((launch.count("nnodes") or 0 for launch in launches), default=0) or None,
        once_per_node=not _acts_as_a_rank(text, launches),
        restarts=max((launch.count("max-restarts") or 0 for launch in launches), default=0),
    )


def _with_numbers(line: str, text: str) -> str:
    """Fill in `$N` after `N=4` or `N=${N:-4}`, and `${N:-4}` itself."""
    values: dict[str, set[str]] = {}
    for name, number in _ASSIGNMENT.findall(text):
        values.setdefault(name, set()).add(number)

    def fill(match: re.Match[str]) -> str:
        known = values.get(match[1] or match[3], set())
        return next(iter(known)) if len(known) == 1 else match[2] or match[0]

    return re.sub(r"\$\{(\w+)(?::?-(\d+))?\}|\$(\w+)", fill, line)


def _acts_as_a_rank(text: str, launches: list[Launch]) -> bool:
    """Whether it counts on a rank's variables, or has a branch that runs the same script without torchrun."""
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        if re.search(rf"\${name}\b|\$\{{{name}\}}", text) and not re.search(rf"\b{name}=", text):
            return True
    plain = "\n".join(line for line in text.splitlines() if not _LAUNCHER.search(line))
    scripts = (re.escape(launch.program[-1]) for launch in launches)
    has_branches = bool(re.search(r"\b(else|esac)\b", text))
    return has_branches and any(re.search(rf"\bpython[\d.]*\s.*{script}", plain) for script in scripts)
