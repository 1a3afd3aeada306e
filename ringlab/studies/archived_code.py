"""Puts together the code of an archived run again: its scripts from the archive, and the rest from the project."""

import dataclasses
import os
from pathlib import Path

from ringlab.archive.folder import RunFolder
from ringlab.archive.reading import ran_in_place
from ringlab.archive.sources import kept_sources
from ringlab.control.shipping import snapshot_for
from ringlab.control.snapshot import is_script, list_in_place
from ringlab.errors import Refusal
from ringlab.node.transfer import safe_path
from ringlab.plan import Plan
from ringlab.report.summary import some
from ringlab.studies.changes import digest


def rebuild_code(run: RunFolder, source: Path, target: Path) -> list[str]:
    """Fill `target` with the files that the archive names, and return notes on those that have changed."""
    kept, edited, changed = kept_sources(run), list[str](), list[str]()
    for name, was in run.read_json("code.json").items():
        if os.path.isabs(name) or ".." in name.split("/"):
            raise Refusal(f"{run.path / 'code.json'} is damaged: it names {name!r}.")
        path = safe_path(target, name)
        if name in kept:
            path.write_bytes(kept[name][0])
            path.chmod(kept[name][1])
        elif (source / name).is_file():
            path.symlink_to(source / name)  # A link to a file is shipped as that file.
        if digest(source / name) != was:
            (edited if name in kept else changed).append(name)
    notes = []
    if edited:
        notes.append(f"The archive's copies are used of {some(edited)}, which have changed since.")
    if changed:
        notes.append(f"These have CHANGED or gone since that run, and the archive has no copy: {some(changed)}.")
    return notes


def complete_code(plan: Plan, run: RunFolder, source: Path, includes_anew: bool) -> Plan:
    """Add to the rebuilt code what the archive does not name, and have every file of it shipped."""
    assert plan.code_dir
    target, in_place = Path(plan.code_dir), ran_in_place(run)
    if plan.included and not source.is_dir():
        raise Refusal(
            f"{source} is gone, and the archive has no copy of {some(list(plan.included))}, in code.include.\n"
            "Type this in a folder that has the project, or add 'code.include=[]' to do without."
        )
    never = [Path(plan.archive_dir), Path(plan.cluster.work_dir)]
    present = list_in_place(source, never, []).names if source.is_dir() else []
    # Of a run in place, the archive names only the scripts.
    files = [name for name in present if not is_script(name)] if in_place else []
    # This also refuses an included path that has gone.
    snapshot = snapshot_for(dataclasses.replace(plan, code_dir=str(source))) if plan.included else None
    if snapshot and (includes_anew or in_place):
        files += snapshot.included
    for name in files:
        if (source / name).is_file() and not os.path.lexists(target / name):
            safe_path(target, name).symlink_to(source / name)
    for name in present:
        if (source / name).is_dir() and not os.path.lexists(target / name):
            _add_folder(source, target, name)
    # Ignore rules and the limit were applied in the project, and would give another answer here.
    paths = [Path(folder, name) for folder, _, names in os.walk(target) for name in names]
    return dataclasses.replace(
        plan,
        included=tuple(map(str, paths)),
        snapshot_limit_bytes=plan.snapshot_limit_bytes + sum(path.stat().st_size for path in paths),
    )


def _add_folder(source: Path, target: Path, name: str) -> None:
    """Empty folders and links to folders have no checksum, and a script may still need them."""
    folder, end = source / name, (source / name).resolve()
    if folder.is_symlink():
        inside = end.is_relative_to(source.resolve())
        safe_path(target, name).symlink_to(os.path.relpath(end, folder.parent.resolve()) if inside else end)
    elif not any(folder.iterdir()):
        safe_path(target, name).mkdir()
