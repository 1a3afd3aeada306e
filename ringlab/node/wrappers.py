"""Writes the small programs that bring the start-up hook back where a shell has replaced PYTHONPATH."""

from __future__ import annotations

import os
import shlex


def write_program(path: str, script: str) -> None:
    with open(path, "w") as file:
        file.write(f"#!/bin/sh\n{script}\n")
    os.chmod(path, 0o700)


def write_wrapper(folder: str, name: str, runtime: str) -> None:
    """The wrapper takes its folder off the PATH, and so finds the real program of its name."""
    write_program(
        os.path.join(folder, name),
        f"ours={shlex.quote(folder + os.pathsep)}\n"
        'while [ "${PATH#*"$ours"}" != "$PATH" ]; do PATH=${PATH%%"$ours"*}${PATH#*"$ours"}; done\n'
        f'PYTHONPATH={shlex.quote(runtime)}${{PYTHONPATH:+:$PYTHONPATH}} exec {name} "$@"',
    )
