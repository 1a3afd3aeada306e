"""Finds config files, in the working directory's conf/ first and then among the built-in ones."""

from pathlib import Path

from ringlab.bundled import bundled_folder
from ringlab.errors import Refusal, suggest

GROUPS = ("exp", "model", "data", "hardware", "network", "cluster")
ROOT_CONFIG = "ringlab"


def config_files(workdir: Path, group: str = "") -> dict[str, Path]:
    """Map each name in a group to its file."""
    found: dict[str, Path] = {}
    for conf in (workdir / "conf", bundled_folder("conf")):
        for path in sorted((conf / group).glob("[!.]*")):
            taken = path.stem.lower() in map(str.lower, found)
            if path.suffix.lower() in (".yaml", ".yml") and path.is_file() and not taken:
                found[path.stem] = path
    return dict(sorted(found.items()))


def find_config(workdir: Path, group: str, name: str) -> Path | None:
    stem = name.lower().removesuffix(".yaml").removesuffix(".yml")
    return next((path for known, path in config_files(workdir, group).items() if known.lower() == stem), None)


def check_choice(workdir: Path, group: str, name: str) -> str:
    """Return the choice as its file spells it."""
    if path := find_config(workdir, group, name):
        return path.stem
    choices = config_files(workdir, group)
    what = "experiment" if group == "exp" else group
    raise Refusal(
        f"there is no {what} called {name!r}.{suggest(name, choices)}\n"
        f"Choose from {', '.join(choices)}, or add conf/{group}/NAME.yaml."
    )
