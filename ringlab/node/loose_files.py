"""Finds what was written on an EC2 node outside any run's folder, and so is in no archive."""

from __future__ import annotations

import contextlib
import os

from .tools import from_home


def first_loose_file(places: list[str], skipped: list[str], since_unix_seconds: float) -> str | None:
    """Hidden folders hold caches and settings, and what is older than the launch came with the image."""
    left_out = {os.path.realpath(from_home(path)) for path in skipped}
    for place in places:
        for folder, folders, files in os.walk(os.path.realpath(from_home(place))):
            folders[:] = [name for name in _visible(folders) if os.path.join(folder, name) not in left_out]
            for name in _visible(files):
                path = os.path.join(folder, name)
                with contextlib.suppress(OSError):
                    if os.path.isfile(path) and os.stat(path).st_ctime > since_unix_seconds:
                        return path
    return None


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))
